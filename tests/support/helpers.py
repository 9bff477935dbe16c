"""Statistical comparisons and mutation testing, shared by the test modules."""

import importlib.util
import sys
from pathlib import Path

import arviz as az
import numpy as np

MAX_Z_SCORE = 4.5
"""In Monte Carlo standard errors. A correct sampler exceeds it once in 150,000 comparisons."""


def compute_z_score(values, expected_mean):
    """Return the distance of the mean of (chain, draw) `values` from `expected_mean`, in units of ArviZ's MCSE."""
    values = np.asarray(values, float)
    return abs(values.mean() - expected_mean) / float(np.squeeze(az.mcse(values)))


def compute_quantile_z_score(values, distribution):
    """Return the largest z-score of the empirical cdf of `values` at five quantiles of a SciPy `distribution`."""
    return max(compute_z_score(np.asarray(values) < distribution.ppf(p), p) for p in (0.05, 0.25, 0.5, 0.75, 0.95))


def load_mutant(module, original, replacement, directory):
    """Import a copy of `module`, written to `directory`, with the one occurrence of `original` replaced."""
    source = Path(module.__file__).read_text()
    assert source.count(original) == 1
    path = directory / "mutant.py"
    path.write_text(source.replace(original, replacement))
    spec = importlib.util.spec_from_file_location(f"mutant_{directory.name}", path)
    mutant = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = mutant
    spec.loader.exec_module(mutant)
    return mutant


def compute_normal_logp(x):
    return -0.5 * np.sum(x**2)
