"""Moments, Monte Carlo errors and effective sample sizes of draws."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import arviz as az
import numpy as np
import xarray as xr

Scalars = dict[str, np.ndarray]
"""A (chain, draw) array for each scalar quantity, under posteriordb's names: `sigma`, `beta[1]`, `beta[2]`."""


class Moments(NamedTuple):
    mean: float
    sd: float
    mcse_mean: float
    mcse_sd: float


def split_scalars(posterior: Any, variables: Iterable[str]) -> Scalars:
    """Split the named variables of a posterior group into scalar quantities."""
    result = {}
    for variable in variables:
        values = posterior[variable].transpose("chain", "draw", ...).values
        for index in np.ndindex(values.shape[2:]):
            subscript = f"[{','.join(str(i + 1) for i in index)}]" if index else ""
            result[variable + subscript] = values[:, :, *index]
    return result


def compute_moments(draws: Scalars) -> dict[str, Moments]:
    """Return each quantity's mean and standard deviation, with their Monte Carlo errors."""
    stacked = _stack_quantities(draws)
    mean = stacked.mean(("chain", "draw"), skipna=False)
    sd = stacked.std(("chain", "draw"), skipna=False, ddof=1)
    errors = (az.mcse(stacked, method=method) for method in ("mean", "sd"))
    rows = np.column_stack([column["x"].values for column in (mean, sd, *errors)])
    return {quantity: Moments(*row) for quantity, row in zip(draws, rows.tolist(), strict=True)}


def compute_min_ess(draws: Scalars) -> float:
    """Return the smallest bulk or tail ESS over all quantities."""
    stacked = _stack_quantities(draws)
    bulk = az.ess(stacked, method="bulk")["x"].values
    # The tail probabilities of Vehtari et al. (2021), which are stricter than ArviZ's default.
    tail = az.ess(stacked, method="tail", prob=(0.05, 0.95))["x"].values
    return float(np.min([bulk, tail]))


def _stack_quantities(draws: Scalars) -> xr.Dataset:
    return xr.Dataset({"x": (("quantity", "chain", "draw"), np.stack(list(draws.values())))})
