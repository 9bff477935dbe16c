"""A run that is stopped and resumed equals an uninterrupted run."""

import _thread
import itertools
import shutil
import signal
import sys
import threading

import arviz as az
import numpy as np
import pytest
import scipy.stats

import mcmc
from mcmc.execution.run_lookup import read_result, select_groups
from samplers.runtime import engine
from tests.conftest import ROOT
from tests.support.example_models import REGRESSION_PARAMS, X, compute_regression_logp
from tests.support.helpers import MAX_Z_SCORE, compute_normal_logp, compute_z_score
from tests.support.long_runs import (
    CONSTRAINED_MODEL,
    INTEGER_MODEL,
    MINOR_MODE_INIT,
    MINOR_MODE_MODEL,
    MODEL,
    Y,
    assert_same_result,
    compute_location_scale_logp,
    ignore_convergence_warnings,
    interrupt_after,
    make_model,
    make_user_sampler,
)

pytestmark = ignore_convergence_warnings
WALK = mcmc.Metropolis(mcmc.RandomWalk())
PYTHON_OPTIONS = {"route": "python", "chains": 11, "tune": 30, "draws": 12, "seed": 1}


@pytest.mark.parametrize(
    "model, options, segment_count",
    [
        (MODEL, {}, 23),
        (MODEL, {"draws": 20, "thin": 10, "chains": 11}, 11),
        (MODEL, {"draws": 30, "var_names": "sigma", "tune": 20}, 2),
        (MODEL, {"draws": 20, "route": "python", "chains": 3, "tune": 60}, 3),
        (MODEL, {"draws": 20, "thin": 2, "sampler": make_user_sampler(), "chains": 2, "tune": 40}, 7),
        (CONSTRAINED_MODEL, {"draws": 60, "tune": 50, "chains": 1}, 4),
        (INTEGER_MODEL, {"draws": 200, "tune": 200}, 13),
        (MINOR_MODE_MODEL, {"draws": 150, "init": MINOR_MODE_INIT}, 17),
        (MINOR_MODE_MODEL, {"draws": 300, "thin": 3, "sampler": mcmc.Tempering(reach=10), "chains": 8}, 41),
        (compute_normal_logp, {"init": np.zeros(25), "sampler": WALK}, 331),
        (MODEL, {"target_ess": 3000, "target_mcse": 0.03}, 37),
    ],
    ids=[
        "default",
        "thinned",
        "var_names",
        "python",
        "user_proposal",
        "shapes",
        "integer",
        "pilot_chains",
        "tempered",
        "extended",
        "targets",
    ],
)
def test_interrupted_and_resumed_equals_uninterrupted(model, options, segment_count):
    expected = mcmc.sample(model, seed=1, **options)
    stages = set()
    with interrupt_after(2):
        result = mcmc.sample(model, seed=1, **options)
    while result.attrs["stopped_by"] == "interrupt":
        assert not result.attrs["complete"] and "incomplete" in result.attrs["verdict"]
        stages.add("sampler_state" in result)
        with interrupt_after(segment_count):
            result = mcmc.sample(model, resume=result, sampler=options.get("sampler"))
    assert stages == {False, True}
    assert_same_result(result, expected)


def test_comparison_detects_a_changed_random_stream():
    first = mcmc.sample(MODEL, draws=10, seed=1)
    saved = read_result(select_groups(first)).load_draws()
    saved.chains["stream"][5] += np.uint64(1)
    with pytest.raises(AssertionError):
        assert_same_result(
            mcmc.sample(MODEL, resume=saved.to_datatree(), draws=20), mcmc.sample(MODEL, draws=20, seed=1)
        )


def test_extending_a_finished_run_does_not_modify_it():
    first = mcmc.sample(MODEL, draws=10, seed=1)
    assert_same_result(mcmc.sample(MODEL, resume=first, draws=35), mcmc.sample(MODEL, draws=35, seed=1))
    assert_same_result(mcmc.sample(MODEL, resume=first), mcmc.sample(MODEL, draws=10, seed=1))
    assert_same_result(first, mcmc.sample(MODEL, draws=10, seed=1))


@pytest.mark.parametrize("segment_count", [2, 6], ids=["warm-up", "sampling"])
def test_a_netcdf_file_resumes(segment_count, tmp_path):
    options = {"draws": 20, "thin": 2, "tune": 21}  # no seed, so a 128-bit one is generated
    with interrupt_after(segment_count):
        partial = mcmc.sample(MODEL, **options)
    assert ("sampler_state" in partial) == (segment_count == 6) and not partial.attrs["complete"]
    partial.to_netcdf(tmp_path / "run.nc")
    expected = mcmc.sample(MODEL, seed=int(partial.attrs["seed"]), **options)
    assert_same_result(mcmc.sample(MODEL, resume=tmp_path / "run.nc"), expected)
    repeated = mcmc.sample(MODEL, resume=az.from_netcdf(tmp_path / "run.nc"))
    assert_same_result(repeated, expected)
    repeated.to_netcdf(tmp_path / "again.nc")


class CountingDensity:
    """The log density, which calls `action` instead at the call with number `action_call`."""

    def __init__(self, action_call=None, action=None):
        self.call_count = 0
        self.action_call = action_call
        self.action = action

    def __call__(self, mu, sigma, y):
        self.call_count += 1
        if self.call_count == self.action_call:
            return self.action()
        return compute_location_scale_logp(mu, sigma, y)


def count_setup_calls():
    log_density = CountingDensity()
    mcmc.sample(make_model(log_density), **PYTHON_OPTIONS | {"tune": 0, "draws": 1})
    return log_density.call_count - PYTHON_OPTIONS["chains"]


def send_sigint():
    signal.raise_signal(signal.SIGINT)


def send_and_suppress_sigint():
    try:
        send_sigint()
    except BaseException:
        return -np.inf


@pytest.mark.parametrize("offset", [87, 11 * 35, 11 * 35 + 1])
@pytest.mark.parametrize("action, extra_call_count", [(send_sigint, 0), (send_and_suppress_sigint, 7)])
def test_ctrl_c_in_the_density_ends_the_run_there_and_loses_only_that_iteration(offset, action, extra_call_count):
    setup_call_count = count_setup_calls()
    action_call = setup_call_count + offset
    reference_density = CountingDensity()
    log_density = CountingDensity(action_call, action)
    expected, partial = (mcmc.sample(make_model(fn), **PYTHON_OPTIONS) for fn in (reference_density, log_density))
    assert action_call <= log_density.call_count <= action_call + extra_call_count
    assert partial.posterior.sizes["draw"] == max((offset - 1) // 11 - 30, 0)
    assert_same_result(mcmc.sample(make_model(log_density), resume=partial), expected)
    # Resuming repeats the iteration and the checks of the model.
    assert log_density.call_count - reference_density.call_count <= 11 + setup_call_count + 3


def test_ctrl_c_on_callback_entry_prints_nothing(monkeypatch):
    events = []
    callback_counter = itertools.count()
    monkeypatch.setattr(sys, "unraisablehook", events.append)

    def interrupt_callback(frame, event, argument):
        is_called_from_c = (
            event == "call" and frame.f_back and frame.f_back.f_code is engine.Engine._run_chains.__code__
        )
        if is_called_from_c and "failed" in frame.f_code.co_varnames and next(callback_counter) == 70:
            send_sigint()

    sys.setprofile(interrupt_callback)
    try:
        partial = mcmc.sample(MODEL, **PYTHON_OPTIONS)
    finally:
        sys.setprofile(None)
    assert partial.attrs["stopped_by"] == "interrupt" and not events
    assert sys.unraisablehook == events.append and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_same_result(mcmc.sample(MODEL, resume=partial), mcmc.sample(MODEL, **PYTHON_OPTIONS))


@pytest.mark.parametrize("cores", [1, 2])
def test_ctrl_c_ends_a_compiled_segment_that_would_take_days(cores, monkeypatch):
    run_chains = engine.Engine._run_chains
    returned = threading.Semaphore(0)

    def run_indefinitely(self, segment, chain_range):
        if chain_range[0] == 0:
            threading.Timer(0.05, _thread.interrupt_main).start()
        try:
            return run_chains(self, segment._replace(stop=10**12), chain_range)
        finally:
            assert self._guard.is_cancelled
            returned.release()

    monkeypatch.setattr(engine.Engine, "_run_chains", run_indefinitely)
    partial = mcmc.sample(MODEL, draws=1, tune=0, thin=10**12, cores=cores, seed=1)
    assert partial.attrs["stopped_by"] == "interrupt" and returned.acquire(timeout=60)


@pytest.mark.parametrize("offset, draws", [(87, 0), (11 * 35 + 5, 5)])
def test_an_exception_carries_its_point_and_a_run_that_resumes(offset, draws):
    action_call = count_setup_calls() + offset
    with pytest.raises(ZeroDivisionError, match=r"called with mu=\[") as caught:
        mcmc.sample(make_model(CountingDensity(action_call, lambda: 1 / 0)), **PYTHON_OPTIONS)
    partial = caught.value.idata
    assert (partial.attrs["stopped_by"], partial.posterior.sizes["draw"]) == ("error", draws)
    assert_same_result(mcmc.sample(MODEL, resume=partial), mcmc.sample(MODEL, **PYTHON_OPTIONS))


def test_an_exception_in_compiled_code_keeps_every_draw_before_it():
    def log_density(x, limit):
        if x[0] > limit:
            raise ValueError("x is out of range")
        return -0.5 * x[0] ** 2

    options = {
        "init": [0.0],
        "tune": 100,
        "sampler": mcmc.Metropolis(mcmc.RandomWalk(0.7)),
        "route": "numba",
        "seed": 1,
    }
    with pytest.raises(ValueError, match=r"(?s)x is out of range.*called with x=\[[4-9]") as caught:
        mcmc.sample(log_density, args=(4.7,), draws=10**4, **options)
    partial = caught.value.idata
    with pytest.raises(ValueError, match="x is out of range") as repeated:
        mcmc.sample(log_density, args=(4.7,), draws=partial.posterior.sizes["draw"] + 1, **options)
    assert partial.posterior.sizes["draw"] > 0 and repeated.value.idata.posterior["x"].equals(partial.posterior["x"])


def make_truncated_density(outside_logp):
    def log_density(x):
        if isinstance(x, np.ndarray) and x[0] > 4 and outside_logp is None:
            raise LookupError("x is out of range")
        return np.where(x[0] > 4, np.inf if outside_logp is None else outside_logp, compute_normal_logp(x))

    return log_density


@pytest.mark.parametrize(
    "outside_logp, error_type, message", [(None, LookupError, "called with"), (np.inf, ValueError, r"\+inf at")]
)
def test_infinite_density_stops_the_run_until_it_is_corrected(outside_logp, error_type, message):
    options = {"init": [0.0], "tune": 0, "sampler": WALK, "draws": 5000, "seed": 1}
    with interrupt_after(10**6), pytest.raises(error_type, match=message + r" x=\[[4-9]") as caught:
        mcmc.sample(make_truncated_density(outside_logp), **options)
    partial = caught.value.idata
    assert partial.attrs["route"] == "traced" and 0 < partial.posterior.sizes["draw"] < 1000
    with pytest.raises(error_type, match=message):
        mcmc.sample(make_truncated_density(outside_logp), resume=partial)
    corrected = mcmc.sample(make_truncated_density(-np.inf), resume=partial)
    expected = mcmc.sample(make_truncated_density(-np.inf), **options)
    assert corrected.posterior["x"].equals(expected.posterior["x"]) and corrected.attrs["verdict"] == "passed"


def test_warmup_resumes_under_a_changed_schedule(monkeypatch):
    def log_density(x):
        return compute_normal_logp(x - 300)

    with interrupt_after(35):
        partial = mcmc.sample(log_density, init=[0.0], tune=400, seed=1)
    assert "sampler_state" not in partial
    monkeypatch.setattr("samplers.warmup.adaptation.MAX_WINDOW_DRAWS", 10)  # the stored window no longer fits
    result = mcmc.sample(log_density, resume=partial)
    assert result.attrs["tuning_steps"] == 400
    assert result.attrs["verdict"] == "passed" and compute_z_score(result.posterior["x"][..., 0], 300) < MAX_Z_SCORE


@pytest.fixture(scope="module", params=[2, 6], ids=["warm-up", "sampling"])
def partial(request):
    with interrupt_after(request.param), pytest.warns(mcmc.ConvergenceWarning, match="incomplete"):
        return mcmc.sample(MODEL, draws=50, tune=21, seed=1, init={"sigma": 2.0})


@pytest.mark.parametrize(
    "model, options, message",
    [
        (make_model(y=Y + 1e-3), {}, "not the model, or not the data"),
        (
            make_model(lambda mu, sigma, y: compute_location_scale_logp(mu, sigma, y) - (mu[0] > 0) * 0.01),
            {},
            "not the model, or not the",
        ),
        (
            mcmc.Model(compute_location_scale_logp, {"mu": mcmc.real(2, dims="side"), "sigma": mcmc.real()}, {"y": Y}),
            {},
            "not the model",
        ),
        (
            mcmc.Model(compute_location_scale_logp, {"mu": mcmc.real((2, 1)), "sigma": mcmc.positive()}, {"y": Y}),
            {},
            "not the model",
        ),
        (INTEGER_MODEL, {}, "not the model"),
        (compute_normal_logp, {}, "not the model"),
        (MODEL, {"seed": 2}, "seed=1, which cannot change to 2"),
        (MODEL, {"chains": 4}, "chains=16"),
        (MODEL, {"thin": 2}, "thin=1"),
        (MODEL, {"tune": 0}, "tune=21"),
        (MODEL, {"route": "python"}, "route='traced'"),
        (MODEL, {"var_names": ["mu"]}, "var_names="),
        (MODEL, {"init": {"sigma": 1.0}}, "another init"),
        (MODEL, {"sampler": WALK}, "made by MetropolisHastings"),
    ],
)
def test_changed_model_or_option_is_rejected(partial, model, options, message):
    with pytest.raises(ValueError, match=message):
        mcmc.sample(model, resume=partial, **options)


def test_the_same_options_may_be_given_again(partial):
    options = {"draws": 50, "tune": 21, "seed": 1, "init": {"sigma": 2.0}, "thin": 1, "chains": 16}
    assert_same_result(mcmc.sample(MODEL, resume=partial, **options), mcmc.sample(MODEL, **options))


@pytest.mark.parametrize("segment_count", [4, 9], ids=["warm-up", "sampling"])
def test_user_proposal_must_be_passed_again_unchanged(segment_count):
    with interrupt_after(segment_count):
        partial = mcmc.sample(MODEL, draws=50, tune=21, chains=2, sampler=make_user_sampler(), seed=1)
    assert ("sampler_state" in partial) == (segment_count == 9)
    for sampler, message in ((None, "pass sampler= again"), (make_user_sampler(0.6), "not the proposal")):
        with pytest.raises(ValueError, match=message):
            mcmc.sample(MODEL, resume=partial, sampler=sampler)


def test_sliced_or_modified_draws_are_rejected():
    result = mcmc.sample(MODEL, draws=20, seed=1)
    for indexers in ({"draw": slice(5, None)}, {"draw": slice(10)}, {"chain": [0, 1]}, {"chain": np.arange(16)[::-1]}):
        with pytest.raises(ValueError, match="sliced or reordered"):
            mcmc.sample(MODEL, resume=result.isel(**indexers), draws=30)
    with pytest.raises(ValueError, match="already has 20"):
        mcmc.sample(MODEL, resume=result, draws=10)
    result.posterior["extra"] = 2 * result.posterior["sigma"]
    assert list(mcmc.sample(MODEL, resume=result, draws=30).posterior.data_vars) == ["mu", "sigma"]
    result.posterior["sigma"] = result.posterior["extra"]
    with pytest.raises(ValueError, match="changed since"):
        mcmc.sample(MODEL, resume=result, draws=30)


@pytest.mark.parametrize(
    "resume, error_type, message",
    [
        (np.zeros(3), TypeError, "resume takes a result"),
        (True, ValueError, "checkpoint=, which was not given"),
        ("no such file", ValueError, "nothing to resume"),
        (__file__, ValueError, "neither a checkpoint nor"),
    ],
)
def test_invalid_resume_argument_is_rejected(resume, error_type, message):
    with pytest.raises(error_type, match=message):
        mcmc.sample(MODEL, resume=resume)


@pytest.mark.parametrize("name", ["hamiltonian", "tempered_mixture"])
def test_results_of_format_1_resume(name):
    path = ROOT / "tests" / "data" / f"format_1_{name}.nc"
    y = 3 + 0.5 * X + np.cos(5 * X)
    model = mcmc.Model(compute_regression_logp, REGRESSION_PARAMS, {"x": X, "y": y})
    original = az.from_netcdf(path)
    result = mcmc.sample(model, resume=path, draws=600)
    np.testing.assert_array_equal(result.posterior["beta"][:, :50], original.posterior["beta"][:, :50])
    assert result.attrs["verdict"] == "passed"
    assert compute_z_score(result.posterior["beta"][..., 1], scipy.stats.linregress(X, y).slope) < MAX_Z_SCORE
    assert_same_result(mcmc.sample(model, resume=mcmc.sample(model, resume=original, draws=300), draws=600), result)
    with pytest.raises(ValueError, match="not the model, or not the data"):
        mcmc.sample(mcmc.Model(compute_regression_logp, REGRESSION_PARAMS, {"x": X, "y": y + 1}), resume=original)
    with pytest.raises(ValueError, match="sliced or reordered"):
        mcmc.sample(model, resume=original.isel(draw=slice(5, None)))
    with pytest.raises(ValueError, match="no 'run_state' group"):
        mcmc.sample(model, resume=result.drop_nodes("run_state"))
    original.posterior.attrs["flaws"] = "9 trajectories diverged"
    with pytest.raises(ValueError, match="would not fix it: 9 trajectories"):
        mcmc.sample(model, resume=original)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", ["warm_up.nc", "sampling.nc", "warm_up.sqlite", "sampling.sqlite"])
def test_stored_files_resume(version, name, tmp_path):
    path = shutil.copy(ROOT / "tests" / "data" / f"format_{version}_{name}", tmp_path)
    stored_draws = (az.from_netcdf if name.endswith(".nc") else mcmc.read_checkpoint)(path).posterior["mu"]
    assert stored_draws.sizes["draw"] == (7 if "sampling" in name else 0)
    result = mcmc.sample(MODEL, resume=path, draws=4000)
    np.testing.assert_array_equal(result.posterior["mu"][:, : stored_draws.sizes["draw"]], stored_draws)
    assert result.attrs["verdict"] == "passed"
    assert compute_z_score(result.posterior["mu"][..., 0], Y.mean()) < MAX_Z_SCORE
    if name.endswith(".sqlite"):
        assert_same_result(mcmc.read_checkpoint(path), result)
