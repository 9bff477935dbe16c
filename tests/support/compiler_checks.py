"""Comparisons of compiled functions with their Python originals."""

import numpy as np
from numpy.testing import assert_allclose

from mcmc.compiler.frontend.tracing import trace
from mcmc.compiler.pipeline import PASSES, compile_target, create_unit
from samplers.simd.vector import LANES

TINY = np.finfo(float).tiny
HUGE = np.finfo(float).max
_MAGNITUDES = [0.0, 5e-324, 1e-310, TINY, 1e-200, 1e-17, 0.3, 0.5, 1.0, 2.0, 2.5, 3.0, 40.0, 720.0, 1e200, HUGE, np.inf]
SPECIAL_VALUES = np.array([np.nan, *_MAGNITUDES, *(-m for m in _MAGNITUDES)])


def compile_density(function, dim, with_gradient=True):
    return compile_target(*trace(function, dim), with_gradient)


def evaluate_reference(function, x):
    with np.errstate(all="ignore"):
        return np.array([function(row.copy()) for row in x], float)


def make_points(dim, low=-2.0, high=2.0, count=LANES + 1):
    return np.random.default_rng(0).uniform(low, high, (count, dim))


def compute_weighted_sum(array):
    """The sum of `array` with a different weight for each element, so that a permutation changes it."""
    return np.sum(array * np.cos(np.arange(1.0, np.size(array) + 1)).reshape(np.shape(array)))


def compute_finite_differences(function, x, step=1e-5):
    """Central differences of fourth order."""

    def compute_difference(shift):
        return evaluate_reference(function, x + shift) - evaluate_reference(function, x - shift)

    shifts = step * np.eye(x.shape[1])
    return np.transpose([(8 * compute_difference(h) - compute_difference(2 * h)) / (12 * step) for h in shifts])


def assert_matches_reference(function, x):
    """Assert that the compiled value matches NumPy's at the rows of `x`, and the gradient its finite differences."""
    value, gradient = compile_density(function, x.shape[1])(x)
    expected = evaluate_reference(function, x)
    assert np.isfinite(expected).all()
    scale = 1 + np.abs(expected).max()
    assert_allclose(value, expected, rtol=0, atol=1e-12 * scale, err_msg="value")
    assert_allclose(gradient, compute_finite_differences(function, x), rtol=1e-7, atol=1e-8 * scale, err_msg="gradient")


def run_pass(compiler_pass, function, dim):
    """Trace a scalar function, and return the compilation unit after `compiler_pass` alone."""
    graph, output = trace(function, dim)
    return compiler_pass(create_unit(graph, [output]))


def get_live_nodes(unit):
    return [unit.body.nodes[node] for node in unit.body.find_live_nodes()]


def get_optimized_nodes(function, dim):
    """The live nodes of a scalar function after the passes that read data."""

    def run_data_passes(unit):
        for compiler_pass in PASSES:
            if compiler_pass.uses_slots:
                unit = compiler_pass.run(unit)
        return unit

    return get_live_nodes(run_pass(run_data_passes, function, dim))
