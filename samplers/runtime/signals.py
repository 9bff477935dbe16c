"""SIGINT handling: it cancels compiled code at once, and is deferred while a run's state is inconsistent."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class InterruptHandler:
    """While installed, it records the exception that the previous SIGINT handler raises, and calls `cancel`.

    The interrupt therefore survives a user's function that catches it, and a C callback that cannot propagate it.
    """

    def __init__(self, cancel: Callable[[], None]) -> None:
        self._cancel = cancel
        self._defer_depth = 0
        self._error: BaseException | None = None

    @property
    def is_interrupted(self) -> bool:
        return self._error is not None

    @contextmanager
    def install(self) -> Iterator[None]:
        previous_handler = signal.getsignal(signal.SIGINT)
        previous_hook = sys.unraisablehook
        if threading.current_thread() is not threading.main_thread() or not callable(previous_handler):
            yield
            return

        def report_unraisable(event: Any) -> None:
            if self._error is None or event.exc_value is not self._error:
                previous_hook(event)

        signal.signal(signal.SIGINT, lambda *arguments: self._handle_signal(previous_handler, *arguments))
        sys.unraisablehook = report_unraisable
        try:
            yield
        finally:
            sys.unraisablehook = previous_hook
            signal.signal(signal.SIGINT, previous_handler)

    def _handle_signal(self, previous_handler: Callable[..., Any], *arguments: Any) -> None:
        try:
            previous_handler(*arguments)
        except BaseException as error:
            self._error = error
            self._cancel()
            if not self._defer_depth:
                raise

    @contextmanager
    def defer_interrupts(self) -> Iterator[None]:
        """Within the block, an interrupt is only recorded, for the next `raise_if_interrupted`."""
        self._defer_depth += 1
        try:
            yield
        finally:
            self._defer_depth -= 1

    def defer_permanently(self) -> None:
        """Only record interrupts from now until the handler is uninstalled."""
        self._defer_depth += 1

    def raise_if_interrupted(self) -> None:
        if self._error is not None:
            raise self._error
