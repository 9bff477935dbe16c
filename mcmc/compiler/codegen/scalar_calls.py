"""Calling scalar C functions from vector code: those of libm, of SciPy, and our own."""

from collections.abc import Callable

import llvmlite.binding as llvm
from llvmlite import ir

from mcmc.compiler.special.incomplete import compile_scalar_function
from mcmc.compiler.special.scipy_symbols import SPECIAL_FUNCTIONS, link_symbol
from samplers.simd.vector import DOUBLE, FLOATS, INT, LANES, Vector


def lower_c_function(symbol: str) -> Callable[..., Vector]:
    """Return a lowering that calls the C function `symbol`, which takes doubles, once for each lane."""

    def emit(*arguments: Vector) -> Vector:
        builder = arguments[0].builder
        result = arguments[0].value
        flags = []
        if symbol in SPECIAL_FUNCTIONS:
            link_symbol(symbol)
            flags = [ir.IntType(32)(0)]  # Cython's `skip_dispatch`
        signature = ir.FunctionType(DOUBLE, [DOUBLE] * len(arguments) + [flag.type for flag in flags])
        function = builder.module.globals.get(symbol) or ir.Function(builder.module, signature, symbol)
        for lane in map(INT, range(LANES)):
            scalars = [builder.extract_element(argument.value, lane) for argument in arguments]
            result = builder.insert_element(result, builder.call(function, scalars + flags), lane)
        return Vector(builder, result)

    return emit


def lower_numba_function(function: Callable) -> Callable[..., Vector]:
    """Return a lowering that calls `function`, from `special.incomplete`, once for each lane."""

    def emit(*arguments: Vector) -> Vector:
        symbol = f"mcmc_{function.__name__}"
        llvm.add_symbol(symbol, compile_scalar_function(function, as_ufunc=False).address)
        return lower_c_function(symbol)(*arguments)

    return emit


def emit_slow_path(fast_value: Vector, mask: Vector, emit_slow_value: Callable[[], Vector]) -> Vector:
    """Select `emit_slow_value()` where `mask` is true, else `fast_value`. It is skipped if no lane needs it."""
    builder = fast_value.builder
    bitmask = builder.bitcast(mask.value, ir.IntType(LANES))
    is_needed = builder.icmp_unsigned("!=", bitmask, bitmask.type(0))
    fast_block = builder.block
    with builder.if_then(is_needed, likely=False):
        merged_value = mask.select(emit_slow_value(), fast_value)
        slow_block = builder.block
    result = builder.phi(FLOATS)
    result.add_incoming(fast_value.value, fast_block)
    result.add_incoming(merged_value.value, slow_block)
    return fast_value.wrap(result)
