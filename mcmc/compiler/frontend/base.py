"""The base class of traced values, for the modules that the tracer imports."""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class TracedBase(NDArrayOperatorsMixin):
    """The dtype of a traced value in the original function. Its elements are stored as doubles whatever that is."""

    is_boolean = False
    is_integer = False
    narrow_dtype: np.dtype | None = None
    """The dtype, if it is one whose arithmetic differs from that of doubles. See `dtypes.is_narrow`."""
    is_python_scalar = False
    """Whether it may be a Python number, as opposed to a NumPy scalar. Their operators and promotion rules differ."""


def is_traced(value: Any) -> bool:
    return isinstance(value, TracedBase)
