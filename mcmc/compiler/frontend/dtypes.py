"""NumPy's dtype semantics for traced values, which are all stored as doubles."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mcmc.compiler.frontend.base import is_traced
from mcmc.compiler.frontend.composites import replace_where

BOOL = np.dtype(bool)
INT = np.dtype(np.int64)
FLOAT = np.dtype(float)
_NARROW_DTYPES = frozenset(map(np.dtype, ["i1", "i2", "i4", "u1", "u2", "u4", "u8", "f2"]))
_OVERFLOWING_UFUNCS = {"add", "subtract", "multiply", "negative", "absolute", "square", "power", "floor_divide"}


def is_narrow(dtype: np.dtype) -> bool:
    """Whether arithmetic in `dtype` differs materially from that of doubles: it wraps around, or has 3 digits.

    Single precision does not count. It is computed in double precision, which only reduces the rounding error.
    """
    return dtype is not FLOAT and dtype.kind in "iuf" and dtype.newbyteorder("=") in _NARROW_DTYPES


def has_narrow_dtype(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return isinstance(dtype, np.dtype) and is_narrow(dtype)


def widen_dtype(dtype: np.dtype) -> np.dtype:
    return {"b": BOOL, "i": INT, "u": INT}.get(dtype.kind, FLOAT)


def get_dtype(value: Any) -> np.dtype:
    """The dtype of the kind of `value`: `BOOL`, `INT` or `FLOAT`."""
    return widen_dtype(get_exact_dtype(value))


def get_exact_dtype(value: Any) -> np.dtype:
    return (value if is_traced(value) else np.asarray(value)).dtype


def _get_promotion_type(value: Any) -> Any:
    """The dtype of an operand; or `int` or `float` for a Python number, which is weak in NumPy's promotion rules."""
    if is_traced(value) and value.is_python_scalar and not value.is_boolean:
        return int if value.is_integer else float
    return type(value) if type(value) in (int, float) else get_exact_dtype(value)


def _check_weak_operands(tape: Any, name: str, operands: tuple, dtype: np.dtype) -> None:
    """Raise `TraceError` if converting a Python number among `operands` to the narrow `dtype` could change it."""
    for value in operands:
        if isinstance(_get_promotion_type(value), np.dtype):
            continue
        if is_traced(value):
            is_representable = dtype == np.int32  # which holds any realistic count or index
        else:
            is_representable = np.array_equal(np.asarray(value).astype(dtype), value, equal_nan=True)
        if not is_representable:
            tape.raise_unsupported(f"{name} of dtype {dtype} with a Python number that may not fit that dtype")


def promote_operands(tape: Any, name: str, *operands: Any) -> np.dtype:
    """The dtype to which the function `name` converts `operands`, which are numbers, arrays or traced values."""
    types = map(_get_promotion_type, operands)
    dtype = np.result_type(*(entry if isinstance(entry, np.dtype) else entry() for entry in types))
    if is_narrow(dtype):
        _check_weak_operands(tape, name, operands, dtype)
    return dtype


def resolve_dtype(tape: Any, ufunc: np.ufunc, inputs: tuple, is_python_operator: bool) -> np.dtype:
    """The dtype of the result of `ufunc`. Raises `TraceError` if doubles cannot reproduce its arithmetic."""
    name = ufunc.__name__
    # Python's bool is a subclass of int.
    types = [INT if is_python_operator else _get_promotion_type(value) for value in inputs]
    try:
        dtype = ufunc.resolve_dtypes((*types, None))[-1]
    except TypeError:
        tape.raise_unsupported(f"{name} with operands of dtypes {', '.join(map(str, types))}")
    if is_narrow(dtype):
        if not _can_emulate(name, inputs, dtype):
            tape.raise_unsupported(f"{name} with a result of dtype {dtype}")
        _check_weak_operands(tape, name, inputs, dtype)
    return dtype


def _can_emulate(name: str, inputs: tuple, dtype: np.dtype) -> bool:
    """Whether `wrap_integers` gives the result in the narrow `dtype`. It needs exact values before and after it."""
    if dtype.kind == "f" or name == "reciprocal":
        return False
    if name == "power":
        return type(inputs[1]) is int and inputs[1] == 2
    return dtype != np.uint64 or name not in ("subtract", "negative")


def wrap_integers(value: Any, dtype: np.dtype) -> Any:
    """Reduce the traced integers `value` to the range of `dtype`, as an overflow does. The result has a float dtype."""
    limits = np.iinfo(dtype)
    shifted = value.tape.apply_elementwise("subtract", value, float(limits.min))
    return shifted % 2.0**limits.bits + float(limits.min)


def correct_integer_result(name: str, result: Any, inputs: tuple, dtype: np.dtype) -> Any:
    """Convert the floating-point `result` of the ufunc `name` to the values that it has in the integer `dtype`."""
    if name in _INTEGER_CORRECTIONS:
        result = _INTEGER_CORRECTIONS[name](result, *inputs)
    return wrap_integers(result, dtype) if is_narrow(dtype) and name in _OVERFLOWING_UFUNCS else result


def clear_zero_sign(value: Any) -> Any:
    """Replace -0.0 with 0.0. Integers have no negative zero, and its sign would show in a later division."""
    graph = value.tape.graph
    return type(value)(value.tape, graph.elementwise("add", value.node, graph.add_literal(0)))


def _as_operand(value: Any) -> Any:
    return value if is_traced(value) else np.asarray(value)


def _mask_zero_divisor(result: Any, dividend: Any, divisor: Any) -> Any:
    return clear_zero_sign(replace_where(_as_operand(divisor) == 0, 0.0, result))


def _truncate_reciprocal(result: Any, value: Any) -> Any:
    at_zero = np.reciprocal(np.zeros(1, INT))[0]  # platform-dependent
    return clear_zero_sign(np.where(value == 0, at_zero, np.trunc(result)))


def _round_power(result: Any, base: Any, exponent: Any) -> Any:
    is_negative = _as_operand(exponent) < 0
    if result.tape.suppression_depth:  # a rolled loop cannot raise
        return replace_where(is_negative, math.nan, np.rint(result))
    result.tape.raise_where(is_negative, ValueError("Integers to negative integer powers are not allowed."))
    return np.rint(result)


_INTEGER_CORRECTIONS: dict[str, Callable] = {
    **dict.fromkeys(["floor_divide", "remainder", "fmod"], _mask_zero_divisor),
    **dict.fromkeys(["negative", "multiply"], lambda result, *inputs: clear_zero_sign(result)),
    "reciprocal": _truncate_reciprocal,
    "power": _round_power,
}
"""By ufunc name, a function that takes the floating-point result and the inputs, and returns the integer result."""
