"""Posteriors with recurrences, written as Python loops."""

import math

import numpy as np
from scipy.special import logsumexp

import mcmc
from benchmarks.posteriors import POSTERIORS
from mcmc import stats


def compute_ar_logp(alpha, beta, sigma, y):
    total = stats.norm.logpdf(alpha, 0, 10) + stats.norm.logpdf(beta, 0, 10).sum()
    for t in range(5, len(y)):
        mean = alpha
        for k in range(5):
            mean += beta[k] * y[t - 1 - k]
        total += stats.norm.logpdf(y[t], mean, sigma)
    return total + stats.halfcauchy.logpdf(sigma, scale=2.5)


def compute_garch_logp(mu, alpha0, alpha1, beta1, y, sigma1):
    volatility = np.empty(len(y))
    volatility[0] = sigma1
    for t in range(1, len(y)):
        volatility[t] = math.sqrt(alpha0 + alpha1 * (y[t - 1] - mu) ** 2 + beta1 * volatility[t - 1] ** 2)
    return stats.norm.logpdf(y, mu, volatility).sum()


def compute_hmm_logp(theta1, theta2, mu, y):
    transition = np.log(np.array([theta1, theta2]))
    forward = np.zeros((len(y), 2))
    forward[0] = stats.norm.logpdf(y[0], mu)
    for t in range(1, len(y)):
        for k in range(2):
            forward[t, k] = logsumexp(forward[t - 1] + transition[:, k]) + stats.norm.logpdf(y[t], mu[k])
    return stats.norm.logpdf(mu, [3, 10]).sum() + logsumexp(forward[-1])


def make_looped_model(name):
    """Return the benchmark posterior `name`, with its log density written as a loop."""
    model = POSTERIORS[name]()
    log_densities = {"ar": compute_ar_logp, "garch": compute_garch_logp, "hmm": compute_hmm_logp}
    return mcmc.Model(log_densities[name], model.params, model.data)
