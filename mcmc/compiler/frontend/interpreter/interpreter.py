"""Executes the control flow of user functions one statement at a time, so that paths merge after each statement."""

import ast
import inspect
import itertools
import operator
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from diagnostics.core.draw_functions import get_signature
from mcmc.compiler.frontend.interpreter.hooks import Hooks
from mcmc.compiler.frontend.interpreter.opaque import OpaqueCaller
from mcmc.compiler.frontend.interpreter.paths import BREAK, CONTINUE, NEXT, RETURN, Exits, PathExplorer, make_exit
from mcmc.compiler.frontend.interpreter.scopes import Scope
from mcmc.compiler.frontend.interpreter.source import HOOKS, VALUE, compile_node, get_statements
from mcmc.compiler.frontend.tracer import Tape, TraceLimitError

MAX_ITERATIONS = 20_000
"""The limit on the length of a `for` loop, which is unrolled."""
MAX_CONDITIONAL_ITERATIONS = 50
"""The limit on the iterations of a `while` loop at which its termination depends on the parameters."""
_EXHAUSTED = "exhausted"
"""The kind of the exit by which a loop ends without `break`."""


class Interpreter:
    """The interpreter of one trace. `hooks.adapt(function)` returns a callable that interprets `function`."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.heap = tape.heap
        self.paths = PathExplorer(tape)
        self.hooks = Hooks(self.paths, self._call_function)
        self._opaque_caller = OpaqueCaller(self.hooks)

    def _call_function(self, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        code = function.__code__
        is_rewritten = HOOKS in code.co_names  # a lambda inside a rewritten statement
        if is_rewritten or code.co_flags & inspect.CO_GENERATOR:
            return self.hooks.load(function(*args, **kwargs))
        body = get_statements(code, code.co_filename)
        if body is None:
            return self.paths.evaluate_merged(partial(self._opaque_caller.call_function, function, args, kwargs))
        arguments = get_signature(function, follow_wrapped=False).bind(*args, **kwargs)
        arguments.apply_defaults()
        scope = Scope(self.hooks, function)
        scope.update(arguments.arguments)
        value = self.paths.finish_call(self._convert_exit(self._execute_block(body, scope), NEXT, RETURN))
        self.heap.forget_object(scope)
        return value

    def _convert_exit(self, exits: Exits, old_kind: str, new_kind: str) -> Exits:
        return self.paths.chain_steps(exits, old_kind, [partial(make_exit, new_kind)])

    def _evaluate_node(self, node: ast.AST, scope: Scope) -> Any:
        return eval(compile_node(node, scope.code.co_filename), scope)

    def _assign_target(self, target: ast.AST, value: Any, scope: Scope) -> None:
        dict.__setitem__(scope, VALUE, value)
        self._evaluate_node(target, scope)
        scope.pop(VALUE, None)

    def _execute_block(self, body: list[ast.stmt], scope: Scope) -> Exits:
        steps = (partial(self.paths.explore_paths, partial(self._execute_statement, node, scope)) for node in body)
        return self.paths.chain_steps(make_exit(NEXT), NEXT, steps)

    def _execute_statement(self, node: ast.stmt, scope: Scope) -> Exits:
        match node:
            case ast.If():
                return self._execute_block(node.body if self._evaluate_node(node.test, scope) else node.orelse, scope)
            case ast.Return():
                return make_exit(RETURN, node.value and self._evaluate_node(node.value, scope))
            case ast.Break():
                return make_exit(BREAK)
            case ast.Continue():
                return make_exit(CONTINUE)
            case ast.For():
                return self._execute_loop(self._make_for_step(node, scope), node.orelse, scope)
            case ast.While():
                return self._execute_loop(self._make_while_step(node, scope), node.orelse, scope)
            case ast.With():
                return self._execute_with(node, scope)
            case ast.Try():
                return self._execute_try(node, scope)
            case ast.Delete():
                self.heap.record_object(scope)
        self._evaluate_node(node, scope)
        return make_exit(NEXT)

    def _execute_loop(self, run_iteration: Callable[[], Exits], else_body: list[ast.stmt], scope: Scope) -> Exits:
        exits = self.paths.chain_steps(make_exit(NEXT), NEXT, itertools.repeat(run_iteration))
        exits = self.paths.chain_steps(exits, _EXHAUSTED, [partial(self._execute_block, else_body, scope)])
        return self._convert_exit(exits, BREAK, NEXT)

    def _execute_loop_body(self, body: list[ast.stmt], scope: Scope) -> Exits:
        return self._convert_exit(self._execute_block(body, scope), CONTINUE, NEXT)

    def _make_for_step(self, node: ast.For, scope: Scope) -> Callable[[], Exits]:
        iterable = self._evaluate_node(node.iter, scope)
        if _estimate_length(iterable) > MAX_ITERATIONS:
            location = scope.code.co_filename, node.lineno
            self.tape.raise_unsupported(f"a loop of more than {MAX_ITERATIONS:,} iterations", TraceLimitError, location)
        iterator = self._iter_mutable_sequence(iterable) if type(iterable) in (list, np.ndarray) else iter(iterable)
        sources = [iterable, *self.heap.get_used_iterators()]

        def run_body(item: Any) -> Exits:
            self._assign_target(node.target, item, scope)
            return self._execute_loop_body(node.body, scope)

        def run_iteration() -> Exits:
            for source in sources:  # an iterator's position depends on whether the path reaches this iteration
                self.hooks.load(source)
            for item in iterator:
                return self.paths.explore_paths(partial(run_body, item))
            return make_exit(_EXHAUSTED)

        return run_iteration

    def _iter_mutable_sequence(self, sequence: Any) -> Iterator[Any]:
        """Reload `sequence` for each item, because the loop's body may modify the later items."""
        for index in itertools.count():
            current = self.hooks.load(sequence)
            if index >= len(current):
                return
            yield current[index]

    def _make_while_step(self, node: ast.While, scope: Scope) -> Callable[[], Exits]:
        conditional_iterations = itertools.count()

        def run_body() -> Exits:
            if self._evaluate_node(node.test, scope):
                return self._execute_loop_body(node.body, scope)
            return make_exit(_EXHAUSTED)

        def run_iteration() -> Exits:
            exits = self.paths.explore_paths(run_body)
            is_conditional = NEXT in exits and not exits.keys().isdisjoint({_EXHAUSTED, BREAK, RETURN})
            if is_conditional and next(conditional_iterations) == MAX_CONDITIONAL_ITERATIONS:
                location = scope.code.co_filename, node.lineno
                self.tape.raise_unsupported("a loop whose length depends on the parameters", TraceLimitError, location)
            return exits

        return run_iteration

    def _execute_with(self, node: ast.With, scope: Scope) -> Exits:
        with ExitStack() as stack:
            for item in node.items:
                manager = self._evaluate_node(item.context_expr, scope)
                if not isinstance(manager, np.errstate | warnings.catch_warnings | nullcontext | suppress):
                    self.tape.raise_unsupported(f"a `with` block of a {type(manager).__name__}")
                stack.enter_context(self.tape.enter_try_block(isinstance(manager, suppress)))
                value = stack.enter_context(manager)
                if item.optional_vars:
                    self._assign_target(item.optional_vars, value, scope)
            return self.paths.reraise_exceptions(self._execute_block(node.body, scope))
        return make_exit(NEXT)  # an exception was suppressed

    def _execute_try(self, node: ast.Try, scope: Scope) -> Exits:
        try:
            with self.tape.enter_try_block():
                exits = self.paths.reraise_exceptions(self._execute_block(node.body, scope))
        except Exception as error:
            if self.tape.unsupported_error:
                raise
            for handler in node.handlers:
                if handler.type is None or isinstance(error, self._evaluate_node(handler.type, scope)):
                    if handler.name:
                        scope[handler.name] = error
                    return self._execute_block(handler.body, scope)
            raise
        return self.paths.chain_steps(exits, NEXT, [partial(self._execute_block, node.orelse, scope)])


def _estimate_length(iterable: Any) -> int:
    """The number of items in `iterable`, or 0 if that is unknown."""
    if type(iterable) in (zip, enumerate):
        _, arguments, *_ = iterable.__reduce__()
        return min((_estimate_length(source) for source in arguments if isinstance(source, Iterator)), default=0)
    return operator.length_hint(iterable)
