"""Closure analysis: describes everything that a user's function can read, and separates the code from the data.

The description is a tuple of nodes that refer to each other by index. It holds no arrays or floats, so it is equal
for two fits that differ only in those, and is the cache key of the compiled code.
"""

import functools
import inspect
import numbers
import types
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba.extending import is_jitted

from diagnostics.core.draw_functions import get_signature
from mcmc.utils.code_objects import get_member_names, get_string_operands
from mcmc.utils.introspection import (
    GENERATED_FILENAME,
    get_package_name,
    is_core_module,
    is_user_class,
    is_user_module,
)
from mcmc.utils.object_graph import get_cell_contents, get_closure, get_globals, get_named_members
from samplers.proposals.constants import ARRAY_TYPES, compute_fingerprint, is_plain_tuple, iter_module_attributes

Members = tuple[tuple[str, int], ...]
"""Names, each with the index of its node."""
_MAX_TUPLE_LENGTH = 1000
"""Numba's limit."""


@dataclass(frozen=True)
class DataNode:
    """An array, or a scalar if `ndim` is 0. Its address, followed by its shape, is at `offset` in the data table."""

    dtype: np.dtype
    ndim: int
    offset: int


@dataclass(frozen=True)
class ConstantNode:
    """A value that is compiled in: a Python integer, a string, None, or a library object.

    `fingerprint` changes whenever `value` may have. For a module, it covers the attributes that the code names.
    """

    fingerprint: Any
    value: Any = field(compare=False)


@dataclass(frozen=True)
class TupleNode:
    """A tuple or a named tuple."""

    tuple_type: type
    items: tuple[int, ...]


@dataclass(frozen=True)
class NamespaceNode:
    """An object, a dict or a module, with those of its members that the code names."""

    members: Members


@dataclass(frozen=True)
class FunctionNode:
    code: types.CodeType
    filename: str
    globals: Members
    closure: Members
    defaults: tuple[int, ...]
    is_jitted: bool


Node = DataNode | ConstantNode | TupleNode | NamespaceNode | FunctionNode


@dataclass
class _Receiver:
    """The `self` of a method, which is described as a namespace even if it is callable."""

    value: Any


class ClosureAnalysis:
    """The values that are reachable from `root`. The package of `model_module` is user code even if it is installed.

    Attributes
    ----------
    nodes : tuple of Node
        The description. Node 0 is `root`.
    arrays : list of ndarray
        The value of each `DataNode`.
    jitted_functions : list
        The user's `njit` functions.
    """

    def __init__(self, root: Any, model_module: str | None) -> None:
        self._model_package = get_package_name(model_module or "")
        self._member_names: set[str] = set()
        name_count = -1
        while name_count < len(self._member_names):  # a method may name members of an object that was already visited
            name_count = len(self._member_names)
            self.arrays: list[np.ndarray] = []
            self.jitted_functions: list[Any] = []
            self._table_size = 0
            self._indices: dict[Hashable, int] = {}
            self._values: list[Any] = []
            self._add_value(root)
            self.nodes = tuple(map(self._describe_value, self._values))  # describing a value appends its children

    def build_data_table(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The data table, and the contiguous arrays that it points to, which the caller must keep alive."""
        arrays = [np.require(array, array.dtype.newbyteorder("="), ["C", "ALIGNED"]) for array in self.arrays]
        return np.array([entry for array in arrays for entry in (array.ctypes.data, *array.shape)], np.int64), arrays

    def _add_value(self, value: Any) -> int:
        """The index of the node for `value`."""
        key = _get_sharing_key(value)
        if key not in self._indices:
            self._indices[key] = len(self._values)
            self._values.append(value)
        return self._indices[key]

    def _add_members(self, members: Mapping[str, Any]) -> Members:
        return tuple((name, self._add_value(value)) for name, value in members.items())

    def _is_in_model_package(self, module_name: str) -> bool:
        return get_package_name(module_name) == self._model_package and not is_core_module(module_name)

    def _is_model_function(self, value: Any) -> bool:
        function = value.py_func if is_jitted(value) else value
        if not inspect.isfunction(function):
            return False
        module_name = function.__globals__.get("__name__") or ""  # generated functions have none
        return is_user_module(module_name) or self._is_in_model_package(module_name)

    def _is_namespace(self, value: Any) -> bool:
        if type(value) in (dict, types.SimpleNamespace):
            return True
        if isinstance(value, types.ModuleType):
            return is_user_module(value) or self._is_in_model_package(value.__name__)
        cls = value if isinstance(value, type) else type(value)
        is_model_class = is_user_class(cls) or self._is_in_model_package(cls.__module__)
        return is_model_class and not issubclass(cls, tuple | BaseException | numbers.Number | str)

    def _describe_value(self, value: Any) -> Node:
        if (array := _convert_to_array(value)) is not None:
            node = DataNode(array.dtype.newbyteorder("="), array.ndim, self._table_size)
            self.arrays.append(array)
            self._table_size += 1 + array.ndim
            return node
        if (is_plain_tuple(value) or type(value) is list) and len(value) <= _MAX_TUPLE_LENGTH:
            return TupleNode(type(value) if hasattr(value, "_fields") else tuple, tuple(map(self._add_value, value)))
        if self._is_model_function(value):
            return self._describe_function(value)
        if (function := self._convert_callable(value)) is not None:
            return self._describe_function(function)
        if isinstance(value, _Receiver) or self._is_namespace(value):
            namespace = value.value if isinstance(value, _Receiver) else value
            return NamespaceNode(self._add_members(get_named_members(namespace, self._member_names)))
        if isinstance(value, types.ModuleType):
            attributes = dict(iter_module_attributes(value, self._member_names))
            return ConstantNode((value, tuple(attributes), *map(compute_fingerprint, attributes.values())), value)
        return ConstantNode(compute_fingerprint(value), value)

    def _describe_function(self, value: Any) -> FunctionNode:
        function = value
        if is_jitted(value):
            self.jitted_functions.append(value)
            function = value.py_func
        self._member_names |= get_member_names(function.__code__)
        global_names = get_string_operands(function.__code__, "LOAD_GLOBAL")
        code, defaults = _make_parameters_positional(function)
        return FunctionNode(
            code,
            code.co_filename,
            self._add_members(get_globals(function.__globals__, global_names)),
            self._add_members({name: get_cell_contents(cell) for name, cell in get_closure(function).items()}),
            tuple(map(self._add_value, defaults)),
            is_jitted(value),
        )

    def _convert_callable(self, value: Any) -> Callable[..., Any] | None:
        """The function that is equivalent to a user's method, callable object or partial; otherwise None."""
        if inspect.ismethod(value):
            value = functools.partial(value.__func__, _Receiver(value.__self__))
        elif callable(value) and not isinstance(value, functools.partial):
            value = functools.partial(type(value).__call__, _Receiver(value))
        if not isinstance(value, functools.partial):
            return None
        if not (self._is_model_function(value.func) or inspect.ismethod(value.func)):
            return None
        try:
            return _convert_partial(value)
        except ValueError, SyntaxError:  # the arguments do not match the signature, or a keyword is not an identifier
            return None


def _get_sharing_key(value: Any) -> Hashable:
    """Only values that can be in a cycle share a node, so that the nodes do not depend on aliasing among the data."""
    if inspect.ismethod(value):
        return id(value.__func__), id(value.__self__)
    if isinstance(value, _Receiver):
        return _Receiver, id(value.value)
    return object() if isinstance(value, np.ndarray | np.generic | numbers.Number | str) else id(value)


def define_function(parameters: Iterable[str], lines: Iterable[str], namespace: dict[str, Any]) -> Callable[..., Any]:
    """Define a function with the body `lines` and the globals `namespace`."""
    source = f"def generated({', '.join(parameters)}):" + "".join(f"\n    {line}" for line in lines)
    exec(compile(source, GENERATED_FILENAME, "exec"), namespace)
    return namespace.pop("generated")


def _convert_partial(partial: functools.partial) -> Callable[..., Any]:
    """A function that is equivalent to `partial`, with the bound arguments as its globals."""
    bound_args = {f"_{index}": value for index, value in enumerate(partial.args)}
    bound_keywords = {f"_{name}": value for name, value in partial.keywords.items()}
    unbound = {
        name: parameter.default
        for name, parameter in get_signature(partial).parameters.items()
        if name not in partial.keywords and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    arguments = [
        *bound_args,
        *(f"{name}={name}" for name in unbound),
        *(f"{name}=_{name}" for name in partial.keywords),
    ]
    namespace = {"_0_fn": partial.func, **bound_args, **bound_keywords}
    function = define_function(unbound, [f"return _0_fn({', '.join(arguments)})"], namespace)
    function.__defaults__ = tuple(default for default in unbound.values() if default is not inspect.Parameter.empty)
    return function


def _make_parameters_positional(function: Any) -> tuple[types.CodeType, tuple]:
    """The code and defaults of `function` without keyword-only parameters, which Numba mistakes for `*args`."""
    code = function.__code__
    defaults = function.__defaults__ or ()
    if not code.co_kwonlyargcount or code.co_flags & inspect.CO_VARARGS:
        return code, defaults
    parameter_count = code.co_argcount + code.co_kwonlyargcount
    keyword_defaults = function.__kwdefaults__ or {}
    defaults += tuple(map(keyword_defaults.get, code.co_varnames[code.co_argcount : parameter_count]))
    return code.replace(co_argcount=parameter_count, co_kwonlyargcount=0), defaults


def _is_numeric(value: Any) -> bool:
    if type(value) in (list, tuple):
        return set(map(type, value)) <= {int, float} or all(map(_is_numeric, value))
    return isinstance(value, numbers.Number) or type(value) is np.ndarray


def _convert_to_array(value: Any) -> np.ndarray | None:
    """`value` as an array if it is data that Numba can read; otherwise None."""
    is_array_or_scalar = type(value) in (*ARRAY_TYPES, float, complex) or isinstance(value, np.generic)
    if not (is_array_or_scalar or (type(value) is list and _is_numeric(value))):
        return None
    try:
        array = np.asarray(value)
    except ValueError:  # a ragged list
        return None
    if array.dtype.kind not in "biufcVmM" or array.dtype.hasobject or array.dtype == np.float16:
        return None
    return array
