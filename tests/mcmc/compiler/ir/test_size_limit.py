"""An intermediate array that would need gigabytes raises an error before it is allocated."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import gammaln, logsumexp

from mcmc.compiler.frontend.tracer import TraceError
from tests.support.compiler_checks import compile_density

COLUMN = np.arange(10_000) / 10_000
MAX_PEAK_BYTES = 2 * COLUMN.size**2  # the tracer reserves 1 byte per element without writing it; a copy would take 8


def sum_centered_matrix(x):
    matrix = gammaln(COLUMN[:, None] + x[0] * COLUMN)
    return np.tanh(matrix - matrix.mean()).sum()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: logsumexp(COLUMN[:, None] - x[0] * COLUMN),
        lambda x: (COLUMN[:, None] - x[0] * COLUMN).T[0].sum(),
        lambda x: np.sum(x[0] * np.broadcast_to(COLUMN, (10_000, 10_000))),
        sum_centered_matrix,
    ],
)
def test_large_intermediate_raises(function):
    tracemalloc.start()
    try:
        with pytest.raises((TraceError, MemoryError), match=r"shape \(10000, 10000\), above the limit of 67,108,864"):
            compile_density(function, 1)
        assert tracemalloc.get_traced_memory()[1] < MAX_PEAK_BYTES
    finally:
        tracemalloc.stop()


def test_large_intermediate_that_is_never_stored_compiles():
    assert compile_density(lambda x: np.sum((COLUMN[:, None] - x[0] * COLUMN) ** 2), 1).entry_point.scratch_rows < 10**6
