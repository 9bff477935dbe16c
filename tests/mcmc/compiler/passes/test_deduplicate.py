"""Tabulating an operation over repeated data preserves its value and gradient."""

from functools import partial

import numpy as np
import pytest
from scipy.special import gammaln

from mcmc.compiler.codegen.elementwise import COSTS
from mcmc.compiler.ir.nodes import get_op
from mcmc.compiler.passes.deduplicate import COMPRESSION_RATIO, deduplicate_data
from tests.support.compiler_checks import assert_matches_reference, get_live_nodes, make_points, run_pass

deduplicate = partial(deduplicate_data, costs=COSTS)
ROW_COUNT = 400
rng = np.random.default_rng(0)
COUNTS = rng.poisson(3, ROW_COUNT)
OTHER_COUNTS = rng.poisson(3, ROW_COUNT)
DISTINCT = rng.uniform(1, 2, ROW_COUNT)

TABULATED = {
    "counts": lambda x: np.sum(DISTINCT * gammaln(COUNTS + np.exp(x[0]))),
    "matrix": lambda x: np.sum(
        gammaln(COUNTS.reshape(-1, 8).T * x[1] ** 2 + np.exp(x[0])) @ DISTINCT[: ROW_COUNT // 8]
    ),
    "indexed": lambda x: (lambda g: g[OTHER_COUNTS] @ DISTINCT + g[::-2] @ DISTINCT[::2])(
        gammaln(COUNTS + np.exp(x[0]))
    ),
    "unused poles": lambda x: np.where(COUNTS > 0, gammaln(COUNTS * np.exp(x[0])), x[1]).sum(),
}
NOT_TABULATED = {
    "distinct": lambda x: np.sum(gammaln(DISTINCT + np.exp(x[0]))),
    "two arrays": lambda x: np.sum(gammaln(COUNTS + OTHER_COUNTS * x[1] ** 2 + np.exp(x[0]))),
    "by group": lambda x: np.sum(gammaln(COUNTS + np.exp(x)[OTHER_COUNTS % 2])),
}


@pytest.mark.parametrize("name", TABULATED | NOT_TABULATED)
def test_gammaln_of_repeated_data(name):
    function = (TABULATED | NOT_TABULATED)[name]
    assert_matches_reference(function, make_points(2, count=3))
    sizes = [node.size for node in get_live_nodes(run_pass(deduplicate, function, 2)) if get_op(node) == "gammaln"]
    assert sizes == [ROW_COUNT // COMPRESSION_RATIO if name in TABULATED else ROW_COUNT]


def test_code_does_not_depend_on_the_counts():
    first, second = (
        run_pass(deduplicate, lambda x, counts=counts: np.sum(gammaln(counts + np.exp(x[0]))), 1)
        for counts in (COUNTS, COUNTS + OTHER_COUNTS)
    )
    assert first == second
