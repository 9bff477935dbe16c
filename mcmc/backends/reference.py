"""The user's own functions, called as Python. They are the python backend, and the reference for the other two."""

import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mcmc.backends.numba.recompilation import recompile_stale_functions
from mcmc.backends.return_values import read_gradient, read_log_densities, read_log_density, split_value_and_gradient
from mcmc.backends.step_limit import StepBudget, StepLimitError, instrument_ode_solvers
from mcmc.compiler.frontend.interpreter.reachability import find_reachable
from mcmc.compiler.frontend.tracing import current_tape, make_traceable
from mcmc.compiler.frontend.traps import uses_warning_filters
from mcmc.model.flat_function import FlatFunction
from mcmc.model.model import Model
from mcmc.model.transforms import Integer
from mcmc.model.wrappers import Vectorized, WithGradient
from samplers.kernel.deadline import check_deadline

FATAL_ERRORS = (NameError, AttributeError, ImportError, SyntaxError, TypeError, MemoryError, RecursionError)
"""Programming and resource errors. They say nothing about the support, so they end the run wherever they occur."""
MAX_DEFERRED = 256
"""Enough exceptions for one block of chains, and for the evaluations that then decide whether one is fatal."""

type Values = Mapping[str, Any]
type Selection = Any
"""The rows of one call: an index, or a list of indices for a vectorized function."""


@dataclass(frozen=True, eq=False)
class BoundFunction:
    """A user's function with its data. A flat function takes its arguments by position, and any other by name."""

    fn: Callable[..., Any]
    args: tuple | None
    data: dict[str, Any]
    is_vectorized: bool
    has_warning_filters: bool

    @property
    def is_flat(self) -> bool:
        return self.args is not None

    def __call__(self, values: Values) -> Any:
        check_deadline()
        if not self.has_warning_filters or current_tape.get():
            return self._call_function(values)
        # The function's filters need NumPy's default warnings, which `ReferenceDensity.evaluate_rows` disables.
        with np.errstate(all="warn", under="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return self._call_function(values)

    def _call_function(self, values: Values) -> Any:
        fn = make_traceable(self.fn)
        return fn(**values, **self.data) if self.args is None else fn(*values.values(), *self.args)


def _bind_function(fn: Callable[..., Any], args: tuple | None, data: dict[str, Any]) -> BoundFunction:
    function = fn.fn if isinstance(fn, Vectorized) else fn
    has_filters = uses_warning_filters(find_reachable(function, args, data))
    return BoundFunction(function, args, data, isinstance(fn, Vectorized), has_filters)


class ParameterLayout(NamedTuple):
    """Where a parameter lies in a row of constrained values."""

    name: str
    columns: slice
    shape: tuple[int, ...]
    is_integer: bool


class ReferenceDensity:
    """The user's log density on the unconstrained space.

    Attributes
    ----------
    value, gradient
        The functions that compute each. They are the same object if one function returns both, and `gradient` is None
        if the user gave none.
    is_noisy
        Whether the function was seen to return different values at one point. `select_backend` sets it.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.is_noisy = False
        self._is_suppressing = False
        self._deferral_scopes: list[None] = []  # threads append and pop atomically
        self.layouts = [
            ParameterLayout(name, columns, parameter.shape, isinstance(parameter, Integer))
            for name, (parameter, _, columns) in model.slots.items()
        ]
        self._step_budget = StepBudget()
        self._deferred: deque[tuple[np.ndarray, BoundFunction, Exception]] = deque(maxlen=MAX_DEFERRED)
        fn = model.fn.fn if isinstance(model.fn, FlatFunction) else model.fn
        args = model.fn.args if isinstance(model.fn, FlatFunction) else None
        data = model.get_data_arguments()
        self.value = _bind_function(fn.fn if isinstance(fn, WithGradient) else fn, args, data)
        self.gradient: BoundFunction | None = None
        if isinstance(fn, WithGradient):
            self.gradient = self.value if fn.gradient is None else _bind_function(fn.gradient, args, data)
        recompile_stale_functions([self.value.fn, self.gradient and self.gradient.fn, *(args or ()), *data.values()])

    @property
    def is_gradient_combined(self) -> bool:
        """Whether one function returns both the log density and its gradient."""
        return self.gradient is self.value

    @property
    def is_suppressing_exceptions(self) -> bool:
        return self._is_suppressing

    @contextmanager
    def suppress_exceptions(self) -> Iterator[None]:
        """Within the block, an exception from the user's function counts as zero density.

        This applies to the density and to every target built from it, on all threads of this process.
        """
        previous = self._is_suppressing
        self._is_suppressing = True
        try:
            yield
        finally:
            self._is_suppressing = previous

    @property
    def is_deferring_exceptions(self) -> bool:
        return bool(self._deferral_scopes)

    @contextmanager
    def defer_exceptions(self) -> Iterator[None]:
        """Within the block, targets built from this density return +inf for an exception, as traced code always does.

        This applies on all threads of this process, until the last of any overlapping blocks ends.
        """
        self._deferral_scopes.append(None)
        try:
            yield
        finally:
            self._deferral_scopes.pop()

    def evaluate_constrained(self, values: Values) -> Any:
        """Return the log density at the constrained `values` of one point, which may be traced."""
        if self.value.is_vectorized:
            values = {name: value[None] for name, value in values.items()}
        result = self.value(values)
        return split_value_and_gradient(result)[0] if self.is_gradient_combined else result

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return the log density at each row of `x`. The user's function is never called on a bound."""
        _, log_jacobian, in_support = self.model.constrain_with_jacobian(x)
        logp = np.full(len(x), -np.inf)
        rows = np.flatnonzero(np.broadcast_to(in_support, len(x)))
        if len(rows):
            logp[rows] = self.evaluate_rows(x[rows], self.model.constrain_flat(x[rows]))
        with np.errstate(all="ignore"):
            return np.where(in_support, logp + log_jacobian, -np.inf)

    def is_repeatable(self, x: np.ndarray) -> bool:
        return np.array_equal(self(x), self(x), equal_nan=True)

    @np.errstate(all="ignore")
    def evaluate_rows(
        self,
        x: np.ndarray,
        constrained: np.ndarray,
        gradients: np.ndarray | None = None,
        defer_exceptions: bool = False,
    ) -> np.ndarray:
        """Return the user's log density, without the Jacobian, at each row of `constrained`.

        `x` holds the same points in unconstrained coordinates. Where the log density is finite, its gradient is written
        to `gradients`. With `defer_exceptions`, an exception that is not one of `FATAL_ERRORS` gives +inf and is
        stored for `raise_deferred`.
        """
        logp = np.full(len(x), -np.inf)

        def store_value(selection: Selection, result: Any) -> None:
            if self.is_gradient_combined:
                result, gradient = split_value_and_gradient(result)
            if self.value.is_vectorized:
                logp[selection] = read_log_densities(result, len(selection))
            else:
                logp[selection] = read_log_density(result)
            if self.is_gradient_combined and gradients is not None and np.isfinite(logp[selection]).any():
                store_gradient(selection, gradient)

        def store_gradient(selection: Selection, result: Any) -> None:
            assert gradients is not None
            for name, columns, shape, is_integer in self.layouts:
                if not is_integer:
                    gradient = read_gradient(result, name, np.shape(selection) + shape, self.value.is_flat)
                    gradients[selection, columns] = gradient.reshape(*np.shape(selection), -1)

        def call_at_rows(function: BoundFunction, store: Callable[[Selection, Any], None], rows: list[int]) -> None:
            values = self._copy_values(constrained)
            for selection in [rows] if function.is_vectorized else rows:
                arguments = {name: value[selection] for name, value in values}
                try:
                    store(selection, self._step_budget.call_with_limit(function, arguments))
                    continue
                except StepLimitError:
                    logp[selection] = np.nan  # the checks report a NaN that occurs after warm-up
                except Exception as error:
                    points = x[np.atleast_1d(selection)]
                    if self.is_suppressing_exceptions:
                        logp[selection] = -np.inf
                    elif defer_exceptions and not isinstance(error, FATAL_ERRORS):
                        logp[selection] = np.inf
                        traceback.clear_frames(error.__traceback__)  # their locals may be large arrays
                        self._deferred.append((points, function, error))
                    else:
                        error.add_note(self._describe_call(function, points))
                        raise
                if np.size(selection) > 1:  # only some points of the block may fail
                    for row in rows:
                        call_at_rows(function, store, [row])

        with instrument_ode_solvers():
            call_at_rows(self.value, store_value, list(range(len(x))))
            if self.gradient and not self.is_gradient_combined and gradients is not None:
                finite_rows = np.flatnonzero(np.isfinite(logp)).tolist()
                if finite_rows:
                    call_at_rows(self.gradient, store_gradient, finite_rows)
        return logp

    def raise_deferred(self, x: np.ndarray) -> None:
        """Raise the stored exception of a recent call at the point `x`, if any. A new call might not reproduce it."""
        for points, function, error in reversed(self._deferred):
            if np.array_equal(points, x[None], equal_nan=True):
                self._deferred.clear()
                error.add_note(self._describe_call(function, points))
                raise error

    def _copy_values(self, constrained: np.ndarray) -> list[tuple[str, np.ndarray]]:
        """Split `constrained` by parameter into copies, because the function may modify or retain its arguments."""
        return [
            (name, constrained[:, columns].astype(int if is_integer else float, "C").reshape(len(constrained), *shape))
            for name, columns, shape, is_integer in self.layouts
        ]

    def _describe_call(self, function: BoundFunction, x: np.ndarray) -> str:
        points = "; and with ".join(map(self.model.format_point, x))
        return f"The {'log density' if function is self.value else 'gradient'} was called with {points}."
