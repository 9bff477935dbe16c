"""Converters from sequences and series to NumPy arrays. Each returns a value that it does not handle unchanged."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from mcmc.model.containers import Converter, is_nested, map_nested
from mcmc.model.dtypes import REAL_DTYPE_KINDS, is_number_or_missing, promote_dtypes


def apply_converters(value: Any, *converters: Converter) -> Any:
    """Apply `converters` to `value` and to the items nested in it, and promote their numbers to 64 bits."""
    return map_nested(value, *converters, _promote_unless_foreign)


def _promote_unless_foreign(value: Any) -> Any:
    return value if _is_foreign_series(value) else promote_dtypes(value)


def stack_sequence(value: Any) -> Any:
    """Convert a sequence of numbers, or of rows of one shape, to an array. A tuple of arrays remains a tuple."""
    if type(value) not in (list, tuple, range) or not len(value):
        return value
    if type(value) is tuple and any(item is None for item in value):  # more likely an open bound than missing data
        return value
    if not is_nested(value) or all(map(is_number_or_missing, value)):
        return np.array(value)
    if type(value) is tuple and not all(type(row) in (list, tuple) for row in value):
        return value
    rows = [apply_converters(row, stack_sequence, drop_labels) for row in value]
    if not all(_is_real_array(row) and row.shape == rows[0].shape for row in rows):
        return value
    # Arrays of different dtypes, such as indices and weights, are separate variables and not rows of a matrix.
    has_mixed_dtypes = len({row.dtype for row in rows}) > 1
    if has_mixed_dtypes and not all(type(row) is type(value) for row in value):
        return value
    return np.array(rows)


def _is_real_array(value: object) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in REAL_DTYPE_KINDS


def drop_labels(value: Any) -> Any:
    """Convert a pandas or xarray series, or a masked array with no masked entry, to a plain array."""
    if isinstance(value, np.ma.MaskedArray) and not value.dtype.names and not np.ma.is_masked(value):
        return value.data
    return value.to_numpy() if _is_series(value) and not _is_foreign_series(value) else value


def reset_series_index(value: Any) -> Any:
    """Index a pandas Series by position, and apply `drop_labels` to any other value."""
    return value.reset_index(drop=True) if type(value) is pd.Series else drop_labels(value)


def export_series(value: Any) -> Any:
    """Convert a series from a library other than pandas and xarray, such as polars, to an array."""
    if _is_foreign_series(value):
        with suppress(Exception):  # Arrow raises for an array with nulls
            return value.to_numpy()
    return value


def _is_series(value: object) -> bool:
    """Duck typing, because the series may come from a library that is not a dependency."""
    return hasattr(type(value), "to_numpy") and not hasattr(type(value), "columns")


def _is_foreign_series(value: object) -> bool:
    return _is_series(value) and type(value).__module__.partition(".")[0] not in ("pandas", "xarray")
