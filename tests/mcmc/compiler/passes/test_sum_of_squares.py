"""Rewriting preserves a sum of squares and its gradient, and a linear residual needs no loop over observations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mcmc import stats
from mcmc.compiler.passes.sum_of_squares import simplify_sums_of_squares
from tests.support.compiler_checks import (
    assert_matches_reference,
    compile_density,
    evaluate_reference,
    get_live_nodes,
    make_points,
    run_pass,
)

ROW_COUNT = 600
DIM = 12
rng = np.random.default_rng(0)
X = rng.normal(size=(ROW_COUNT, 3))
Y = rng.normal(size=ROW_COUNT)
WEIGHTS = rng.uniform(0.5, 2, ROW_COUNT)
GROUP = rng.integers(7, size=ROW_COUNT)
SUBGROUP = rng.integers(3, size=ROW_COUNT)

LINEAR = {
    "regression": lambda x: stats.norm.logpdf(Y, x[3] + X @ x[:3], np.exp(x[4])).sum(),
    "weights": lambda x: -0.5 * np.sum((Y - x[0] * X[:, 0] - x[1]) ** 2 / WEIGHTS**2 + np.log(WEIGHTS)),
    "known errors": lambda x: stats.norm.logpdf(Y, np.sin(x[:3]) @ X.T, WEIGHTS).mean(),
    "dot": lambda x: (lambda r: r @ r)(X[:, [0, 0, 1]] @ x[:3] - Y),
    "groups": lambda x: stats.norm.logpdf(Y, (x[0] + np.exp(x[1]) * x[2:10])[GROUP] + X @ x[9:], 2).sum(),
    "two groupings": lambda x: np.sum((Y - x[:7][GROUP] * X[:, 0] - x[7] * x[8:11][SUBGROUP]) ** 2),
    "only groups": lambda x: np.sum((Y - x[GROUP]) ** 2),
    "bilinear": lambda x: np.sum((Y - x[3] * (X @ x[:3] + WEIGHTS)) ** 2),
    "matrix": lambda x: np.sum((Y.reshape(-1, 3) - x[:3] + x[3]) ** 2),
    "slices": lambda x: np.sum((Y[1:] - (X @ x[:3])[:-1]) ** 2),
    "support check": lambda x: np.where(x[0] > -5, (Y - x[1]) ** 2 - x[2], -np.inf).sum(),
}
NOT_REDUCED = {
    "curve": lambda x: stats.norm.logpdf(Y, np.exp(x[0] * X[:, 0] / 3), np.exp(x[1])).sum(),
    "negative weights": lambda x: np.sum(X[:, 0] * (Y - x[0]) ** 2),
    "per-row scales": lambda x: stats.norm.logpdf(Y, x[0], np.exp(x[1] * WEIGHTS / 3)).sum(),
    "product of groups": lambda x: np.sum((Y - x[GROUP] * x[SUBGROUP]) ** 2),
}


def compute_max_array_size(function):
    return max(node.size for node in get_live_nodes(run_pass(simplify_sums_of_squares, function, DIM)))


@pytest.mark.parametrize("name", LINEAR | NOT_REDUCED)
def test_sum_of_squares(name):
    function = (LINEAR | NOT_REDUCED)[name]
    assert_matches_reference(function, make_points(DIM, count=3))
    assert (compute_max_array_size(function) < ROW_COUNT / 3) == (name in LINEAR)


def test_small_residuals_with_collinear_columns_are_accurate():
    design = np.column_stack([np.ones(ROW_COUNT), 1e4 + X[:, 0], 1e4 + X[:, 0] + 1e-6 * X[:, 1]])
    y = design @ [1e3, 2, 3] + 1e-3 * Y
    x = np.array([[1e3, 2, 3]])

    def function(x):
        return np.sum((y - design @ x) ** 2)

    assert_allclose(compile_density(function, 3)(x)[0], evaluate_reference(function, x), rtol=1e-7)


@pytest.mark.parametrize("special_value", [np.nan, np.inf])
def test_non_finite_data_match_numpy(special_value):
    def function(x):
        return np.sum((np.r_[Y, special_value] - x[0]) ** 2)

    assert_allclose(compile_density(function, 1)(make_points(1))[0], evaluate_reference(function, make_points(1)))


def test_sum_of_integers_stays_exact():
    def function(x):
        return np.sum(np.square(1000 * GROUP + SUBGROUP - (100 * x[0]).astype(int)))

    assert (compile_density(function, 1)(make_points(1))[0] == evaluate_reference(function, make_points(1))).all()
