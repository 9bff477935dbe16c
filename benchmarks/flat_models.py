"""Some of the posteriors as functions of the unconstrained vector, for samplers that have no transforms.

Each takes one point or an array of them, and `xp`, which is NumPy or `jax.numpy`.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np
import xarray as xr

import mcmc


def schools_log_density(x: Any, y: np.ndarray, sigma: np.ndarray, xp: Any = np) -> Any:
    mu = x[..., 0]
    tau = xp.exp(x[..., 1])
    z = x[..., 2:]
    residuals = (y - mu[..., None] - tau[..., None] * z) / sigma
    return x[..., 1] - xp.log1p((tau / 5) ** 2) - ((mu / 5) ** 2 + xp.sum(z**2 + residuals**2, axis=-1)) / 2


def kidiq_log_density(x: Any, X: np.ndarray, y: np.ndarray, xp: Any = np) -> Any:
    variance = xp.exp(2 * x[..., 4])
    sum_of_squares = xp.sum((y - x[..., :4] @ X.T) ** 2, axis=-1)
    return (1 - len(y)) * x[..., 4] - xp.log1p(variance / 2.5**2) - sum_of_squares / (2 * variance)


def wells_log_density(x: Any, X: np.ndarray, y: np.ndarray, xp: Any = np) -> Any:
    logit = x @ X.T
    return xp.sum(y * logit - xp.logaddexp(0, logit), axis=-1)


FLAT_MODELS = {"schools": schools_log_density, "kidiq": kidiq_log_density, "wells": wells_log_density}


def convert_to_idata(model: mcmc.Model, x: Any) -> Any:
    """Return a result with the constrained values of `x`, an unconstrained (chain, draw, coordinate) array."""
    variables = {
        name: (("chain", "draw", *(f"{name}_{axis}" for axis in range(2, values.ndim))), values)
        for name, values in model.constrain(np.asarray(x)).items()
    }
    return SimpleNamespace(posterior=xr.Dataset(variables))
