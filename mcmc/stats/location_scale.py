"""Base classes for the distributions of loc + scale * Z, where Z has the standard form of the distribution."""

import math
from typing import Any, NamedTuple

import numpy as np

from mcmc.compiler.frontend.composites import fold_or, replace_where
from mcmc.stats.base import Density, Tails, as_float_array, is_not_positive, set_nan_where, subtract_loc


class StandardizedValue(NamedTuple):
    """A value of Z as `offset / scale`. The offset is often data, and its logarithm then stays out of the graph."""

    offset: Any
    scale: Any

    @property
    def z(self) -> Any:
        return self.offset if isinstance(self.scale, float) and self.scale == 1 else self.offset / self.scale

    @property
    def log_z(self) -> Any:
        return np.log(self.offset) - np.log(self.scale)


class LocationScale(Density):
    support: tuple[Any, Any] = (-math.inf, math.inf)
    """The inclusive bounds of x - loc."""

    def __init__(self, loc: Any = 0, scale: Any = 1) -> None:
        self.loc = as_float_array(loc)
        self.scale = as_float_array(scale)
        self.is_invalid = fold_or(self.is_invalid, is_not_positive(self.scale))

    def _standardize_value(self, x: Any) -> StandardizedValue:
        return StandardizedValue(subtract_loc(x, self.loc), self.scale)

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        """Return the log density of Z as two terms: the kernel, which depends on `value`, and the constant."""
        raise NotImplementedError

    def _compute_logpdf(self, x: Any) -> Any:
        value = self._standardize_value(x)
        kernel, constant = self._compute_log_terms(value)
        if self.support is not LocationScale.support:
            lower, upper = self.support
            kernel = replace_where(fold_or(value.offset < lower, value.offset > upper), -np.inf, kernel)
        return kernel + set_nan_where(self.is_invalid, constant - np.log(self.scale))

    def _locate_value(self, x: Any) -> tuple[StandardizedValue, Any, Any]:
        value = self._standardize_value(x)
        lower, upper = self.support
        return value, value.offset <= lower, value.offset >= upper


class Symmetric(LocationScale, Tails):
    """A distribution that is symmetric about `loc`, so that one formula gives both tails."""

    def _compute_log_survival(self, magnitude: Any) -> Any:
        """Return log P(Z > magnitude), for `magnitude` >= 0."""
        raise NotImplementedError

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        z = -value.z if is_upper else value.z
        magnitude = np.where(z < 0, -z, z)  # not abs, whose derivative at zero is zero
        log_smaller_tail = self._compute_log_survival(magnitude)
        return np.where(z < 0, log_smaller_tail, np.log1p(-np.exp(log_smaller_tail)))
