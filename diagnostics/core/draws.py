"""Convert any sampler's output to one labelled (chain, draw, column) array."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

SAMPLE_DIMS = ("chain", "draw")
_COLUMNS_PER_CACHE_LINE = 8


@dataclass(frozen=True)
class Draws:
    """A trace with all its variables flattened into columns."""

    values: np.ndarray
    """(chain, draw, column), as doubles."""
    layout: xr.Dataset
    """One draw of the trace, for its variables' names, shapes, labels and types."""
    named: bool
    """Whether the trace had named variables. If not, there is one variable: `x` for a bare array."""
    logp: np.ndarray | None = None
    """(chain, draw), if the trace has it."""

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset, named: bool = True) -> Self:
        """Flatten a Dataset whose variables all have the dimensions `chain` and `draw`."""
        if not (dataset.sizes["chain"] and dataset.sizes["draw"]):
            raise ValueError("the trace has no draws")
        arrays = [variable.variable.transpose(*SAMPLE_DIMS, ...).to_numpy() for variable in dataset.data_vars.values()]
        columns = [array.reshape(*array.shape[:2], math.prod(array.shape[2:])) for array in arrays]
        values = np.concatenate(columns, axis=2) if len(columns) > 1 else columns[0]
        if values.dtype.kind not in "biuf" or not values.size:
            raise ValueError(f"a trace must hold real numbers, got {values.dtype} of shape {values.shape}")
        return cls(np.ascontiguousarray(values, float), dataset.isel(chain=0, draw=0, drop=True), named)

    def drop_first(self, count: int) -> Self:
        """Return the trace without the first `count` draws of each chain."""
        return replace(self, values=self.values[:, count:], logp=None if self.logp is None else self.logp[:, count:])

    def iter_columns(self) -> Iterator[np.ndarray]:
        """Yield a (chain, draw) copy of each column, reading one cache line of columns at a time."""
        for start in range(0, self.values.shape[2], _COLUMNS_PER_CACHE_LINE):
            block = self.values[..., start : start + _COLUMNS_PER_CACHE_LINE]
            yield from np.ascontiguousarray(block).transpose(2, 0, 1).copy()

    def get_label(self, column: int) -> str:
        """Return the name of one column, such as `z[3]`."""
        for name, variable in self.layout.data_vars.items():
            if column < variable.size:
                indices = zip(variable.dims, np.unravel_index(column, variable.shape), strict=True)
                labels = [str(variable[dim].to_numpy()[i]) for dim, i in indices]
                return f"{name}[{', '.join(labels)}]" if labels else str(name)
            column -= variable.size
        raise IndexError(column)

    def split_variables(self, columns: np.ndarray) -> dict[str, np.ndarray]:
        """Split an array whose last axis indexes the columns into one array per variable."""
        parts = {}
        start = 0
        for name, variable in self.layout.data_vars.items():
            parts[str(name)] = columns[..., start : start + variable.size].reshape(columns.shape[:-1] + variable.shape)
            start += variable.size
        return parts

    def restore_structure(self, columns: np.ndarray, leading_dims: tuple[str, ...] = ()) -> Any:
        """Convert per-column values to the structure of the original trace: a Dataset, an array or a number.

        `leading_dims` names the axes of `columns` before the last.
        """
        parts = self.split_variables(columns)
        if not self.named:
            return parts.popitem()[1][()]
        variables = {name: ((*leading_dims, *self.layout[name].dims), part) for name, part in parts.items()}
        return xr.Dataset(variables, self.layout.coords)


def read_trace(trace: Any, axes: Sequence[str] = SAMPLE_DIMS) -> Draws:
    """Read an ArviZ result, an xarray object, a dict of arrays or an array.

    `axes` names the leading axes of arrays: ("chain", "draw"), ("draw", "chain") or ("draw",). A vector is one chain.
    """
    if isinstance(trace, Draws):
        return trace
    if tuple(axes) not in (SAMPLE_DIMS, SAMPLE_DIMS[::-1], ("draw",)):
        raise ValueError(f"axes must be ('chain', 'draw'), ('draw', 'chain') or ('draw',); got {axes!r}")
    if (posterior := get_group(trace, "posterior")) is not None:
        draws = Draws.from_dataset(_to_dataset(posterior, axes))
        return replace(draws, logp=_read_log_density(get_group(trace, "sample_stats"), posterior))
    if isinstance(trace, xr.DataTree):
        trace = trace.to_dataset()
    named = isinstance(trace, Mapping)
    return Draws.from_dataset(_to_dataset(trace if named else {"x": trace}, axes), named)


def get_group(result: Any, name: str) -> xr.Dataset | None:
    """Return the group `name` of an ArviZ result, or None if `result` is not a DataTree or lacks the group."""
    return result.children[name].to_dataset() if isinstance(result, xr.DataTree) and name in result.children else None


def _read_log_density(statistics: xr.Dataset | None, posterior: xr.Dataset) -> np.ndarray | None:
    """Return the log density aligned with `posterior`, which a user may have sliced or reordered."""
    if statistics is None:
        return None
    names = [name for name in ("lp", "logp") if name in statistics]
    if not names:
        return None
    logp = statistics[names[0]]
    try:
        logp = logp.sel({dim: posterior[dim] for dim in SAMPLE_DIMS if not logp[dim].equals(posterior[dim])})
        return np.atleast_2d(np.asarray(logp.transpose(*(dim for dim in SAMPLE_DIMS if dim in posterior.dims)), float))
    except LookupError, ValueError:
        return None


def _to_dataset(variables: Mapping, axes: Sequence[str]) -> xr.Dataset:
    if not isinstance(variables, xr.Dataset):
        variables = xr.Dataset({name: _to_data_array(name, array, axes) for name, array in variables.items()})
    if not variables.data_vars or any("draw" not in variable.dims for variable in variables.data_vars.values()):
        raise ValueError("every variable of a trace needs an axis named 'draw'")
    if "chain" not in variables.dims:
        return variables.drop_vars("chain", errors="ignore").expand_dims("chain")
    if without_chain := [name for name, variable in variables.data_vars.items() if "chain" not in variable.dims]:
        raise ValueError(f"{without_chain[0]} has no 'chain' dimension, but other variables of the trace do")
    return variables


def _to_data_array(name: str, array: Any, axes: Sequence[str]) -> xr.DataArray:
    if isinstance(array, xr.DataArray) and "draw" in array.dims:
        return array
    if isinstance(array, xr.DataArray) and "chain" in array.dims:
        raise ValueError(f"every variable of a trace needs an axis named 'draw'; {name} has {array.dims}")
    if np.ma.is_masked(array):
        array = array.astype(float).filled(np.nan)
    array = np.asarray(array)
    if not array.ndim:
        raise TypeError(f"a trace is an ArviZ result or a (chain, draw, ...) array, got {array.item()!r}")
    leading = tuple(axes) if array.ndim > 1 else ("draw",)
    return xr.DataArray(array, dims=[*leading, *(f"{name}_dim_{i}" for i in range(array.ndim - len(leading)))])
