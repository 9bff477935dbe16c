"""A wrong rule falls back to PyTensor's values. Unusual models give a result that can be stored, or an early error."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.sparse
import scipy.stats
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import mcmc
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.selection import select_backend
from mcmc.integrations.pymc import operations
from mcmc.integrations.pymc.model import PymcModel
from mcmc.integrations.pymc.transforms import Angle
from tests.support.helpers import MAX_Z_SCORE, compute_quantile_z_score


@pytest.fixture(autouse=True)
def use_python_linker():
    """The fallback would otherwise spend seconds in Numba."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


@pytest.fixture
def wrong_softplus(monkeypatch):
    monkeypatch.setitem(operations._SCALAR_RULES, "Softplus", lambda a: np.logaddexp(0.5, a))


def evaluate_target(source, x):
    density = ReferenceDensity(PymcModel(source))
    backend = select_backend(density, "auto", True, x)
    assert_allclose(density(x), backend.target(x)[0])
    return backend, *backend.target(x)


def test_wrong_density_falls_back_to_pytensor(wrong_softplus):
    with pm.Model() as source:
        pm.Potential("term", -pt.softplus(pm.Flat("x")))
    x = np.array([[-1.0], [2.0]])
    backend, logp, gradient = evaluate_target(source, x)
    assert backend.name == "python" and "differs from PyTensor" in backend.reason
    assert_allclose(logp, -np.logaddexp(0, x[:, 0]))
    assert_allclose(gradient, -scipy.special.expit(x))


def test_wrong_deterministic_falls_back_to_pytensor(wrong_softplus):
    with pm.Model() as source:
        pm.Deterministic("y", pt.softplus(pm.Normal("x")))
    x = np.linspace(-2, 2, 9)
    assert_allclose(PymcModel(source).compute_derived({"x": x})["y"][1], np.logaddexp(0, x))


def test_wrong_transform_falls_back_to_pytensor(wrong_softplus):
    with pm.Model() as source:
        pm.Exponential("x", 1, default_transform=pm.distributions.transforms.log_exp_m1)
    unconstrained = np.array([[-1.0], [2.0]])
    x = np.logaddexp(0, unconstrained[:, 0])
    assert_allclose(evaluate_target(source, unconstrained)[1], -x + scipy.special.log_expit(unconstrained[:, 0]))
    assert_allclose(PymcModel(source).compute_derived({"x_log_exp_m1__": unconstrained[:, 0]})["x"][1], x)


def test_untraceable_transform_is_sampled_on_the_unconstrained_scale():
    class Shift(pm.distributions.transforms.Transform):
        name = "shift"

        def forward(self, value, *inputs):
            return value + pt.j0(value - value.copy())

        def backward(self, value, *inputs):
            return value - 1

        def log_jac_det(self, value, *inputs):
            return pt.zeros_like(value)

    with pm.Model() as source:
        pm.Normal("x", 3, transform=Shift())
    draws = mcmc.sample(source, seed=1).posterior
    assert_allclose(draws["x"], draws["x_shift__"] - 1)
    assert compute_quantile_z_score(draws["x"], scipy.stats.norm(3)) < MAX_Z_SCORE


@pytest.mark.parametrize("check_bounds", [True, False])
@pytest.mark.parametrize("is_traceable", [True, False])
def test_check_bounds(check_bounds, is_traceable):
    with pm.Model(check_bounds=check_bounds) as source:
        x = pm.Flat("x")
        pm.Laplace("y", 0, 1 + x**2, observed=1.0)
        pm.Potential("term", pm.distributions.dist_math.check_parameters(x if is_traceable else pt.j0(x), x > 0))
    x = np.array([[1.0], [-1.0]])
    backend, logp, _ = evaluate_target(source, x)
    with source:
        expected = [source.compile_logp()({"x": value}) for value in x[:, 0]]
    assert (backend.name == "traced") == is_traceable and np.isfinite(logp[1]) != check_bounds
    assert_allclose(logp, expected)


def test_potential_on_a_value_variable():
    with pm.Model() as source:
        rvs = [pm.HalfNormal("scale"), pm.Normal("x"), pm.VonMises("angle", 0, 1)]
        pm.Potential("term", -sum(source.rvs_to_values[rv] ** 2 for rv in rvs))
    x = np.array([[0.5, -1.0, 4.0]])
    backend, logp, _ = evaluate_target(source, x)
    assert backend.name == "traced"
    assert_allclose(logp, source.compile_logp()(dict(zip(source.initial_point(), x[0], strict=True))))


def test_deterministics_that_index_with_a_variable():
    knots = np.array([-1.0, 0, 2])
    with pm.Model() as source:
        mu = pm.Normal("mu", shape=3)
        pm.Deterministic("selected", mu[pm.Categorical("z", [0.2, 0.3, 0.5])])
        pm.Deterministic("curve", pt.interp(mu[0], knots, knots**2))
    rng = np.random.default_rng(0)
    values = {"mu": 2 * rng.normal(size=(50, 3)), "z": rng.integers(3, size=50)}
    model = PymcModel(source)
    derived = model.compute_derived(values)
    assert_array_equal(derived["selected"][1], values["mu"][np.arange(50), values["z"]])
    assert_allclose(derived["curve"][1], np.interp(values["mu"][:, 0], knots, knots**2))
    values["z"][7] = 3
    with pytest.raises(IndexError):
        model.compute_derived(values)


@pytest.mark.filterwarnings("ignore:.*[Dd]uplicate dimension")
def test_dims_that_disagree_with_shapes(tmp_path):
    with pm.Model(coords={"kind": ["a", "b", "c"]}) as source:
        x = pm.Normal("x", dims="kind")
        pm.Normal("short", shape=2, dims="kind")
        pm.Deterministic("head", x[:2], dims="kind")
        pm.Deterministic("outer", pt.outer(x, x), dims=("kind", "kind"))
        pm.Data("square", np.eye(3), dims=("kind", "kind"))
        pm.Data("long", np.ones(4), dims="kind")
        pm.Data("sparse", scipy.sparse.csr_matrix(np.eye(3)))
        pm.Normal("y", x[0], observed=np.ones(5), shape=5, dims="kind")
    mcmc.sample(source, seed=1).to_netcdf(tmp_path / "fit.nc")
    result = xr.load_datatree(tmp_path / "fit.nc")
    draws = result["posterior"]
    assert_array_equal(draws["head"], draws["x"][..., :2])
    assert_allclose(draws["outer"].sel(kind="a", kind_1="c"), draws["x"].sel(kind="a") * draws["x"].sel(kind="c"))
    assert (draws["x"].dims[2], draws["head"].dims[2], draws["short"].dims[2]) == ("kind", "head_dim_0", "short_dim_0")
    assert result["constant_data"]["square"].dims == ("kind", "kind_1")
    assert (result["constant_data"]["long"].size, result["observed_data"]["y"].size) == (4, 5)


@pytest.mark.parametrize(
    "add_variable",
    [
        lambda x: pm.Deterministic(".", x + 1),
        lambda x: pm.Deterministic("draw", x + 1),
        lambda x: pm.Data(".", 1.0),
        lambda x: pm.Data("data", [1.0], dims="a/b"),
        lambda x: pm.Normal(".", x, observed=1.0),
    ],
)
def test_unstorable_name_is_rejected_before_sampling(add_variable):
    with pm.Model() as source:
        add_variable(pm.Normal("x"))
    with pytest.raises(ValueError, match=r"name '(\.|a/b|draw)'") as caught:
        mcmc.sample(source)
    assert not hasattr(caught.value, "idata")


def test_dims_distributions_have_their_supports():
    with pm.Model(coords={"row": range(2), "column": range(3)}) as source:
        trials = pmd.as_xtensor(np.array([4, 7]), dims=("row",))
        pmd.VonMises("angle", 0, 1)
        pmd.HalfNormal("scale")
        pmd.Beta("fraction", 2, 2)
        pmd.Uniform("bounded", -1, trials, dims=("row", "column"))
        pmd.Binomial("count", trials, 0.5, dims=("row", "column"))
        pmd.Categorical("choice", pmd.as_xtensor(np.full((3, 2), 1 / 3), dims=("column", "row")), core_dims="column")
    params = PymcModel(source).params
    assert isinstance(params["angle"], Angle)
    upper = np.repeat([4, 7], 3)
    expected = {"scale": (0, np.inf), "fraction": (0, 1), "bounded": (-1, upper), "count": (0, upper), "choice": (0, 2)}
    for name, bounds in expected.items():
        assert_array_equal(params[name].lower, bounds[0])
        assert_array_equal(params[name].upper, bounds[1])


@pytest.mark.parametrize(
    "add_variable, message",
    [
        (lambda p: pmd.Censored("v", pmd.Normal.dist(), lower=-1, upper=1), "mass on single values"),
        (lambda p: pmd.DiracDelta("v", 1.5), "mass on single values"),
        (lambda p: pmd.Multinomial("v", 10, p, core_dims="kind"), "fixed total"),
        (lambda p: pmd.Dirichlet("v", p, core_dims="kind", default_transform=None), "sum at 1"),
    ],
)
def test_dims_distributions_are_rejected_like_the_others(add_variable, message):
    with pm.Model(coords={"kind": range(2)}) as source:
        add_variable(pmd.as_xtensor(np.array([0.2, 0.8]), dims=("kind",)))
    with pytest.raises(ValueError, match=f"'v.*{message}"):
        mcmc.sample(source)


def test_mismatch_after_warm_up_falls_back_to_pytensor(monkeypatch):
    monkeypatch.setitem(operations._SCALAR_RULES, "Softplus", lambda a: np.logaddexp(0, a) + np.maximum(a - 5, 0))
    with pm.Model() as source:
        pm.Normal("y", pt.softplus(pm.Flat("x")), observed=40.0)
    result = mcmc.sample(source, chains=8, target_ess=400, seed=1)
    assert result.attrs["route"] == "python"
    assert compute_quantile_z_score(result.posterior["x"], scipy.stats.norm(40)) < MAX_Z_SCORE


def test_deterministic_that_raises_at_the_origin():
    with pm.Model() as source:
        pm.Deterministic("label", pt.as_tensor([3, 4, 5])[pm.DiscreteUniform("z", 10, 12) - 10])
        pm.Deterministic("inverse", pt.linalg.inv(pt.diag(pm.Normal("x", shape=2))))
    draws = mcmc.sample(source, seed=1).posterior
    assert_array_equal(draws["label"], draws["z"] - 7)
