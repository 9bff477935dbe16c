"""One instance of every proposal and composition, and the user-defined functions that they need."""

import math

import numpy as np
import scipy.stats

import mcmc
from mcmc import (
    Barker,
    Cycle,
    DifferentialEvolution,
    Hamiltonian,
    Independence,
    IntegerWalk,
    Langevin,
    Mixture,
    Proposal,
    RandomWalk,
)


def draw_scaled(x, rng):
    return x * np.exp(0.8 * rng.standard_normal(len(x)))


def compute_scaled_log_q(y, x):
    return np.sum(-np.log(y) - 0.5 * (np.log(y / x) / 0.8) ** 2)


def draw_step(x, rng):
    return x + rng.standard_normal(len(x))


def compute_step_log_q(y, x):
    return -0.5 * np.sum((y - x) ** 2)


def fit_moments(draws):
    return np.array([draws.mean(axis=0), 0.1 + draws.std(axis=0)])


def draw_shrunk(x, rng, fit):
    return (x + fit[0]) / 2 + fit[1] * rng.standard_normal(len(x))


def compute_shrunk_log_q(y, x, fit):
    return -0.5 * np.sum(((y - (x + fit[0]) / 2) / fit[1]) ** 2)


def draw_poisson(x, rng):
    return rng.poisson(x + 1)


def compute_poisson_log_q(y, x):
    return sum(k * math.log(rate) - rate - math.lgamma(k + 1) for k, rate in zip(y, x + 1, strict=True))


REAL = {"a": mcmc.real(2)}
POSITIVE = {"s": mcmc.positive(2)}
INTEGER = {"k": mcmc.integer(0, 9, 2)}
BOUNDED = {"a": mcmc.interval(-3, 3), "s": mcmc.positive()}
MIXED = {"k": mcmc.integer(0, 9), "a": mcmc.real(2), "s": mcmc.positive()}

PROPOSAL_CASES = {
    "walk": (RandomWalk(), BOUNDED),
    "uniform walk": (RandomWalk(steps="uniform"), BOUNDED),
    "student walk": (RandomWalk(steps="student"), BOUNDED),
    "fixed scale": (RandomWalk(scale=[1.0, 1.5]), REAL),
    "fixed covariance": (RandomWalk(cov=[[1, 0.5], [0.5, 2]]), REAL),
    "hamiltonian": (Hamiltonian(), BOUNDED),
    "langevin": (Langevin(), BOUNDED),
    "barker": (Barker(), BOUNDED),
    "differential evolution": (DifferentialEvolution(), BOUNDED),
    "fitted independence": (Independence(), BOUNDED),
    "independence with a walk": (Independence(with_walk=True), BOUNDED),
    "given independence": (Independence(scipy.stats.multivariate_t([0, 0], 2, df=4)), REAL),
    "integer walk": (IntegerWalk(), INTEGER),
    "compiled": (Proposal(draw_scaled, compute_scaled_log_q), POSITIVE),
    "python": (Proposal(draw_step, compute_step_log_q, symmetric=True, compile=False), BOUNDED),
    "python integers": (Proposal(draw_poisson, compute_poisson_log_q, compile=False), INTEGER),
    "adapting": (Proposal(draw_shrunk, compute_shrunk_log_q, learn=fit_moments), REAL),
    "cycle": (Cycle([Hamiltonian(), IntegerWalk()]), MIXED),
    "mixture": (Mixture([Barker(), RandomWalk(on="s"), IntegerWalk()], [3, 1, 2]), MIXED),
    "nested": (
        Cycle(
            [
                Mixture([Langevin(on="a"), Cycle([RandomWalk(on=1), DifferentialEvolution(on=["a", "s"])])], [1, 2]),
                Proposal(draw_scaled, compute_scaled_log_q, on="s"),
                IntegerWalk(on="k"),
            ]
        ),
        MIXED,
    ),
}
"""Each proposal, with parameter declarations that it supports."""


def make_python_proposal(draw, log_q=None, **options):
    return Proposal(draw, log_q, symmetric=log_q is None, compile=False, **options)
