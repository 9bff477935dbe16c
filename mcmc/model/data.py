"""Selection of the conversions that `data=` and `args=` receive. A value that needs none keeps its identity."""

import logging
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from mcmc.model.containers import Converter, iterate_nested, map_nested
from mcmc.model.converters import apply_converters, drop_labels, export_series, reset_series_index, stack_sequence
from mcmc.model.series_usage import may_depend_on_series_type

_RELATIVE_JITTER = 1e-3
"""The size of the perturbation of a probe point, small enough to stay in the support of most densities."""
_RELATIVE_TOLERANCE = 1e-11
"""Log densities that agree this closely differ only by rounding, such as from the order of a sum."""

logger = logging.getLogger("mcmc")


def as_arrays(value: Any) -> Any:
    """Promote the numbers in `value` to 64 bits, and convert sequences of numbers, Series and DataArrays to arrays."""
    return apply_converters(value, stack_sequence, drop_labels)


def export_foreign_series(value: Any) -> Any:
    """Convert each series in `value` from a library other than pandas and xarray, such as polars, to an array."""
    return map_nested(value, export_series)


def convert_foreign_series(
    fn: Callable[..., Any], args: tuple, point: np.ndarray, user_function: Callable[..., Any]
) -> tuple:
    """Apply `export_foreign_series` to `args` if `fn(x, *args)` needs arrays, or means the same with them.

    `user_function` is `fn`, or the function that it wraps. Its code is inspected for the paths not taken near `point`.
    """
    exported_args = export_foreign_series(args)
    if exported_args is args:
        return args
    expected = _evaluate_near_point(fn, args, point)
    actual = _evaluate_near_point(fn, exported_args, point)
    if len(actual) < len(expected) or _are_different(actual, expected):
        return args
    if len(actual) > len(expected):  # `fn` raises on the series
        return exported_args
    has_finite_value = any(np.isfinite(logp).any() for logp in actual)
    return exported_args if has_finite_value and not may_depend_on_series_type(user_function, args) else args


def read_args(fn: Callable[..., Any], args: tuple, point: np.ndarray) -> tuple:
    """Convert `args` as `as_arrays` does, except where `fn(x, *args)` is written for pandas objects or lists.

    If the conversion changes any type, `fn` is evaluated near `point` to select among the alternatives.
    """
    args = convert_foreign_series(fn, args, point, fn)
    promoted_args = _convert_args(args)
    array_args = _convert_args(args, stack_sequence, drop_labels)
    if _list_types(promoted_args) == _list_types(array_args):
        return promoted_args
    snapshots = [(item, item.copy()) for item in iterate_nested(promoted_args) if type(item) is list]
    original_logps = _evaluate_near_point(fn, promoted_args, point)
    if not all(_has_same_items(current, snapshot) for current, snapshot in snapshots):
        return promoted_args  # `fn` mutates a list, so it must receive the user's own object
    selected_args, logps = _select_conversion(fn, args, array_args, point)
    if _are_different(logps, original_logps):
        is_deterministic = not _are_different(original_logps, _evaluate_near_point(fn, promoted_args, point))
        if is_deterministic:
            logger.warning("mcmc: args are read as arrays, by position; their lists or labels would give other values")
    return selected_args if logps else promoted_args


def _select_conversion(
    fn: Callable[..., Any], args: tuple, array_args: tuple, point: np.ndarray
) -> tuple[tuple, list[np.ndarray]]:
    """Return `array_args`, or a partial conversion of `args` if `fn` needs one, and the log densities that it gives."""
    logps = _evaluate_near_point(fn, array_args, point)
    if not logps:  # `fn` raises on arrays, so keep the labelled types
        labelled_args = _convert_args(args, stack_sequence)
        return labelled_args, _evaluate_near_point(fn, labelled_args, point)
    if not np.isfinite(logps[0]).all():  # `fn` may test for None in a list, which an array holds as NaN
        list_args = _convert_args(args, drop_labels)
        list_logps = _evaluate_near_point(fn, list_args, point)
        if list_logps and np.isfinite(list_logps[0]).all():
            return list_args, list_logps
        return array_args, logps
    series_args = _convert_args(args, stack_sequence, reset_series_index)
    series_logps = _evaluate_near_point(fn, series_args, point)
    if _are_different(logps, series_logps):  # a method such as `std` has other defaults in pandas
        return series_args, series_logps
    return array_args, logps


def _convert_args(args: tuple, *converters: Converter) -> tuple:
    return tuple(apply_converters(arg, *converters) for arg in args)


def _list_types(args: tuple) -> list[type]:
    return [type(item) for item in iterate_nested(args)]


def _has_same_items(current: list, snapshot: list) -> bool:
    return len(current) == len(snapshot) and all(map(operator.is_, current, snapshot, strict=True))


def _evaluate_near_point(fn: Callable[..., Any], args: tuple, point: np.ndarray) -> list[np.ndarray]:
    """Return the log densities at `point` and at two perturbations of it, up to the first call that raises.

    The perturbations expose data that a zero in `point` would cancel.
    """
    jitter = _RELATIVE_JITTER * np.random.default_rng(0).uniform(0.5, 1, point.shape) * np.where(point, point, 1)
    logps = []
    with suppress(Exception), np.errstate(all="ignore"):
        for x in (point.copy(), point + jitter, point - jitter):
            result = fn(x, *args)
            logps.append(np.ravel(result[0] if isinstance(result, tuple) else result).astype(float))
    return logps


def _are_different(first_logps: list[np.ndarray], second_logps: list[np.ndarray]) -> bool:
    """Compare two results of `_evaluate_near_point` at the points that both have."""
    return any(
        first.shape != second.shape or not np.allclose(first, second, rtol=_RELATIVE_TOLERANCE, atol=0, equal_nan=True)
        for first, second in zip(first_logps, second_logps, strict=False)
    )
