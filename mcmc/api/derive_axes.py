"""The dimension names and coordinate labels of the variables that `derive` adds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from diagnostics.core.draws import SAMPLE_DIMS
from mcmc.utils.names import read_labels


def resolve_dims(
    values: Mapping[str, np.ndarray], dims: Any, related: Sequence[xr.Dataset]
) -> dict[str, tuple[str, ...]]:
    """Name each value's axes: from `dims`, or from the same variable in a `related` group, or by default."""
    given = dims if isinstance(dims, Mapping) else {key: dims for key, value in values.items() if value.ndim}
    if unknown := given.keys() - values.keys():
        raise ValueError(f"dims names {sorted(unknown)}, but the values are {list(values)}")
    resolved = {}
    for key, value in values.items():
        names = given.get(key) or _infer_dims(key, value.ndim, related)
        resolved[key] = (names,) if isinstance(names, str) else tuple(map(str, names))
        if not value.ndim == len(resolved[key]) == len({*resolved[key]} - {*SAMPLE_DIMS}):
            raise ValueError(f"dims {names!r} must give a unique name to each axis of {key!r}, of shape {value.shape}")
    return resolved


def _infer_dims(key: str, ndim: int, related: Sequence[xr.Dataset]) -> tuple[Any, ...]:
    existing = (tuple(dim for dim in group[key].dims if dim not in SAMPLE_DIMS) for group in related if key in group)
    default = tuple(f"{key}_dim_{axis}" for axis in range(ndim))
    return next((dims for dims in existing if len(dims) == ndim), default)


def resolve_labels(
    dims: Mapping[str, tuple[str, ...]],
    values: Sequence[tuple[str, np.ndarray]],
    coords: Mapping[str, ArrayLike],
    related: Sequence[xr.Dataset],
) -> dict[str, Any]:
    """Return the labels of each dimension of the named `values`. They must agree with those in the `related` groups."""
    labels: dict[str, Any] = {}
    for key, value in values:
        if value.ndim != len(dims[key]):
            raise ValueError(f"observed {key!r} has shape {value.shape}, which is not that of fn's values")
        for dim, length in zip(dims[key], value.shape, strict=True):
            existing = next((group[dim].to_numpy() for group in related if dim in group.dims), None)
            default = np.arange(length) if existing is None else existing
            dim_labels = read_labels(dim, coords[dim]) if dim in coords else default
            if len(labels.setdefault(dim, dim_labels)) != length:
                raise ValueError(f"{key!r} has {length} elements along {dim!r}, which has length {len(labels[dim])}")
            if existing is not None and not np.array_equal(dim_labels, existing):
                raise ValueError(f"the result already has other labels along {dim!r}; choose another name for the axis")
    return labels
