"""Base classes of the distributions, and their shared handling of arguments, invalid parameters and tails.

A distribution family is a class, and an instance is frozen with its parameters. The formulas accept NumPy arrays and
traced arrays alike.
"""

import functools
import inspect
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from mcmc.compiler.frontend import composites as special
from mcmc.compiler.frontend.composites import fold_or, is_always_false, is_traced, replace_where
from mcmc.compiler.frontend.tracer import find_traced

MAX_FLOAT = sys.float_info.max
LOG_2 = math.log(2)
LOG_SQRT_2PI = math.log(2 * math.pi) / 2
ignore_float_errors = np.errstate(all="ignore")


def as_float_array(value: Any) -> Any:
    """Convert `value` to an array of doubles. It may be a list of traced values, such as `[[v, c], [c, v]]`."""
    if isinstance(value, list | tuple) and (traced := find_traced(value)) is not None:
        value = traced.tape.lift(value)
    return special.as_float64(value)


def log1mexp(x: Any) -> Any:
    """Return log(1 - exp(x)), for x <= 0."""
    return np.where(x > -LOG_2, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def is_not_positive(*parameters: Any) -> Any:
    """Return a mask of where any of `parameters` is zero, negative or NaN."""
    return functools.reduce(fold_or, (~(parameter > 0) for parameter in parameters))


def set_nan_where(mask: Any, value: Any) -> Any:
    """Return `value` with NaN where `mask` is true.

    It adds the NaN, so that a scalar parameter is tested once and not for each observation.
    """
    return value if is_always_false(mask) else value + np.where(mask, np.nan, 0.0)


def subtract_loc(x: Any, loc: Any) -> Any:
    """Return `x - loc`, with no operation in the graph if `loc` is the constant 0."""
    return x if isinstance(loc, float) and loc == 0 else x - loc


class DistributionMethod:
    """A descriptor for a distribution's method. On the class it takes the parameters after the value."""

    def __init__(self, function: Callable, owner: Any = None) -> None:
        """`owner` is the `Family` or frozen `Distribution` that the method is bound to, or None in a class body."""
        self._function = function
        self.owner = owner
        self.__doc__ = function.__doc__
        self.__name__ = function.__name__
        owner_class = owner if isinstance(owner, Family) else type(owner)
        self.__qualname__ = f"{owner_class.__name__}.{self.__name__}"

    def __get__(self, instance: Distribution | None, owner: Family) -> DistributionMethod:
        return (
            _bind_to_family(self._function, owner) if instance is None else DistributionMethod(self._function, instance)
        )

    @functools.cached_property
    def __signature__(self) -> inspect.Signature:
        value = inspect.Parameter(self.owner.value_name, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        parameters = inspect.signature(self.owner).parameters.values() if isinstance(self.owner, Family) else ()
        return inspect.Signature([value, *(parameter.replace(annotation=value.empty) for parameter in parameters)])

    @ignore_float_errors
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_frozen = not isinstance(self.owner, Family)
        if is_frozen or not args:
            bound = self.__signature__.bind(*args, **kwargs)
            args = bound.args
            kwargs = bound.kwargs
        frozen = self.owner if is_frozen else self.owner(*args[1:], **kwargs)
        result = self._function(frozen, as_float_array(args[0]))
        return result if is_traced(result) else result[()]

    def __reduce__(self) -> tuple:
        return getattr, (self.owner, self.__name__)


_bind_to_family = functools.cache(DistributionMethod)


class Family(type):
    """The metaclass of the distributions, on which Numba's type inference dispatches."""


class Distribution(metaclass=Family):
    value_name = "x"
    """The name of each method's first argument, as in SciPy."""
    is_elementwise = True
    """Whether each element of a result depends only on the corresponding elements of the arguments."""
    is_invalid: Any = np.False_
    """A mask of where the parameters are invalid."""


class Density(Distribution):
    def _compute_logpdf(self, x: Any) -> Any:
        raise NotImplementedError

    @DistributionMethod
    def logpdf(self, x: Any) -> Any:
        """Return the log density at `x`."""
        return self._compute_logpdf(x)

    @DistributionMethod
    def pdf(self, x: Any) -> Any:
        """Return the density at `x`."""
        return np.exp(self._compute_logpdf(x))


class Mass(Distribution):
    def _compute_logpmf(self, k: Any) -> Any:
        raise NotImplementedError

    @DistributionMethod
    def logpmf(self, k: Any) -> Any:
        """Return the log probability of `k`."""
        return self._compute_logpmf(k)

    @DistributionMethod
    def pmf(self, k: Any) -> Any:
        """Return the probability of `k`."""
        return np.exp(self._compute_logpmf(k))


class Tails(Distribution):
    """A univariate distribution with a cumulative distribution function and a survival function."""

    def _locate_value(self, x: Any) -> tuple[Any, Any, Any]:
        """Return the argument of `_compute_log_tail`, and masks of where the lower and the upper tail are empty."""
        raise NotImplementedError

    def _compute_log_tail(self, value: Any, is_upper: bool) -> Any:
        """Return the log probability of the upper or the lower tail, where neither is empty."""
        raise NotImplementedError

    def _evaluate_log_tail(self, x: Any, is_upper: bool) -> Any:
        """Extend `_compute_log_tail` to values outside the support and to invalid parameters."""
        value, is_below, is_above = self._locate_value(x)
        is_empty = is_above if is_upper else is_below
        is_full = is_below if is_upper else is_above
        log_tail = replace_where(is_full, 0.0, self._compute_log_tail(value, is_upper))
        return set_nan_where(self.is_invalid, replace_where(is_empty, -np.inf, log_tail))

    @DistributionMethod
    def logcdf(self, x: Any) -> Any:
        """Return log P(X <= x)."""
        return self._evaluate_log_tail(x, is_upper=False)

    @DistributionMethod
    def logsf(self, x: Any) -> Any:
        """Return log P(X > x)."""
        return self._evaluate_log_tail(x, is_upper=True)

    @DistributionMethod
    def cdf(self, x: Any) -> Any:
        """Return P(X <= x)."""
        return np.exp(self._evaluate_log_tail(x, is_upper=False))

    @DistributionMethod
    def sf(self, x: Any) -> Any:
        """Return P(X > x)."""
        return np.exp(self._evaluate_log_tail(x, is_upper=True))
