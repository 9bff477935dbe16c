"""The objects that code can read or modify when it runs without the interpreter's hooks."""

import functools
import io
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from mcmc.compiler.frontend.heap import Conflict
from mcmc.utils.introspection import is_defined_in, is_user_class, is_user_function, is_user_module
from mcmc.utils.object_graph import iter_references, walk_graph

_SCALAR_TYPES = {int, float, bool, str, np.float64, np.int64, type(None)}
_SAFE_SPECIAL_METHODS = {"__init__", "__call__", "__repr__", "__str__", "__post_init__", "__annotate_func__"}
"""These are either intercepted at the call or do not contribute to the result."""


def find_reachable(*roots: Any) -> list[Any]:
    """`roots` and the non-scalar objects that they refer to, directly or through user code. Files are excluded."""
    return [value for value in walk_graph(roots, _get_children) if not isinstance(value, io.IOBase)]


def _get_children(value: Any) -> list[Any]:
    if isinstance(value, Conflict):
        return [value.first, value.second]
    groups = iter_references(value, _should_inspect)
    return [child for group in groups for child in group.values if type(child) not in _SCALAR_TYPES]


def _should_inspect(value: Any) -> bool:
    """This library's objects, such as models, hold user code and data. The compiler's own objects do not."""
    is_candidate = has_user_state(value) or _is_model_class(type(value))  # type: ignore[arg-type]
    return is_candidate and not isinstance(value, io.IOBase)


@functools.lru_cache(maxsize=256)
def _is_model_class(cls: type) -> bool:
    return is_defined_in(cls, "mcmc") and not is_defined_in(cls, "mcmc.compiler")


def has_user_state(value: Any) -> bool:
    """Whether `value` is an object, function, class or module whose attributes user code may set."""
    if isinstance(value, ModuleType):
        return is_user_module(value)
    if isinstance(value, type):
        return is_user_class(value)
    is_instance = is_user_class(type(value)) and not isinstance(value, tuple | str | int | float | np.ndarray)
    return is_instance or isinstance(value, SimpleNamespace) or is_user_function(value)


@functools.lru_cache(maxsize=256)
def has_implicit_calls(cls: type) -> bool:
    """Whether instances of `cls` run user code without a call expression, as operators and descriptors do."""
    return any(
        isinstance(member, property | functools.cached_property)
        or (is_user_class(type(member)) and hasattr(member, "__get__"))
        or (is_user_function(member) and name.startswith("__") and name not in _SAFE_SPECIAL_METHODS)
        for base in filter(is_user_class, cls.__mro__)
        for name, member in vars(base).items()
    )
