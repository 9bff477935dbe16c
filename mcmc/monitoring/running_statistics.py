"""Statistics that are accumulated as draws are made, because the stored draws would not show them."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from mcmc.model.model import Model
from mcmc.model.transforms import Constrained, Integer, Parameter
from mcmc.storage.draw_store import DrawStore
from mcmc.storage.records import RunningStatistics

_BOUNDARY_MARGIN = 10
"""A draw is truncated within this many units of rounding of its bound, or this factor of the largest double."""


class BoundaryStatus(IntEnum):
    """Whether floating point has truncated a constrained parameter's distribution. The values are stored."""

    CLEAR = 0
    ROUNDING = 1
    OVERFLOW = 2


def initialize_running_statistics(model: Model, store: DrawStore, x: np.ndarray) -> RunningStatistics:
    """Return empty statistics for chains that start at the rows of `x`."""
    stored_names = {
        variable.name for variable in store.parameters if model.slots[variable.name].parameter.is_elementwise
    }
    unstored = model.select_coordinates([name for name in model.slots if name not in stored_names]).astype(np.int64)
    return RunningStatistics(
        boundary_status=np.zeros(len(model.slots), np.int64),
        unstored_coordinates=unstored,
        shift=x[:, unstored],
        sums=np.zeros((2, len(x), len(unstored))),
    )


def update_running_statistics(
    statistics: RunningStatistics, model: Model, x: np.ndarray, constrained: Mapping[str, Constrained]
) -> RunningStatistics:
    """Add the (draw, chain, coordinate) array `x`. `constrained` has its transforms, one row per draw and chain."""
    new_status = [_compute_boundary_status(model.slots[name].parameter, value) for name, value in constrained.items()]
    offsets = x[..., statistics.unstored_coordinates] - statistics.shift
    sums = statistics.sums.copy()
    for total in sums:
        terms = np.concatenate([total[None], offsets])
        total[:] = np.cumsum(terms, axis=0, out=terms)[-1]  # unlike np.sum, this adds in order
        offsets *= offsets
    return statistics._replace(boundary_status=np.maximum(statistics.boundary_status, new_status), sums=sums)


def _compute_boundary_status(parameter: Parameter, constrained: Constrained) -> BoundaryStatus:
    value, lower, upper, _ = constrained
    if lower is None or isinstance(parameter, Integer) or not parameter.coordinate_count:
        return BoundaryStatus.CLEAR
    if parameter.is_elementwise:
        value = np.array([value.min(axis=0), value.max(axis=0)])
    if np.isinf(value * _BOUNDARY_MARGIN).any():
        return BoundaryStatus.OVERFLOW
    spacing = np.maximum(np.spacing(np.abs(value)), np.finfo(float).tiny)
    if (np.minimum(value - lower, upper - value) < _BOUNDARY_MARGIN * spacing).any():
        return BoundaryStatus.ROUNDING
    return BoundaryStatus.CLEAR
