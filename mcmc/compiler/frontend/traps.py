"""Detection of floating-point traps, which raise exceptions in NumPy but not in compiled code."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mcmc.compiler.frontend.tracer import Tape, TraceError
from mcmc.utils.code_objects import get_names
from mcmc.utils.introspection import is_user_function

_FILTER_FUNCTIONS = {"simplefilter", "filterwarnings", "catch_warnings"}
_TRAPPING_MODES = {"raise", "call"}


class TrapError(TraceError):
    """An operation on parameters ran while a floating-point trap was enabled."""


def uses_warning_filters(objects: Iterable[Any]) -> bool:
    """Whether any of the user's functions among `objects` names a function that changes the warning filters."""
    return any(
        is_user_function(candidate) and get_names(candidate.__code__) & _FILTER_FUNCTIONS for candidate in objects
    )


def _get_filters() -> Sequence[tuple]:
    """Unlike `warnings.filters`, this is also correct if `sys.flags.context_aware_warnings` is set."""
    return warnings._get_filters()  # type: ignore[attr-defined]


def _traps_runtime_warnings(entry: tuple) -> bool:
    action, _, category, *_ = entry
    return action == "error" and (issubclass(RuntimeWarning, category) or issubclass(category, RuntimeWarning))


class TrapDetector:
    """Rejects an operation that is recorded under a trap which the traced function has enabled.

    Other threads share the warning filters, so those are inspected only if `inspects_filters` is true.
    """

    def __init__(self, tape: Tape, inspects_filters: bool) -> None:
        self._tape = tape
        self._inspects_filters = inspects_filters
        self._initial_filters = {id(entry): entry for entry in _get_filters()}  # an equal filter may be added again

    def check_traps(self) -> None:
        if not _TRAPPING_MODES.isdisjoint(np.geterr().values()):
            self._tape.raise_unsupported(
                "turning floating-point errors into exceptions with np.errstate or np.seterr", TrapError
            )
        if self._inspects_filters and any(
            id(entry) not in self._initial_filters and _traps_runtime_warnings(entry) for entry in _get_filters()
        ):
            self._tape.raise_unsupported(
                "turning floating-point warnings into exceptions with a warning filter", TrapError
            )
