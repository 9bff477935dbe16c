"""Properties of every proposal and composition, user-defined proposals, and argument validation."""

import logging
import math

import arviz as az
import numpy as np
import pytest
import scipy.stats

import mcmc
from mcmc import (
    Barker,
    Cycle,
    DifferentialEvolution,
    Hamiltonian,
    Independence,
    IntegerWalk,
    Langevin,
    Metropolis,
    MetropolisHastings,
    Mixture,
    Proposal,
    RandomWalk,
)
from mcmc.api.proposal_test_case import ProposalTestCase
from samplers.proposals import custom, integer_walk
from samplers.proposals.callbacks import share_compiled_callbacks
from samplers.runtime.engine import Engine
from tests.support.helpers import (
    MAX_Z_SCORE,
    compute_normal_logp,
    compute_quantile_z_score,
    compute_z_score,
    load_mutant,
)
from tests.support.kernels import compute_flat_logp, compute_min_p_value, run_coupled_and_uncoupled
from tests.support.proposal_cases import (
    MIXED,
    PROPOSAL_CASES,
    compute_scaled_log_q,
    compute_step_log_q,
    draw_scaled,
    draw_step,
    make_python_proposal,
)

ignore_convergence_warnings = pytest.mark.filterwarnings("ignore::mcmc.ConvergenceWarning")


parametrize_cases = pytest.mark.parametrize("proposal, params", PROPOSAL_CASES.values(), ids=PROPOSAL_CASES)


@pytest.fixture(scope="class")
def shared_compilations():
    with share_compiled_callbacks():
        yield


def make_small_model(params):
    return mcmc.Model(lambda **values: sum(-0.5 * np.sum((value - 1) ** 2) for value in values.values()), params)


def run_one_iteration(proposal, params, is_equal=False):
    """Run a coupled and an uncoupled iteration of the tuned kernel, from two equal or nearby points."""
    case = ProposalTestCase(proposal, params, "correlated", np.random.default_rng(1)).run_warm_up()
    a, b = case.distribution.draw_points(2, case.rng)
    kernel = case.builder.build_kernel([case.tuning], is_coupled=True)
    if is_equal:
        b = a
        pair_count = 100
    else:
        b = np.where(case.builder.space.is_integer, np.where(a > 5, a - 2, a + 2), (a + b) / 2)
        pair_count = 40_000 if kernel.threadsafe else 2000  # Python callbacks are slow
    chains = case.make_chains(np.tile([a, b], (pair_count, 1)))
    chains["step"] = case.step_sizes
    return run_coupled_and_uncoupled(Engine(case.target, cores=1), chains, kernel)


@pytest.mark.usefixtures("shared_compilations")
class TestEveryProposal:
    @parametrize_cases
    def test_check_proposal_passes(self, proposal, params):
        report = mcmc.check_proposal(proposal, params, seed=1)
        assert report.passed, report

    @parametrize_cases
    def test_each_marginal_of_a_pair_matches_the_uncoupled_kernel(self, proposal, params):
        assert compute_min_p_value(*run_one_iteration(proposal, params)) > 1e-5

    @parametrize_cases
    def test_equal_chains_stay_equal(self, proposal, params):
        x, y = np.hsplit(run_one_iteration(proposal, params, is_equal=True)[0], 2)
        assert np.ptp(x, axis=0).all()
        np.testing.assert_array_equal(x, y)

    @ignore_convergence_warnings
    @parametrize_cases
    def test_a_saved_run_gets_a_burn_in(self, proposal, params, tmp_path):
        model = make_small_model(params)
        sampler = MetropolisHastings(proposal)
        mcmc.sample(model, sampler=sampler, draws=400, tune=300, chains=8, seed=1).to_netcdf(tmp_path / "run.nc")
        idata = az.from_netcdf(tmp_path / "run.nc")
        has_user_code = "user code" in idata["sampler_state"].attrs["sampler"]
        if has_user_code:
            with pytest.raises(ValueError, match="pass sampler= again"):
                mcmc.convergence(idata, model)
        report = mcmc.convergence(idata, model, sampler=sampler if has_user_code else None, seed=1)
        assert report.burn_in is not None and 0 <= report.burn_in < 400, report

    @pytest.mark.parametrize(
        "module, case_name, original, replacement",
        [
            (integer_walk, "integer walk", "abs(jump) - abs(meeting_jump)", "abs(meeting_jump) - abs(jump)"),
            (custom, "compiled", "if is_shared == (attempt == 0):", "if is_shared or attempt:"),
        ],
    )
    def test_marginal_test_detects_an_incorrect_coupling(
        self, module, case_name, original, replacement, tmp_path, monkeypatch
    ):
        monkeypatch.setattr(module, "couple", load_mutant(module, original, replacement, tmp_path).couple)
        assert compute_min_p_value(*run_one_iteration(*PROPOSAL_CASES[case_name])) < 1e-5


def sample_values(model, proposal, **options):
    idata = mcmc.sample(model, sampler=MetropolisHastings(proposal), **{"seed": 1, **options})
    return next(iter(idata["posterior"].data_vars.values())).to_numpy()


GAMMA_MODEL = mcmc.Model(lambda s: 2 * np.log(s) - s, {"s": mcmc.positive()})
NORMAL_MODEL = mcmc.Model(compute_normal_logp, {"x": mcmc.real(2)})


@pytest.mark.usefixtures("shared_compilations")
class TestOneCompiledProposal:
    proposal = Proposal(draw_scaled, compute_scaled_log_q)

    @pytest.mark.parametrize("route", ["traced", "python"])
    def test_an_asymmetric_proposal_samples_the_constrained_distribution(self, route, caplog):
        values = sample_values(GAMMA_MODEL, self.proposal, route=route)
        assert compute_quantile_z_score(values, scipy.stats.gamma(3)) < MAX_Z_SCORE
        assert "runs as Python" not in caplog.text

    @ignore_convergence_warnings
    @pytest.mark.parametrize("case_name", ["compiled", "python", "barker", "differential evolution", "nested"])
    def test_a_seed_fixes_the_draws_for_any_cores_and_any_earlier_use(self, case_name, monkeypatch):
        monkeypatch.setattr("samplers.runtime.engine.THREAD_SECONDS", 0)
        proposal, params = PROPOSAL_CASES[case_name]
        model = make_small_model(params)
        options = {"draws": 50, "tune": 100, "chains": 20}
        first = sample_values(model, proposal, cores=1, **options)
        assert not np.array_equal(first, sample_values(model, proposal, seed=2, **options))
        np.testing.assert_array_equal(first, sample_values(model, proposal, cores=3, **options))

    @ignore_convergence_warnings
    @pytest.mark.parametrize("compile", [True, False])
    def test_chains_share_no_random_numbers_and_the_noise_is_standard_normal(self, compile):
        # This density is flat in log s, so every step is accepted.
        model = mcmc.Model(lambda s: -np.log(s).sum(), {"s": mcmc.positive(2)})
        proposal = Proposal(draw_scaled, compute_scaled_log_q, compile=compile)
        noise = np.diff(np.log(sample_values(model, proposal, init={"s": 1}, tune=0, draws=1001)), axis=1) / 0.8
        assert scipy.stats.kstest(noise.ravel(), "norm").pvalue > 1e-4
        columns = noise.swapaxes(0, 1).reshape(1000, -1)
        correlations = np.corrcoef(np.hstack([columns[1:], columns[:-1]]).T)[np.triu_indices(64, 1)]
        assert np.abs(correlations).max() * np.sqrt(1000) < 5.5


def test_a_step_outside_the_bounds_is_a_rejection_and_never_a_redraw():
    calls = []
    evaluated_points = []

    def draw(x, rng):
        calls.append(x)
        return x + rng.normal(0, 0.6)

    def compute_logp(p):
        evaluated_points.append(p)
        return 0.0

    model = mcmc.Model(compute_logp, {"p": mcmc.interval(0, 1)})
    proposal = Proposal(draw, symmetric=True, compile=False)
    values = sample_values(model, proposal, route="python", tune=0, draws=2000)
    assert compute_quantile_z_score(values, scipy.stats.uniform()) < MAX_Z_SCORE
    assert 0 <= len(calls) - values.size < 400  # two fingerprints take 320 calls
    assert len(evaluated_points) < 0.7 * len(calls)
    assert min(evaluated_points) > 0
    assert max(evaluated_points) < 1


def test_log_q_is_never_evaluated_outside_the_bounds():
    def compute_log_q(y, x):
        return 0 * math.log(y[0])

    proposal = Proposal(lambda x, rng: x - rng.normal(0, 3), compute_log_q, compile=False)
    values = sample_values(GAMMA_MODEL, proposal, init={"s": 0.01}, tune=100)
    assert compute_quantile_z_score(values, scipy.stats.gamma(3)) < MAX_Z_SCORE


@pytest.mark.parametrize(
    "proposal",
    [RandomWalk(), Langevin(), Barker(), DifferentialEvolution(), Independence()],
    ids=lambda proposal: type(proposal).__name__,
)
def test_warm_up_fits_correlations_and_extreme_scales_from_one_point(proposal):
    cholesky = np.diag([1e-4, 1, 1e4]) @ np.array([[1, 0, 0], [0.99, 0.14, 0], [0.5, 0.5, 0.5]])
    model = mcmc.Model(lambda x: compute_normal_logp(np.linalg.inv(cholesky) @ x), {"x": mcmc.real(3)})
    whitened = sample_values(model, proposal, init={"x": 0}) @ np.linalg.inv(cholesky).T
    assert max(compute_quantile_z_score(whitened[..., i], scipy.stats.norm()) for i in range(3)) < MAX_Z_SCORE


def test_a_parameter_that_never_moves_is_named():
    model = mcmc.Model(lambda a, b: -(a**2) - b**2, {"a": mcmc.real(), "b": mcmc.real()})
    proposal = Proposal(lambda x, rng: x + np.array([rng.normal(), 0]), symmetric=True, compile=False)
    with pytest.warns(mcmc.ConvergenceWarning, match=r"\bb\b.*never"):
        sample_values(model, proposal, init={"a": 0, "b": 1}, tune=50, draws=200)


@ignore_convergence_warnings
def test_learning_stops_with_warm_up_and_receives_constrained_values():
    windows = []
    used_window_counts = []

    def learn(draws):
        windows.append(draws)
        return len(windows)

    def draw(x, rng, window_count):
        used_window_counts.append(window_count[0])
        return x + rng.normal()

    sample_values(GAMMA_MODEL, Proposal(draw, symmetric=True, learn=learn, compile=False), tune=200, draws=100)
    assert len(set(used_window_counts)) > 3
    assert set(used_window_counts[-1600:]) == {len(windows)}
    assert all(draws.shape[1] == 1 and draws.min() > 0 for draws in windows)


def test_mixture_weights_are_the_probabilities_of_its_branches():
    flat_model = mcmc.Model(compute_flat_logp, {"x": mcmc.real(3)})
    a, b, c = (RandomWalk(scale=1, on=i) for i in range(3))
    with pytest.warns(mcmc.ConvergenceWarning):
        values = sample_values(flat_model, Mixture([a, Mixture([b, c], [1, 3])], [2, 8]), tune=0, draws=2000)
    has_moved = np.diff(values, axis=1) != 0
    assert np.all(has_moved.sum(axis=2) == 1)
    for index, probability in enumerate([0.2, 0.2, 0.6]):
        assert compute_z_score(has_moved[..., index], probability) < MAX_Z_SCORE


WIDTH = 1.0


def draw_in_place(x, rng):
    x += WIDTH * rng.uniform(-1, 1, len(x))
    return x


def test_a_proposal_may_overwrite_its_argument_and_its_globals_are_read_by_each_fit(monkeypatch):
    for width, compile in [(3.0, True), (2.0, True), (2.5, False)]:
        monkeypatch.setitem(globals(), "WIDTH", width)
        values = sample_values(NORMAL_MODEL, Proposal(draw_in_place, symmetric=True, compile=compile), tune=100)
        assert compute_quantile_z_score(values[..., 0], scipy.stats.norm()) < MAX_Z_SCORE
        assert 0.95 * width < np.abs(np.diff(values, axis=1)).max() <= width


@ignore_convergence_warnings
def test_an_uncompilable_proposal_runs_as_python_and_logs_a_warning(caplog):
    proposal = Proposal(lambda x, rng: x + scipy.stats.norm.rvs(size=2, random_state=rng), symmetric=True)
    with caplog.at_level(logging.WARNING, "mcmc"):
        assert np.ptp(sample_values(NORMAL_MODEL, proposal, tune=0, draws=20), axis=1).all()
    assert "runs as Python" in caplog.text


def draw_failing_in_tail(x, rng):
    """Where x[0] > 1, raise if x[1] > 0, and otherwise return too few values."""
    if x[0] > 1 and x[1] > 0:
        raise ZeroDivisionError("too far")
    return (x + 0.1 * rng.standard_normal(2))[: 1 if x[0] > 1 else 2]


@pytest.mark.usefixtures("shared_compilations")
class TestLateFailures:
    @pytest.mark.parametrize("route", ["traced", "python"])
    @pytest.mark.parametrize("second_mean", [5, -5])
    @pytest.mark.parametrize("compile", [True, False])
    def test_a_proposal_that_raises_or_returns_the_wrong_length_stops_the_run(self, compile, second_mean, route):
        model = mcmc.Model(lambda x: compute_normal_logp(x - np.array([3, second_mean])), {"x": mcmc.real(2)})
        proposal = Proposal(draw_failing_in_tail, symmetric=True, compile=compile)
        if compile:
            message = r"draw raised an exception or gave the wrong length, from \[ ?1\."
            expected_error = pytest.raises(RuntimeError, match=message)
        elif second_mean > 0:
            expected_error = pytest.raises(ZeroDivisionError, match="too far")
        else:
            expected_error = pytest.raises(ValueError, match="one value for each of the 2")
        with expected_error:
            sample_values(model, proposal, init={"x": [0, second_mean]}, route=route)


@ignore_convergence_warnings
def test_a_proposal_that_differs_from_the_stored_one_is_rejected():
    def make_sampler(draw=draw_step, log_q=compute_step_log_q):
        return MetropolisHastings(Proposal(draw, log_q, compile=False))

    idata = mcmc.sample(NORMAL_MODEL, sampler=make_sampler(), tune=50, draws=100, seed=1)
    different_draw = make_sampler(draw=lambda x, rng: x + 1.1 * rng.standard_normal(2))
    different_log_q = make_sampler(log_q=lambda y, x: y[0])
    for other in (different_draw, different_log_q, Metropolis(RandomWalk())):
        with pytest.raises(ValueError, match=r"made the draws|were made by"):
            mcmc.convergence(idata, NORMAL_MODEL, sampler=other)


@ignore_convergence_warnings
def test_without_log_q_chains_cannot_meet_and_there_is_no_burn_in():
    sampler = Metropolis(Proposal(draw_step, symmetric=True, compile=False))
    idata = mcmc.sample(NORMAL_MODEL, sampler=sampler, tune=50, draws=200, seed=1)
    assert mcmc.convergence(idata, NORMAL_MODEL, sampler=sampler, max_steps=100, seed=1).burn_in is None


@pytest.mark.parametrize(
    "model, proposal_distribution, expected_distribution",
    [
        (GAMMA_MODEL, scipy.stats.t(4, 2, 2), scipy.stats.gamma(3)),
        (
            mcmc.Model(lambda k: -0.7 * k, {"k": mcmc.integer(0, np.inf)}),
            scipy.stats.planck(0.4),
            scipy.stats.planck(0.7),
        ),
    ],
    ids=["continuous", "discrete"],
)
def test_a_given_distribution_applies_to_the_constrained_values(model, proposal_distribution, expected_distribution):
    values = sample_values(model, Independence(proposal_distribution), tune=20, draws=500, chains=8)
    for quantile in expected_distribution.ppf([0.1, 0.6, 0.9]):
        assert compute_z_score(values <= quantile, expected_distribution.cdf(quantile)) < MAX_Z_SCORE


@ignore_convergence_warnings
def test_a_log_q_that_is_not_the_density_gets_no_burn_in():
    sampler = Metropolis(Proposal(draw_step, lambda y, x: 0.0, symmetric=True, compile=False))
    idata = mcmc.sample(NORMAL_MODEL, sampler=sampler, tune=50, draws=200, seed=1)
    report = mcmc.convergence(idata, NORMAL_MODEL, sampler=sampler, seed=1)
    assert report.burn_in is None
    assert "is not the log density of its draw" in " ".join(repr(report).split())


@pytest.mark.parametrize(
    "construct, exception_type, message",
    [
        (lambda: Proposal(draw_step), ValueError, "give log_q, or declare symmetric"),
        (lambda: Proposal(1.0, symmetric=True), TypeError, "must be functions"),
        (lambda: Proposal(draw_step, True), TypeError, "must be functions"),
        (lambda: Proposal(draw_step, symmetric="no"), TypeError, "True or False"),
        (lambda: Metropolis(Proposal(draw_step, compute_step_log_q)), ValueError, "needs a symmetric proposal"),
        (lambda: Metropolis(Cycle([RandomWalk(), Barker()])), ValueError, "needs a symmetric proposal"),
        (lambda: Metropolis(Independence()), ValueError, "needs a symmetric proposal"),
        (lambda: MetropolisHastings(draw_step), TypeError, "takes a proposal"),
        (lambda: Cycle([]), TypeError, "list of proposals"),
        (lambda: Cycle([RandomWalk]), TypeError, "list of proposals"),
        (lambda: Mixture([RandomWalk()], [1, 2]), ValueError, "one positive number for each"),
        (lambda: Mixture([RandomWalk(), Barker()], [1, 0]), ValueError, "one positive number for each"),
        (lambda: RandomWalk(scale=0), ValueError, "positive"),
        (lambda: RandomWalk(steps="cauchy"), ValueError, "steps must be one of"),
        (lambda: RandomWalk(cov=[[1, 2], [2, 1]]), ValueError, "positive"),
        (lambda: Langevin(1.5), ValueError, "target_accept"),
        (lambda: Independence("normal"), TypeError, "SciPy distribution"),
    ],
)
def test_invalid_arguments_are_rejected(construct, exception_type, message):
    with pytest.raises(exception_type, match=message):
        construct()


@pytest.mark.parametrize(
    "proposal, message",
    [
        (RandomWalk(), "never changes k.*IntegerWalk"),
        (Cycle([RandomWalk(on="a"), IntegerWalk()]), "never changes s"),
        (RandomWalk(on="b"), "on names 'b'"),
        (RandomWalk(on="k"), "cannot change k, which is an integer"),
        (IntegerWalk(on="s"), "cannot change s, which is continuous"),
        (Cycle([RandomWalk(scale=[1, 2]), IntegerWalk()]), "scales for 2 coordinates, and changes 3"),
        (make_python_proposal(lambda x, rng: x[:2]), "one value for each of the 4"),
        (make_python_proposal(lambda x, rng: None), "one value for each of the 4"),
        (make_python_proposal(draw_step), "must return integers"),
        (make_python_proposal(lambda x, rng: x, lambda y, x: y), "sum its terms"),
        (make_python_proposal(lambda x, rng, fit: x, learn=lambda draws: draws), "always in one shape"),
        (make_python_proposal(lambda x, rng, fit: x, learn=lambda draws: np.nan), "finite numbers"),
    ],
)
def test_a_proposal_that_does_not_match_the_model_is_rejected(proposal, message):
    with pytest.raises(ValueError, match=message):
        sample_values(make_small_model(MIXED), proposal)


@pytest.mark.parametrize("proposal", [Langevin(), Barker(), Mixture([RandomWalk(), Hamiltonian()])], ids=repr)
def test_a_missing_gradient_is_reported(proposal):
    with pytest.raises(ValueError, match="needs a gradient"):
        sample_values(NORMAL_MODEL, proposal, route="python")
