"""Calls of opaque functions, whose statements cannot be rewritten.

A clone of the function runs natively. Its globals and closure hold proxies for modules and callables, which send its
calls to the hooks.
"""

import inspect
import sys
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from mcmc.compiler.frontend.interpreter.hooks import Hooks, inspects_caller_frame
from mcmc.compiler.frontend.interpreter.proxy import Proxy, unwrap_proxy
from mcmc.compiler.frontend.interpreter.scopes import Scope
from mcmc.compiler.frontend.rules.overrides import find_override, get_qualified_name
from mcmc.compiler.frontend.tracer import Traced, resolve_choice
from mcmc.utils.code_objects import get_opnames, has_exception_handler, modifies_globals
from mcmc.utils.introspection import is_defined_in
from mcmc.utils.object_graph import get_cell_contents
from mcmc.utils.random_sources import is_random_source

_ALLOCATOR_FILL_VALUES = {
    **dict.fromkeys(["numpy.zeros", "numpy.zeros_like", "numpy.empty", "numpy.empty_like"], 0.0),
    **dict.fromkeys(["numpy.ones", "numpy.ones_like"], 1.0),
}
"""Item assignment has no hook in an opaque function, so these return traced arrays, which accept traced values."""


class OpaqueCaller:
    def __init__(self, hooks: Hooks) -> None:
        self.hooks = hooks
        self._proxies: dict[int, Proxy] = {}  # one for each object, so that `is` compares them correctly

    def call_function(self, function: FunctionType, args: tuple, kwargs: dict) -> Any:
        """Run `function` on the current path."""
        code = function.__code__
        self.hooks.tracker.track_reachable(function, *args, *kwargs.values())
        args = _resolve_booleans(code, tuple(map(self.hooks.load, args)))
        with self.hooks.tape.enter_try_block(has_exception_handler(code)):
            if not modifies_globals(code):  # a clone would assign to its own scope instead
                function = self._clone_function(function)
            return function(*args, **kwargs)

    def wrap_value(self, value: Any) -> Any:
        """A proxy for `value` if calls of it or of its attributes need the hooks, and otherwise `value`."""
        is_namespace = isinstance(value, ModuleType) or is_defined_in(type(value), "scipy")
        is_adaptable = callable(value) and (
            not isinstance(value, type) or find_override(value) or is_random_source(value)
        )
        if not (is_namespace or is_adaptable) or inspects_caller_frame(value):
            return value
        return self._proxies.setdefault(id(value), _HookedProxy(self, value))

    def _clone_function(self, function: FunctionType) -> FunctionType:
        code = function.__code__
        closure = tuple(self._wrap_cell(cell, code) for cell in function.__closure__ or ())
        clone = FunctionType(code, _OpaqueScope(self, function), None, function.__defaults__, closure)
        clone.__kwdefaults__ = function.__kwdefaults__
        return clone

    def _wrap_cell(self, cell: CellType, code: CodeType) -> CellType:
        """A new cell with a proxy, unless the contents need none or are a function that `code` may rebind."""
        value = self.wrap_value(get_cell_contents(cell))
        may_be_rebound = "STORE_DEREF" in get_opnames(code) and inspect.isfunction(unwrap_proxy(value))
        return CellType(value) if isinstance(value, Proxy) and not may_be_rebound else cell


class _OpaqueScope(Scope):
    """The globals of a clone."""

    def __init__(self, caller: OpaqueCaller, function: FunctionType) -> None:
        super().__init__(caller.hooks, function)
        self._caller = caller

    def __getitem__(self, name: str) -> Any:
        return self._caller.wrap_value(super().__getitem__(name))

    def __missing__(self, name: str) -> Any:
        return self._read_global(name)


class _HookedProxy(Proxy):
    """A module or callable whose attribute accesses and calls go through the hooks."""

    def __init__(self, caller: OpaqueCaller, wrapped: Any) -> None:
        super().__init__(wrapped)
        vars(self)["_caller"] = caller

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and isinstance(self._wrapped, type):  # NumPy reads this for `dtype=float`
            return np.dtype(self._wrapped)
        return self._caller.wrap_value(self._caller.hooks.get_attribute(self._wrapped, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._caller.hooks.wrap_target(self._wrapped), name, unwrap_proxy(value))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        hooks = self._caller.hooks
        kwargs = {name: unwrap_proxy(value) for name, value in kwargs.items()}
        result = hooks.adapt(self._wrapped)(*map(unwrap_proxy, args), **kwargs)
        hooks.tracker.paths.resolve_all_objects()
        fill_value = _ALLOCATOR_FILL_VALUES.get(get_qualified_name(self._wrapped))
        if fill_value is not None and isinstance(result, np.ndarray) and result.dtype == float:
            return hooks.tape.lift(np.full(result.shape, fill_value))
        if self._wrapped is type:  # so that `type(x) is float` compares two proxies
            return self._caller.wrap_value(result)
        return _resolve_booleans(sys._getframe(1).f_code, result)


def _resolve_booleans(code: CodeType, value: Any) -> Any:
    """Branch on the merged booleans in `value` if the opaque `code` that receives it may test them with `is`."""
    if "IS_OP" not in get_opnames(code):
        return value
    if type(value) is tuple:
        return tuple(_resolve_booleans(code, item) for item in value)
    return resolve_choice(value) if isinstance(value, Traced) and value.is_boolean else value
