"""Bodies that run as bytecode."""

import numpy as np
import pytest
from scipy.special import betainc

from mcmc.compiler.pipeline import build_executable
from tests.support.compiler_checks import assert_matches_reference, make_points

pytestmark = pytest.mark.usefixtures("force_bytecode")


def test_operation_with_five_operands():
    assert_matches_reference(lambda x: betainc(x[0], x[1], x[2]), make_points(3, 0.2, 0.8, count=2))


@pytest.mark.parametrize("has_index_table", [False, True])
def test_cached_code_uses_the_new_data(has_index_table):
    def check_fit(weights, indices):
        assert_matches_reference(
            lambda x: np.sum(weights * np.sin(x[indices] if has_index_table else x)), make_points(3, count=2)
        )

    check_fit(np.array([1.0, 2.0, 3.0]), [2, 0, 0])
    miss_count = build_executable.cache_info().misses
    check_fit(np.array([-4.0, 5.0, 0.5]), [1, 1, 2])
    assert build_executable.cache_info().misses == miss_count
