"""One step of the Lotka-Volterra equations, in scalar arithmetic that NumPy, Numba and PyTensor all support."""

from typing import Any

STEPS_PER_YEAR = 2
"""The smallest count at which the solver's error is small relative to the Monte Carlo error of the reference draws."""


def compute_rates(u: Any, v: Any, theta: Any) -> tuple[Any, Any]:
    """Return the time derivatives of the hare population `u` and the lynx population `v`."""
    return (theta[0] - theta[1] * v) * u, (theta[3] * u - theta[2]) * v


def advance_populations(u: Any, v: Any, theta: Any, h: float) -> tuple[Any, Any]:
    """Return the populations after a time step `h`, by the classical fourth-order Runge-Kutta method."""
    u1, v1 = compute_rates(u, v, theta)
    u2, v2 = compute_rates(u + h / 2 * u1, v + h / 2 * v1, theta)
    u3, v3 = compute_rates(u + h / 2 * u2, v + h / 2 * v2, theta)
    u4, v4 = compute_rates(u + h * u3, v + h * v3, theta)
    return u + h / 6 * (u1 + 2 * u2 + 2 * u3 + u4), v + h / 6 * (v1 + 2 * v2 + 2 * v3 + v4)
