"""The constants that have a special meaning in a log density."""

import math

LOG_ZERO_THRESHOLD = -1e10
"""A constant log density at or below this value is a way of writing zero density."""


def is_sentinel(value: float) -> bool:
    """Whether `value` denotes zero density, or an exception (+inf). Such a constant is a literal, not data."""
    return value <= LOG_ZERO_THRESHOLD or value == math.inf
