"""The adapter from a function of one flat vector to a model's function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class FlatFunction:
    """`fn(x, *args)` as a function of `x` alone. Unlike a lambda, it can be pickled and inspected."""

    fn: Callable[..., Any]
    args: tuple

    def __call__(self, x: Any) -> Any:
        return self.fn(x, *self.args)
