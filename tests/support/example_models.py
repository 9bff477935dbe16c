"""Small models and samplers that several test modules use."""

import numpy as np

import mcmc
from mcmc import stats

RANDOM_WALK = mcmc.Metropolis(mcmc.RandomWalk())


def compute_regression_logp(beta, sigma, x, y):
    return stats.norm.logpdf(y, beta[0] + beta[1] * x, sigma).sum() - np.log(sigma)


X = np.arange(20.0)
Y = 3 + 0.5 * X + np.random.default_rng(0).normal(size=20)
REGRESSION_PARAMS = {"beta": mcmc.real(2, dims="term"), "sigma": mcmc.positive()}
REGRESSION_MODEL = mcmc.Model(
    compute_regression_logp, REGRESSION_PARAMS, {"x": X, "y": Y}, {"term": ["intercept", "slope"]}
)


def make_bimodal_logp(weight, centre, scale):
    """Return the log density of a standard normal plus a second normal mode of relative `weight`."""
    return lambda x: np.logaddexp(
        stats.norm.logpdf(x).sum(), np.log(weight) + stats.norm.logpdf(x, centre, scale).sum()
    )
