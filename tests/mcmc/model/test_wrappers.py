"""User-supplied gradients and vectorized log densities."""

import pickle

import numpy as np
import pytest
import scipy.stats

import mcmc
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.selection import select_backend
from tests.support.backends import POINTS, make_backend
from tests.support.helpers import MAX_Z_SCORE, compute_normal_logp, compute_quantile_z_score

PARAMS = {"a": mcmc.real(2), "k": mcmc.integer(0, 3), "s": mcmc.positive(), "p": mcmc.interval(1, 3)}


def compute_logp(a, k, s, p, y):
    return -((a[..., 0] - y[0]) ** 2) / 2 - a[..., 1] ** 2 * s + 2 * np.log(s) - s - k * p


def compute_gradient(a, k, s, p, y):
    gradient_a = np.empty(a.shape)
    gradient_a[..., 0] = y[0] - a[..., 0]
    gradient_a[..., 1] = -2 * a[..., 1] * s
    return {"a": gradient_a, "s": 2 / s - 1 - a[..., 1] ** 2, "p": -k}


def compute_logp_and_gradient(a, k, s, p, y):
    return compute_logp(a, k, s, p, y), compute_gradient(a, k, s, p, y)


def make_model(fn):
    return mcmc.Model(fn, PARAMS, {"y": [4.0]})


@pytest.mark.parametrize(
    "fn, backend",
    [
        (mcmc.with_gradient(compute_logp, compute_gradient), "numba"),
        (mcmc.with_gradient(compute_logp_and_gradient), "numba"),
        (mcmc.with_gradient(compute_logp, compute_gradient), "python"),
        (mcmc.with_gradient(compute_logp_and_gradient), "python"),
        (mcmc.vectorized(mcmc.with_gradient(compute_logp, compute_gradient)), "python"),
        (mcmc.with_gradient(mcmc.vectorized(compute_logp), compute_gradient), "python"),
        (mcmc.with_gradient(mcmc.vectorized(compute_logp_and_gradient)), "python"),
        (mcmc.vectorized(mcmc.with_gradient(compute_logp, compute_gradient)), "traced"),
    ],
)
def test_the_chain_rule_matches_automatic_differentiation(fn, backend):
    x = 3 * POINTS[:, :5]
    x[4, 2] = 7  # outside the bounds
    x[7, 4] = 100  # rounds to a bound
    expected = make_backend(make_model(compute_logp), "traced", with_gradient=True).target(x)
    actual = make_backend(pickle.loads(pickle.dumps(make_model(fn))), backend, with_gradient=True).target(x)
    in_support = np.isfinite(expected[0])
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-12)
    np.testing.assert_allclose(actual[1][in_support], expected[1][in_support], rtol=1e-12)
    assert in_support.sum() == 9


def compute_logp_in_place(x, centre):
    x -= centre
    return -(x[0] ** 2) / 2


@pytest.mark.parametrize("backend", ["numba", "python"])
def test_gradient_selects_the_hamiltonian_sampler(backend):
    fn = mcmc.with_gradient(compute_logp_in_place, lambda x, centre: centre - x)
    idata = mcmc.sample(fn, init=[0.0], args=(5.0,), chains=4, route=backend, seed=1)
    assert "Hamiltonian" in idata.attrs["sampler"]
    assert compute_quantile_z_score(idata.posterior["x"][..., 0], scipy.stats.norm(5)) < MAX_Z_SCORE


@pytest.mark.parametrize("name, factor", [("a", -1), ("s", 1.05), ("s", 0)])
def test_a_wrong_gradient_is_named(name, factor):
    def compute_wrong_gradient(**arguments):
        correct = compute_gradient(**arguments)
        return correct | {name: factor * correct[name]}

    with pytest.raises(ValueError, match=f"the gradient for {name}.* is wrong at a="):
        make_backend(make_model(mcmc.with_gradient(compute_logp, compute_wrong_gradient)), "python", with_gradient=True)


@pytest.mark.parametrize("backend, dim", [("numba", 1), ("python", 1), ("python", 1000)])
def test_wrong_gradient_is_detected_from_a_start_at_the_mode(backend, dim):
    with pytest.raises(ValueError, match=r"the gradient for x\[\d+\].* is wrong"):
        mcmc.sample(mcmc.with_gradient(compute_normal_logp, lambda x: x), init=np.zeros(dim), route=backend)


@pytest.mark.parametrize(
    "fn, gradient_fn",
    [
        (lambda x: np.float32(compute_normal_logp(x) - 300), lambda x: -x),
        (lambda x: compute_normal_logp(x) + 1e-5 * np.sin(1e12 * x[0]), lambda x: -x),
        (lambda x: -np.abs(x).sum(), lambda x: np.where(x < 0, 1, -1)),
        (lambda x: compute_normal_logp(x) if x.min() >= 0 else -np.inf, lambda x: -x),
        (lambda x: np.sin(1e7 * x).sum(), lambda x: 1e7 * np.cos(1e7 * x)),
        (lambda x: compute_normal_logp(x / 1e9), lambda x: -x / 1e18),
        (lambda x: compute_normal_logp(x) - 1e14, lambda x: -x),
    ],
    ids=["single precision", "solver noise", "kink", "support boundary", "narrow", "wide", "offset"],
)
def test_correct_gradient_is_accepted(fn, gradient_fn):
    model = mcmc.Model(mcmc.with_gradient(fn, lambda x: {"x": gradient_fn(x)}), {"x": mcmc.real(3)})
    for probes in (np.zeros((3, 3)), *np.random.default_rng(0).uniform(-2, 2, (10, 3, 3))):
        assert select_backend(ReferenceDensity(model), "python", True, probes).target.has_gradient


@pytest.mark.parametrize(
    "fn, error_type, message",
    [
        (mcmc.with_gradient(compute_logp), TypeError, r"return \(log density, gradient\)"),
        (mcmc.with_gradient(compute_logp, lambda **arguments: np.zeros(4)), TypeError, "dict with an entry for 'a'"),
        (mcmc.with_gradient(compute_logp, lambda **arguments: {"a": 0.0}), ValueError, r"'a' must have shape \(2,\)"),
        (mcmc.with_gradient(compute_logp, lambda **arguments: {"a": None}), TypeError, "'a' must be real numbers"),
        (
            mcmc.with_gradient(compute_logp, lambda **arguments: 1 / 0),
            ZeroDivisionError,
            "The gradient was called with a=",
        ),
        (
            mcmc.vectorized(lambda **arguments: compute_logp(**arguments).sum()),
            ValueError,
            "one number for each of the 3 points",
        ),
        (
            mcmc.vectorized(lambda **arguments: compute_logp(**arguments) - arguments["s"].sum()),
            ValueError,
            "alone but .* in a block",
        ),
    ],
)
def test_invalid_return_value_raises(fn, error_type, message):
    with pytest.raises(error_type, match=message):
        make_backend(make_model(fn), "python", with_gradient=True)


def test_batches_give_the_same_draws_and_contain_only_valid_points():
    batch_sizes = []

    def compute_batch_logp(a, k, s, p, y):
        assert np.all((k >= 0) & (k <= 3))
        assert k.dtype.kind == "i"
        batch_sizes.append(len(k))
        return compute_logp(a, k, s, p, y)

    with pytest.warns(mcmc.ConvergenceWarning):
        options = {"route": "python", "chains": 7, "tune": 50, "draws": 50, "seed": 1}
        runs = [mcmc.sample(make_model(fn), **options) for fn in (compute_logp, mcmc.vectorized(compute_batch_logp))]
    np.testing.assert_allclose(runs[0].posterior["s"], runs[1].posterior["s"])
    assert min(batch_sizes) > 0
    assert max(batch_sizes) == 7


def test_suppressed_error_in_a_batch_affects_only_the_failing_point():
    target = make_backend(mcmc.vectorized(lambda x: np.linalg.cholesky(x[:, :, None]).ravel()), "python", dim=1).target
    with target.density.suppress_exceptions():
        assert target(np.array([[4.0], [-1.0], [9.0]]))[0].tolist() == [2, -np.inf, 3]


def test_convergence_accepts_wrapped_functions():
    fn = mcmc.vectorized(mcmc.with_gradient(lambda x: (-(np.asarray(x)[:, 0] ** 2) / 2, -x)))
    idata = mcmc.sample(fn, init=[0.0], chains=8, route="python", seed=1)
    assert mcmc.convergence(idata, fn, tolerance=0.1, seed=1).burn_in is not None


@pytest.mark.parametrize("backend", ["numba", "python"])
def test_chain_rule_applies_to_joint_constraints(backend):
    def fn(w, cuts, root, below):
        return w[0] * w[2] + cuts[0] * cuts[1] + root[2, 2] * root[1, 0] + below**2

    def compute_joint_gradient(w, cuts, root, below):
        gradient_root = np.zeros((3, 3))
        gradient_root[2, 2] = root[1, 0]
        gradient_root[1, 0] = root[2, 2]
        return {"w": (w[2], 0.0, w[0]), "cuts": cuts[::-1], "root": gradient_root, "below": 2 * below}

    params = {"w": mcmc.simplex(3), "cuts": mcmc.ordered(2), "root": mcmc.cholesky_corr(3)}
    params["below"] = mcmc.interval(0, lambda w: w[0])
    expected = make_backend(mcmc.Model(fn, params), "traced", with_gradient=True).target(POINTS[:, :8])
    actual = make_backend(
        mcmc.Model(mcmc.with_gradient(fn, compute_joint_gradient), params), backend, with_gradient=True
    ).target(POINTS[:, :8])
    np.testing.assert_allclose(np.column_stack(actual), np.column_stack(expected), rtol=1e-10)
