"""Bad input gets an error that names its cause."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mcmc
from samplers.warmup.schedule import complete_warmup
from tests.support.helpers import compute_normal_logp
from tests.support.long_runs import ignore_convergence_warnings

MODEL = mcmc.Model(lambda a, s: compute_normal_logp(a) - s, {"a": mcmc.real(3), "s": mcmc.positive()})


@pytest.mark.parametrize(
    "options, error_type, message",
    [
        ({"drawz": 10}, TypeError, "no option 'drawz'.*draws"),
        ({"draws": 0}, ValueError, "draws must be at least 1"),
        ({"draws": 1e3}, TypeError, "draws must be an integer"),
        ({"tune": -1}, ValueError, "tune must be at least 0"),
        ({"chains": True}, TypeError, "chains must be an integer"),
        ({"thin": 0}, ValueError, "thin must be at least 1"),
        ({"cores": -1}, ValueError, "cores must be at least 1"),
        ({"seed": "a"}, TypeError, "seed must be an integer"),
        ({"route": "trace"}, ValueError, "route must be one of 'auto', 'traced'"),
        ({"progress": "yes"}, ValueError, "progress must be one of"),
        ({"sampler": mcmc.RandomWalk()}, TypeError, r"sampler must be Metropolis\(proposal\)"),
        ({"sampler": mcmc.MetropolisHastings(mcmc.Hamiltonian()), "route": "python"}, ValueError, "needs a gradient"),
        ({"args": (1,)}, TypeError, "a Model takes its data"),
        ({"init": {"b": 1}}, ValueError, r"init names \['b'\]"),
        ({"init": {"a": [1, 2]}}, ValueError, r"'a' shape \(2,\), but it is declared \(3,\)"),
        ({"init": {"s": 0}}, ValueError, "s=0.0.*inside its bounds"),
        ({"init": {"a": [0, np.nan, 0]}}, ValueError, "not finite"),
        ({"init": np.zeros(4)}, TypeError, "dict of values by name"),
        ({"init": [{}, {}], "chains": 3}, ValueError, "init has 2 points, but chains is 3"),
    ],
)
def test_invalid_option_is_rejected(options, error_type, message):
    with pytest.raises(error_type, match=message):
        mcmc.sample(MODEL, **options)


@pytest.mark.parametrize("route", ["auto", "python"])
@pytest.mark.parametrize(
    "log_density, init, error_type, message",
    [
        (lambda x: np.log(x[0]), [[1.0], [0.0]], ValueError, r"chain 1 cannot start at x=\[0.\]: the density is zero"),
        (lambda x: np.log(x[0]), [-1.0], ValueError, "chain 0 .* is NaN"),
        (lambda x: -np.log(x[0]), [0.0], ValueError, r"chain 0 .* is \+inf"),
        (lambda x: np.where(x[0] > 2, np.inf, compute_normal_logp(x)), [0.0], ValueError, r"\+inf at x=\[[2-9]"),
        (lambda x: -(x**2), [0.0, 0.0], ValueError, r"one number, but returned shape \(2,\)"),
        (lambda x: None, [0.0], TypeError, "returned None"),
        (lambda x: (compute_normal_logp(x), 1), [0.0], TypeError, "must return a real number"),
        (lambda x: x[np.array([0, 2])].sum(), [0.0, 0.0], IndexError, "index 2 is out of bounds"),
        (lambda x: compute_normal_logp(x - np.zeros(3)), [0.0, 0.0], ValueError, r"shapes \(2,\) \(3,\)"),
        (compute_normal_logp, None, TypeError, "needs init"),
        (compute_normal_logp, np.zeros((2, 2, 2)), ValueError, r"got \(2, 2, 2\)"),
        ("normal", [0.0], TypeError, "a PyMC model or a log density function"),
    ],
)
def test_invalid_density_is_rejected(log_density, init, error_type, message, route, caplog):
    with pytest.raises(error_type, match=message):
        mcmc.sample(log_density, init=init, route=route, seed=1)
    assert not caplog.text  # the error is not mistaken for a failure to trace


def test_missing_data_are_named():
    model = mcmc.Model(lambda mu, y: compute_normal_logp(y - mu), {"mu": mcmc.real()}, {"y": [1.0, np.nan]})
    with pytest.raises(ValueError, match="data 'y' has missing values"):
        mcmc.sample(model)


def test_a_late_exception_carries_its_point_and_the_draws():
    remaining_calls = iter(range(2000))

    def log_density(x):
        if next(remaining_calls, None) is None:
            raise ZeroDivisionError("the simulator failed")
        return compute_normal_logp(x)

    with pytest.raises(ZeroDivisionError, match=r"(?s)simulator failed.*called with x=\[") as caught:
        mcmc.sample(log_density, init=[0.0], chains=8, tune=0, route="python", seed=1)
    assert caught.value.idata.posterior.sizes["draw"] == (2000 - 5) // 8
    assert "incomplete" in caught.value.idata.attrs["verdict"]


def test_masked_data_are_never_unmasked():
    y = np.ma.masked_greater([1.0, 2.0, 999.0], 100)
    with pytest.raises(ValueError, match="masked entries"):
        mcmc.sample(lambda x: mcmc.stats.norm.logpdf(y, x[0]).sum(), init=[0.0])


def test_requested_traced_route_does_not_fall_back():
    with pytest.raises(ValueError, match="cannot take the traced route: using a parameter as a key"):
        mcmc.sample(lambda x: {x[0]: 1.0}[x[0]], init=[0.0], route="traced")


@pytest.mark.parametrize(
    "build, error_type, message",
    [
        (lambda: mcmc.real(-1), ValueError, "shape must be"),
        (lambda: mcmc.real(2.5), ValueError, "shape must be"),
        (lambda: mcmc.real((2, 2), dims="a"), ValueError, "each axis"),
        (lambda: mcmc.interval(1, 0), ValueError, "lower < upper"),
        (lambda: mcmc.interval([0, 0], 1), ValueError, "broadcast to shape"),
        (lambda: mcmc.Model(compute_normal_logp, {"x": mcmc.real}), TypeError, "declared with a call"),
        (lambda: mcmc.Model(compute_normal_logp, {"y": mcmc.real()}), TypeError, "fn must take y by name"),
        (
            lambda: mcmc.Model(compute_normal_logp, {"x": mcmc.real()}, {"x": 1}),
            ValueError,
            "both a parameter and data",
        ),
        (
            lambda: mcmc.Model(compute_normal_logp, {"x": mcmc.real(2, dims="a")}, coords={"a": [1]}),
            ValueError,
            "2 elements along",
        ),
        (
            lambda: mcmc.Model(compute_normal_logp, {"x": mcmc.real()}, coords={"a": [1, 1]}),
            ValueError,
            "repeated labels",
        ),
        (lambda: mcmc.Model(lambda draw: 0, {"draw": mcmc.real()}), ValueError, "'draw' is taken"),
        (lambda: mcmc.Model(compute_normal_logp, {"x": mcmc.real(2, dims="x")}), ValueError, "'x' is taken"),
        (lambda: mcmc.Metropolis(mcmc.Hamiltonian()), ValueError, "needs a symmetric proposal"),
        (lambda: mcmc.MetropolisHastings(mcmc.RandomWalk), TypeError, "takes a proposal"),
        (lambda: mcmc.Hamiltonian(target_accept=80), ValueError, "between 0 and 1"),
    ],
)
def test_invalid_declaration_is_rejected(build, error_type, message):
    with pytest.raises(error_type, match=message):
        build()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: mcmc.Model(5, {"a": mcmc.real()}), "fn must be the log density"),
        (lambda: mcmc.Model(abs, {1: mcmc.real()}), "params must be a dict whose keys are names"),
        (lambda: mcmc.Model(abs, {"a": mcmc.real()}, [1, 2]), "data must be a dict"),
        (lambda: mcmc.Model(abs, {"a": mcmc.real()}, coords=["a"]), "coords must be a dict"),
        (lambda: mcmc.sample(abs, init=[[1, 2], [3]]), "init must hold numbers"),
        (lambda: mcmc.sample(mcmc.Model(lambda a: a, {"a": mcmc.real()}), init={"a": "x"}), "init must hold numbers"),
        (lambda: mcmc.sample(lambda x: (-x @ x, "blob"), init=[0.0]), "mcmc.derive for blobs"),
        (lambda: mcmc.convergence(np.zeros((4, 50)), tolerance="1%"), "tolerance must be"),
        (lambda: mcmc.convergence(np.zeros((4, 50)), args=np.ones(3)), "args must be a tuple"),
    ],
)
def test_argument_of_the_wrong_type_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_invalid_labels_are_rejected_before_warm_up(monkeypatch):
    monkeypatch.setattr("mcmc.execution.warmup_phase.complete_warmup", lambda *_: pytest.fail("warm-up began"))
    monkeypatch.setattr(mcmc.Model, "compute_derived", lambda self, values: {"p": (("k",), values["a"][:, :2])})
    model = mcmc.Model(lambda a: compute_normal_logp(a), {"a": mcmc.real(3, dims="k")})
    with pytest.raises(ValueError, match=r"cannot label a result.*'k'"):
        mcmc.sample(model)


@ignore_convergence_warnings
@pytest.mark.parametrize(
    "name",
    [
        "mcmc.storage.run.Run.to_datatree",
        "mcmc.storage.checkpoint.Checkpoint.save",
        "mcmc.execution.executors.PoolExecutor.close",
    ],
)
def test_a_failure_after_sampling_carries_the_draws(name, monkeypatch, tmp_path):
    def raise_error(*arguments, **keywords):
        raise OSError("injected failure")

    options = {"draws": 20, "tune": 20, "seed": 1}
    expected = mcmc.sample(MODEL, **options)
    monkeypatch.setattr(name, raise_error)
    monkeypatch.setattr("mcmc.storage.checkpoint.Checkpoint.is_due", False)
    with ThreadPoolExecutor(1) as pool, pytest.raises(OSError, match="injected failure") as caught:
        mcmc.sample(MODEL, checkpoint=tmp_path / "run", executor=pool, **options)
    np.testing.assert_array_equal(caught.value.idata.posterior["a"], expected.posterior["a"])


@pytest.mark.filterwarnings("error::mcmc.ConvergenceWarning")
def test_a_warning_raised_as_an_error_carries_the_draws():
    with pytest.raises(mcmc.ConvergenceWarning) as caught:
        mcmc.sample(MODEL, draws=5, seed=1)
    assert caught.value.idata.posterior.sizes["draw"] == 5


@ignore_convergence_warnings
def test_a_mismatch_after_warm_up_carries_the_last_points(monkeypatch):
    offset = 0.0

    def compute_log_density(x):
        return compute_normal_logp(x - 50) + offset

    def change_offset_and_warm_up(*arguments):
        nonlocal offset
        offset = 1.0
        return complete_warmup(*arguments)

    monkeypatch.setattr("mcmc.execution.warmup_phase.complete_warmup", change_offset_and_warm_up)
    with pytest.raises(RuntimeError, match=r"(?s)plain function gives.*after warm-up.*attribute init") as caught:
        mcmc.sample(compute_log_density, init=[0.0], route="traced", seed=1)
    idata = mcmc.sample(compute_log_density, init=caught.value.init, route="python", tune=0, draws=5, seed=1)
    assert abs(idata.posterior["x"] - 50).max() < 6
