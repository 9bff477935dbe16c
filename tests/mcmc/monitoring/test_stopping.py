"""Stopping rules, and the choice of variables."""

import itertools
from types import SimpleNamespace

import arviz as az
import numpy as np
import pytest

import mcmc
from tests.support.helpers import compute_normal_logp
from tests.support.long_runs import MODEL, assert_same_result, ignore_convergence_warnings, interrupt_after

WALK = mcmc.Metropolis(mcmc.RandomWalk())
UNEQUAL_SCALES = mcmc.Model(
    lambda a, b: compute_normal_logp(a) + compute_normal_logp(b / 10), {"a": mcmc.real(2), "b": mcmc.real()}
)
TWO_MODES = {"model": lambda x: compute_normal_logp(np.abs(x) - 20), "init": [[-20], [20]] * 8, "seed": 1}


def compute_min_ess(idata):
    estimates = az.ess(idata, method="bulk"), az.ess(idata, method="tail", prob=(0.05, 0.95))
    return min(float(ess[name].min()) for ess in estimates for name in idata.posterior.data_vars)


@pytest.mark.parametrize("options, stopped_by", [({}, "checks"), ({"draws": 500}, "draws")])
def test_the_result_records_the_stop_reason(options, stopped_by):
    attrs = mcmc.sample(UNEQUAL_SCALES, seed=1, **options).attrs
    assert (attrs["stopped_by"], attrs["complete"]) == (stopped_by, 1)


@pytest.mark.parametrize("target", [600, 8000])
def test_target_ess_is_reached_with_little_overshoot(target):
    idata = mcmc.sample(UNEQUAL_SCALES, sampler=WALK, target_ess=target, seed=1)
    assert idata.attrs["stopped_by"] == "target_ess" and target <= compute_min_ess(idata) < 2.5 * target


@pytest.mark.parametrize("target, name, max_mcse", [(0.1, "b", 0.1), ({"a": 0.015}, "a", 0.015)])
def test_target_mcse_is_reached_with_little_overshoot(target, name, max_mcse):
    idata = mcmc.sample(UNEQUAL_SCALES, sampler=WALK, target_mcse=target, seed=1)
    assert idata.attrs["stopped_by"] == "target_mcse" and 0.6 * max_mcse < float(az.mcse(idata)[name].max()) <= max_mcse


def test_a_loose_target_does_not_skip_the_checks():
    assert compute_min_ess(mcmc.sample(UNEQUAL_SCALES, sampler=WALK, target_mcse=100, seed=1)) >= 400


def test_a_finished_run_resumes_to_a_new_target():
    first = mcmc.sample(UNEQUAL_SCALES, sampler=WALK, seed=1)
    longer = mcmc.sample(UNEQUAL_SCALES, resume=first, target_ess=5000)
    assert compute_min_ess(first) < 5000 <= compute_min_ess(longer)
    np.testing.assert_array_equal(longer.posterior["a"][:, :1000], first.posterior["a"])


@pytest.mark.parametrize(
    "options, stopped_by, message",
    [
        ({"model": UNEQUAL_SCALES, "target_ess": 1e6, "draws": 300}, "draws", r"target_ess=1e\+06 was not reached"),
        (
            {"model": UNEQUAL_SCALES, "target_mcse": 1e-9},
            "memory",
            "(?s)memory cannot.*target_mcse=1e-09 was not reached: b has",
        ),
        ({**TWO_MODES, "target_ess": 1000}, "limit", "(?s)target_ess=1000 was not reached.*disagree"),
        ({**TWO_MODES, "target_mcse": 100}, "limit", "disagree"),
        (
            {"model": lambda x: np.where(x[0] == 1, 0.0, -np.inf), "init": [1.0], "tune": 0, "target_ess": 10},
            "checks",
            "(?s)not reached.*never moved",
        ),
    ],
)
def test_an_unmet_target_is_reported(options, stopped_by, message):
    with pytest.warns(mcmc.ConvergenceWarning, match=message):
        idata = mcmc.sample(**{"seed": 1, **options})
    assert idata.attrs["stopped_by"] == stopped_by and idata.posterior.sizes["draw"] <= 4000


@pytest.fixture
def clock(monkeypatch):
    """Make each call of `time.monotonic` advance by one second."""
    time = SimpleNamespace(monotonic=itertools.count().__next__)
    for module in ("api.sample", "execution.driver"):
        monkeypatch.setattr(f"mcmc.{module}.time", time)
    monkeypatch.setattr("mcmc.api.sample.GRACE_SECONDS", np.inf)  # it is measured on the real clock


def test_max_time_ends_a_run_of_any_length(clock):
    with interrupt_after(10**6, iterations=100):
        idata = mcmc.sample(MODEL, draws=10**12, tune=100, max_time=25, seed=1)
    assert (idata.attrs["stopped_by"], idata.attrs["complete"], idata.attrs["verdict"]) == ("max_time", 0, "passed")
    assert 500 < idata.posterior.sizes["draw"] < 2500


def test_runs_resumed_after_max_time_equal_an_uninterrupted_run(clock):
    options = {"target_ess": 2000, "tune": 50, "seed": 1}
    messages = []
    result = None
    while result is None or result.attrs["stopped_by"] == "max_time":
        with interrupt_after(10**6, iterations=30), pytest.MonkeyPatch.context() as patch:
            patch.setattr("warnings.warn", lambda message, *_, **__: messages.append(message))
            result = mcmc.sample(MODEL, max_time=4, resume=result, **options)
    assert "max_time ended it in warm-up" in messages[0] and "target_ess=2000 was not reached" in messages[-1]
    assert_same_result(result, mcmc.sample(MODEL, **options))


def test_var_names_does_not_change_the_draws():
    full = mcmc.sample(MODEL, seed=1)
    selected = mcmc.sample(MODEL, var_names=["sigma"], seed=1)
    for group in ("posterior", "warmup_posterior"):
        assert list(selected[group].data_vars) == ["sigma"] and selected[group]["sigma"].equals(full[group]["sigma"])
    assert mcmc.convergence(selected).tv is not None
    with pytest.raises(ValueError, match="var_names left out mu"):
        mcmc.convergence(selected, MODEL)


@pytest.mark.parametrize(
    "declaration, density, options, message",
    [
        (
            mcmc.real(),
            lambda b: compute_normal_logp(np.abs(b) - 20),
            {"init": [{"b": -20}, {"b": 20}] * 8},
            "disagree about b",
        ),
        (mcmc.positive(), lambda b: 0.0, {}, "b ran off to the largest number"),
    ],
)
def test_unstored_variables_are_checked(declaration, density, options, message):
    model = mcmc.Model(lambda a, b: compute_normal_logp(a) + density(b), {"a": mcmc.real(), "b": declaration})
    with pytest.warns(mcmc.ConvergenceWarning, match=message):
        mcmc.sample(model, var_names="a", draws=1000, seed=1, **options)


@ignore_convergence_warnings
@pytest.mark.parametrize(
    "options, error_type, message",
    [
        ({"target_ess": 0}, ValueError, "target_ess must be above 0"),
        ({"target_ess": "many"}, TypeError, "target_ess must be a number"),
        ({"target_mcse": np.nan}, ValueError, "target_mcse must be above 0"),
        ({"target_mcse": {"mu": -1}}, ValueError, r"target_mcse\['mu'\] must be above 0"),
        ({"target_mcse": {"mu": 1}, "var_names": "sigma"}, ValueError, r"names \['mu'\], but the kept"),
        ({"max_time": -1}, ValueError, "max_time must be above 0"),
        ({"var_names": ["nu"]}, ValueError, r"var_names has \['nu'\]"),
        ({"var_names": []}, TypeError, "a name or a list of names"),
    ],
)
def test_invalid_options_are_rejected(options, error_type, message):
    with pytest.raises(error_type, match=message):
        mcmc.sample(MODEL, **options)
