"""The parts of SciPy's distribution interface that distances use, as protocols, since `scipy.stats` imports slowly."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike


@runtime_checkable
class Distribution(Protocol):
    """Any distribution that can be sampled."""

    def rvs(self, *, size: int, random_state: np.random.Generator) -> Any: ...


@runtime_checkable
class HasQuantiles(Protocol):
    """Distinguishes a univariate distribution from a multivariate one."""

    def ppf(self, q: ArrayLike, /) -> Any: ...


class UnivariateDistribution(HasQuantiles, Protocol):
    """A distribution of one variable. `pmf` may be called only if it `is_discrete`."""

    def cdf(self, x: ArrayLike, /) -> Any: ...
    def isf(self, q: ArrayLike, /) -> Any: ...
    def pmf(self, k: ArrayLike, /) -> Any: ...
    def median(self) -> float: ...
    def support(self) -> tuple[float, float]: ...


@runtime_checkable
class _DiscreteFamily(Protocol):
    def pmf(self, k: ArrayLike, /) -> Any: ...


@runtime_checkable
class TabulatedFamily(Protocol):
    """The result of `scipy.stats.rv_discrete(values=(xk, pk))`."""

    xk: np.ndarray
    pk: np.ndarray


def get_family(distribution: UnivariateDistribution) -> object:
    """Return the family of a frozen distribution, or `distribution` itself if it is not frozen."""
    return getattr(distribution, "dist", distribution)


def is_discrete(distribution: UnivariateDistribution) -> bool:
    return isinstance(get_family(distribution), _DiscreteFamily)
