"""The checks that every run must pass."""

import arviz as az
import numpy as np
import pytest

import mcmc
from mcmc.monitoring.checks import run_checks
from mcmc.monitoring.failures import Failure, FailureKind
from mcmc.monitoring.running_statistics import initialize_running_statistics
from mcmc.storage.draw_store import DrawStore, list_variables
from tests.support.helpers import compute_normal_logp
from tests.support.series import simulate_autoregressive

WALK = mcmc.Metropolis(mcmc.RandomWalk())


def compute_arviz_ess(x):
    return min(float(az.ess(x, method="bulk")), float(az.ess(x, method="tail", prob=(0.05, 0.95))))


def test_a_default_run_grows_until_it_passes():
    idata = mcmc.sample(compute_normal_logp, init=np.zeros(25), sampler=WALK, seed=1)
    assert idata.posterior.sizes["draw"] > 1000 and idata.attrs["verdict"] == "passed"
    assert min(compute_arviz_ess(x) for x in np.moveaxis(idata.posterior["x"].to_numpy(), 2, 0)) >= 400


def test_thinned_long_runs_are_checked():
    with pytest.warns(mcmc.ConvergenceWarning, match="effective sample size"):
        mcmc.sample(compute_normal_logp, init=[0.0], sampler=mcmc.Metropolis(mcmc.RandomWalk(0.01)), draws=6000, seed=1)
    assert mcmc.sample(compute_normal_logp, init=[0.0], sampler=WALK, draws=6000, seed=1).attrs["verdict"] == "passed"


def test_a_run_of_fixed_length_warns_and_names_the_parameter():
    model = mcmc.Model(
        compute_normal_logp, {"x": mcmc.real(25, dims="town")}, coords={"town": [f"t{i}" for i in range(25)]}
    )
    with pytest.warns(mcmc.ConvergenceWarning, match=r"x\[t\d+\] has an effective sample size") as caught:
        idata = mcmc.sample(model, draws=500, sampler=WALK, seed=1)
    assert idata.posterior.sizes["draw"] == 500 and idata.attrs["verdict"] == str(caught[0].message)
    assert caught[0].filename == __file__


def test_a_default_run_stops_early_on_distant_modes():
    with pytest.warns(mcmc.ConvergenceWarning, match="disagree about x"):
        idata = mcmc.sample(lambda x: compute_normal_logp(np.abs(x) - 20), init=[[-20], [20]] * 8, seed=1)
    assert idata.posterior.sizes["draw"] <= 4000


def test_chains_that_cannot_move_are_named():
    with pytest.warns(mcmc.ConvergenceWarning, match=r"x\[0\] never moved"):
        mcmc.sample(lambda x: np.where(x[0] == 1, 0.0, -np.inf), init=[1.0], tune=0, seed=1)
    with pytest.warns(mcmc.ConvergenceWarning, match=r"Chains \[2\] are stuck"):
        mcmc.sample(
            lambda x: np.where(x[0] == 0.5, 99.0, compute_normal_logp(x)), init=[[0], [1], [0.5], [2]], tune=0, seed=1
        )


def collect_failures(x):
    """Run the checks on (chain, draw, column) values of one real vector."""
    chain_count, draw_count, dim = x.shape
    model = mcmc.Model(compute_normal_logp, {"x": mcmc.real(dim)})
    store = DrawStore(chain_count, list_variables(model, None, ["lp"]), {})
    store.append([x.swapaxes(0, 1), -0.5 * (x**2).sum(axis=2).T], draw_count)
    counters = ["nonfinite_count", "divergences", "proposal_count", "acceptance_sum"]
    chains = np.zeros(chain_count, [("x", float, (dim,)), ("logp", float), *((name, float, (1,)) for name in counters)])
    statistics = initialize_running_statistics(model, store, x[:, 0])
    return run_checks(model, store, statistics, chains, target_ess=0).failures


def test_failures_identify_the_variable_and_whether_more_draws_help():
    x = simulate_autoregressive(1, 16, 1000, 2)
    assert collect_failures(x) == []

    x[..., 1] = simulate_autoregressive(400, 16, 1000)
    failures = collect_failures(x)
    assert [failure.kind for failure in failures] == [FailureKind.HIGH_RHAT, FailureKind.LOW_ESS]
    assert all(failure.variable == "x[1]" and failure.needs_more_draws for failure in failures)
    assert not any(failure.rules_out_bound for failure in failures)

    x[..., 0] = 3
    assert collect_failures(x) == [Failure(FailureKind.CONSTANT_VARIABLE, "x[0]")]


def test_sample_and_convergence_detect_the_same_stuck_chain():
    x = simulate_autoregressive(1, 256, 200, 2)
    x[5, 90:, 1] = 0.1  # too small a part of the draws for R-hat or ESS to show
    (failure,) = collect_failures(x)
    assert failure.kind is FailureKind.STUCK_CHAINS
    assert failure.figures == {"chains": [5]}
    assert "Chain 5 got stuck" in mcmc.convergence(x).problems[0]


def test_an_improper_posterior_warns():
    with pytest.warns(mcmc.ConvergenceWarning):
        mcmc.sample(lambda x: compute_normal_logp(x[0]), init=[0.0, 0.0], seed=1)


@pytest.mark.parametrize(
    "declaration, density, message",
    [
        (mcmc.positive(), lambda p: 0.0, "p ran off to the largest number"),
        (mcmc.interval(0, 1), lambda p: -0.95 * np.log(p * (1 - p)), "p comes within rounding of its bound"),
    ],
)
def test_a_posterior_truncated_by_floating_point_warns_and_gets_no_bound(declaration, density, message):
    model = mcmc.Model(density, {"p": declaration})
    with pytest.warns(mcmc.ConvergenceWarning, match=message):
        idata = mcmc.sample(model, seed=1)
    report = mcmc.convergence(idata, model, seed=1)
    assert report.burn_in is None and message in " ".join(report.problems)


@pytest.mark.parametrize("route", ["traced", "python"])
def test_nan_is_rejected_counted_and_reported(route):
    with pytest.warns(mcmc.ConvergenceWarning, match=r"NaN at \d+ proposed points, such as x=\[-"):
        idata = mcmc.sample(lambda x: np.log(x[0]) - x[0], init=[1.0], route=route, seed=1)
    assert idata.posterior["x"].min() > 0


def test_divergences_are_counted():
    with pytest.warns(mcmc.ConvergenceWarning, match="trajectories diverged") as caught:
        idata = mcmc.sample(
            lambda x: compute_normal_logp(x) - 1e6 * np.maximum(x[0], 0) ** 2, init=[-1.0], tune=0, seed=1
        )
    assert f"{int(idata.sample_stats['diverging'].sum())} of" in str(caught[0].message)


@pytest.mark.parametrize("draws", [1, 3, 4, 5])
def test_very_few_draws_are_returned_with_a_warning(draws):
    with pytest.warns(mcmc.ConvergenceWarning):
        assert mcmc.sample(compute_normal_logp, init=[0.0], draws=draws, seed=1).posterior["x"].shape == (16, draws, 1)
