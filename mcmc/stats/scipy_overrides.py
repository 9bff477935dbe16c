"""Traces the methods of `scipy.stats` distributions by overriding them with those of `mcmc.stats`."""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from mcmc.compiler.frontend.rules.overrides import get_qualified_name, register_finder
from mcmc.stats import continuous, discrete, multivariate
from mcmc.stats.base import DistributionMethod
from mcmc.utils.introspection import is_defined_in

_FAMILIES = vars(continuous) | vars(discrete) | vars(multivariate)


@register_finder
def _find_method_override(method: Any) -> Callable | None:
    distribution: Any = getattr(method, "__self__", None)
    if not is_defined_in(type(distribution), "scipy.stats"):
        return None
    is_frozen = hasattr(distribution, "dist") and hasattr(distribution, "kwds")
    equivalent = _find_equivalent_method(distribution.dist if is_frozen else distribution, method.__name__)
    if equivalent is None:
        return None
    if is_frozen:
        return lambda tape, x: equivalent(x, *distribution.args, **distribution.kwds)
    return lambda tape, *args, **kwargs: equivalent(*args, **kwargs)


@register_finder
def _find_freezing_override(family: Any) -> Callable | None:
    """Freezing SciPy's `multivariate_normal` factorises the covariance, which may be traced."""
    if get_qualified_name(type(family)) != "scipy.multivariate_normal_gen":
        return None
    logpdf = _find_equivalent_method(family, "logpdf")
    if logpdf is None:
        return None
    return lambda tape, *args, **kwargs: SimpleNamespace(logpdf=lambda x: logpdf(x, *args, **kwargs))


def _find_equivalent_method(family: Any, method_name: str) -> DistributionMethod | None:
    """The method of `mcmc.stats` that computes `method_name` of the unfrozen SciPy distribution `family`."""
    name = type(family).__name__.removesuffix("_gen").replace("reciprocal", "loguniform")
    method = getattr(_FAMILIES.get(name), method_name, None)
    return method if isinstance(method, DistributionMethod) and _is_standard_distribution(family, name) else None


def _is_standard_distribution(family: Any, name: str) -> bool:
    """Whether `family` is `scipy.stats.<name>`, or the copy of it that freezing makes.

    The class does not identify a distribution: `vonmises_line` is an instance of the class of `vonmises`, with another
    support. An instance may also have another `badvalue`, other shape names, or attributes that override methods.
    """
    standard = getattr(sys.modules["scipy.stats"], name, None)
    if type(family) is not type(standard) or not vars(family).keys() <= vars(standard).keys():
        return False
    attributes = "a", "b", "badvalue", "inc", "shapes"
    return all(repr(getattr(family, key, None)) == repr(getattr(standard, key, None)) for key in attributes)
