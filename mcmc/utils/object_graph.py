"""The object graph: what a function, object or container refers to, and under which name.

`iter_references` gives the edges of one object and `walk_graph` traverses them. Callers supply the policy: which
objects to inspect, and which relations to traverse.
"""

import enum
import functools
import inspect
import itertools
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from types import CellType, CodeType, FunctionType, GeneratorType, MemberDescriptorType, MethodType
from typing import Any, NamedTuple

from numba.extending import is_jitted

from mcmc.utils.code_objects import get_names, modifies_globals
from mcmc.utils.introspection import is_user_class, is_user_file, is_user_function

CONTAINERS = (list, dict, set, deque)
"""The mutable containers whose items are traversed."""
_BINDING_DESCRIPTORS = (FunctionType, MemberDescriptorType, staticmethod, classmethod)
_MISSING = object()


class Relation(enum.Enum):
    """How an object refers to a value."""

    ITEM = enum.auto()
    ATTRIBUTE = enum.auto()
    GLOBAL = enum.auto()
    VARIABLE = enum.auto()
    """A closure cell of a function, or a local variable of a generator."""
    ARGUMENT = enum.auto()
    """A default or bound argument. Its key is a parameter name or a position."""
    WRAPPED = enum.auto()
    """The function inside a method, partial, descriptor or decorator, or the contents of a cell."""
    OWNER = enum.auto()
    """The instance of a bound method."""
    NAMESPACE = enum.auto()
    """A class of an object, or a globals dict that a function modifies."""


class References(NamedTuple):
    """The edges of one relation. Keys and values are separate so that a long list needs no object for each item."""

    relation: Relation
    keys: Iterable[Any]
    values: Iterable[Any]


def walk_graph[T](
    roots: Iterable[T], get_children: Callable[[T], Iterable[T]], key: Callable[[T], Hashable] = id
) -> list[T]:
    """The nodes that are reachable from `roots`, in breadth-first order, with one for each distinct `key`."""
    visited: dict[Hashable, T] = {}
    pending = deque(roots)
    while pending:
        node = pending.popleft()
        if (node_key := key(node)) not in visited:
            visited[node_key] = node
            pending.extend(get_children(node))
    return list(visited.values())


def iter_references(
    value: Any, should_inspect: Callable[[Any], bool], member_names: Set[str] | None = None
) -> Iterator[References]:
    """The outgoing edges of `value`.

    Containers and wrappers are always inspected. A function, class or other object for which `should_inspect` is
    false yields only what it wraps. If `member_names` is given, an object yields only those attributes, inherited
    ones included.
    """
    if isinstance(value, dict):
        if "__builtins__" not in value:  # the entries of a globals dict are reached only by name
            yield _from_mapping(Relation.ITEM, value)
    elif isinstance(value, (tuple, *CONTAINERS)):
        yield _from_sequence(Relation.ITEM, value)
    elif isinstance(value, FunctionType):
        yield _from_mapping(Relation.VARIABLE, get_closure(value))
        if should_inspect(value):
            yield _from_mapping(Relation.ARGUMENT, _get_defaults(value))
            yield _from_mapping(Relation.ATTRIBUTE, vars(value))
            yield from _iter_global_references(value.__code__, value.__globals__)
    elif isinstance(value, GeneratorType):
        if value.gi_frame and is_user_file(value.gi_code.co_filename):
            yield _from_mapping(Relation.VARIABLE, value.gi_frame.f_locals)
            yield from _iter_global_references(value.gi_code, value.gi_frame.f_globals)
    elif isinstance(value, MethodType):
        yield _from_sequence(Relation.WRAPPED, [value.__func__])
        yield _from_sequence(Relation.OWNER, [value.__self__])
    elif isinstance(value, functools.partial):
        yield _from_sequence(Relation.WRAPPED, [value.func])
        yield _from_sequence(Relation.ARGUMENT, value.args)
        yield _from_mapping(Relation.ARGUMENT, value.keywords)
    elif isinstance(value, property):
        yield _from_sequence(Relation.WRAPPED, [value.fget, value.fset])
    elif isinstance(value, staticmethod | classmethod):
        yield _from_sequence(Relation.WRAPPED, [value.__func__])
    elif isinstance(value, CellType):
        yield _from_mapping(Relation.WRAPPED, get_attributes(value))
    elif isinstance(value, type):
        if should_inspect(value):
            yield _from_mapping(Relation.ATTRIBUTE, vars(value))
            yield _from_sequence(Relation.NAMESPACE, value.__bases__)
    elif should_inspect(value):
        members = get_attributes(value) if member_names is None else get_named_members(value, member_names)
        members.pop("__builtins__", None)
        yield _from_mapping(Relation.ATTRIBUTE, members)
    elif callable(value) or hasattr(type(value), "__get__"):  # a library's wrapper, such as a cache
        yield _from_sequence(Relation.WRAPPED, filter(is_user_function, get_attributes(value).values()))
    if is_user_class(type(value)):
        yield _from_sequence(Relation.NAMESPACE, [type(value)])


def _from_mapping(relation: Relation, mapping: Mapping[Any, Any]) -> References:
    return References(relation, mapping.keys(), mapping.values())


def _from_sequence(relation: Relation, values: Iterable[Any]) -> References:
    return References(relation, itertools.count(), values)


def _iter_global_references(code: CodeType, namespace: dict[str, Any]) -> Iterator[References]:
    yield _from_mapping(Relation.GLOBAL, get_globals(namespace, get_names(code)))
    if modifies_globals(code):
        yield _from_sequence(Relation.NAMESPACE, [namespace])


def get_globals(namespace: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The entries of `namespace` for those `names` that it defines, sorted by name."""
    return {name: value for name in sorted(names) if (value := namespace.get(name, _MISSING)) is not _MISSING}


def get_closure(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def get_cell_contents(cell: CellType) -> Any:
    """The value in `cell`, or the cell itself if it is empty."""
    return get_attributes(cell).get("cell_contents", cell)


def _get_defaults(function: FunctionType) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False))
    return defaults | (function.__kwdefaults__ or {})


def get_attributes(instance: Any) -> dict[str, Any]:
    """A copy of the attributes that are stored in `instance`, including those in slots."""
    attributes = dict(vars(instance)) if type(instance).__dictoffset__ else {}
    slots = ["cell_contents"] if isinstance(instance, CellType) else []
    for base in filter(is_user_class, type(instance).__mro__):
        slots += [name for name, member in vars(base).items() if isinstance(member, MemberDescriptorType)]
    for name in slots:
        with suppress(AttributeError, ValueError):  # the slot or cell is empty
            attributes[name] = getattr(instance, name)
    return attributes


def get_named_members(value: Any, names: Set[str]) -> dict[str, Any]:
    """The attributes of an object, or the items of a dict, that are among `names`, sorted by name.

    Methods are bound. Properties are returned unevaluated, because they are user code.
    """
    if type(value) is dict:
        return get_globals(value, names)
    members = {}
    for name in sorted(names & set(dir(value))):
        member = inspect.getattr_static(value, name, _MISSING)
        if isinstance(member, _BINDING_DESCRIPTORS) or is_jitted(member):
            members[name] = getattr(value, name, None)
        elif member is not _MISSING:
            members[name] = member
    return members
