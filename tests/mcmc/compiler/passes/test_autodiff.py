"""A finite, smooth function has a finite gradient, even if an intermediate value or derivative is infinite."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from mcmc.compiler.frontend.tracing import trace
from mcmc.compiler.ir.nodes import find_ancestors, get_op
from mcmc.compiler.passes.autodiff import build_gradient
from mcmc.compiler.pipeline import compile_target
from tests.support.compiler_checks import assert_matches_reference, compile_density, make_points

DOSE = np.array([0.0, 0.1, 0.5])
LOG_DOSE = np.array([-np.inf, -2.0, 1.0])
CURVES = {
    "hill": [
        lambda a, n: 1 / (1 + (a / DOSE) ** n),
        lambda a, n: 1 / (1 + (DOSE / a) ** -n),
        lambda a, n: 1 / (1 + 10 ** ((np.log10(a) - LOG_DOSE) * n)),
        lambda a, n: (DOSE / a) ** n / (1 + (DOSE / a) ** n),
    ],
    "saturation": [
        lambda a, n: np.exp(n * np.log(a * DOSE)) + np.expm1(-a / DOSE) + np.exp2(n * LOG_DOSE),
        lambda a, n: special.expit(a * LOG_DOSE) + np.tanh(n / DOSE) + np.arctan(a / DOSE),
        lambda a, n: special.ndtr((LOG_DOSE - a) / n) + special.erf(a / DOSE) + special.erfcx(n / DOSE),
        lambda a, n: special.log_ndtr(a / DOSE) + np.logaddexp(a, n * LOG_DOSE) + np.arctan2(a / DOSE, n),
        lambda a, n: 1 / (1 + np.exp(2000 * a + n)) + (1 + a) ** (n * LOG_DOSE),
        lambda a, n: special.gammainc(n, a / DOSE) + special.logsumexp(n * LOG_DOSE),
    ],
    "singular derivative": [
        lambda a, n: np.sqrt(a * DOSE) + np.cbrt(n * DOSE) + np.sqrt(abs(a * DOSE)),
        lambda a, n: np.hypot(a * DOSE, n * DOSE) + np.linalg.norm(np.stack([a * DOSE, n * DOSE]), axis=0),
        lambda a, n: np.arccos(1 - a * DOSE) + np.arcsin(n * DOSE - 1) + np.arccosh(1 + a * DOSE),
        lambda a, n: special.gammainc(n, a * DOSE) + special.betainc(n, a, a * DOSE) + np.arctan2(a * DOSE, n * DOSE),
    ],
}


@pytest.mark.parametrize("name", CURVES)
def test_gradient_matches_finite_differences(name):
    assert_matches_reference(
        lambda x: sum(np.sum((curve(*x) - 0.3) ** 2) for curve in CURVES[name]), make_points(2, 0.5, 1.5)
    )


def test_norm_at_the_origin_has_a_zero_gradient():
    assert_matches_reference(
        lambda x: np.linalg.norm(x) + np.std(x) + np.hypot(*x) + abs(x[0]) + x[1], np.zeros((1, 2))
    )


def test_finite_design_matrix_needs_no_guarded_products():
    design = np.random.default_rng(0).normal(size=(50, 3))
    graph, output = trace(lambda x: np.logaddexp(0, design @ x).sum(), 3)
    outputs = [part.node for part in build_gradient(graph, output, frozenset(range(len(graph.slots))))]
    operations = {get_op(graph.nodes[node]) for node in find_ancestors(graph.nodes, outputs)}
    assert "multiply" in operations
    assert operations.isdisjoint({"scale", "isfinite"})


def compile_hessian_product(function, direction):
    """A target whose gradient is the Hessian of `function` times `direction`."""
    graph, output = trace(function, len(direction))
    gradient = graph.join([(part.node, part.index_map) for part in build_gradient(graph, output)], direction.shape)
    derivative = graph.sum(graph.elementwise("multiply", gradient, graph.add_data(direction)), (0,))
    return compile_target(graph, derivative, with_gradient=True)


def test_second_derivative_matches_finite_differences_of_the_gradient():
    def function(x):
        linear = np.outer(DOSE + 1, [1, -2, 0.5]) @ x + x[[0, 0, 2]]
        terms = np.logaddexp(x[0], linear) + special.log_ndtr(linear) + np.where(x > 1, np.sqrt(x - 1), x**3)
        return np.sum(terms**2) + np.sum(x[1] ** (x + DOSE)) + np.sum(np.exp(x[2] * np.log(x[0] * DOSE)))

    x = make_points(3, 0.5, 1.5)
    direction = np.array([0.3, -1.0, 0.7])
    step = 1e-6
    target = compile_density(function, 3)
    expected = (target(x + step * direction)[1] - target(x - step * direction)[1]) / (2 * step)
    assert np.isfinite(expected).all()
    assert_allclose(compile_hessian_product(function, direction)(x)[1], expected, rtol=1e-6)


@pytest.mark.parametrize("function", [special.digamma, np.cumprod, lambda x: np.linalg.cholesky(np.diag(x))])
def test_unimplemented_second_derivative_raises(function):
    with pytest.raises(NotImplementedError, match="derivative of"):
        compile_hessian_product(lambda x: np.sum(function(x) ** 2), np.ones(3))
