"""Promotion of data to 64 bits. Single precision would round the log density, and narrow integers would wrap."""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mcmc.compiler.frontend.composites import is_traced

REAL_DTYPE_KINDS = "biuf"


class TraceableDataFrame(pd.DataFrame):
    """A DataFrame for use as a design matrix: `X @ beta` can be traced, and boolean columns count as integers."""

    @property
    def _constructor(self) -> type:
        return TraceableDataFrame

    def dot(self, other: Any) -> Any:
        integer_dtypes = {name: int for name, dtype in self.dtypes.items() if dtype == np.bool_}
        numeric = pd.DataFrame(self).astype(integer_dtypes)
        return numeric.to_numpy() @ other if is_traced(other) else numeric.dot(other)


def is_number_or_missing(item: object) -> bool:
    return isinstance(item, float | int | Real | np.bool_ | Decimal) or _is_missing(item)


def _is_missing(item: object) -> bool:
    return item is None or item is pd.NA


def promote_dtypes(value: Any) -> Any:
    """Return a NumPy, pandas or xarray object with 64-bit numbers. Any other `value` is returned unchanged."""
    if isinstance(value, np.ndarray):
        return _promote_array(value)
    if isinstance(value, np.number):
        dtype = _get_promoted_dtype(np.asarray(value))
        return value if dtype == value.dtype else value.astype(dtype)
    if isinstance(value, xr.DataArray):
        array = value.to_numpy()
        promoted = _promote_array(array)
        return value if promoted is array else value.copy(data=promoted)
    if isinstance(value, xr.Dataset):
        return value.assign({name: promote_dtypes(variable) for name, variable in value.data_vars.items()})
    if isinstance(value, pd.Series | pd.Index):
        return _promote_series(value)
    if isinstance(value, pd.DataFrame):
        return _promote_data_frame(value)
    return value


def _promote_series(series: pd.Series | pd.Index) -> pd.Series | pd.Index:
    if not (series.dtype.kind in REAL_DTYPE_KINDS or series.dtype == np.dtype(object)):
        return series
    promoted = _promote_array(series.to_numpy())
    if promoted.dtype == series.dtype:
        return series
    if isinstance(series, pd.Series):
        return pd.Series(promoted, series.index, name=series.name)
    return pd.Index(promoted, name=series.name)


def _promote_data_frame(frame: pd.DataFrame) -> pd.DataFrame:
    changed_columns = {}
    for index, (_, column) in enumerate(frame.items()):
        promoted = promote_dtypes(column)
        if promoted is not column:
            changed_columns[index] = promoted
    if changed_columns:
        frame = frame.copy(deep=False)
    for index, column in changed_columns.items():
        frame.isetitem(index, column.to_numpy())
    return TraceableDataFrame(frame).__finalize__(frame) if type(frame) is pd.DataFrame else frame


def _promote_array(array: np.ndarray) -> np.ndarray:
    if not array.dtype.names and np.ma.is_masked(array) and array.dtype.kind in REAL_DTYPE_KINDS:
        # Many NumPy functions ignore the mask, so masked entries must be NaN and not plausible numbers.
        return np.ma.masked_array(np.ma.filled(array.astype(float), np.nan), np.ma.getmask(array))
    is_object_array = type(array) is np.ndarray and array.dtype == object
    if is_object_array and array.size and all(map(is_number_or_missing, array.flat)):
        numbers = np.array([np.nan if _is_missing(item) else item for item in array.flat])
        array = numbers.astype(float if numbers.dtype == object else numbers.dtype).reshape(array.shape)
    return array.astype(_get_promoted_dtype(array), order="C", copy=False)


def _get_promoted_dtype(array: np.ndarray) -> np.dtype:
    if array.dtype.names:
        fields = [(name, _get_promoted_dtype(array[name]), array.dtype[name].shape) for name in array.dtype.names]
        return np.dtype((array.dtype.type, fields))
    overflows_int64 = array.dtype == np.uint64 and array.size and array.max() > np.iinfo(np.int64).max
    if array.dtype.kind in "iu" and not overflows_int64:
        return np.dtype(np.int64)
    return np.promote_types(array.dtype, float) if array.dtype.kind in "ufc" else array.dtype
