"""The lowering of each primitive in `ir.primitives`."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir

from mcmc.compiler.codegen import linalg
from mcmc.compiler.codegen.loops import emit_slot_pointer
from mcmc.compiler.ir.index_map import Shape
from mcmc.compiler.ir.nodes import Body, Primitive
from mcmc.compiler.ir.primitives import Adjoint, Cholesky, DataLookup, DynamicGather, Scan, Slogdet, Solve, SolveLower
from samplers.simd.numba_internals import for_range
from samplers.simd.vector import FLOATS, INT, Vector


class CallSite(NamedTuple):
    builder: ir.IRBuilder
    result: ir.Value
    """A pointer to the concatenated results, which are zero on entry."""
    arguments: Sequence[ir.Value]
    argument_shapes: Sequence[Shape]
    scratch: ir.Value
    call_body: Callable[[ir.IRBuilder, Body, ir.Value, list[ir.Value]], int]
    """Emits a call of a nested body, given scratch and the body's pointers. Returns its number of scratch rows."""


@functools.singledispatch
def lower_primitive(primitive: Primitive, site: CallSite) -> int:
    """Emit the code of a call, and return the number of scratch rows that it needs."""
    raise NotImplementedError(f"the lowering of {primitive} is not implemented")


class _Sizes(NamedTuple):
    """The arguments `n` and `m` of a function in `linalg`, and the size of its `scratch`."""

    n: int
    m: int
    scratch_rows: int = 0


class _Kernel(NamedTuple):
    function: Callable
    adjoint: Callable
    compute_sizes: Callable[[Sequence[Shape]], _Sizes]


def _compute_matrix_sizes(shapes: Sequence[Shape]) -> _Sizes:
    n = shapes[0][0]
    return _Sizes(n, shapes[-1][-1], scratch_rows=n * n)


def _compute_gather_sizes(shapes: Sequence[Shape]) -> _Sizes:
    index_shape, source_shape = shapes
    return _Sizes(math.prod(source_shape), math.prod(index_shape))


_KERNELS: dict[type[Primitive], _Kernel] = {
    Cholesky: _Kernel(linalg.cholesky, linalg.cholesky_adjoint, _compute_matrix_sizes),
    Solve: _Kernel(linalg.solve, linalg.solve_adjoint, _compute_matrix_sizes),
    SolveLower: _Kernel(linalg.solve_lower, linalg.solve_lower_adjoint, _compute_matrix_sizes),
    Slogdet: _Kernel(linalg.slogdet, linalg.slogdet_adjoint, _compute_matrix_sizes),
    DynamicGather: _Kernel(linalg.gather, linalg.gather_adjoint, _compute_gather_sizes),
}
"""The primitives that lower to a call of a function that Numba compiles."""


def _emit_kernel_call(function: Callable, sizes: _Sizes, site: CallSite) -> int:
    pointers = [site.scratch, site.result, *site.arguments]
    pointers += [site.scratch] * (linalg.POINTER_COUNT - len(pointers))
    signature = ir.FunctionType(ir.VoidType(), [INT, INT, *[FLOATS.as_pointer()] * linalg.POINTER_COUNT])
    callee = site.builder.inttoptr(INT(linalg.compile_kernel(function).address), signature.as_pointer())
    site.builder.call(callee, [INT(sizes.n), INT(sizes.m), *pointers])
    return sizes.scratch_rows


def _lower_kernel(primitive: Primitive, site: CallSite) -> int:
    kernel = _KERNELS[type(primitive)]
    return _emit_kernel_call(kernel.function, kernel.compute_sizes(site.argument_shapes), site)


for _primitive_type in _KERNELS:
    lower_primitive.register(_primitive_type, _lower_kernel)


@lower_primitive.register
def _lower_adjoint(primitive: Adjoint, site: CallSite) -> int:
    kernel = _KERNELS[type(primitive.primal)]
    return _emit_kernel_call(kernel.adjoint, kernel.compute_sizes(site.argument_shapes[:-2]), site)


@lower_primitive.register
def _lower_data_lookup(primitive: DataLookup, site: CallSite) -> int:
    data = emit_slot_pointer(site.builder, primitive.slot, FLOATS)
    sizes = _Sizes(primitive.size, math.prod(site.argument_shapes[0]))
    return _emit_kernel_call(linalg.look_up_data, sizes, site._replace(arguments=[*site.arguments, data]))


@lower_primitive.register
def _lower_scan(scan: Scan, site: CallSite) -> int:
    builder = site.builder
    with for_range(builder, INT(math.prod(site.argument_shapes[0]))) as loop:
        Vector.load(builder, site.arguments[0], loop.index).store(site.result, loop.index)
    arrays = [site.result, *site.arguments[1:]]
    with for_range(builder, INT(len(scan.steps))) as loop:
        step = builder.add(INT(scan.steps.start), builder.mul(loop.index, INT(scan.steps.step)))
        pointers = [
            builder.gep(arrays[array], [builder.add(INT(offset), builder.mul(step, INT(stride)))])
            for array, offset, stride in scan.pointers
        ]
        return site.call_body(builder, scan.body, site.scratch, pointers)
