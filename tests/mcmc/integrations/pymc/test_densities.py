"""The translated density and gradient against PyMC's own, in its unconstrained space."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose

from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.selection import select_backend
from mcmc.compiler.frontend.tracing import trace_function
from mcmc.compiler.ir.types import ArrayType
from mcmc.compiler.pipeline import compile_function
from mcmc.execution.model_input import read_model
from mcmc.integrations.pymc.operations import _compute_scaled_bessel

rng = np.random.default_rng(0)
Y = rng.normal(size=7)
K = np.array([0, 3, 1, 2, 5, 0, 4])
X = rng.normal(size=(7, 3))
ordered = pm.distributions.transforms.ordered


def add_recurrence(m, s, p):
    def advance_state(x, previous, last, weight):
        return weight * last - 0.1 * previous + x, last**2

    start = {"initial": pt.stack([m, s]), "taps": [-2, -1]}
    states, squares = pytensor.scan(advance_state, [pt.as_tensor(Y)], [start, None], [p], return_updates=False)
    return pm.Normal("v", states[-1] + squares.mean(), 3)


def add_dims_variables(m, s, p):
    import pymc.dims as pmd

    pm.modelcontext(None).add_coords({"row": range(7), "column": range(3)})
    b = pmd.ZeroSumNormal("b", core_dims="column") + pmd.HalfNormal("h", dims="column")
    pmd.Normal("v", pmd.Data("X", X, dims=("row", "column")).dot(b), 1, observed=pmd.as_xtensor(Y, dims=("row",)))


def add_sparse_products(m, s, p):
    from pytensor import sparse

    matrix = sparse.as_sparse_variable(scipy.sparse.csr_matrix(X * (X > 0)))
    b = pt.stack([m, s, p])
    product = sparse.structured_dot(matrix, pt.outer(b, b[:2]))
    pm.Normal("v", sparse.dot(matrix, b) + sparse.dot(product.T, matrix).prod(), observed=Y)


# Each case receives a real variable m, a positive one s, and a probability p.
CASES = {
    "Normal": lambda m, s, p: pm.Normal("v", m, tau=s, shape=(2, 3)),
    "HalfNormal": lambda m, s, p: pm.HalfNormal("v", s, shape=2),
    "LogNormal": lambda m, s, p: pm.LogNormal("v", m, s),
    "StudentT": lambda m, s, p: pm.StudentT("v", nu=s, mu=m, sigma=p, observed=Y),
    "HalfStudentT": lambda m, s, p: pm.HalfStudentT("v", nu=s, sigma=p),
    "Cauchy": lambda m, s, p: pm.Cauchy("v", m, s),
    "HalfCauchy": lambda m, s, p: pm.HalfCauchy("v", s),
    "Laplace": lambda m, s, p: pm.Laplace("v", m, s, observed=Y),
    "Logistic": lambda m, s, p: pm.Logistic("v", m, s, observed=Y),
    "Exponential": lambda m, s, p: pm.Exponential("v", s, shape=2),
    "Gamma": lambda m, s, p: pm.Gamma("v", mu=s, sigma=p),
    "InverseGamma": lambda m, s, p: pm.InverseGamma("v", s, p),
    "Weibull": lambda m, s, p: pm.Weibull("v", s, p),
    "Beta": lambda m, s, p: pm.Beta("v", s, p, shape=2),
    "Uniform": lambda m, s, p: pm.Uniform("v", -1, [2, 3]),
    "Uniform with dependent bounds": lambda m, s, p: pm.Uniform("v", m, m + s, shape=2),
    "Pareto": lambda m, s, p: pm.Pareto("v", s, p),
    "Gumbel": lambda m, s, p: pm.Gumbel("v", m, s),
    "SkewNormal": lambda m, s, p: pm.SkewNormal("v", alpha=m, sigma=s, observed=Y),
    "TruncatedNormal": lambda m, s, p: pm.TruncatedNormal("v", m, s, lower=-1, upper=2),
    "VonMises": lambda m, s, p: pm.VonMises("v", m, s, observed=Y),
    "Bernoulli": lambda m, s, p: pm.Bernoulli("v", logit_p=m + s * Y, observed=K % 2),
    "Probit": lambda m, s, p: pm.Bernoulli("v", pm.math.invprobit(m + p * Y), observed=K % 2),
    "Binomial": lambda m, s, p: pm.Binomial("v", 5, p, observed=K),
    "BetaBinomial": lambda m, s, p: pm.BetaBinomial("v", n=5, alpha=s, beta=p, observed=K),
    "Poisson": lambda m, s, p: pm.Poisson("v", pt.exp(m + p * Y), observed=K),
    "NegativeBinomial": lambda m, s, p: pm.NegativeBinomial("v", mu=pt.exp(m * Y), alpha=s, observed=K),
    "Geometric": lambda m, s, p: pm.Geometric("v", p, observed=K + 1),
    "ZeroInflatedPoisson": lambda m, s, p: pm.ZeroInflatedPoisson("v", p, s, observed=K),
    "Categorical": lambda m, s, p: pm.Categorical("v", logit_p=m * X, observed=K % 3),
    "Multinomial": lambda m, s, p: pm.Multinomial("v", 4, pm.Dirichlet("w", s * np.ones(3)), observed=K[:3]),
    "OrderedLogistic": lambda m, s, p: pm.OrderedLogistic(
        "v", m * Y, pm.Normal("cuts", [-1, 0, 1], transform=ordered), observed=K % 4
    ),
    "NormalMixture": lambda m, s, p: pm.NormalMixture("v", pt.stack([p, 1 - p]), pt.stack([m, 1]), s, observed=Y),
    "MvNormal": lambda m, s, p: pm.MvNormal("v", m * np.ones(3), s * np.eye(3) + p, observed=X),
    "LKJCholeskyCov": lambda m, s, p: pm.MvNormal(
        "v",
        np.zeros(3),
        chol=pm.LKJCholeskyCov("L", n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3))[0],
        observed=X,
    ),
    "LKJCorr": lambda m, s, p: pm.LKJCorr("v", n=3, eta=2),
    "ZeroSumNormal": lambda m, s, p: pm.ZeroSumNormal("v", s, shape=(3, 4), n_zerosum_axes=2),
    "Censored": lambda m, s, p: pm.Censored("v", pm.Normal.dist(m, s), -0.5, 0.5, observed=Y.clip(-0.5, 0.5)),
    "Truncated": lambda m, s, p: pm.Truncated("v", pm.Gamma.dist(2, s), 0.1, 4),
    "Potential": lambda m, s, p: pm.Potential("v", -pt.maximum(m, s) * pt.softplus(X @ pt.stack([m, s, p])).max()),
    "AR": lambda m, s, p: pm.AR("v", pt.stack([p, m]), s, init_dist=pm.Normal.dist(shape=2), observed=Y),
    "GaussianRandomWalk": lambda m, s, p: pm.GaussianRandomWalk("v", m, s, init_dist=pm.Normal.dist(), steps=4),
    "GARCH11": lambda m, s, p: pm.GARCH11("v", s, p / 2, p / 3, 1.0, observed=Y),
    "Gaussian process": lambda m, s, p: pm.gp.Latent(cov_func=s * pm.gp.cov.Matern52(1, p)).prior("v", Y[:, None]),
    "HSGP": lambda m, s, p: pm.gp.HSGP([5], c=1.5, cov_func=s * pm.gp.cov.Matern32(1, p)).prior("v", Y[:, None]),
    "periodic HSGP": lambda m, s, p: pm.Potential(
        "w", pm.gp.HSGPPeriodic(4, s, cov_func=pm.gp.cov.Periodic(1, 2, p)).prior("v", Y[:, None])
    ),
    "Interpolated": lambda m, s, p: pm.Interpolated("v", np.sort(Y), K + 1.0, shape=2),
    "sparse": add_sparse_products,
    "an index": lambda m, s, p: pm.Normal("v", pt.stack([m, s, p])[pm.Categorical("k", [0.2, 0.3, 0.5], shape=2)]),
    "missing values": lambda m, s, p: pm.Gamma("v", s, p, observed=np.where(K, K, np.nan)),
    "scan": add_recurrence,
    "dims": add_dims_variables,
    "eigenvalues": lambda m, s, p: pm.Potential("v", -(pt.linalg.eigh(pt.diag(pt.stack([m, s])) + p)[0][0] ** 2)),
}


def evaluate_with_both(add_variables):
    with pm.Model() as source:
        add_variables(pm.Normal("m"), pm.HalfNormal("s"), pm.Beta("p", 2, 2))
    model, given = read_model(source, None, (), 3)
    x = model.fill_random_starts(given, np.random.default_rng(1).uniform(-1, 1, given.shape))
    backend = select_backend(ReferenceDensity(model), "auto", True, x)
    compute_logp = source.compile_logp()
    compute_gradient = source.compile_dlogp()
    start = source.initial_point()
    names = {source.rvs_to_values[rv].name: rv.name for rv in source.free_RVs}
    points = [
        {key: row[model.slots[names[key]].coordinates].reshape(v.shape).astype(v.dtype) for key, v in start.items()}
        for row in x
    ]
    logp, gradient = backend.target(x)
    return (
        backend,
        (logp, gradient[:, ~model.is_integer]),
        ([*map(compute_logp, points)], [*map(compute_gradient, points)]),
    )


@pytest.mark.filterwarnings("ignore:Data in", "ignore:The `pymc.dims`")
@pytest.mark.parametrize("name", CASES)
def test_density_and_gradient_are_those_of_pymc(name):
    backend, actual, expected = evaluate_with_both(CASES[name])
    assert backend.name == ("python" if name == "eigenvalues" else "traced"), backend.reason
    assert np.isfinite(actual[0]).all()
    # PyTensor computes some constants in single precision.
    assert_allclose(actual[0], expected[0], rtol=1e-9, atol=1e-6)
    assert_allclose(actual[1], expected[1], rtol=1e-7, atol=1e-6)


@pytest.mark.parametrize("orders", [np.arange(40.0), np.float64(0)])
def test_bessel_functions(orders):
    arguments = np.geomspace(1e-3, 1e7, 41)
    (actual,) = compile_function(trace_function(lambda a: [_compute_scaled_bessel(orders, a)], [ArrayType(())]))(
        arguments
    )
    assert_allclose(actual, [scipy.special.ive(orders, a) for a in arguments], rtol=1e-8)
