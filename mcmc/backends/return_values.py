"""Validation and conversion of what the user's log density and gradient return."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def split_value_and_gradient(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"with_gradient(fn) needs fn to return (log density, gradient), but it returned {result!r}")
    return result[0], result[1]


def read_log_density(result: Any) -> float:
    if isinstance(result, float):
        return result
    array = _read_real_array(result)
    if array.size != 1:
        raise ValueError(f"the log density must return one number, but returned shape {array.shape}; sum its terms")
    return array.item()


def read_log_densities(result: Any, point_count: int) -> np.ndarray:
    array = _read_real_array(result)
    if array.size != point_count:
        raise ValueError(
            f"a vectorized log density must return one number for each of the {point_count} points that it is given, "
            f"but returned shape {array.shape}"
        )
    return array.ravel()


def read_gradient(result: Any, name: str, shape: tuple[int, ...], is_flat: bool) -> np.ndarray:
    """Return the gradient for the parameter `name`. It has `shape`, apart from axes of length 1.

    `result` is an array if `is_flat`, and otherwise a dict by parameter name.
    """
    if not is_flat and not (isinstance(result, Mapping) and name in result):
        raise TypeError(f"the gradient must be a dict with an entry for {name!r}, but is {result!r}")
    gradient = _fill_masked(result if is_flat else result[name])
    if gradient.dtype.kind not in "iuf":
        raise TypeError(f"the gradient for {name!r} must be real numbers, but is {gradient.tolist()!r}")
    if gradient.shape != shape and gradient.squeeze().shape != tuple(length for length in shape if length > 1):
        raise ValueError(f"the gradient for {name!r} must have shape {shape}, but has {gradient.shape}")
    return gradient


def _read_real_array(result: Any) -> np.ndarray:
    if isinstance(result, tuple):
        raise TypeError(
            f"the log density must return a real number, but returned {result!r}; use mcmc.derive for blobs, or "
            "mcmc.with_gradient for a gradient"
        )
    array = _fill_masked(result)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"the log density must return a real number, but returned {result!r}")
    return array


def _fill_masked(result: Any) -> np.ndarray:
    """Convert `result` to an array with NaN for masked elements, whose underlying data are arbitrary."""
    return np.where(np.ma.getmask(result), np.nan, result) if np.ma.is_masked(result) else np.asarray(result)
