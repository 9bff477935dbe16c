"""Algebraic rewrites of sums are as accurate as NumPy's evaluation of the original expression."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.compiler_checks import compile_density, evaluate_reference, make_points

ROW_COUNT = 3000
rng = np.random.default_rng(0)
PREDICTOR, NOISE = rng.normal(size=(2, ROW_COUNT))
GROUP = rng.integers(2, size=ROW_COUNT)
WEIGHTS = rng.uniform(0.5, 2, ROW_COUNT)
OFFSET = 1e9
RESPONSE = OFFSET + 2 * PREDICTOR + 1e-3 * NOISE
NEAR_ONE = 1 + 1e-12 * WEIGHTS

SUMS = {
    "small logaddexp": lambda x: np.sum(1e12 * np.logaddexp(0, PREDICTOR - 15 * x[2])),
    "logaddexp product overflows": lambda x: np.logaddexp(0, 0.1 * PREDICTOR * x[2]).sum(),
    "log near 1": lambda x: np.sum(1e12 * np.log(np.maximum(NEAR_ONE, x[2] - 2))),
    "intercept": lambda x: np.sum((RESPONSE - x[0] - x[2] * PREDICTOR) ** 2),
    "group intercepts": lambda x: np.sum((RESPONSE - x[GROUP] - x[2] * PREDICTOR) ** 2),
    "scaled residual": lambda x: np.sum(((RESPONSE - x[0] - 2 * PREDICTOR) * x[2] * WEIGHTS) ** 2),
    "shifted data": lambda x: np.sum(RESPONSE - x[0]),
    "weighted shifted data": lambda x: np.sum(WEIGHTS * (x[0] - RESPONSE)),
}


@pytest.mark.parametrize("name", SUMS)
def test_sum_matches_numpy(name):
    x = np.array([OFFSET, OFFSET, 2]) + 1e-4 * make_points(3)
    assert_allclose(
        compile_density(SUMS[name], 3, with_gradient=False)(x)[0], evaluate_reference(SUMS[name], x), rtol=1e-12
    )
