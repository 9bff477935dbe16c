"""Compare every posterior mean and standard deviation with a reference, in combined Monte Carlo errors.

A set of runs passes when no error exceeds `limit(n)`, where n counts the errors of all the runs together.
"""

import json
import math
from functools import cache, partial
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.posteriordb import load_reference_draws
from benchmarks.posteriors import compute_latent_function
from benchmarks.summaries import Moments, compute_moments, split_scalars

FALSE_POSITIVE_RATE = 0.001
REFERENCES_PATH = Path(__file__).with_name("references.json")
REFERENCE_DRAWS = {
    "schools": "eight_schools-eight_schools_noncentered",
    "kidiq": "kidiq-kidscore_interaction",
    "diamonds": "diamonds-diamonds",
    "earnings": "earnings-earn_height",
    "ar": "arK-arK",
    "garch": "garch-garch11",
    "mixture": "low_dim_gauss_mix-low_dim_gauss_mix",
    "gp": "gp_pois_regr-gp_pois_regr",
    "hmm": "hmm_example-hmm_example",
    "lynx": "hudson_lynx_hare-lotka_volterra",
    "funnel": "eight_schools-eight_schools_noncentered",
}


@cache
def load_reference(name: str) -> dict[str, Moments]:
    """Return the moments of posteriordb's reference draws or, where it has none, of a long nutpie run."""
    if name in REFERENCE_DRAWS:
        return compute_moments(load_reference_draws(REFERENCE_DRAWS[name]))
    long_runs = json.loads(REFERENCES_PATH.read_text())
    if name not in long_runs:
        raise ValueError(f"There is no reference for {name!r}. Choose from {[*REFERENCE_DRAWS, *long_runs]}.")
    return {quantity: Moments(**row) for quantity, row in long_runs[name]["moments"].items()}


def compute_errors(name: str, idata: Any) -> dict[str, float]:
    """Return the absolute error of each mean and sd, under keys such as `mean(beta[1])` and `sd(sigma)`.

    An error that cannot be computed, as for a parameter that never moved, is infinite, so `max` cannot skip it.
    """
    expected = load_reference(name)
    variables = dict.fromkeys(quantity.partition("[")[0] for quantity in expected)
    posterior = idata.posterior
    if name == "schools":  # The reference draws contain theta instead of z.
        mu, tau, z = (posterior[variable] for variable in ("mu", "tau", "z"))
        posterior = {"mu": mu, "tau": tau, "theta": mu + tau * z}
    if name == "gp":  # The reference draws contain f instead of z.
        rho, alpha, z = (posterior[variable] for variable in ("rho", "alpha", "z"))
        compute_f = partial(compute_latent_function, x=datasets.load_gp()["x"])
        function = np.vectorize(compute_f, signature="(),(),(n)->(n)")
        posterior = {"rho": rho, "alpha": alpha, "f": z.copy(data=function(rho.values, alpha.values, z.values))}
    actual = compute_moments(split_scalars(posterior, variables))
    result = {}
    for quantity, target in expected.items():
        estimate = actual[quantity]
        result[f"mean({quantity})"] = _standardize_error(
            estimate.mean - target.mean, estimate.mcse_mean, target.mcse_mean
        )
        result[f"sd({quantity})"] = _standardize_error(estimate.sd - target.sd, estimate.mcse_sd, target.mcse_sd)
    return result


def count_comparisons(name: str) -> int:
    """Return the number of errors in one run of the posterior `name`."""
    return 2 * len(load_reference(name))


def compute_error_limit(comparison_count: int) -> float:
    """Return the Bonferroni limit on `comparison_count` errors, which a correct sampler exceeds once in 1,000."""
    return -NormalDist().inv_cdf(FALSE_POSITIVE_RATE / (2 * comparison_count))


def _standardize_error(difference: float, mcse: float, reference_mcse: float) -> float:
    error = abs(difference) / math.hypot(mcse, reference_mcse)
    return math.inf if math.isnan(error) else error
