"""Whether a function could behave differently on a series of an unknown library than on an array, on any path."""

import dis
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

import pandas as pd

from mcmc.compiler.frontend.interpreter.reachability import find_reachable
from mcmc.model.containers import iterate_nested
from mcmc.model.converters import export_series
from mcmc.utils.introspection import is_user_function

_PORTABLE_ATTRIBUTES = frozenset({"all", "any", "dot", "max", "mean", "min", "shape", "sum"})
"""These mean the same in every library, provided that no value is missing."""


def may_depend_on_series_type(fn: Callable[..., Any], args: tuple) -> bool:
    """Whether a series in `args` has missing values, or code reachable from `fn` may use a method such as `std`."""
    names: set[str] = set()
    for function in filter(is_user_function, find_reachable(fn, args)):
        names.update(_iter_attribute_names(function.__code__, function.__globals__))
    names -= _PORTABLE_ATTRIBUTES
    for item in iterate_nested(args):
        array = export_series(item)
        if array is not item and (pd.isna(array).any() or names.intersection(dir(type(item)))):
            return True
    return False


def _iter_attribute_names(code: CodeType, namespace: dict[str, Any]) -> Iterator[str]:
    """Yield the attributes that `code` reads, except those of modules, and its strings, which `getattr` may take."""
    owner = None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            owner = namespace.get(instruction.argval)
        elif instruction.opname == "LOAD_ATTR" and isinstance(owner, ModuleType):
            owner = getattr(owner, instruction.argval, None)
        elif instruction.opname != "EXTENDED_ARG":
            owner = None
            if instruction.opname == "LOAD_ATTR":
                yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_attribute_names(constant, namespace)
        elif isinstance(constant, str) and "getattr" in code.co_names:
            yield constant
