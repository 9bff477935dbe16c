"""Calls from interpreted code to functions that are not user code."""

import sys
from collections.abc import Callable, Iterator
from functools import reduce
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from mcmc.compiler.frontend.heap import UNRESTORABLE
from mcmc.compiler.frontend.interpreter.paths import make_hidden_error
from mcmc.compiler.frontend.interpreter.reachability import find_reachable
from mcmc.compiler.frontend.interpreter.tracking import ObjectTracker
from mcmc.compiler.frontend.rules.overrides import find_override, get_qualified_name
from mcmc.compiler.frontend.tracer import Tape, Traced, find_traced
from mcmc.utils.introspection import get_package_name, is_core_module, is_user_class, is_user_function
from mcmc.utils.object_graph import CONTAINERS
from mcmc.utils.random_sources import GENERATOR_CONSTRUCTOR_NAMES

_ITERATOR_REDUCTIONS = {"builtins.any", "builtins.all", "builtins.max", "builtins.min", "math.fsum"}
_SEQUENCE_FUNCTIONS = {"concatenate", "stack", "hstack", "vstack", "column_stack", "select"}
"""The NumPy functions that take a sequence of arrays, which must not be stacked into one."""
_IN_PLACE_FUNCTIONS = {
    *("fill", "sort", "partition", "put", "putmask", "place", "put_along_axis", "fill_diagonal", "copyto", "at"),
    *("shuffle", "__setitem__", "__iadd__", "__imul__"),
}
_PACKAGES_WITH_KNOWN_EFFECTS = {"builtins", "math", "mcmc", "numpy", "pandas", "scipy", "xarray"}
"""Their functions modify only `out` and the first argument of an in-place function."""


class LibraryCaller:
    """Calls a library function, or its override if an argument is traced.

    `adapt` converts a callback argument as `Hooks.adapt` does. `interpret(function, *args)` interprets a call.
    """

    def __init__(self, tracker: ObjectTracker, adapt: Callable[[Any], Callable], interpret: Callable[..., Any]) -> None:
        self._tracker = tracker
        self._tape = tracker.paths.tape
        self._heap = tracker.paths.heap
        self._adapt = adapt
        self._interpret = interpret

    def call_function(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function is print and kwargs.get("file") in (None, sys.stdout, sys.stderr):
            return None  # it would print placeholders, once for each path
        name = get_qualified_name(function)
        owner = getattr(function, "__self__", None)
        if isinstance(owner, ModuleType):
            owner = None
        self._check_traceable(function, (*args, *kwargs.values()))
        if function in (map, reduce, filter) and args[0] is not None:
            args = self._adapt(args[0]), *args[1:]
        if callable(kwargs.get("key")):
            kwargs["key"] = self._adapt(kwargs["key"])
        if name in _ITERATOR_REDUCTIONS and len(args) == 1 and isinstance(args[0], Iterator):
            args = (_consume_iterator(self._tape, self._tracker.load(args[0]), function),)
        args = tuple(map(self._resolve_argument, args))
        self._track_side_effects(function, owner, args, kwargs)
        if find_traced((args, *kwargs.values(), _get_frozen_arguments(owner))) is None:
            result = function(*args, **kwargs)
            if function is np.random.Generator or getattr(function, "__name__", None) in GENERATOR_CONSTRUCTOR_NAMES:
                self._tracker.add_random_generator(result)
            return self._tracker.load(result)
        try:
            return self._tracker.load(self._call_with_traced(function, owner, args, kwargs))
        except Exception as error:
            if self._tape.try_depth and not self._tape.unsupported_error and not getattr(error, "is_genuine", False):
                self._tape.unsupported_error = make_hidden_error(error)
            raise

    def _call_with_traced(self, function: Any, owner: Any, args: tuple, kwargs: dict) -> Any:
        if override := find_override(function):
            return override(self._tape, *args, **kwargs)
        unbound = getattr(function, "__func__", function)
        if isinstance(unbound, FunctionType) and not is_core_module(unbound.__module__):  # an installed model
            bound_args = () if owner is None else (owner,)
            return self._interpret(unbound, *bound_args, *args, **kwargs)
        is_ufunc = isinstance(function, np.ufunc) or isinstance(owner, np.ufunc)
        takes_arrays = is_ufunc or get_package_name(get_qualified_name(function)) == "numpy"
        if takes_arrays and getattr(function, "__name__", None) not in _SEQUENCE_FUNCTIONS:
            args = tuple(arg if find_traced(arg) is None else self._tape.lift(arg) for arg in args)
        return function(*args, **kwargs)

    def _check_traceable(self, function: Any, arguments: tuple) -> None:
        """A generator that is created with a seed is deterministic. `RandomnessDetector` monitors existing ones."""
        name = getattr(function, "__name__", None)
        is_unseeded = name in GENERATOR_CONSTRUCTOR_NAMES and all(argument is None for argument in arguments)
        if is_unseeded or name in ("seed", "urandom"):
            self._tape.raise_unsupported("drawing random numbers")
        if function in (exec, globals):
            self._tape.raise_unsupported(f"{name}()")

    def _resolve_argument(self, argument: Any) -> Any:
        """`argument` on the current path, including the objects inside it."""
        resolve_value = self._tracker.paths.resolve_value
        if self._heap.unresolved and isinstance(argument, (tuple, *CONTAINERS)):
            for value in find_reachable(argument):
                resolve_value(value)
        if self._heap.has_placeholders and _is_array_sequence(argument):
            items = list(map(resolve_value, argument))
            return argument if find_traced(items) is None else type(argument)(items)
        return self._tracker.load(argument)

    def _track_side_effects(self, function: Any, owner: Any, args: tuple, kwargs: dict) -> None:
        """Journal every object that the call may modify."""
        qualified_name = get_qualified_name(function)
        package = get_package_name(qualified_name)
        is_in_place = getattr(function, "__name__", None) in _IN_PLACE_FUNCTIONS
        has_known_effects = package in _PACKAGES_WITH_KNOWN_EFFECTS or isinstance(
            owner, np.ndarray | np.ufunc | Traced | str
        )
        if isinstance(owner, CONTAINERS) or (isinstance(owner, np.ndarray) and is_in_place) or kwargs.get("inplace"):
            self._tracker.prepare_mutation(owner)
        elif is_in_place and qualified_name != "numpy.sort" and args:
            self._tracker.prepare_mutation(args[0])
        elif function in (setattr, delattr):
            self._heap.record_object(args[0])
        elif isinstance(function, np.ufunc):
            for output in args[function.nin :]:
                self._tracker.prepare_mutation(output)
        elif not has_known_effects:
            self._tracker.track_reachable(function, *args, *kwargs.values())
            if (
                hasattr(owner, "__dict__")
                and not isinstance(owner, type)
                and self._heap.get_contents(owner) is not UNRESTORABLE
            ):
                self._heap.record_object(owner)
        self._tracker.prepare_mutation(kwargs.get("out"))
        if package != "mcmc":  # this library runs its callbacks through the interpreter
            operands = (function, *args, *kwargs.values())
            if callbacks := [value for value in operands if is_user_function(value) or is_user_class(type(value))]:
                self._tracker.track_reachable(*callbacks, *args)


def _is_array_sequence(value: Any) -> bool:
    return type(value) in (list, tuple) and len(value) > 0 and isinstance(value[0], np.ndarray)


def _get_frozen_arguments(owner: Any) -> tuple:
    """The parameters of `owner` if it is a frozen SciPy distribution, which are implicit arguments of its methods."""
    if not type(owner).__name__.endswith("_frozen"):
        return ()
    return getattr(owner, "args", ()), *vars(owner).get("kwds", {}).values()


def _consume_iterator(tape: Tape, iterator: Iterator, reduction: Callable) -> list:
    """The items that `reduction` would read. `any` and `all` stop at the first constant that decides the result.

    They may also stop at a traced item, so the errors that later items defer count only where they do not.
    """
    if reduction not in (any, all):
        return list(iterator)
    items: list = []
    is_reached: Any = True
    folded_count = 0  # the number of items that `is_reached` accounts for
    had_error: Any = tape.has_deferred_error
    for item in iterator:
        if tape.has_deferred_error is not had_error:
            for earlier in items[folded_count:]:
                is_reached = np.logical_and(is_reached, np.logical_not(earlier) if reduction is any else earlier)
            folded_count = len(items)
            had_error = np.logical_or(had_error, np.logical_and(is_reached, tape.has_deferred_error))
            tape.has_deferred_error = had_error
        items.append(item)
        if not isinstance(item, Traced) and bool(item) == (reduction is any):
            break
    return items
