"""Overrides of Python's built-in functions."""

import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from mcmc.compiler.frontend.dtypes import has_narrow_dtype
from mcmc.compiler.frontend.rules.indexing import Selection
from mcmc.compiler.frontend.rules.overrides.registry import OVERRIDES, register_override
from mcmc.compiler.frontend.tracer import (
    Array,
    Tape,
    Traced,
    is_python_scalar,
    resolve_choice,
)


def convert_to_scalar(tape: Tape, x: Any) -> Array:
    x = tape.lift(x)
    if x.ndim:
        tape.raise_unsupported(f"converting an array of shape {x.shape} to a Python number")
    return x.item()


def round_to_integer(tape: Tape, x: Any, *, ufunc: np.ufunc) -> Array:
    x = convert_to_scalar(tape, x)
    if x.dtype == float:
        tape.defer_error(x.term.apply("isnan"), ValueError("cannot convert float NaN to integer"))
        tape.defer_error(x.term.apply("isinf"), OverflowError("cannot convert float infinity to integer"))
    return ufunc(x).astype(int).as_python(True)


OVERRIDES["builtins.float"] = lambda tape, x: convert_to_scalar(tape, x).astype(float).as_python(True)
OVERRIDES["builtins.int"] = partial(round_to_integer, ufunc=np.trunc)
OVERRIDES["builtins.len"] = lambda tape, x: x.size if isinstance(x, Selection) else len(x)
OVERRIDES["builtins.isinstance"] = lambda tape, x, types: _query_type(tape, x, lambda cls: issubclass(cls, types))
OVERRIDES["builtins.type"] = lambda tape, x: _query_type(tape, x, lambda cls: cls)
OVERRIDES["builtins.hasattr"] = lambda tape, x, name: _query_type(tape, x, lambda cls: hasattr(cls, name))


@register_override("builtins.sum")
def _trace_sum(tape: Tape, x: Any, start: Any = 0) -> Any:
    if isinstance(x, Traced) and x.ndim == 1 and (isinstance(x, Selection) or x.size):
        if has_narrow_dtype(x) and type(start) is not int:
            tape.raise_unsupported(f"the built-in sum of dtype {x.dtype} with a start of another type than int")
        total = x.sum()
        return start + (total.astype(x.dtype) if has_narrow_dtype(x) else total)
    return sum(x, start)


def _query_type(tape: Tape, x: Any, query: Callable[[type], Any]) -> Any:
    """`query(type(x))`, which must be the same for every type that `x` could have in the untraced function."""
    if not isinstance(x, Traced):
        return query(type(x))
    if x.is_array:
        return query(np.ndarray)
    answers = set(map(query, _get_possible_types(tape, x)))
    if len(answers) == 1:
        return answers.pop()
    if not x.choice:
        tape.raise_unsupported("asking for the type of a number that depends on the parameters")
    return _query_type(tape, resolve_choice(x), query)


def _get_possible_types(tape: Tape, scalar: Traced) -> list[type]:
    type_pairs: list[tuple[type, type]] = [(np.bool_, bool) if scalar.is_boolean else (np.float64, float)]
    if not scalar.is_boolean and (scalar.choice or not tape.is_differentiable(scalar)):
        type_pairs.append((np.int64, int))
    numpy_types, python_types = zip(*type_pairs, strict=True)
    return [*numpy_types, *python_types] if scalar.is_python_scalar else list(numpy_types)


def _trace_extremum(tape: Tape, *args: Any, builtin: Callable, is_better: Callable, **options: Any) -> Any:
    """`max` or `min`. As in Python, the earlier item is kept in a tie or a comparison with NaN."""
    items = list(args[0] if len(args) == 1 else args)
    are_scalars = all(np.isscalar(item) or (isinstance(item, Traced) and not item.is_array) for item in items)
    if options or not items or not are_scalars or any(map(has_narrow_dtype, items)):
        return builtin(items, **options)
    best = tape.lift(reduce(lambda a, b: np.where(is_better(b, a), b, a)[()], items))
    return best.copy().as_python(any(map(is_python_scalar, items)))


def _trace_quantifier(tape: Tape, items: Iterable, *, ufunc: np.ufunc) -> Any:
    if isinstance(items, Traced) and items.ndim == 1:
        result = ufunc.reduce(items)
    else:
        result = reduce(ufunc, items, bool(ufunc.identity))
    if np.ndim(result):
        tape.raise_unsupported("the built-in any or all of a sequence of arrays")
    return tape.lift(result).as_python(True)


OVERRIDES["builtins.max"] = partial(_trace_extremum, builtin=max, is_better=operator.gt)
OVERRIDES["builtins.min"] = partial(_trace_extremum, builtin=min, is_better=operator.lt)
OVERRIDES["builtins.any"] = partial(_trace_quantifier, ufunc=np.logical_or)
OVERRIDES["builtins.all"] = partial(_trace_quantifier, ufunc=np.logical_and)
