"""Building xarray Datasets in which every dimension has labels."""

import functools
from typing import Any

import numpy as np
import xarray as xr


def make_dataset(variables: dict[str, tuple[tuple[str, ...], np.ndarray]], labels: dict[str, Any]) -> xr.Dataset:
    """Build a Dataset from `variables`, given as (dims, array). A dimension not in `labels` is numbered from 0."""
    sizes = {dim: size for dims, array in variables.values() for dim, size in zip(dims, array.shape, strict=True)}
    if labels.keys() & sizes.keys():
        coords = {dim: np.asarray(labels.get(dim, np.arange(size))) for dim, size in sizes.items()}
        return xr.Dataset(variables, coords)
    return xr.Dataset(variables, _make_default_coords(tuple(sizes.items())))


@functools.lru_cache(maxsize=16)
def _make_default_coords(sizes: tuple[tuple[str, int], ...]) -> xr.Coordinates:
    """Cached because, for a small model, building the indexes takes as long as sampling."""
    return xr.Coordinates({dim: np.arange(size) for dim, size in sizes})
