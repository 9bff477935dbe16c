"""A choice by data between f(x) and f(-x) evaluates f once."""

import numpy as np
import pytest
from scipy.special import log_ndtr

from mcmc.compiler.ir.nodes import get_op
from mcmc.compiler.passes.symmetric_branches import merge_symmetric_branches
from tests.support.compiler_checks import (
    assert_matches_reference,
    compute_weighted_sum,
    get_live_nodes,
    make_points,
    run_pass,
)

OUTCOMES = np.array([True, False, False])


@pytest.mark.parametrize(("offset", "expected_count"), [(1.0, 1), (2.0, 2)])
def test_branches_merge_only_if_their_data_are_equal(offset, expected_count):
    def function(x):
        matrix = x.reshape(2, 3)
        return compute_weighted_sum(np.where(OUTCOMES, log_ndtr(1.0 + matrix), log_ndtr(offset + -matrix)))

    assert_matches_reference(function, make_points(6, count=2))
    nodes = get_live_nodes(run_pass(merge_symmetric_branches, function, 6))
    assert [get_op(node) for node in nodes].count("log_ndtr") == expected_count
