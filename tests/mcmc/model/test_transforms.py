"""Ordered vectors, simplexes, Cholesky factors and bounds that depend on data or other parameters."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import stats

import mcmc
from mcmc.backends.initialization import fill_random_starts, read_init
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.traced import compile_traced_target
from mcmc.model.joint_transforms import Simplex
from tests.support.helpers import MAX_Z_SCORE, compute_normal_logp, compute_quantile_z_score, compute_z_score

INF = np.inf
DATA = {"cap": [1.0, INF, 3.0]}
DECLARATIONS = {
    "ordered": {"v": mcmc.ordered(6)},
    "short": {"v": mcmc.ordered(2), "w": mcmc.ordered(1), "s": mcmc.simplex(1), "L": mcmc.cholesky_corr(1)},
    "above": {"v": mcmc.ordered((2, 3), lower=[0, 5])},
    "below": {"v": mcmc.ordered(3, upper=-1)},
    "between": {"v": mcmc.ordered((2, 3), lower=1, upper=[2, 9])},
    "simplex": {"v": mcmc.simplex((2, 4)), "w": mcmc.simplex(2)},
    "cholesky": {"L": mcmc.cholesky_corr(4), "M": mcmc.cholesky_corr(2)},
    "open": {"v": mcmc.interval([0, -INF, -INF, 1], [INF, 2, INF, 4], 4), "w": mcmc.interval(None, 3)},
    "dependent": {
        "a": mcmc.interval(0, 1, 2),
        "b": mcmc.interval("a", lambda a: 2 + a.sum(), (3, 2)),
        "c": mcmc.interval(lambda a, cap: np.where(cap > 2, a[0] - 1, -INF), "cap", 3),
        "d": mcmc.ordered(3, lower=lambda b: b[0, 0], upper=9),
    },
}
BACKENDS = ["traced", "python"]


def make_uniform_model(params, data=None):
    return mcmc.Model(lambda **values: 0.0, params, data)


def sample_without_warnings(model, **options):
    """Sample, ignoring warnings that the run is too short. The z-scores account for its length."""
    with warnings.catch_warnings(action="ignore", category=mcmc.ConvergenceWarning):
        return mcmc.sample(model, seed=1, **options)


def compute_numerical_jacobian(f, x):
    return np.array([(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))])


@pytest.mark.parametrize("name", DECLARATIONS)
def test_jacobian_inverse_and_compiled_transform_agree(name):
    model = make_uniform_model(DECLARATIONS[name], DATA)
    x = np.random.default_rng(1).normal(size=(5, model.dim))
    _, log_jacobian, in_support = model.constrain_with_jacobian(x)
    assert in_support.all()
    for point, actual in zip(x, log_jacobian, strict=True):
        matrix = compute_numerical_jacobian(lambda z: model.constrain_flat(z)[model.coordinate_columns], point)
        assert actual == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-6)
    np.testing.assert_allclose(model.unconstrain_flat(model.constrain_flat(x)), x, atol=1e-9)
    np.testing.assert_allclose(model.constrain_flat(x[None])[0, 2], model.constrain_flat(x[2]))
    assert model.constrain_flat(x[:0]).shape == (0, model.column_count)

    def compute_logp(**values):
        return sum(np.sum(np.sin(values[key])) for key in model.params)

    reference = ReferenceDensity(mcmc.Model(compute_logp, model.params, DATA))
    logp, gradient = compile_traced_target(reference.model, reference.evaluate_constrained, True)(x)
    np.testing.assert_allclose(logp, reference(x), rtol=1e-12)
    np.testing.assert_allclose(
        gradient[0], compute_numerical_jacobian(lambda z: reference(z[None])[0], x[0]), atol=1e-6
    )


def test_random_starts_are_well_conditioned_in_high_dimensions():
    model = make_uniform_model({"s": mcmc.simplex(1000), "L": mcmc.cholesky_corr(30), "v": mcmc.ordered(200)})
    starts = fill_random_starts(model, np.full((16, model.dim), np.nan), np.random.default_rng(1))
    s, L, v = model.constrain(starts).values()
    assert s.min() > 1e-5
    assert s.max() < 1e-2
    assert np.abs(s.sum(axis=1) - 1).max() < 1e-13
    assert np.linalg.cond(L).max() < 30
    assert np.abs((L**2).sum(axis=2) - 1).max() < 1e-14
    assert not np.triu(L, 1).any()
    assert np.abs(v).max() < 5
    assert np.diff(v).min() > 1e-3


def test_values_next_to_a_boundary_keep_their_precision():
    model = make_uniform_model(
        {"s": mcmc.simplex(3), "L": mcmc.cholesky_corr(2), "v": mcmc.ordered(2, lower=-1, upper=0)}
    )
    point = np.array([1e-200, 1, 1e-100, 1, 0, -1, 1e-50, -1e-20, -1e-30])
    np.testing.assert_allclose(model.constrain_flat(model.unconstrain_flat(point)), point, rtol=1e-12)


ALPHA = np.array([[0.5, 2, 4], [3, 1, 1]])
ETA = 2


def compute_known_logp(s, L, v, a, b):
    """Dirichlet rows, an LKJ factor, normal order statistics, and the uniform distribution on a triangle."""
    exponents = 3 - np.arange(1, 4) + 2 * ETA - 2
    return np.sum((ALPHA - 1) * np.log(s)) + np.sum(exponents * np.log(np.diagonal(L))) + compute_normal_logp(v)


KNOWN_MODEL = mcmc.Model(
    compute_known_logp,
    {
        "s": mcmc.simplex((2, 3), dims=("row", "kind")),
        "L": mcmc.cholesky_corr(3),
        "v": mcmc.ordered(3),
        "a": mcmc.interval(0, 1),
        "b": mcmc.interval(0, lambda a: 1 - a),
    },
    coords={"kind": ["x", "y", "z"]},
)


def compute_order_z_score(values, cdf):
    """Compare the last axis of `values` with the order statistics of independent draws from `cdf`."""
    n = values.shape[-1]
    return max(compute_quantile_z_score(cdf(values[..., k]), stats.beta(k + 1, n - k)) for k in range(n))


def compute_triangle_z_score(posterior):
    return max(compute_quantile_z_score(posterior[name], stats.beta(1, 2)) for name in "ab")


def compute_dirichlet_z_score(s):
    return max(
        compute_quantile_z_score(s[..., i, k], stats.beta(a, ALPHA[i].sum() - a)) for (i, k), a in np.ndenumerate(ALPHA)
    )


@pytest.fixture(scope="module")
def idata():
    return mcmc.sample(KNOWN_MODEL, seed=1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_draws_match_known_distributions(backend, idata):
    if backend != "traced":
        idata = sample_without_warnings(KNOWN_MODEL, route=backend, draws=700, tune=500)
    posterior = idata.posterior
    assert posterior.attrs["route"] == backend
    L = posterior["L"].to_numpy()
    correlations = (L @ L.swapaxes(-1, -2))[..., [1, 2, 2], [0, 0, 1]]
    marginal = stats.beta(ETA + 0.5, ETA + 0.5, -1, 2)
    assert max(compute_quantile_z_score(correlations[..., k], marginal) for k in range(3)) < MAX_Z_SCORE
    assert compute_dirichlet_z_score(posterior["s"].to_numpy()) < MAX_Z_SCORE
    assert compute_order_z_score(posterior["v"].to_numpy(), stats.norm.cdf) < MAX_Z_SCORE
    assert compute_triangle_z_score(posterior) < MAX_Z_SCORE


def test_wrong_jacobian_is_detected(monkeypatch):
    original_constrain = Simplex.constrain

    def mutated_constrain(self, x):  # the last element's term is too small
        result = original_constrain(self, x)
        return result._replace(log_jacobian=lambda: result.log_jacobian() * np.array([1, 1, 0.7]))

    monkeypatch.setattr(Simplex, "constrain", mutated_constrain)
    assert compute_dirichlet_z_score(mcmc.sample(KNOWN_MODEL, seed=1).posterior["s"].to_numpy()) > MAX_Z_SCORE


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_empty_interval_has_zero_density(backend):
    def compute_logp(a, b):
        assert backend == "traced" or a < b < 1
        return 0.0

    model = mcmc.Model(compute_logp, {"a": mcmc.interval(0, 3), "b": mcmc.interval("a", 1)})
    posterior = sample_without_warnings(model, route=backend, draws=500).posterior
    assert compute_quantile_z_score(posterior["a"], stats.beta(1, 2)) < MAX_Z_SCORE
    assert compute_quantile_z_score(posterior["b"], stats.beta(2, 1)) < MAX_Z_SCORE


def test_integers_have_and_define_dependent_bounds():
    def compute_upper_bound(n):
        assert not isinstance(n, np.integer) or 0 <= n <= 2
        return 2.0**n

    params = {"n": mcmc.integer(0, "limit"), "k": mcmc.integer(0, "n"), "u": mcmc.interval(0, compute_upper_bound)}
    model = mcmc.Model(lambda n, k, u: 0.0, params, {"limit": 2})
    posterior = sample_without_warnings(model, route="python", draws=400, tune=50).posterior
    assert max(compute_z_score(posterior["n"] == n, weight / 17) for n, weight in enumerate([1, 4, 12])) < MAX_Z_SCORE
    assert (posterior["k"] <= posterior["n"]).all()


def test_bounds_from_data_are_recomputed_for_each_fit():
    y = np.array([1.0, 2.0])
    model = mcmc.Model(lambda limit: -3 * np.log(limit), {"limit": mcmc.interval(lambda y: y.max(), None)}, {"y": y})
    y[0] = 5
    assert (
        compute_quantile_z_score(mcmc.sample(model, seed=1).posterior["limit"], stats.pareto(2, scale=5)) < MAX_Z_SCORE
    )


def test_diagnostics_accept_constant_and_dependent_elements(idata):
    report = mcmc.convergence(idata, KNOWN_MODEL, tolerance=0.05, seed=1)
    assert report.burn_in is not None
    assert not report.missed_modes
    assert np.isfinite([report.tv, report.wasserstein]).all()
    assert 1 < report.wasserstein_upper[0] < 1e3
    unbiased = mcmc.unbiased_average(report, lambda s: s[0, 2])
    assert abs(unbiased.mean - 4 / 6.5) < MAX_Z_SCORE * unbiased.mcse
    average = mcmc.ergodic_average(idata, burn_in=mcmc.burn_in(idata))
    assert average.mean["L"][0, 0] == 1
    assert abs(average.mean["b"] - 1 / 3) < MAX_Z_SCORE * average.mcse["b"]
    x = np.concatenate([np.ravel(idata.posterior[name][0, 0]) for name in KNOWN_MODEL.params])
    step = mcmc.random_map(idata, KNOWN_MODEL)
    rng = np.random.default_rng(1)
    y = step(step(step(x, rng), rng), rng)
    assert y.shape == x.shape
    assert y[0] != x[0]
    assert y[:3].sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="not positive"):
        step(2 * x, rng)


def test_coordinate_labels_and_selection():
    assert [KNOWN_MODEL.label_coordinate(k) for k in (2, 4, 6, 7)] == ["s[1, x]", "L[1, 0]", "L[2, 1]", "v[0]"]
    assert KNOWN_MODEL.select_coordinates(["L", 15, 19]).tolist() == [4, 5, 6, 7, 11]
    with pytest.raises(ValueError, match="name all of 's'"):
        KNOWN_MODEL.select_coordinates([1])


def test_a_model_can_be_pickled():
    model = mcmc.Model(compute_normal_logp, {"x": mcmc.ordered(3, lower="low")}, {"low": 1}).copy_for_fit()
    assert pickle.loads(pickle.dumps(model)).constrain_flat(np.zeros(3)) == pytest.approx(1 + np.arange(1, 4) * 2 / 3)


def test_starts_are_used_exactly():
    init = {"s": [[0.2, 0.3, 0.5], [0.3333] * 3], "L": np.eye(3), "v": [-1, 0, 4], "a": 0.75, "b": 0.2}
    values = KNOWN_MODEL.constrain(read_init(KNOWN_MODEL, init)[0])
    for name, value in (init | {"s": [[0.2, 0.3, 0.5], [1 / 3] * 3]}).items():
        np.testing.assert_allclose(values[name], value, atol=1e-15)


@pytest.mark.parametrize(
    "init, message",
    [
        ({"s": 0.3}, "sum of 1"),
        ({"s": [[0, 0.5, 0.5]] * 2}, "not positive"),
        ({"L": np.full((3, 3), 3**-0.5)}, "lower triangular"),
        ({"L": 2 * np.eye(3)}, "rows of length 1"),
        ({"L": -np.eye(3)}, "positive diagonal"),
        ({"v": [0, 2, 1]}, "increasing"),
        ({"v": 0}, "increasing"),
        ({"b": 0.1}, "depend on 'a'; give that too"),
        ({"a": 0.7, "b": 0.4}, "b=0.4.*inside its bounds"),
    ],
)
def test_invalid_init_raises(init, message):
    with pytest.raises(ValueError, match=message):
        mcmc.sample(KNOWN_MODEL, init=init)


@pytest.mark.parametrize(
    "declare, message",
    [
        (lambda: mcmc.simplex(()), "shape must be"),
        (lambda: mcmc.cholesky_corr((2, 2)), "number of rows"),
        (lambda: mcmc.cholesky_corr(2, dims=("a", "a")), "different name"),
        (lambda: mcmc.ordered(3, lower=1, upper=0), "lower < upper"),
        (lambda: mcmc.ordered((2, 3), lower=[0, -INF]), "all of its rows"),
        (lambda: make_uniform_model({"s": mcmc.simplex(1)}), "nothing to sample"),
        (lambda: make_uniform_model({"b": mcmc.interval("a", 1), "a": mcmc.real()}), "'b'.*'a'.*declared before"),
        (lambda: make_uniform_model({"b": mcmc.interval(lambda c: c, 1)}), "needs 'c'"),
        (lambda: make_uniform_model({"a": mcmc.real(3), "b": mcmc.interval("a", 1, 2)}), "broadcast to shape"),
        (lambda: make_uniform_model({"b": mcmc.interval("y", 1)}, {"y": np.nan}), "'b'.*got nan"),
        (
            lambda: mcmc.sample(make_uniform_model({"a": mcmc.real(), "b": mcmc.interval("a", "a")})),
            "'b' define an empty interval",
        ),
    ],
)
def test_invalid_declaration_raises(declare, message):
    with pytest.raises(ValueError, match=message):
        declare()


@pytest.mark.parametrize(
    "logp, declaration, message",
    [
        (lambda v: -0.999 * np.log(v).sum(), mcmc.simplex(3), "v comes within rounding"),
        (lambda v: compute_normal_logp(v) - 0.95 * np.log(v[1] - v[0]), mcmc.ordered(2), "v comes within rounding"),
    ],
)
def test_mass_lost_to_rounding_is_reported(logp, declaration, message):
    with pytest.warns(mcmc.ConvergenceWarning, match=message):
        mcmc.sample(mcmc.Model(logp, {"v": declaration}), draws=1000, seed=1)


def propose_one_coordinate(x, rng):
    x[rng.integers(len(x))] += 0.4 * rng.normal()
    return x


def make_user_proposal(on):
    return mcmc.Proposal(propose_one_coordinate, symmetric=True, on=on, compile=False)


SMALL_MODEL = make_uniform_model(
    {"s": mcmc.simplex(3), **{k: KNOWN_MODEL.params[k] for k in "ab"}, "v": mcmc.ordered(2, lower=0, upper=1)}
)


@pytest.mark.parametrize(
    "proposals",
    [
        [make_user_proposal(["a", "b", "v"])],
        [make_user_proposal("a"), mcmc.RandomWalk(on=["b", "v"])],
        [mcmc.Independence(stats.beta(1, 1.5), on=["a", "b"]), mcmc.RandomWalk(on="v")],
    ],
)
def test_proposals_on_constrained_values_are_exact(proposals):
    sampler = mcmc.MetropolisHastings(mcmc.Cycle([mcmc.RandomWalk(on="s"), *proposals]))
    draws = 200 if isinstance(proposals[0], mcmc.Independence) else 1500
    posterior = sample_without_warnings(SMALL_MODEL, sampler=sampler, draws=draws, tune=100).posterior
    assert compute_triangle_z_score(posterior) < MAX_Z_SCORE
    assert compute_order_z_score(posterior["v"].to_numpy(), lambda u: u) < MAX_Z_SCORE


def test_value_that_a_proposal_does_not_change_is_preserved():
    def shrink_first_value(x, rng):
        return x * np.array([rng.uniform(), 1, 1, 1])

    model = make_uniform_model({k: SMALL_MODEL.params[k] for k in "abv"})
    sampler = mcmc.Metropolis(mcmc.Proposal(shrink_first_value, symmetric=True, compile=False))
    with pytest.warns(mcmc.ConvergenceWarning):
        posterior = mcmc.sample(model, sampler=sampler, init={"a": 0.5, "b": 0.25}, draws=9, tune=0, seed=1).posterior
    assert posterior["a"].max() < 0.5
    assert np.allclose(posterior["b"], 0.25, rtol=1e-12)
    assert not np.ptp(posterior["v"].to_numpy(), axis=1).any()


@pytest.mark.parametrize(
    "proposal, message",
    [
        (make_user_proposal(None), "cannot change 's'"),
        (mcmc.Independence(stats.dirichlet([1, 1, 1]), on="s"), "cannot change 's'"),
        (make_user_proposal("b"), r"must see all of \['a', 'b'\]"),
        (make_user_proposal(5), r"must see all of \['v'\]"),
    ],
)
def test_ambiguous_proposal_raises(proposal, message):
    with pytest.raises(ValueError, match=message):
        mcmc.sample(SMALL_MODEL, sampler=mcmc.MetropolisHastings(mcmc.Cycle([proposal, mcmc.RandomWalk()])))


@pytest.mark.parametrize(
    "bound, error_type, message",
    [
        (lambda a: float(str(a)), ValueError, "bounds of 'b' must be written with NumPy"),
        (lambda a: a[2], IndexError, "index"),
        (lambda a: a * np.ones(2), ValueError, "broadcast to shape"),
    ],
)
def test_invalid_bound_function_raises(bound, error_type, message):
    with pytest.raises(error_type, match=message):
        mcmc.sample(make_uniform_model({"a": mcmc.interval(0, 1), "b": mcmc.interval(0, bound)}))


def test_check_proposal_accepts_joint_constraints():
    assert mcmc.check_proposal(make_user_proposal(["a", "b", "v"]), SMALL_MODEL.params, seed=1).failed in (
        [],
        ["movement"],
    )
