"""The registry of overrides. Each takes the tape, followed by the arguments of the function that it replaces."""

import sys
from collections.abc import Callable
from typing import Any

from mcmc.utils.introspection import get_package_name

type Finder = Callable[[Any], Callable | None]

OVERRIDES: dict[str, Callable] = {}
"""The overrides of module-level functions. The key is the qualified name, so that SciPy need not be imported."""
_FINDERS: list[Finder] = []
_PUBLIC_MODULES = {
    "builtins": ["builtins"],
    "math": ["math"],
    "numpy": ["numpy", "numpy.polynomial.chebyshev", "numpy.polynomial.legendre"],
    "scipy": ["scipy.special", "scipy.linalg", "scipy.integrate", "scipy.interpolate"],
}
"""By package, the modules that export the originals. Others reuse their names, as `numpy.ma.array` does."""


def register_override(*names: str) -> Callable[[Callable], Callable]:
    """Register the decorated function as the override of each of the qualified `names`."""

    def register(implementation: Callable) -> Callable:
        OVERRIDES.update(dict.fromkeys(names, implementation))
        return implementation

    return register


def register_finder(finder: Finder) -> Finder:
    """Register a function that returns the override of a method or callable object, or None if it has none."""
    _FINDERS.append(finder)
    return finder


def get_qualified_name(function: Any) -> str:
    """The package and name of `function`, such as `scipy.solve` for `scipy.linalg.solve`, or "" if it has none."""
    module_name = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", None)
    return f"{get_package_name(module_name)}.{name}" if isinstance(module_name, str) and isinstance(name, str) else ""


def get_original(name: str) -> Any:
    """The function that `OVERRIDES[name]` replaces, or None if its module has not been imported."""
    package, _, attribute = name.partition(".")
    modules = (sys.modules.get(module_name) for module_name in _PUBLIC_MODULES[package])
    return next((getattr(module, attribute) for module in modules if hasattr(module, attribute)), None)


def find_override(function: Any) -> Callable | None:
    """The override of `function`, wrapped so that it rejects the arguments that it does not implement; or None."""
    name = get_qualified_name(function)
    if name in OVERRIDES and function is get_original(name):
        rule: Callable | None = OVERRIDES[name]
    else:
        rule = next(filter(None, (finder(function) for finder in _FINDERS)), None)
    if rule is None:
        return None
    return lambda tape, /, *args, **kwargs: tape.call_rule(rule, name or type(function).__name__, *args, **kwargs)
