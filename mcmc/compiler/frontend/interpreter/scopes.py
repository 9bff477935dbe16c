"""The namespace in which the statements of one interpreted call are evaluated."""

import builtins
from contextlib import suppress
from types import FunctionType
from typing import Any

from mcmc.compiler.frontend.heap import UNSET, Variables
from mcmc.compiler.frontend.interpreter.hooks import Hooks
from mcmc.compiler.frontend.interpreter.proxy import unwrap_proxy
from mcmc.compiler.frontend.interpreter.source import HOOKS
from mcmc.utils.code_objects import get_assigned_globals
from mcmc.utils.object_graph import get_closure


class Scope(Variables):
    """The local variables of one call, with fallback to the closure, the globals and the built-ins.

    It is passed to `eval` as the globals, so that lambdas and comprehensions can read the local variables.
    """

    def __init__(self, hooks: Hooks, function: FunctionType) -> None:
        self.code = function.__code__
        self._hooks = hooks
        self._globals = function.__globals__
        self._cells = get_closure(function)
        super().__init__({HOOKS: hooks, "__builtins__": builtins, "__name__": function.__module__})

    def __getitem__(self, name: str) -> Any:
        if name == HOOKS:
            return self._hooks
        value = self._hooks.load(super().__getitem__(name))
        if value is UNSET:
            raise UnboundLocalError(f"cannot access local variable {name!r} where it is not associated with a value")
        return value

    def __missing__(self, name: str) -> Any:
        if name in self._cells:
            return self._hooks.load(self._cells[name]).cell_contents
        if name in self.code.co_varnames + self.code.co_cellvars and name not in self.code.co_names:
            return UNSET
        return self._read_global(name)

    def _read_global(self, name: str) -> Any:
        with suppress(KeyError):
            return unwrap_proxy(self._hooks.load(self._globals)[name])
        return vars(builtins)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        namespace = self._hooks.load(self._globals) if name in get_assigned_globals(self.code) else self
        self._hooks.heap.record_object(namespace)
        dict.__setitem__(namespace, name, value)

    def get(self, name: str, default: Any = None) -> Any:
        """The stored value or closure cell of `name`, for the object graph. Unlike indexing, this never branches."""
        if name in self._cells:
            return self._cells[name]
        return super().get(name) if name in self else self._globals.get(name, default)
