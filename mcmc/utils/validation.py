"""Validation of the options that users pass to the public functions."""

import math
from numbers import Real

import numpy as np


def check_count(name: str, value: object, minimum: int) -> None:
    """Raise unless the option `name` is an integer of at least `least`, or None for its default."""
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}")


def check_choice(name: str, value: object, choices: tuple) -> None:
    if isinstance(value, np.ndarray) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def check_args(args: object) -> None:
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, such as (data,); got {type(args).__name__}")


def check_positive(name: str, value: object) -> float:
    """Return the option `name` as a float. Raise unless it is positive and finite."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be above 0 and finite, got {value}")
    return float(value)
