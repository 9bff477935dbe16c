"""Making NumPy formulas, and the traceable functions of `scipy.special`, callable inside `numba.njit` code.

An elementwise formula is traced on scalars when Numba asks for its type. Its operations are then emitted into Numba's
function, where each SIMD lane holds an element of the arguments instead of a chain.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import typeof_impl

from mcmc.compiler.codegen.elementwise import LOWERINGS
from mcmc.compiler.frontend.composites import COMPOSITES
from mcmc.compiler.frontend.tracing import trace
from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.nodes import Elementwise, Gather
from mcmc.compiler.ir.ops import OPERATIONS
from samplers.simd.numba_internals import TypingError, cgutils, cpu_target, make_intrinsic_template
from samplers.simd.vector import FLOATS, INT, LANES, Vector

_SCALAR_TYPES = (types.Float, types.Integer, types.Boolean)
_Vectors = dict[int, Vector]
_CALLBACKS: list[Callable] = []
"""Keeps alive the Python functions whose addresses are in machine code."""


def make_function_type(signature: inspect.Signature, define_call: Callable) -> types.Function:
    """Return the Numba type of a function with the given `signature`.

    `define_call` takes the types of the arguments that were passed, by name. It returns the result's type, and a
    function of `(context, builder, values)` that emits the call.
    """

    def infer_signature(typing_context: Any, *args: Any, **kwargs: Any) -> tuple:
        argument_types = signature.bind(*args, **kwargs).arguments
        result_type, emit_call = define_call(argument_types)

        def generate_code(context: Any, builder: ir.IRBuilder, _: Any, values: list[ir.Value]) -> ir.Value:
            pairs = zip(signature.parameters, values, strict=True)
            return emit_call(context, builder, [value for name, value in pairs if name in argument_types])

        parameter_types = (
            argument_types.get(name, types.Omitted(parameter.default))
            for name, parameter in signature.parameters.items()
        )
        return result_type(*parameter_types), generate_code

    first = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_ONLY)
    infer_signature.__signature__ = signature.replace(parameters=[first, *signature.parameters.values()])  # type: ignore[attr-defined]
    return types.Function(make_intrinsic_template(infer_signature, infer_signature, "formula"))


def _make_float_type(ndim: int) -> Any:
    return types.Array(types.float64, ndim, "C") if ndim else types.float64


def _resolve_array_type(numba_type: types.Type) -> types.Type:
    """Return the type of an argument after lists and tuples are converted to arrays."""
    if not isinstance(numba_type, (*_SCALAR_TYPES, types.Array)):
        numba_type = cpu_target.typing_context.resolve_function_type(np.asarray, (numba_type,), {}).return_type
    if not isinstance(getattr(numba_type, "dtype", numba_type), _SCALAR_TYPES):
        raise TypingError(f"expected real numbers, got {numba_type}")
    return numba_type


def _emit_available_nodes(
    builder: ir.IRBuilder, graph: Graph, output: int, node_values: _Vectors, arguments: _Vectors
) -> _Vectors:
    """Return `node_values`, extended by the scalar nodes that can be computed from `arguments` (keyed by position)."""
    node_values = dict(node_values)
    zeros = Vector(builder, ir.Constant(FLOATS, None))
    for node_id, node in enumerate(graph.nodes[: output + 1]):
        if not node.shape and graph.is_data(node_id):
            node_values[node_id] = zeros.coerce(graph.get_data(node_id).item())
        elif isinstance(node, Gather) and node.arguments == (0,) and node.index.offset in arguments:
            node_values[node_id] = arguments[node.index.offset]
        elif isinstance(node, Elementwise) and node_id not in node_values and node_values.keys() >= set(node.arguments):
            node_values[node_id] = LOWERINGS[node.op].emit(*(node_values[argument] for argument in node.arguments))
    return node_values


def _emit_broadcast_shape(context: Any, builder: ir.IRBuilder, shapes: list[list[ir.Value]]) -> list[ir.Value]:
    lengths = [INT(1)] * max(map(len, shapes))
    for shape in shapes:
        for axis, length in enumerate(shape, len(lengths) - len(shape)):
            lengths[axis] = builder.select(builder.icmp_signed("==", lengths[axis], INT(1)), length, lengths[axis])
            is_incompatible = builder.and_(
                *(builder.icmp_signed("!=", length, other) for other in (INT(1), lengths[axis]))
            )
            with builder.if_then(is_incompatible, likely=False):
                context.call_conv.return_user_exc(builder, ValueError, ("operands could not be broadcast together",))
    return lengths


class _Array:
    """An array argument or result, read and written at the indices of the broadcast shape."""

    def __init__(self, context: Any, builder: ir.IRBuilder, numba_type: types.Array, value: ir.Value) -> None:
        self.context = context
        self.builder = builder
        self.numba_type = numba_type
        array = context.make_array(numba_type)(context, builder, value)
        self.data = array.data
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        pairs = zip(self.shape, cgutils.unpack_tuple(builder, array.strides), strict=True)
        self.strides = [builder.select(builder.icmp_signed("==", n, INT(1)), INT(0), stride) for n, stride in pairs]

    def emit_pointer(self, index: list[ir.Value]) -> ir.Value:
        trailing_index = index[len(index) - len(self.shape) :]
        return cgutils.get_item_pointer2(
            self.context, self.builder, self.data, self.shape, self.strides, "A", trailing_index
        )

    def emit_gather(self, indices: list[list[ir.Value]]) -> Vector:
        vector = ir.Constant(FLOATS, None)
        for lane, index in enumerate(indices):
            element = self.context.unpack_value(self.builder, self.numba_type.dtype, self.emit_pointer(index), align=1)
            scalar = self.context.cast(self.builder, element, self.numba_type.dtype, types.float64)
            vector = self.builder.insert_element(vector, scalar, INT(lane))
        return Vector(self.builder, vector)


def _emit_result_loop(result: _Array, arrays: dict[int, _Array], evaluate: Callable[[_Vectors], Vector]) -> None:
    """Fill `result` in groups of `LANES` along its last axis. Lanes beyond the end repeat the last element."""
    builder = result.builder
    *outer_shape, length = result.shape
    group_count = builder.udiv(builder.add(length, INT(LANES - 1)), INT(LANES))
    last = builder.sub(length, INT(1))
    with cgutils.loop_nest(builder, [*outer_shape, group_count], INT) as (*row, group):
        columns = [builder.add(builder.mul(group, INT(LANES)), INT(lane)) for lane in range(LANES)]
        indices = [[*row, builder.select(builder.icmp_signed("<", c, last), c, last)] for c in columns]
        values = evaluate({position: array.emit_gather(indices) for position, array in arrays.items()})
        for lane, index in enumerate(indices):
            builder.store(builder.extract_element(values.value, INT(lane)), result.emit_pointer(index))


def make_elementwise_type(function: Callable, signature: inspect.Signature) -> types.Function:
    """Return the Numba type of a traceable elementwise `function`, which broadcasts its scalar and array arguments."""

    def define_call(argument_types: dict[str, types.Type]) -> tuple[types.Type, Callable]:
        graph, output = trace(lambda x: function(**dict(zip(argument_types, x, strict=True))), len(argument_types))
        array_types = [_resolve_array_type(numba_type) for numba_type in argument_types.values()]
        ndim = max(getattr(numba_type, "ndim", 0) for numba_type in array_types)
        result_type = _make_float_type(ndim)

        def emit_call(context: Any, builder: ir.IRBuilder, values: list[ir.Value]) -> ir.Value:
            scalars = {}
            arrays = {}
            copies = []
            for position, (original, numba_type, value) in enumerate(
                zip(argument_types.values(), array_types, values, strict=True)
            ):
                if numba_type != original:
                    value = context.compile_internal(builder, _convert_to_array, numba_type(original), [value])
                    copies.append((numba_type, value))
                if not isinstance(numba_type, types.Array):
                    scalars[position] = Vector.splat(builder, context.cast(builder, value, numba_type, types.float64))
                elif numba_type.ndim:
                    arrays[position] = _Array(context, builder, numba_type, value)
                else:
                    scalars[position] = _Array(context, builder, numba_type, value).emit_gather([[]] * LANES)
            node_values = _emit_available_nodes(builder, graph, output, {}, scalars)  # once, outside the loops
            if ndim:
                shape_type = types.UniTuple(types.intp, ndim)
                lengths = _emit_broadcast_shape(context, builder, [array.shape for array in arrays.values()])
                shape = context.make_tuple(builder, shape_type, lengths)
                result = context.compile_internal(builder, _allocate_array, result_type(shape_type), [shape])
                result_array = _Array(context, builder, result_type, result)
                _emit_result_loop(
                    result_array,
                    arrays,
                    lambda lanes: _emit_available_nodes(builder, graph, output, node_values, lanes)[output],
                )
            else:
                result = builder.extract_element(node_values[output].value, INT(0))
            for numba_type, value in copies:
                context.nrt.decref(builder, numba_type, value)
            if any(name.startswith(("scipy_", "mcmc_")) for name in builder.module.globals):
                _disable_disk_cache(context, builder)
            return result

        return result_type, emit_call

    return make_function_type(signature, define_call)


def _convert_to_array(value: Any) -> np.ndarray:
    return np.asarray(value)


def _allocate_array(shape: tuple) -> np.ndarray:
    return np.empty(shape)


def _disable_disk_cache(context: Any, builder: ir.IRBuilder) -> None:
    """Code that calls symbols linked in this process would crash if `cache=True` loaded it in another."""
    marker = cgutils.add_global_variable(builder.module, INT, "numba.dynamic.globals.mcmc")
    marker.linkage = "weak"
    marker.initializer = INT(0)


def _make_placeholder(numba_type: types.Type) -> Any:
    """Return a value with the rank of `numba_type`, from which to infer the rank of a function's result."""
    return None if numba_type == types.none else np.zeros((3,) * getattr(_resolve_array_type(numba_type), "ndim", 0))


def make_python_callback_type(function: Callable, signature: inspect.Signature) -> types.Function:
    """Return the Numba type of any `function` from arrays to an array. Compiled code calls it through Python."""
    name = function.__qualname__

    def define_call(argument_types: dict[str, types.Type]) -> tuple[types.Type, Callable]:
        ndim = np.ndim(function(**{key: _make_placeholder(numba_type) for key, numba_type in argument_types.items()}))
        result_type = _make_float_type(ndim)

        def call_function(*values: Any) -> Any:
            result = function(**dict(zip(argument_types, values, strict=True)))
            return np.array(result, order="C", ndmin=ndim) if ndim else float(result)

        def emit_call(context: Any, builder: ir.IRBuilder, values: list[ir.Value]) -> ir.Value:
            _CALLBACKS.append(call_function)
            python = context.get_python_api(builder)
            gil_state = python.gil_ensure()
            objects = []
            for numba_type, value in zip(argument_types.values(), values, strict=True):
                context.nrt.incref(builder, numba_type, value)  # boxing steals a reference
                objects.append(python.from_native_value(numba_type, value, context.get_env_manager(builder)))
            returned = python.call_function_objargs(context.add_dynamic_addr(builder, id(call_function), name), objects)
            for item in objects:
                python.decref(item)
            with builder.if_then(cgutils.is_null(builder, returned), likely=False):
                python.err_clear()  # the caller may be C code, which would leave it pending
                python.gil_release(gil_state)
                context.call_conv.return_user_exc(
                    builder, ValueError, (f"the arguments of {name} are not valid together",)
                )
            result = python.to_native_value(result_type, returned).value
            python.decref(returned)
            python.gil_release(gil_state)
            return result

        return result_type, emit_call

    return make_function_type(signature, define_call)


@functools.cache
def _get_special_function_type(ufunc: np.ufunc) -> types.Function:
    names = [inspect.Parameter(f"x{i + 1}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for i in range(ufunc.nin)]
    return make_elementwise_type(lambda **inputs: ufunc(*inputs.values()), inspect.Signature(names))


@typeof_impl.register(np.ufunc)
def _infer_ufunc_type(ufunc: np.ufunc, context: Any) -> types.Function | None:
    """Return None for a `ufunc` that is not supported here, or that Numba or another package has registered."""
    name = ufunc.__name__
    is_scipy_ufunc = getattr(sys.modules.get("scipy.special"), name, None) is ufunc
    is_supported = is_scipy_ufunc and (name in OPERATIONS or name in COMPOSITES)
    if not is_supported or cpu_target.typing_context._lookup_global(ufunc) is not None:
        return None
    return _get_special_function_type(ufunc)
