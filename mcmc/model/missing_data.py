"""Locates missing, infinite and zero values in the data that a user's function reads, to explain an invalid start."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from mcmc.model.data import as_arrays, export_foreign_series
from mcmc.model.flat_function import FlatFunction
from mcmc.utils.code_objects import get_member_names, get_names
from mcmc.utils.introspection import is_core_module
from mcmc.utils.object_graph import Relation, get_cell_contents, iter_references, walk_graph

_MAX_FINDINGS = 4
"""The number of findings that a message lists. It only counts the others."""
_MAX_DEPTH = 6
"""Bounds the search, which also enters installed packages."""
_WRAPPER_MEMBERS = {"__call__", "fn", "py_func"}
"""The attributes that hold the code of a callable object, of this library's wrappers and of a Numba function."""
_LABEL_FORMATS = {
    Relation.ITEM: "{parent}[{key!r}]",
    Relation.ATTRIBUTE: "{parent}.{key}",
    Relation.GLOBAL: "the global {key!r}",
    Relation.VARIABLE: "the variable {key!r}",
    Relation.ARGUMENT: "argument {key!r}",
    Relation.WRAPPED: "{parent}",
    Relation.OWNER: "self",
}


class _Node(NamedTuple):
    label: str
    value: Any
    depth: int


class ReachableValues:
    """The values that `fn` can read: `data`, bound arguments, attributes, and the closures and globals of its helpers.

    Attributes
    ----------
    values : list of (str, object)
        Each value with a label for messages. The items of containers and the columns of tables are listed too.
    words : set of str
        The identifiers and string constants in the reachable code. Only attributes with these names are listed.
    """

    def __init__(self, fn: Callable[..., Any], data: Mapping[str, Any]) -> None:
        roots = [_Node("self", fn, 0), *(_Node(f"data {name!r}", value, 0) for name, value in data.items())]
        self.used_names: set[str] = set()
        name_count = -1
        while name_count < len(self.used_names):  # a method may name attributes of an object that was already visited
            name_count = len(self.used_names)
            nodes = walk_graph(roots, self._iter_children, key=lambda node: id(node.value))
        self.values = [(node.label, node.value) for node in nodes]

    def _iter_children(self, node: _Node) -> Iterator[_Node]:
        if node.depth < _MAX_DEPTH and _should_inspect(node.value):
            for label, child in self._iter_labelled_references(node.label, node.value):
                yield _Node(label, get_cell_contents(child) if isinstance(child, CellType) else child, node.depth + 1)

    def _iter_labelled_references(self, label: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, FunctionType):
            self.used_names |= get_names(value.__code__) | get_member_names(value.__code__)
        if isinstance(value, FlatFunction):
            yield label, value.fn
            yield from ((_label_argument(value.fn, index, offset=1), arg) for index, arg in enumerate(value.args))
        elif isinstance(value, pd.DataFrame):
            yield from ((f"{label}, column {name!r},", column) for name, column in value.items())
        elif isinstance(value, np.ndarray):
            yield from ((f"{label}, column {name!r},", value[name]) for name in value.dtype.names or ())
        elif isinstance(value, xr.Dataset):
            yield from ((f"{label}[{name!r}]", variable) for name, variable in value.items())
        elif not _is_array_like(value):
            for relation, keys, children in iter_references(value, _should_inspect, self.used_names | _WRAPPER_MEMBERS):
                for key, child in zip(keys, children, strict=False):
                    if isinstance(value, functools.partial) and relation is Relation.ARGUMENT and type(key) is int:
                        yield _label_argument(value.func, key, offset=0), child
                    elif relation in _LABEL_FORMATS:
                        yield _LABEL_FORMATS[relation].format(parent=label, key=key), child


def _should_inspect(value: Any) -> bool:
    if isinstance(value, FunctionType):
        return not is_core_module(value.__module__)
    return not isinstance(value, ModuleType | type | Real | str | np.generic)


def _is_array_like(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return isinstance(as_arrays(value), np.ndarray)
    return hasattr(type(value), "to_numpy")


def _label_argument(fn: Any, index: int, offset: int) -> str:
    """The label of the bound argument `index` of `fn`, which follows `offset` unbound arguments."""
    code = getattr(fn, "__code__", None)
    names = code.co_varnames[offset + inspect.ismethod(fn) : code.co_argcount] if code else ()
    return f"args[{index}] ({names[index]!r})" if index < len(names) else f"args[{index}]"


def describe_missing_values(fn: Callable[..., Any], data: Mapping[str, Any]) -> str:
    """A phrase that locates NaN, None and masked entries, or "" if there are none."""
    reachable = ReachableValues(fn, data)
    findings = []
    for label, value in _convert_values(reachable):
        if isinstance(value, float) and np.isnan(value) and not label.startswith("the global"):
            findings.append(f"{label} is NaN")
        elif isinstance(value, np.ndarray) and not value.dtype.names:
            is_missing = pd.isna(np.asarray(value)) | np.ma.getmaskarray(value)
            findings += _describe_entries(label, "missing values", is_missing)
    return _join_findings(findings, reachable.used_names)


def describe_degenerate_values(fn: Callable[..., Any], data: Mapping[str, Any], include_zeros: bool) -> str:
    """A phrase that locates infinities and, if `include_zeros`, zeros in non-negative data (error bars); or ""."""
    reachable = ReachableValues(fn, data)
    infinities: list[str] = []
    zeros: dict[str, list[str]] = {"f": [], "i": [], "u": []}  # by dtype kind: integer zeros are usually indices
    for label, value in _convert_values(reachable):
        is_scalar_data = isinstance(value, Real) and label.startswith(("data", "args"))
        if (is_scalar_data or isinstance(value, np.ndarray)) and (array := np.asarray(value)).dtype.kind in zeros:
            infinities += _describe_entries(label, "infinite values", np.isinf(array))
            if include_zeros and np.all(array >= 0):
                zeros[array.dtype.kind] += _describe_entries(label, "zeros", array == 0)
    return _join_findings([*infinities, *zeros["f"], *zeros["i"], *zeros["u"]], reachable.used_names)


def _convert_values(reachable: ReachableValues) -> Iterator[tuple[str, Any]]:
    for label, value in reachable.values:
        is_sequence = isinstance(value, list | tuple) or hasattr(type(value), "to_numpy")
        yield label, as_arrays(export_foreign_series(value)) if is_sequence else value


def _describe_entries(label: str, kind: str, mask: np.ndarray) -> list[str]:
    """One description of the entries selected by `mask`, or none if it is all False."""
    mask = np.atleast_1d(mask)
    if not mask.any():
        return []
    first_index = ", ".join(map(str, np.unravel_index(mask.argmax(), mask.shape)))
    return [f"{label} has {kind} ({mask.sum()} of {mask.size}, the first at [{first_index}])"]


def _join_findings(findings: list[str], used_names: set[str]) -> str:
    """One phrase, in which the columns of a table that are not among `used_names` come last."""

    def is_unused_column(finding: str) -> bool:
        return "column" in finding and not any(f"column {name!r}" in finding for name in used_names)

    listed = sorted(findings, key=is_unused_column)[:_MAX_FINDINGS]
    if len(findings) > _MAX_FINDINGS:
        listed.append(f"so have {len(findings) - _MAX_FINDINGS} more")
    return "; ".join(listed)
