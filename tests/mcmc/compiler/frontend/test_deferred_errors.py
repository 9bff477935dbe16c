"""A traced log density is +inf exactly where the original function raises."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import mcmc
from mcmc.compiler.frontend import tracer
from mcmc.compiler.frontend.tracing import trace
from tests.support.compiler_checks import compile_density

POINTS = np.array([[a, b] for a in (-2.0, -1.0, 0.0, 0.5, 3.0) for b in (-3.0, 0.5, 2.0)])


def make_matrix(x):
    return np.eye(2) + x[0] * (1 - np.eye(2))


def sum_guarded_logarithms(x):
    total = 0.0
    for value in x:
        if value < -2.5:
            return 7.0
        if value < 1:
            total += math.log(value + 1)
    return total


RAISING = {
    "domain": lambda x: math.log(x[0] + 1) + math.sqrt(x[1]),
    "overflow": lambda x: -math.exp(400 * x[0]),
    "integer": lambda x: int(np.log(x[0])),
    "branches": sum_guarded_logarithms,
    "short circuit": lambda x: 1.0 * all(math.log(value) > 0 for value in x),
    "cholesky": lambda x: np.linalg.cholesky(make_matrix(x))[0, 0],
    "solve": lambda x: np.linalg.solve(make_matrix(x), x)[0],
    "check_finite": lambda x: linalg.solve_triangular(np.eye(2), np.log(x))[0],
    "average": lambda x: np.average(x, weights=x - 0.5),
}


@np.errstate(all="ignore")
def evaluate_or_infinity(function, x):
    try:
        return function(x)
    except ValueError, ArithmeticError:
        return math.inf


@pytest.mark.parametrize("name", RAISING)
def test_error_is_not_hidden_by_a_finiteness_test(name, force_bytecode):
    def compute_log_density(x):
        logp = RAISING[name](x)
        return logp if np.isfinite(logp) else -np.inf

    expected = [evaluate_or_infinity(compute_log_density, x) for x in POINTS]
    assert math.inf in expected
    assert_allclose(compile_density(compute_log_density, 2, False)(POINTS)[0], expected, rtol=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: mcmc.stats.multivariate_normal.logpdf(x, cov=make_matrix(x)),
        lambda x: mcmc.scan(lambda total, value: (total + math.log(value), None), 0.0, x)[0],
    ],
)
def test_distributions_and_scan_give_nan(function, force_bytecode):
    assert np.isnan(compile_density(function, 2, False)(POINTS[:1])[0]).all()


def test_error_conditions_do_not_count_towards_the_node_limit(monkeypatch):
    def make_density(log):
        return lambda x: sum(log(x[0] + k) for k in range(600))

    monkeypatch.setattr(tracer, "MAX_NODES", len(trace(make_density(np.log), 1)[0].nodes))
    assert len(trace(make_density(math.log), 1)[0].nodes) > tracer.MAX_NODES
