"""Arithmetic on data with narrow dtypes matches NumPy's, or does not trace."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mcmc.compiler.frontend.tracer import TraceError
from mcmc.compiler.frontend.tracing import trace
from tests.support.compiler_checks import compile_density, evaluate_reference

UINT8 = np.uint8([3, 130])
INT8 = np.int8([-128, 100])
INT32 = np.int32([7, 50_000])
FLOAT16 = np.float16([0.1, 300])
LONG = np.arange(300.0)


def merge_different_dtypes(k):
    value = 200
    if k:
        value = UINT8[1]
    return value * 2


def assign_into_narrow_array(k):
    values = UINT8[np.stack([k, k])]
    values[0] = INT32[k]
    return values[0]


SUPPORTED = [
    lambda k: UINT8[k] * 2 / 50,
    lambda k: 1 - UINT8[k],
    lambda k: abs(INT8[k]) + INT8[k] ** 2,
    lambda k: INT32[k] * INT32[k],
    lambda k: (UINT8[0] if k else UINT8[1]) * 2,
    lambda k: np.where(k > 0, UINT8, 5)[1] * 2,
    lambda k: max(UINT8[k], 100) * 3,
    lambda k: [200, UINT8[1]][k] * 2,
    lambda k: UINT8[np.stack([k, k])] @ UINT8,
    lambda k: sum(UINT8[np.stack([k, k])]),
    lambda k: UINT8[np.stack([k, k])].sum() * 2,
    lambda k: (UINT8[np.arange(2) <= k] * 2).max(),
    lambda k: int(UINT8[k]) * 2 + UINT8[k] * 2.5,
    lambda k: LONG[UINT8[k]] + LONG[INT8[k]] + LONG[: INT8[k]].sum(),
    lambda k: FLOAT16[k] * np.float64(300),
    lambda k: np.float32([0.5, 3])[k] * 2,
    merge_different_dtypes,
    assign_into_narrow_array,
]
UNSUPPORTED = [
    lambda k: FLOAT16[k] * 300.0,
    lambda k: (FLOAT16 * float(k))[1],
    lambda k: np.log(UINT8[k]),
    lambda k: UINT8[k] ** 9,
    lambda k: (UINT8 * int(k))[1],
    lambda k: UINT8[k] + 300,
    lambda k: UINT8[np.stack([k, k])].sum() - 100,
]


@pytest.mark.parametrize("function", SUPPORTED)
def test_narrow_arithmetic_matches_numpy(function, force_bytecode):
    def compute_log_density(x):
        return function(x[0].astype(int))

    x = np.array([[0.0], [1.0]])
    assert_allclose(
        compile_density(compute_log_density, 1, False)(x)[0], evaluate_reference(compute_log_density, x), rtol=1e-14
    )


@pytest.mark.parametrize("function", UNSUPPORTED)
def test_narrow_arithmetic_that_doubles_cannot_reproduce_does_not_trace(function):
    with pytest.raises(TraceError, match="dtype"):
        trace(lambda x: function(x[0].astype(int)), 1)
