"""Targets for `check_proposal`: skewed or correlated distributions on any parameters, with exact samplers."""

from typing import Any

import numpy as np
from scipy.signal import lfilter

from mcmc.model.model import Model
from mcmc.model.transforms import Integer

_OFFSETS = np.arange(-80.0, 81.0)
"""Further than this from its anchor, an integer's probability is negligible in double precision."""
_GAMMA_SHAPE = 2
_LOG_GAMMA_MEAN = 0.4
"""Approximately the mean of the logarithm of a gamma variable of that shape."""
_MAX_SHIFT_OFFSET = 2
"""The first integer shifts the continuous coordinates in proportion to its offset, up to this."""


class ExactDistribution:
    """A distribution on the unconstrained scale, whose continuous coordinates have a standard deviation of about 1.

    They are an autoregression with log-gamma noise, whose mean depends on the first integer. The integers are a
    Markov chain, and decay geometrically from an anchor: the lower bound, or the upper one if `is_correlated`.
    """

    def __init__(self, model: Model, is_correlated: bool) -> None:
        self.dim = model.dim
        self.integer_coordinates = np.flatnonzero(model.is_integer)
        self.continuous_coordinates = np.flatnonzero(~model.is_integer)
        self.autocorrelation = 0.8 if is_correlated else 0.0
        self.noise_scale = 0.75 if is_correlated else 1.0
        self.interaction = 0.3 if is_correlated else 0.0
        integers = [slot.parameter for slot in model.slots.values() if isinstance(slot.parameter, Integer)]
        if any(parameter.dependencies for parameter in integers):
            raise ValueError("check_proposal has no target for an integer whose bounds depend on other parameters")
        self.lower = np.concatenate([[], *(parameter.lower for parameter in integers)])
        self.upper = np.concatenate([[], *(parameter.upper for parameter in integers)])
        is_descending = np.isfinite(self.upper) & (is_correlated | np.isinf(self.lower))
        self.sign = np.where(is_descending, -1.0, 1.0)
        self.anchor = np.select([is_descending, np.isfinite(self.lower)], [self.upper, self.lower], 0)

    def compute_log_density(self, x: Any) -> Any:
        """Evaluate one vector `x`, which may be traced."""
        logp = 0.0
        shift = 0.0
        if len(self.integer_coordinates):
            k = np.floor(x[self.integer_coordinates])
            offset = self.sign * (k - self.anchor)
            logp = np.sum(np.where((self.lower <= k) & (k <= self.upper), _compute_log_weight(offset), -np.inf))
            logp = logp - self.interaction * np.sum(np.abs(offset - _get_predecessors(offset, 1)))
            shift = self._compute_shift(offset[0])
        if len(self.continuous_coordinates):
            centered = x[self.continuous_coordinates] - shift
            noise = centered - self.autocorrelation * _get_predecessors(centered, 0)
            log_gamma = noise / self.noise_scale + _LOG_GAMMA_MEAN
            logp = logp + np.sum(_GAMMA_SHAPE * log_gamma - np.exp(log_gamma))
        return logp

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` independent exact draws as rows."""
        x = np.empty((count, self.dim))
        offsets = self._draw_offsets(count, rng)
        x[:, self.integer_coordinates] = self.anchor + self.sign * offsets
        if len(self.continuous_coordinates):
            log_gamma = np.log(rng.gamma(_GAMMA_SHAPE, size=(count, len(self.continuous_coordinates))))
            noise = self.noise_scale * (log_gamma - _LOG_GAMMA_MEAN)
            shift = self._compute_shift(offsets[:, :1].sum(axis=1, keepdims=True))  # 0 if there is no integer
            x[:, self.continuous_coordinates] = lfilter([1], [1, -self.autocorrelation], noise) + shift
        return x

    def _compute_shift(self, offset: Any) -> Any:
        return self.interaction * np.minimum(np.abs(offset), _MAX_SHIFT_OFFSET)

    def _draw_offsets(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the integers' offsets from their anchors, by forward filtering and backward sampling."""
        values = self.anchor[:, None] + self.sign[:, None] * _OFFSETS
        is_in_bounds = (self.lower[:, None] <= values) & (values <= self.upper[:, None])
        weights = np.exp(_compute_log_weight(_OFFSETS)) * is_in_bounds
        transition = np.exp(-self.interaction * np.abs(_OFFSETS - _OFFSETS[:, None]))
        for i in range(1, len(weights)):
            weights[i] *= weights[i - 1] @ transition / weights[i - 1].sum()
        indices = np.zeros((count, len(weights)), int)
        for i in reversed(range(len(weights))):
            if i + 1 < len(weights):
                cumulative = np.cumsum(weights[i] * transition, axis=1)[indices[:, i + 1]]
            else:
                cumulative = np.cumsum(weights[i])[None]
            indices[:, i] = (cumulative < rng.random((count, 1)) * cumulative[:, -1:]).sum(axis=1)
        return _OFFSETS[indices]


def _compute_log_weight(offset: Any) -> Any:
    """Geometric decay on both sides of 0, twice as fast on the negative side."""
    return np.minimum(-0.5 * offset, offset)


def _get_predecessors(values: Any, first_factor: float) -> Any:
    """Return each element's predecessor. That of the first element is itself times `first_factor`."""
    indices = np.arange(len(values))
    return values[np.maximum(indices - 1, 0)] * np.where(indices, 1.0, first_factor)
