"""The hooks that rewritten code calls to read, modify and compare objects, and to call functions."""

import inspect
import operator
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from mcmc.compiler.frontend.dtypes import get_dtype, has_narrow_dtype
from mcmc.compiler.frontend.heap import UNRESTORABLE
from mcmc.compiler.frontend.interpreter.library_calls import LibraryCaller
from mcmc.compiler.frontend.interpreter.merging import is_same_view
from mcmc.compiler.frontend.interpreter.paths import PathExplorer
from mcmc.compiler.frontend.interpreter.proxy import unwrap_proxy
from mcmc.compiler.frontend.interpreter.reachability import has_user_state
from mcmc.compiler.frontend.interpreter.tracking import ObjectTracker
from mcmc.compiler.frontend.tracer import TRACING_RULES, Traced, find_traced, resolve_choice
from mcmc.utils.introspection import is_defined_in, is_user_class, is_user_function
from mcmc.utils.object_graph import CONTAINERS


def inspects_caller_frame(function: Any) -> bool:
    """Whether `function` must be called directly, because a wrapper would add a frame."""
    return function is eval or function is locals or function is vars or function is super


class Hooks:
    """`source` generates calls of the public methods by name. `interpret(function, *args)` interprets a call."""

    def __init__(self, paths: PathExplorer, interpret: Callable[..., Any]) -> None:
        self.tape = paths.tape
        self.heap = paths.heap
        self.tracker = ObjectTracker(paths)
        self.load = self.tracker.load
        self.prepare_mutation = self.tracker.prepare_mutation
        self.evaluate_merged = paths.evaluate_merged
        self._interpret = interpret
        self._library_caller = LibraryCaller(self.tracker, self.adapt, interpret)

    def wrap_target(self, target: Any) -> _AssignmentTarget:
        return _AssignmentTarget(self, target)

    def get_attribute(self, instance: Any, name: str) -> Any:
        if is_user_class(type(instance)):
            member = inspect.getattr_static(instance, name, None)
            if type(member) is property and is_user_function(member.fget):
                return self._interpret(member.fget, instance)
        return self.load(getattr(instance, name))

    def get_item(self, container: Any, key: Any) -> Any:
        traced = find_traced(key)
        if traced is not None and not isinstance(container, Traced):
            if isinstance(container, list | tuple) and key is traced and not key.choice:
                return self.evaluate_merged(lambda: self._select_item(container, key))
            if isinstance(container, np.ndarray):
                return TRACING_RULES[operator.getitem](self.tape, container, key)
            if container is np.r_:
                return np.hstack(key if isinstance(key, tuple) else [key])
            key = resolve_choice(key)
        if isinstance(container, defaultdict):  # a read may insert the key
            self.heap.record_object(container)
        return self.load(container[key])

    def _select_item(self, items: list | tuple, index: Traced) -> Any:
        """`items[index]`, as a gather if the items are numbers and otherwise as one branch for each item."""
        are_numbers = all(isinstance(item, int | float | np.number) for item in items)
        has_mixed_narrow_dtypes = are_numbers and len(set(map(type, items))) > 1 and any(map(has_narrow_dtype, items))
        if are_numbers and not index.is_boolean and not has_mixed_narrow_dtypes:
            return self.tape.lift(items)[index].as_python(True)
        self.tape.raise_where((index < -len(items)) | (index >= len(items)), IndexError("index out of range"))
        for position, item in enumerate(items[:-1]):
            if (index == position) | (index == position - len(items)):
                return item
        return items[-1]

    def is_identical(self, left: Any, right: Any) -> bool:
        """`left is right`, as the untraced function would evaluate it."""
        if left is right:
            return True
        if left is None or right is None or not (isinstance(left, Traced) or isinstance(right, Traced)):
            return False
        left = resolve_choice(left)
        right = resolve_choice(right)
        if any(isinstance(operand, Traced) and operand.is_python_scalar for operand in (left, right)):
            self.tape.raise_unsupported("`is` on a number that depends on the parameters")
        return left is right or is_same_view(left, right)

    def adapt(self, function: Any) -> Callable:
        """The callable to call instead of `function`: it interprets user code and overrides library functions."""
        function = unwrap_proxy(function)
        if isinstance(function, partial):
            return partial(self.adapt(function.func), *map(self.load, function.args), **function.keywords)
        if isinstance(function, MethodType) and is_user_function(function.__func__):
            return partial(self._interpret, function.__func__, function.__self__)
        if is_user_function(function):
            return partial(self._interpret, function)
        if type(function) is type and function.__new__ is object.__new__:
            if is_user_function(initializer := inspect.getattr_static(function, "__init__")):
                return partial(self._construct_instance, function, initializer)
        elif is_user_function(call_method := inspect.getattr_static(type(function), "__call__", None)):
            return partial(self._interpret, call_method, function)
        if _is_elementwise_user_function(function):
            return partial(self._call_vectorized, function)
        if inspects_caller_frame(function):
            return function
        return partial(self._library_caller.call_function, function)

    def _call_vectorized(self, function: Any, /, *args: Any) -> Any:
        arrays = [np.asarray(arg) if find_traced(arg) is None else self.tape.lift(arg) for arg in args]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        rows = zip(*(np.broadcast_to(array, shape).ravel() for array in arrays), strict=True)
        results = [self._interpret(function.pyfunc, *row) for row in rows]
        if function.otypes is None:
            has_float_output = get_dtype(resolve_choice(results[0])).kind == "f"
        else:
            has_float_output = function.otypes == "d"
        if not has_float_output:
            self.tape.raise_unsupported("numpy.vectorize of a function whose first result is not a float")
        if find_traced(results) is None:
            return np.reshape(results, shape) * 1.0
        return np.reshape(self.tape.lift(results), shape)

    def _construct_instance(self, cls: type, initializer: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        instance: object = object.__new__(cls)
        self._interpret(initializer, instance, *args, **kwargs)
        return self.load(instance)


def _is_elementwise_user_function(function: Any) -> bool:
    if type(function) is not np.vectorize:
        return False
    return is_user_function(function.pyfunc) and not function.signature and not function.excluded


class _AssignmentTarget:
    """Wraps an object whose item or attribute is about to be assigned or deleted, and journals the change.

    Only an augmented assignment reads from it, and may then modify the value in place.
    """

    def __init__(self, hooks: Hooks, target: Any) -> None:
        vars(self).update(_hooks=hooks, _target=target)

    def __getitem__(self, key: Any) -> Any:
        return self._hooks.prepare_mutation(self._hooks.get_item(self._target, key))

    def __getattr__(self, name: str) -> Any:
        return self._hooks.prepare_mutation(self._hooks.get_attribute(self._target, name))

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self._hooks.load(self._target)
        if isinstance(target, np.ndarray) and find_traced((key, value)) is not None:
            target = self._hooks.tape.lift_writable(target)
        if is_defined_in(type(target), "pandas", "xarray"):
            self._hooks.tape.raise_unsupported("assigning into a pandas or xarray object")
        self._prepare_write(target)[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._prepare_write(self._target)[key]

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._prepare_attribute_write(name), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._prepare_attribute_write(name), name)

    def _prepare_attribute_write(self, name: str) -> Any:
        target = self._hooks.load(self._target)
        has_setter = hasattr(getattr(type(target), name, None), "__set__")
        is_irreversible = not has_user_state(target) and (
            has_setter or self._hooks.heap.get_contents(target) is UNRESTORABLE
        )
        if is_irreversible or isinstance(target, (Traced, np.ndarray, *CONTAINERS)):
            self._hooks.tape.raise_unsupported(f"setting .{name} of a {type(target).__name__}")
        return self._prepare_write(target)

    def _prepare_write(self, target: Any) -> Any:
        if not isinstance(target, Traced):  # a traced array journals its own buffer
            self._hooks.heap.record_object(self._hooks.prepare_mutation(target))
        return target
