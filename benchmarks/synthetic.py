"""Models of any size, on simulated data."""

from typing import Any

import numpy as np

import mcmc


def build_regression(observation_count: int, predictor_count: int) -> mcmc.Model:
    """A logistic regression with standard normal predictors and priors."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(observation_count, predictor_count))
    uniforms = rng.random(observation_count)
    y = uniforms < 1 / (1 + np.exp(-x @ rng.normal(size=predictor_count) / predictor_count**0.5))

    def log_density(beta: Any, x: np.ndarray, y: np.ndarray) -> Any:
        logit = x @ beta
        return np.sum(y * logit - np.logaddexp(0, logit)) - 0.5 * np.sum(beta**2)

    return mcmc.Model(log_density, {"beta": mcmc.real(predictor_count)}, {"x": x, "y": y * 1.0})


def build_student_t(dim: int) -> mcmc.Model:
    """Independent Student's t variables, with scales from 0.1 to 10."""

    def log_density(x: Any, scale: np.ndarray) -> Any:
        return mcmc.stats.t.logpdf(x, 10, 0, scale).sum()

    return mcmc.Model(log_density, {"x": mcmc.real(dim)}, {"scale": np.geomspace(0.1, 10, dim)})
