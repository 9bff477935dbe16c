"""Checks for settings that were read from a file. Compiled code takes counts and indices from them unchecked."""

from typing import Any

import numpy as np

TOLERANCE = 1e-6
"""For identities among stored values: far above the rounding error of another LAPACK build."""


def require(condition: Any, problem: str) -> None:
    """Raise ValueError(`problem`) unless every element of `condition` is true."""
    if not np.all(condition):
        raise ValueError(problem)


def read_integer(settings: np.ndarray, index: int, name: str, lower: int, upper: int) -> int:
    """Return `settings[index]`, or raise ValueError unless it is an integer from `lower` to `upper`."""
    require(index < len(settings), f"the settings end before the {name}")
    value = settings[index]
    require(lower <= value <= upper and value % 1 == 0, f"the {name} is {value}, not an integer in [{lower}, {upper}]")
    return int(value)


def require_finite_vector(values: np.ndarray, length: int, name: str) -> None:
    require(len(values) == length, f"the {name} has {len(values)} values, expected {length}")
    require(np.isfinite(values), f"the {name} is not finite")
