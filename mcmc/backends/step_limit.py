"""A limit on the steps of `scipy.integrate.solve_ivp`, which has none of its own.

Warm-up evaluates extreme points, where an equation can become so stiff that the solver never returns. The limit counts
steps, not seconds, so that a seed still determines the draws.
"""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from mcmc.utils.forking import hold_during_fork

INITIAL_STEP_LIMIT = 1_000_000
"""The limit until one call that uses a solver has finished."""
MEAN_MULTIPLE = 100
"""After that, the limit is this multiple of the mean step count, which points in the posterior's bulk stay below."""
MIN_STEP_LIMIT = 10_000
"""The limit is never lower, in case the first calls were unusually easy."""

_active_budget: ContextVar[StepBudget | None] = ContextVar("active_budget", default=None)


class StepLimitError(BaseException):
    """Not an `Exception`, which a log density might catch and silently turn into zero density."""


class StepBudget:
    """The number of solver steps that one call of a log density may take."""

    def __init__(self) -> None:
        self._limit = INITIAL_STEP_LIMIT
        self._step_count = 0
        self._total_step_count = 0
        self._call_count = 0

    def count_step(self) -> None:
        self._step_count += 1
        if self._step_count > self._limit:
            raise StepLimitError

    def call_with_limit[T](self, function: Callable[[T], Any], argument: T) -> Any:
        """Return `function(argument)`. The limit applies only inside `instrument_ode_solvers`."""
        self._step_count = 0
        token = _active_budget.set(self)
        try:
            result = function(argument)
        finally:
            _active_budget.reset(token)
        if self._step_count:
            self._total_step_count += self._step_count
            self._call_count += 1
            self._limit = max(MIN_STEP_LIMIT, MEAN_MULTIPLE * self._total_step_count // self._call_count)
        return result


@functools.lru_cache(maxsize=1)
def _wrap_step(step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return a version of `OdeSolver.step` that counts against the calling thread's budget, if it has one."""

    @functools.wraps(step)
    def count_and_step(solver: Any) -> Any:
        if budget := _active_budget.get():
            budget.count_step()
        return step(solver)

    return count_and_step


class _StepPatch:
    """Replaces `OdeSolver.step` while it has at least one owner. Concurrent runs share the one replacement."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        hold_during_fork(self._lock)
        self._owners: set[object] = set()
        self._original: Any = None

    def acquire(self, solver_class: Any, owner: object) -> None:
        with self._lock:
            self._owners.add(owner)
            if self._original is None:
                self._original = vars(solver_class)["step"]
                solver_class.step = _wrap_step(self._original)

    def release(self, solver_class: Any, owner: object) -> None:
        """Also safe after an `acquire` that a `KeyboardInterrupt` cut short."""
        with self._lock:
            self._owners.discard(owner)
            if not self._owners and self._original is not None:
                solver_class.step = self._original
                self._original = None


_patch = _StepPatch()


@contextmanager
def instrument_ode_solvers() -> Iterator[None]:
    """Within the block, SciPy's solvers report their steps to `StepBudget`. This never imports `scipy.integrate`."""
    solver_class = getattr(sys.modules.get("scipy.integrate"), "OdeSolver", None)
    if solver_class is None:
        yield
        return
    owner = object()
    try:
        _patch.acquire(solver_class, owner)
        yield
    finally:
        _patch.release(solver_class, owner)
