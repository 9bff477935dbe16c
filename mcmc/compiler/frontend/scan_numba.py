"""The Numba implementation of `scan`. Each helper handles one array, and recurses into tuples."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

_UNKNOWN_LENGTH = -1


def _make_dispatcher(for_none: Callable, for_empty: Callable, for_tuple: Callable, for_array: Callable) -> Callable:
    """Return a function for Numba code that dispatches on its first argument: None, `()`, a tuple or an array."""

    def function(tree: Any, first: Any, second: Any) -> Any:
        raise NotImplementedError

    @overload(function, strict=False)
    def select_implementation(tree: Any, first: Any, second: Any) -> Callable:
        if isinstance(tree, types.BaseTuple):
            return for_tuple if len(tree) else for_empty
        return for_none if isinstance(tree, types.NoneType) else for_array

    return function


def _check_length(xs: Any, length: int, _: Any) -> int:
    if length not in (_UNKNOWN_LENGTH, len(xs)):
        raise ValueError("scan's xs and length must give the same step count")
    return len(xs)


_get_length: Callable = _make_dispatcher(
    lambda xs, length, _: length,
    lambda xs, length, _: length,
    lambda xs, length, _: _get_length(xs[1:], _get_length(xs[0], length, _), _),
    _check_length,
)
_get_row: Callable = _make_dispatcher(
    lambda xs, t, _: None,
    lambda xs, t, _: (),
    lambda xs, t, _: (_get_row(xs[0], t, _),) + _get_row(xs[1:], t, _),  # noqa: RUF005 (Numba cannot unpack here)
    lambda xs, t, _: xs[t],
)
_allocate_outputs: Callable = _make_dispatcher(
    lambda y, length, _: None,
    lambda y, length, _: (),
    lambda y, length, _: (_allocate_outputs(y[0], length, _),) + _allocate_outputs(y[1:], length, _),  # noqa: RUF005
    lambda y, length, _: np.empty((length,) + np.shape(y)),  # noqa: RUF005
)


def _store_array(ys: Any, t: int, y: Any) -> None:
    ys[t] = y


def _store_tuple(ys: Any, t: int, y: Any) -> None:
    _store_row(ys[0], t, y[0])
    _store_row(ys[1:], t, y[1:])


_store_row: Callable = _make_dispatcher(lambda ys, t, y: None, lambda ys, t, y: None, _store_tuple, _store_array)


def make_numba_scan(step: Any, init: Any, xs: Any = None, length: Any = None) -> Callable:
    def scan(step: Any, init: Any, xs: Any = None, length: Any = None) -> tuple:
        step_count = _get_length(xs, _UNKNOWN_LENGTH if length is None else length, 0)
        if step_count < 1:
            raise ValueError("scan needs xs or a length that give one positive step count")
        carry, y = step(init, _get_row(xs, 0, 0))
        ys = _allocate_outputs(y, step_count, 0)
        _store_row(ys, 0, y)
        for t in range(1, step_count):
            carry, next_y = step(carry, _get_row(xs, t, 0))
            _store_row(ys, t, next_y)
        return carry, ys

    return scan
