"""Univariate continuous distributions. Each is that of loc + scale * Z, and its formulas are for Z."""

import math
from typing import Any

import numpy as np
import scipy

from mcmc.compiler.frontend.composites import (
    compute_betaln,
    compute_log_beta_tail,
    compute_log_gamma_tail,
    compute_log_rising,
    multiply_by_log,
    replace_where,
)
from mcmc.stats.base import LOG_2, LOG_SQRT_2PI, MAX_FLOAT, Tails, as_float_array, is_not_positive, log1mexp
from mcmc.stats.location_scale import LocationScale, StandardizedValue, Symmetric

_NONNEGATIVE_SUPPORT = (0.0, MAX_FLOAT)
_POSITIVE_SUPPORT = (math.ulp(0), MAX_FLOAT)
_MAX_SQUARED_MAGNITUDE = 1e100
"""Larger values are not squared, because that could overflow."""
_MIN_LOG_HAZARD = -40
"""Below this, 1 - exp(-hazard) equals the hazard to within rounding."""
_MAX_TRUNCATION_BOUND = 1e150
"""Replaces an infinite bound. Its square is finite."""
_TRUNCATION_TOLERANCE = 1e-15
"""The relative rounding error of a bound that the user has converted to standard units."""
_NORMAL_LIMIT_DF = 1e17
"""Replaces an infinite `df`. The density at the mode then equals the normal's to within rounding."""
_MIN_T_MAGNITUDE = 1e-17
"""Below this, the tail of the t distribution is linearised, which gives the derivative at 0."""


def _compute_normal_log_tail(z: Any, is_upper: bool) -> Any:
    return scipy.special.log_ndtr(-z if is_upper else z)


def _compute_normal_log_mass(a: Any, b: Any) -> Any:
    """Return log P(a < Z < b) for a standard normal Z."""
    is_reflected = a + b > 0  # the cdf is accurate in the lower tail
    log_cdf_lower = scipy.special.log_ndtr(np.where(is_reflected, -b, a))
    log_cdf_upper = scipy.special.log_ndtr(np.where(is_reflected, -a, b))
    return log_cdf_upper + log1mexp(log_cdf_lower - log_cdf_upper)


def _compute_cauchy_log_kernel(z: Any) -> Any:
    is_large = np.abs(z) > _MAX_SQUARED_MAGNITUDE
    return np.where(is_large, -2.0, -1.0) * np.log1p(np.where(is_large, np.abs(z), z**2))


def _compute_hazard_log_tail(log_hazard: Any, is_survival: bool) -> Any:
    """Return log(S) if `is_survival`, and otherwise log(1 - S), where S = exp(-exp(log_hazard))."""
    log_survival = -np.exp(log_hazard)
    return log_survival if is_survival else np.where(log_hazard < _MIN_LOG_HAZARD, log_hazard, log1mexp(log_survival))


class norm(LocationScale, Tails):
    """The normal distribution, with mean `loc` and standard deviation `scale`."""

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        return -0.5 * value.z**2, -LOG_SQRT_2PI

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        return _compute_normal_log_tail(value.z, is_upper)


class halfnorm(LocationScale, Tails):
    """The normal distribution, folded at `loc`."""

    support = _NONNEGATIVE_SUPPORT

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        return -0.5 * value.z**2, LOG_2 - LOG_SQRT_2PI

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        cdf = scipy.special.erf(value.z * math.sqrt(0.5))
        log_sf = LOG_2 + _compute_normal_log_tail(value.z, is_upper=True)
        if is_upper:
            return np.where(cdf < 0.5, np.log1p(-cdf), log_sf)
        return np.where(cdf < 0.5, np.log(cdf), np.log1p(-np.exp(log_sf)))


class lognorm(LocationScale, Tails):
    """The distribution of `loc + exp(Y)`, where Y is normal with mean `log(scale)` and standard deviation `s`."""

    support = _POSITIVE_SUPPORT

    def __init__(self, s: Any, loc: Any = 0, scale: Any = 1) -> None:
        self.s = as_float_array(s)
        self.is_invalid = is_not_positive(self.s)
        super().__init__(loc, scale)

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        log_z = value.log_z
        return -0.5 * (log_z / self.s) ** 2 - log_z, -LOG_SQRT_2PI - np.log(self.s)

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        return _compute_normal_log_tail(value.log_z / self.s, is_upper)


class truncnorm(LocationScale, Tails):
    """The normal distribution between `loc + a * scale` and `loc + b * scale`. Either bound may be infinite."""

    def __init__(self, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> None:
        a = as_float_array(a)
        b = as_float_array(b)
        self.is_invalid = ~(a < b)
        super().__init__(loc, scale)
        # An infinite bound, such as (inf - loc) / scale, must not propagate a derivative, which would be NaN.
        self.a = replace_where(a < -_MAX_TRUNCATION_BOUND, -_MAX_TRUNCATION_BOUND, a)
        self.b = replace_where(b > _MAX_TRUNCATION_BOUND, _MAX_TRUNCATION_BOUND, b)
        # A value on a bound must be in the support, however the bound was rounded.
        self.support = (
            (self.a - _TRUNCATION_TOLERANCE * np.abs(self.a)) * self.scale,
            (self.b + _TRUNCATION_TOLERANCE * np.abs(self.b)) * self.scale,
        )

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        return -0.5 * value.z**2, -LOG_SQRT_2PI - _compute_normal_log_mass(self.a, self.b)

    def _locate_value(self, x: Any) -> tuple[StandardizedValue, Any, Any]:
        value = self._standardize_value(x)
        return value, value.z <= self.a, value.z >= self.b

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        log_total = _compute_normal_log_mass(self.a, self.b)
        log_cdf = _compute_normal_log_mass(self.a, value.z) - log_total
        log_sf = _compute_normal_log_mass(value.z, self.b) - log_total
        log_tail = log_sf if is_upper else log_cdf
        log_complement = log_cdf if is_upper else log_sf
        return np.where(log_tail < -LOG_2, log_tail, np.log1p(-np.exp(log_complement)))


class skewnorm(LocationScale):
    """The skew-normal distribution, which is skewed to the right if `a` is positive."""

    def __init__(self, a: Any, loc: Any = 0, scale: Any = 1) -> None:
        self.a = as_float_array(a)
        self.is_invalid = ~np.isfinite(self.a)
        super().__init__(loc, scale)

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        z = value.z
        return scipy.special.log_ndtr(multiply_by_log(self.a, z)) - 0.5 * z**2, LOG_2 - LOG_SQRT_2PI


class cauchy(Symmetric):
    """The Cauchy distribution, with median `loc` and half-width `scale`."""

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        return _compute_cauchy_log_kernel(value.z), -math.log(math.pi)

    def _compute_log_survival(self, magnitude: Any) -> Any:
        return np.log(np.arctan2(1, magnitude) / math.pi)


class halfcauchy(LocationScale, Tails):
    """The Cauchy distribution, folded at `loc`."""

    support = _NONNEGATIVE_SUPPORT

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        return _compute_cauchy_log_kernel(value.z), math.log(2 / math.pi)

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        cdf = np.arctan(value.z) * (2 / math.pi)
        sf = np.arctan2(1, value.z) * (2 / math.pi)
        tail = sf if is_upper else cdf
        complement = cdf if is_upper else sf
        return np.where(tail < 0.5, np.log(tail), np.log1p(-complement))


class t(Symmetric):
    """Student's t distribution, with `df` degrees of freedom."""

    def __init__(self, df: Any, loc: Any = 0, scale: Any = 1) -> None:
        df = as_float_array(df)
        self.is_normal = df == np.inf
        self.is_invalid = is_not_positive(df)
        self.df = replace_where(self.is_normal, _NORMAL_LIMIT_DF, df)
        super().__init__(loc, scale)

    def _compute_logpdf_at_mode(self) -> Any:
        return compute_log_rising(0.5 * self.df, np.float64(0.5)) - 0.5 * np.log(self.df * math.pi)

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        square = value.z**2
        kernel = -0.5 * (self.df + 1) * np.log1p(square / self.df)
        return replace_where(self.is_normal, lambda: -0.5 * square, kernel), self._compute_logpdf_at_mode()

    def _compute_log_survival(self, magnitude: Any) -> Any:
        log_two_sided = compute_log_beta_tail(0.5 * self.df, 0.5, np.log(self.df) - 2 * np.log(magnitude))
        log_two_sided = replace_where(
            magnitude < _MIN_T_MAGNITUDE, lambda: -2 * magnitude * np.exp(self._compute_logpdf_at_mode()), log_two_sided
        )
        return replace_where(
            self.is_normal, lambda: _compute_normal_log_tail(magnitude, is_upper=True), log_two_sided - LOG_2
        )


class laplace(Symmetric):
    """The double exponential distribution, with median `loc` and mean absolute deviation `scale`."""

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        return -np.abs(value.z), -LOG_2

    def _compute_log_survival(self, magnitude: Any) -> Any:
        return -magnitude - LOG_2


class logistic(LocationScale, Tails):
    """The logistic distribution, whose cdf is expit((x - loc) / scale)."""

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        negative_magnitude = -np.abs(value.z)
        return negative_magnitude - 2 * np.logaddexp(0, negative_magnitude), 0.0

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        return -np.logaddexp(0, value.z if is_upper else -value.z)


class uniform(LocationScale, Tails):
    """The uniform distribution from `loc` to `loc + scale`."""

    def __init__(self, loc: Any = 0, scale: Any = 1) -> None:
        super().__init__(loc, scale)
        self.support = 0.0, self.scale

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        return 0.0 * value.offset, 0.0

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        return np.log1p(-value.z) if is_upper else np.log(value.z)


class loguniform(LocationScale, Tails):
    """The distribution between `a` and `b` whose logarithm is uniform."""

    def __init__(self, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> None:
        self.a = as_float_array(a)
        self.b = as_float_array(b)
        self.is_invalid = is_not_positive(self.a, self.b - self.a)
        super().__init__(loc, scale)
        self.support = self.a * self.scale, self.b * self.scale

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        return -value.log_z, -np.log(np.log(self.b) - np.log(self.a))

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        log_lower = np.log(self.support[0])
        log_upper = np.log(self.support[1])
        log_offset = np.log(value.offset)
        return np.log((log_upper - log_offset if is_upper else log_offset - log_lower) / (log_upper - log_lower))


class expon(LocationScale, Tails):
    """The exponential distribution, whose rate is `1 / scale`."""

    support = _NONNEGATIVE_SUPPORT

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        return -value.z, 0.0

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        return -value.z if is_upper else log1mexp(-value.z)


class gamma(LocationScale, Tails):
    """The gamma distribution, with shape `a` and rate `1 / scale`."""

    support = _NONNEGATIVE_SUPPORT

    def __init__(self, a: Any, loc: Any = 0, scale: Any = 1) -> None:
        self.a = as_float_array(a)
        self.is_invalid = is_not_positive(self.a)
        super().__init__(loc, scale)

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        exponent = self.a - 1
        kernel = multiply_by_log(exponent, np.log(value.offset)) - value.z
        return kernel, -exponent * np.log(value.scale) - scipy.special.gammaln(self.a)

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        return compute_log_gamma_tail(self.a, value.z, is_upper)


class invgamma(gamma):
    """The distribution of `loc + scale / Y`, where Y is gamma with shape `a`."""

    support = _POSITIVE_SUPPORT

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        return -(self.a + 1) * value.log_z - value.scale / value.offset, -scipy.special.gammaln(self.a)

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        return super()._compute_log_tail(StandardizedValue(value.scale, value.offset), not is_upper)


class chi2(gamma):
    """The chi-squared distribution, with `df` degrees of freedom."""

    def __init__(self, df: Any, loc: Any = 0, scale: Any = 1) -> None:
        super().__init__(0.5 * as_float_array(df), loc, 2 * as_float_array(scale))


class beta(LocationScale, Tails):
    """The beta distribution from `loc` to `loc + scale`, with shapes `a` and `b`."""

    def __init__(self, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> None:
        self.a = as_float_array(a)
        self.b = as_float_array(b)
        self.is_invalid = is_not_positive(self.a, self.b)
        super().__init__(loc, scale)
        self.support = 0.0, self.scale

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        complement = StandardizedValue(value.scale - value.offset, value.scale).z
        log_complement = np.where(complement < 0.5, np.log(complement), np.log1p(-value.z))
        kernel = multiply_by_log(self.a - 1, np.log(value.z)) + multiply_by_log(self.b - 1, log_complement)
        return kernel, -compute_betaln(self.a, self.b)

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        logit = np.log(value.offset / (value.scale - value.offset))
        return (
            compute_log_beta_tail(self.b, self.a, -logit) if is_upper else compute_log_beta_tail(self.a, self.b, logit)
        )


class weibull_min(LocationScale, Tails):
    """The Weibull distribution, with shape `c`."""

    support = _NONNEGATIVE_SUPPORT

    def __init__(self, c: Any, loc: Any = 0, scale: Any = 1) -> None:
        self.c = as_float_array(c)
        self.is_invalid = is_not_positive(self.c)
        super().__init__(loc, scale)

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        exponent = self.c - 1
        kernel = multiply_by_log(exponent, np.log(value.offset)) - np.exp(self.c * value.log_z)
        return kernel, np.log(self.c) - exponent * np.log(value.scale)

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        return _compute_hazard_log_tail(self.c * value.log_z, is_survival=is_upper)


class pareto(LocationScale, Tails):
    """The power law above `loc + scale`, whose survival function falls with exponent `b`."""

    def __init__(self, b: Any, loc: Any = 0, scale: Any = 1) -> None:
        self.b = as_float_array(b)
        self.is_invalid = is_not_positive(self.b)
        super().__init__(loc, scale)
        self.support = self.scale, MAX_FLOAT

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        return -(self.b + 1) * value.log_z, np.log(self.b)

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        log_survival = -self.b * np.log1p((value.offset - value.scale) / value.scale)
        return log_survival if is_upper else log1mexp(log_survival)


class gumbel_r(LocationScale, Tails):
    """The Gumbel distribution of maxima, with mode `loc`."""

    support = (-MAX_FLOAT, MAX_FLOAT)

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        negative_z = -value.z
        return negative_z - np.exp(negative_z), 0.0

    def _compute_log_tail(self, value: StandardizedValue, is_upper: bool) -> Any:
        return _compute_hazard_log_tail(-value.z, is_survival=not is_upper)


class vonmises(LocationScale):
    """The von Mises distribution of angles, with concentration `kappa`. The density is periodic."""

    def __init__(self, kappa: Any, loc: Any = 0, scale: Any = 1) -> None:
        self.kappa = as_float_array(kappa)
        self.is_invalid = ~(self.kappa >= 0)
        super().__init__(loc, scale)

    def _compute_log_terms(self, value: StandardizedValue) -> tuple[Any, Any]:
        return -2 * self.kappa * np.sin(0.5 * value.z) ** 2, -np.log(2 * math.pi * scipy.special.i0e(self.kappa))
