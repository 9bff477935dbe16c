"""Vectors as Numba types, so that proposals are written in Python and still advance eight chains per instruction.

In compiled code:

- `Lanes` holds one double per chain. It has arithmetic, comparisons and `abs`, and mixes with plain numbers.
- `Mask` is the result of a comparison. It has `&`, `|` and `~`.
- `Rows` points at consecutive `Lanes`. `rows[i]` reads or writes one, and `rows + i` points at row i.
- `Doubles` points at consecutive doubles, likewise. Nothing checks the bounds of either.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from samplers.simd import math as vector_math
from samplers.simd import random
from samplers.simd.vector import FLOATS, INT, LANES, MASK, Vector

type Lanes = Any
type Mask = Any
type Rows = Any
type Doubles = Any


class _Primitive(types.Type):
    """A Numba type that is a single LLVM value."""


@register_model(_Primitive)
class _PrimitiveModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _Primitive) -> None:
        llvm_types = {"Lanes": FLOATS, "Mask": MASK, "Rows": FLOATS.as_pointer()}
        super().__init__(manager, numba_type, llvm_types[numba_type.name])


_lanes = _Primitive("Lanes")
_mask = _Primitive("Mask")
_int = types.int64
rows_type = _Primitive("Rows")
doubles_type = types.CPointer(types.float64)
_ACCEPTED_TYPES = {_lanes: (_lanes, types.Number), _int: (types.Integer,)}
"""The argument types, or classes of types, that are implicitly converted to a parameter's type."""


def _is_match(actual: types.Type, expected: Any) -> bool:
    return isinstance(actual, expected) if isinstance(expected, type) else actual == expected


def define_primitive(
    result: types.Type, *parameters: types.Type, key: Callable | None = None
) -> Callable[[Callable], Any]:
    """Make a function that emits code callable in compiled code, under its own name or as the callable `key`.

    The function takes up to three `Vector`s. It returns None, a `Vector`, or a list of them if `result` is a tuple.
    """
    patterns = list(itertools.product(*(_ACCEPTED_TYPES.get(parameter, (parameter,)) for parameter in parameters)))
    if key:  # Numba keeps its own operators on plain numbers
        patterns = [pattern for pattern in patterns if set(pattern) != {types.Number}]

    def infer_result(*argument_types: types.Type) -> types.Type | None:
        is_accepted = any(all(map(_is_match, argument_types, pattern, strict=True)) for pattern in patterns)
        return result if is_accepted else None

    def decorate(emit: Callable) -> Callable:
        def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            def convert_argument(value: ir.Value, actual: types.Type, expected: types.Type) -> Vector:
                if expected == _lanes and actual != _lanes:
                    return Vector.splat(builder, context.cast(builder, value, actual, types.float64))
                return Vector(builder, context.cast(builder, value, actual, expected))

            returned = emit(*map(convert_argument, values, signature.args, parameters, strict=True))
            if isinstance(returned, list):
                return context.make_tuple(builder, result, [item.value for item in returned])
            return context.get_dummy_value() if returned is None else returned.value

        # Numba reads the number of arguments from the typer's signature.
        typers = (lambda a: infer_result(a), lambda a, b: infer_result(a, b), lambda a, b, c: infer_result(a, b, c))
        type_callable(key or emit)(lambda context: typers[len(parameters) - 1])
        for pattern in patterns:
            lower_builtin(key or emit, *pattern)(lower)
        return emit

    return decorate


def _define_operators(result: types.Type, parameters: list[types.Type], names: str) -> None:
    for name in names.split():
        define_primitive(result, *parameters, key=getattr(operator, name))(getattr(operator, name))


_define_operators(_lanes, [_lanes, _lanes], "add sub mul truediv iadd isub imul")
_define_operators(_lanes, [_lanes], "neg")
_define_operators(_mask, [_lanes, _lanes], "lt le gt ge")
_define_operators(_mask, [_mask, _mask], "and_ or_ iand ior")
_define_operators(_mask, [_mask], "invert")
define_primitive(_lanes, _lanes, key=abs)(abs)
exp = define_primitive(_lanes, _lanes)(vector_math.exp)
log = define_primitive(_lanes, _lanes)(vector_math.log)
sqrt = define_primitive(_lanes, _lanes)(vector_math.sqrt)
expit = define_primitive(_lanes, _lanes)(vector_math.expit)


@define_primitive(_lanes, _lanes)
def softplus(x: Vector) -> Vector:
    """log(1 + exp(x))."""
    return (x > 0.0).select(x, 0.0) + vector_math.log1p_exp_of_minus(abs(x))


@define_primitive(_lanes, _lanes)
def floor(x: Vector) -> Vector:
    return x.call_intrinsic("floor")


@define_primitive(_lanes, rows_type, _int, key=operator.getitem)
def _load_row(rows: Vector, index: Vector) -> Vector:
    return Vector.load(rows.builder, rows.value, index.value)


@define_primitive(types.none, rows_type, _int, _lanes, key=operator.setitem)
def _store_row(rows: Vector, index: Vector, value: Vector) -> None:
    value.store(rows.value, index.value)


@define_primitive(rows_type, rows_type, _int, key=operator.add)
@define_primitive(doubles_type, doubles_type, _int, key=operator.add)
def _offset_pointer(pointer: Vector, index: Vector) -> Vector:
    return pointer.wrap(pointer.builder.gep(pointer.value, [index.value]))


@define_primitive(rows_type, _int)
def as_rows(address: Vector) -> Vector:
    return address.wrap(address.builder.inttoptr(address.value, FLOATS.as_pointer()))


@define_primitive(doubles_type, _int)
def as_doubles(address: Vector) -> Vector:
    return address.wrap(address.builder.inttoptr(address.value, FLOATS.element.as_pointer()))


@define_primitive(doubles_type, rows_type)
def view_as_doubles(rows: Vector) -> Vector:
    """Reinterpret `rows` as doubles: lane l of row i is at `LANES * i + l`."""
    return rows.wrap(rows.builder.bitcast(rows.value, FLOATS.element.as_pointer()))


@define_primitive(_lanes, _lanes)
def splat(number: Vector) -> Vector:
    """Broadcast `number` to every lane."""
    return number


@define_primitive(_lanes, _mask, _lanes, _lanes)
def where(mask: Vector, if_true: Vector, if_false: Vector) -> Vector:
    return mask.select(if_true, if_false)


@define_primitive(_int, _mask)
def to_bitmask(mask: Vector) -> Vector:
    """Bit l is set if lane l is true, so the result is zero if no lane is."""
    return mask.wrap(mask.builder.zext(mask.builder.bitcast(mask.value, ir.IntType(LANES)), INT))


@define_primitive(_lanes, rows_type)
def draw_uniform(stream: Vector) -> Vector:
    """Return the next uniform of each lane's stream."""
    words = [Vector.load(stream.builder, stream.value, INT(i)).to_bits() for i in range(random.STREAM_WORDS)]
    value, words = random.advance_stream(words)
    for i, word in enumerate(words):
        word.from_bits().store(stream.value, INT(i))
    return value


@define_primitive(types.none, rows_type, rows_type)
def draw_two_normals(stream: Vector, out: Vector) -> None:
    """Write the next standard normals of each lane's stream to `out[0]` and `out[1]`."""
    for i, normal in enumerate(random.apply_box_muller(draw_uniform(stream), draw_uniform(stream))):
        normal.store(out.value, INT(i))


def _type_call(typing_context: Any, address: types.Type, arguments: types.BaseTuple) -> Any:
    """Call the C function at `address` with a tuple of arguments. Unlike a Numba callee, it keeps callers cached."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        unpacked = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in unpacked])
        builder.call(builder.inttoptr(values[0], function_type.as_pointer()), unpacked)

    return types.none(_int, arguments), lower


call_address: Any = intrinsic(_type_call)
