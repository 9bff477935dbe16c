"""A wall-clock limit for the current context, checked wherever work can be abandoned."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class DeadlineExceeded(BaseException):
    """Not an `Exception`, which backend selection or the user's function would catch."""


@contextmanager
def limit_time(seconds: float) -> Iterator[None]:
    """Set the deadline to `seconds` from now, replacing any outer one."""
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def check_deadline() -> None:
    if time.monotonic() > _deadline.get():
        raise DeadlineExceeded
