"""Path exploration: runs code once for each value of the traced conditions that it tests, and joins the outcomes."""

import dis
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mcmc.compiler.frontend.heap import UNRESTORABLE, Changes, Conflict, Variables
from mcmc.compiler.frontend.interpreter.merging import Merger, select_boolean
from mcmc.compiler.frontend.tracer import Tape, Traced, TraceError, TraceLimitError

NEXT = "next"
RETURN = "return"
BREAK = "break"
CONTINUE = "continue"
MAX_EXECUTIONS = 100_000
"""The limit on executed statements. A statement counts once for each path through it."""
MAX_PATHS = 500
"""The limit on the paths through one statement or one opaque function."""
_MIN_PATHS_TO_EXTRAPOLATE = 32
_MAX_EXTRAPOLATED_PATHS = 4 * MAX_PATHS
"""Exponential growth is rejected early by extrapolation. The margin allows for its error."""


class Raised(NamedTuple):
    """The kind of an exit by an exception."""

    error_type: type
    is_genuine: bool
    """Whether the untraced function is certain to raise it too. Otherwise a traced value may have caused it."""
    arguments: str
    """The `repr` of its arguments if a handler could read them, so that such exits are not merged."""


class Exit(NamedTuple):
    condition: Any
    value: Any
    changes: Changes
    """The changes of this exit's paths that have not been applied to the heap."""


Exits = dict[Hashable, Exit]
"""The ways in which code can end, by kind. Exactly one of the conditions is true."""


@dataclass
class _PathCounter:
    count: int = 1


def make_exit(kind: Hashable, value: Any = None) -> Exits:
    """An unconditional exit."""
    return {kind: Exit(True, value, {})}


def make_hidden_error(error: Exception) -> TraceError:
    """The error to report if `error` may be an artefact of tracing, which a handler or an exit must not hide."""
    return TraceError(f"code that raises {error!r} for traced values cannot be traced")


class PathExplorer:
    """Holds the current path, which is the assumed value of each traced condition."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.heap = tape.heap
        self._assumptions: dict[int, bool] = {}
        self._new_conditions: list[list[Traced]] = []  # one list for each active call of `explore`
        self._execution_count = 0

    def decide_condition(self, value: Traced) -> bool:
        """The truth value of the scalar `value` on the current path. A new condition is first assumed to be true."""
        if value.node not in self._assumptions:
            self._assumptions[value.node] = True
            self._new_conditions[-1].append(Traced(self.tape, value.node, value.is_boolean))
        return self._assumptions[value.node]

    def explore_paths(self, run: Callable[[], Exits], counter: _PathCounter | None = None) -> Exits:
        """Call `run` on every path through it, and join its exits. Only recursive calls pass `counter`."""
        self._execution_count += 1
        if self._execution_count > MAX_EXECUTIONS:
            description = f"a function that runs more than {MAX_EXECUTIONS:,} statements"
            self.tape.raise_unsupported(description, TraceLimitError)
        cursor = self.tape.graph.cursor
        conditions: list[Traced] = []
        self.heap.open_journal()
        self._new_conditions.append(conditions)
        try:
            exits = run()
        except Exception as error:
            exits = self._convert_exception(error)
        self._new_conditions.pop()
        if not conditions and counter is None:
            self.heap.commit_journal()
            return exits
        exits = self._undo_changes(exits)
        counter = counter or _PathCounter()
        last_branch_paths = 0
        for remaining_count, condition in reversed(list(enumerate(conditions))):
            previous_count = counter.count
            counter.count += 1
            self._check_path_count(counter.count, last_branch_paths, remaining_count)
            self._assumptions[condition.node] = False
            self.tape.graph.cursor = cursor
            false_exits = self.explore_paths(run, counter)
            del self._assumptions[condition.node]
            exits = self._join_exits(condition, exits, false_exits)
            last_branch_paths = counter.count - previous_count
        return exits

    def _check_path_count(self, path_count: int, last_branch_paths: int, remaining_count: int) -> None:
        """Each of the `remaining_count` conditions is assumed to add as many paths as the last one did."""
        can_extrapolate = last_branch_paths >= _MIN_PATHS_TO_EXTRAPOLATE
        will_exceed = can_extrapolate and last_branch_paths * remaining_count > _MAX_EXTRAPOLATED_PATHS
        if path_count > MAX_PATHS or will_exceed:
            self.tape.raise_unsupported(f"code with more than {MAX_PATHS} paths that do not rejoin")

    def _convert_exception(self, error: Exception) -> Exits:
        """The exit for `error`. Raises instead if `error` shows that the code cannot be traced."""
        if self.tape.unsupported_error:
            raise error
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        is_raise_statement = frame.f_code.co_code[frame.f_lasti] == dis.opmap["RAISE_VARARGS"]
        is_genuine = getattr(error, "is_genuine", is_raise_statement and isinstance(frame.f_globals, Variables))
        if not is_genuine and isinstance(error, TypeError | AttributeError | RecursionError | TraceError):
            self.tape.unsupported_error = make_hidden_error(error)
            raise self.tape.unsupported_error.with_traceback(error.__traceback__)
        error.is_genuine = is_genuine  # type: ignore[attr-defined]
        return make_exit(Raised(type(error), is_genuine, repr(error.args) if self.tape.try_depth else ""), error)

    def _undo_changes(self, exits: Exits) -> Exits:
        """Roll back the innermost journal, and move its changes into `exits`."""
        changes = self.heap.roll_back_journal()
        return {kind: outcome._replace(changes=changes | outcome.changes) for kind, outcome in exits.items()}

    def chain_steps(self, exits: Exits, kind: Hashable, steps: Iterable[Callable[[], Exits]]) -> Exits:
        """Run each of `steps` on the previous exit of `kind`, while there is one. Other exits skip the later steps."""
        skipped = []
        steps = iter(steps)
        while kind in exits and (step := next(steps, None)):
            if other_exits := _remove_exit(exits, kind):
                skipped.append((exits[kind].condition, other_exits))
                self.heap.open_journal()
            self.heap.apply_changes(exits[kind].changes)
            try:
                exits = step()
            except Exception as error:
                exits = self._convert_exception(error)
        for condition, other_exits in reversed(skipped):
            exits = self._join_exits(condition, self._undo_changes(exits), other_exits)
        return exits

    def reraise_exceptions(self, exits: Exits) -> Exits:
        """Raise each exception among `exits` on its own path, and return the other exits on the remaining path."""
        for kind in [kind for kind in exits if isinstance(kind, Raised)]:
            if len(exits) == 1 or exits[kind].condition:
                self.heap.apply_changes(exits[kind].changes)
                raise exits[kind].value
            exits = _remove_exit(exits, kind)
        return exits

    def finish_call(self, exits: Exits) -> Any:
        """Apply the changes and return the value of code whose `exits` are returns or exceptions."""
        _, value, changes = self.reraise_exceptions(exits)[RETURN]
        self.heap.apply_changes(changes)
        return self.resolve_value(value)

    def evaluate_merged(self, compute: Callable[[], Any]) -> Any:
        """The result of `compute`, merged over all paths through it."""
        return self.finish_call(self.explore_paths(lambda: make_exit(RETURN, compute())))

    def resolve_value(self, value: Any) -> Any:
        """The value of a variable, attribute or item on the current path. Branches if it holds a conflict."""
        while isinstance(value, Conflict):
            value = value.first if value.condition else value.second
        while id(value) in self.heap.unresolved:
            contents = self.heap.get_contents(value)
            if contents is UNRESTORABLE:
                self.tape.raise_unsupported(f"using one {type(value).__name__} on both sides of a branch")
            self.heap.apply_changes({id(value): (value, contents.first if contents.condition else contents.second)})
        if isinstance(value, np.ndarray) and (buffer := self.heap.get_buffer(value, create=False)):
            self.resolve_value(buffer)
            return value if buffer.traced_contents is None else Traced.from_buffer(self.tape, buffer, value)
        if isinstance(value, Iterator):
            self.heap.record_object(value)
        return value

    def resolve_all_objects(self) -> None:
        """Give every object its contents on the current path, for code that reads them without `resolve_value`."""
        for target, contents in list(self.heap.unresolved.values()):
            if contents is not UNRESTORABLE:
                self.resolve_value(target)

    def _join_exits(self, condition: Traced, true_exits: Exits, false_exits: Exits) -> Exits:
        joined = {}
        for kind, outcome in (true_exits | false_exits).items():
            first = true_exits.get(kind)
            second = false_exits.get(kind)
            is_taken = select_boolean(
                condition, first.condition if first else False, second.condition if second else False
            )
            if first and second:
                merger = Merger(self.tape, condition, first.changes, second.changes)
                value = first.value if isinstance(kind, Raised) else merger.merge_values(first.value, second.value)
                joined[kind] = Exit(is_taken, value, merger.merge_changes())
            else:
                joined[kind] = outcome._replace(condition=is_taken)
        if len(joined) == 1:
            return {kind: outcome._replace(condition=True) for kind, outcome in joined.items()}
        return joined


def _remove_exit(exits: Exits, kind: Hashable) -> Exits:
    return {other_kind: outcome for other_kind, outcome in exits.items() if other_kind != kind}
