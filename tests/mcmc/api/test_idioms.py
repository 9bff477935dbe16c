"""Draws from unedited user densities, compared with quadrature of the Python function."""

import numpy as np
import pytest

import mcmc
from tests.support.helpers import MAX_Z_SCORE, compute_z_score
from tests.support.idioms import IDIOMS


def make_quadrature(fn, bounds, args, node_count=48):
    """Return points and their posterior weights. The axes' rules differ, so that no point lies on the diagonal."""
    rules = [np.polynomial.legendre.leggauss(count) for count in (node_count, node_count + 13)]
    axes = [lower + (upper - lower) * (nodes + 1) / 2 for (nodes, _), (lower, upper) in zip(rules, bounds, strict=True)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    logp = np.array([np.ravel(fn(point.copy(), *args))[0] for point in points])
    weights = np.outer(rules[0][1], rules[1][1]).ravel() * np.exp(logp - logp.max())
    return points, weights / weights.sum()


def compute_max_z_score(draws, points, weights):
    """Return the largest z-score of the means and variances of `draws`, against the quadrature."""
    means = weights @ points
    z_scores = []
    for axis, mean in enumerate(means):
        z_scores.append(compute_z_score(draws[..., axis], mean))
        z_scores.append(compute_z_score((draws[..., axis] - mean) ** 2, weights @ (points[:, axis] - mean) ** 2))
    return max(z_scores)


@pytest.mark.parametrize("name", IDIOMS)
def test_samples_correctly_without_edits(name):
    fn, bounds, args, expected_backend = IDIOMS[name]
    points, weights = make_quadrature(fn, bounds, args)
    idata = mcmc.sample(fn, init=points[weights.argmax()], args=args, seed=1)
    assert idata.attrs["route"] == expected_backend, idata.attrs["route_reason"]
    assert compute_max_z_score(idata.posterior["x"].to_numpy(), points, weights) < MAX_Z_SCORE


def test_misplaced_support_boundary_is_detected():
    fn, bounds, args, _ = IDIOMS["prior_and_likelihood"]
    idata = mcmc.sample(lambda x, *args: fn(x, *args) if x[0] < 0.8 else -np.inf, init=[0.7, 1], args=args, seed=1)
    assert compute_max_z_score(idata.posterior["x"].to_numpy(), *make_quadrature(fn, bounds, args)) > MAX_Z_SCORE
