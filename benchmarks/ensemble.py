"""Initial points and ESS for the comparisons with emcee."""

import numpy as np
from scipy.optimize import minimize

import mcmc
from benchmarks.summaries import compute_min_ess
from mcmc.backends.traced import compile_traced_target

INITIAL_RADIUS = 1e-4
MIN_THINNED_DRAWS = 1000
"""Longer chains are thinned to between this and twice this, which is still several draws per effective draw."""


def find_mode(model: mcmc.Model) -> np.ndarray:
    """Maximise the log density on the unconstrained scale, starting from the best chain after a default warm-up."""
    target = compile_traced_target(model, model.bind_data(), with_gradient=True)
    positions = mcmc.sample(model, seed=0, progress=False)["sampler_state"]["x"].to_numpy()[:, 0]
    start = positions[target(positions)[0].argmax()]
    scale = positions.std(axis=0)

    def compute_loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        logp, gradient = target((start + scale * z)[None])
        return -logp[0], -scale * gradient[0]

    return start + scale * minimize(compute_loss, np.zeros(model.dim), jac=True).x


def draw_initial_points(centre: np.ndarray, count: int, seed: int) -> np.ndarray:
    return centre + INITIAL_RADIUS * np.random.default_rng(seed).normal(size=(count, len(centre)))


def compute_array_ess(draws: np.ndarray) -> float:
    """Return the minimum ESS of a (chain, draw, coordinate) array.

    ESS depends only on ranks, so the constrained values would give the same result.
    """
    draws = draws[:, :: max(1, draws.shape[1] // MIN_THINNED_DRAWS)]
    return compute_min_ess({str(index): draws[..., index] for index in range(draws.shape[2])})
