"""Construction of the result's DataTree, with named and labelled variables."""

import functools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import xarray as xr

from mcmc.model.model import Model
from mcmc.utils.datasets import make_dataset
from mcmc.version import __version__

WARMUP_POSTERIOR = "warmup_posterior"


class ResultTree(xr.DataTree):
    """A DataTree in which selecting along `draw` selects posterior draws, and leaves the warm-up group unchanged.

    ArviZ needs that axis to be named `draw` too, although it has other labels and another length.
    """

    __slots__ = ()

    def sel(
        self, indexers: Any = None, method: str | None = None, tolerance: Any = None, drop: bool = False, **dims: Any
    ) -> Self:
        return self._select_draws("sel", {**(indexers or {}), **dims}, method=method, tolerance=tolerance, drop=drop)

    def isel(self, indexers: Any = None, drop: bool = False, missing_dims: Any = "raise", **dims: Any) -> Self:
        return self._select_draws("isel", {**(indexers or {}), **dims}, drop=drop, missing_dims=missing_dims)

    def _select_draws(self, method_name: str, indexers: Mapping[Any, Any], **options: Any) -> Self:
        select = getattr(xr.DataTree, method_name)
        if "draw" not in indexers or not {"posterior", WARMUP_POSTERIOR} <= self.children.keys():
            return select(self, indexers, **options)
        selected = select(self.drop_nodes(WARMUP_POSTERIOR), indexers, **options)
        warmup = self.children[WARMUP_POSTERIOR]
        warmup_indexers = {dim: indexer for dim, indexer in indexers.items() if dim != "draw" and dim in warmup.dims}
        selected[WARMUP_POSTERIOR] = select(warmup, warmup_indexers, **options)
        return selected

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a plain DataTree, so that the file does not depend on this package."""
        return functools.partial(xr.DataTree.from_dict, name=self.name), (self.to_dict(relative=True),)


def label_points(
    model: Model, x: np.ndarray, leading_dims: tuple[str, ...], **leading_coords: np.ndarray
) -> xr.Dataset:
    """Convert the unconstrained points `x` to named parameters. `leading_dims` names all its axes but the last."""
    variables = {name: (leading_dims + model.get_dims(name), value) for name, value in model.constrain(x).items()}
    return make_dataset(variables, model.coords | leading_coords)


def replace_groups(result: xr.DataTree, groups: dict[str, xr.Dataset]) -> xr.DataTree:
    """Return a copy of `result` with `groups` added or replaced. It shares the arrays of the other groups."""
    tree = result.copy()
    for name, group in groups.items():
        tree[name] = type(tree)(group, dict(tree[name].children) if name in tree.children else None)
    return tree


def make_datatree(groups: dict[str, xr.Dataset], attrs: dict[str, Any]) -> xr.DataTree:
    attrs = {"inference_library": "mcmc", "inference_library_version": __version__, **attrs}
    groups["posterior"].attrs.update(attrs)
    tree = ResultTree()
    tree.children = {name: ResultTree(group) for name, group in groups.items()}
    tree.attrs = attrs
    return tree
