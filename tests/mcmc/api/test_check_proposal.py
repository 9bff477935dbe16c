"""`check_proposal` passes correct proposals, and reports the cause for incorrect ones."""

import numpy as np
import pytest
import scipy.stats

import mcmc
from mcmc import Proposal, check_proposal
from mcmc.api.proposal_report import Check, ProposalReport
from mcmc.api.proposal_test_case import ProposalTestCase
from samplers.analysis.proposal_tests import find_density_mismatch, list_testers
from samplers.proposals import barker, custom, independence, integer_walk
from tests.support.helpers import load_mutant
from tests.support.proposal_cases import (
    INTEGER,
    POSITIVE,
    PROPOSAL_CASES,
    REAL,
    compute_poisson_log_q,
    compute_scaled_log_q,
    compute_step_log_q,
    draw_poisson,
    draw_scaled,
    draw_step,
    make_python_proposal,
)


def step_one_coordinate(x, rng):
    x[rng.integers(len(x))] += 2 * rng.normal()
    return x


def step_with_varying_scale(x, rng):
    return x + (0.5 + np.abs(x)) * rng.normal(size=len(x))


def redraw_until_positive(x, rng):
    while True:
        y = draw_step(x, rng)
        if np.all(y > 0):
            return y


def step_on_logit_scale(x, rng):
    return 1 / (1 + (1 / x - 1) * np.exp(rng.normal(size=len(x))))


def compute_logit_log_q(y, x):
    return np.sum(-0.5 * np.log((1 / y - 1) / (1 / x - 1)) ** 2 - np.log(y * (1 - y)))


def make_symmetric_proposal(draw, log_q):
    return Proposal(draw, log_q, symmetric=True, compile=False)


INCORRECT_CORRECTIONS = {
    "removed": (make_python_proposal(draw_scaled), POSITIVE, "symmetry"),
    "reversed": (make_python_proposal(draw_scaled, lambda y, x: compute_scaled_log_q(x, y)), POSITIVE, "correction"),
    "no Jacobian": (
        make_python_proposal(draw_scaled, lambda y, x: compute_scaled_log_q(y, x) + np.log(y).sum()),
        POSITIVE,
        "correction",
    ),
    "no normaliser": (
        make_python_proposal(step_with_varying_scale, lambda y, x: compute_step_log_q((y - x) / (0.5 + np.abs(x)), 0)),
        REAL,
        "correction",
    ),
    "redrawn": (make_python_proposal(redraw_until_positive), POSITIVE, "symmetry"),
    "clipped": (make_python_proposal(lambda x, rng: np.clip(x + rng.integers(-2, 3, 2), 0, 9)), INTEGER, "symmetry"),
    "reversed integers": (
        make_python_proposal(draw_poisson, lambda y, x: compute_poisson_log_q(x, y)),
        INTEGER,
        "correction",
    ),
    "slight drift": (make_python_proposal(lambda x, rng: draw_step(x, rng) + 0.1), REAL, "symmetry"),
}


@pytest.mark.parametrize("proposal, params, question", INCORRECT_CORRECTIONS.values(), ids=INCORRECT_CORRECTIONS)
def test_an_incorrect_correction_fails(proposal, params, question):
    report = check_proposal(proposal, params, seed=1)
    assert not report
    assert not report.passed
    assert question in report.failed
    assert f"{question}: FAILED" in repr(report)
    assert "the draws would be wrong" in repr(report)


def redraw_within_fifty(x, rng):
    while True:
        y = x + rng.normal(size=len(x))
        if np.all(np.abs(y) <= 50):
            return y


def check_symmetry(draw, declaration):
    case = ProposalTestCase(make_python_proposal(draw), {"a": declaration}, "skewed", np.random.default_rng(1))
    return ProposalReport(list(case.check_user_proposals()), {"skewed": 1.0}, {})


@pytest.mark.parametrize(
    "draw, declaration",
    [
        (lambda x, rng: x * np.exp(0.06 * rng.normal()), mcmc.positive()),
        (lambda x, rng: x + 0.1 * np.sqrt(1 + x * x) * rng.normal(), mcmc.real()),
        (lambda x, rng: np.maximum(x + 0.5 * rng.normal(), -3.5), mcmc.real()),
        (lambda x, rng: x + 0.1 * (rng.exponential() - np.log(2)), mcmc.real()),
    ],
    ids=["multiplicative", "state-dependent scale", "clipped in the tail", "skewed with median 0"],
)
def test_slight_asymmetry_fails(draw, declaration):
    assert check_symmetry(draw, declaration).failed == ["symmetry"]


@pytest.mark.parametrize(
    "draw, declaration",
    [
        (lambda x, rng: x * np.exp(0.001 * rng.normal()), mcmc.positive()),
        (lambda x, rng: np.minimum(x + rng.normal(), 1000), mcmc.real()),
        (redraw_within_fifty, mcmc.real()),
        (lambda x, rng: np.abs(x + rng.normal()), mcmc.positive()),
    ],
    ids=["short multiplicative", "distant clip", "distant redraw", "reflection"],
)
def test_state_dependent_steps_are_never_reported_as_symmetric(draw, declaration, monkeypatch):
    monkeypatch.setattr("mcmc.api.proposal_test_case.EXTENDED_DRAW_COUNT", 20_000)
    report = check_symmetry(draw, declaration)
    assert report.passed
    assert report.inconclusive == ["symmetry"]
    assert "symmetry: unverified" in repr(report)
    assert "symmetry: ok" not in repr(report)


@pytest.mark.parametrize("declaration", [mcmc.real(2), mcmc.positive(2), mcmc.interval(0, 1, 2)])
def test_additive_steps_are_reported_as_symmetric(declaration):
    assert "symmetry: ok" in repr(check_symmetry(draw_step, declaration))


def test_a_reversed_correction_fails_when_compiled_with_inferred_params():
    def compute_reversed_log_q(y, x):
        return np.sum(-np.log(x) - 0.5 * (np.log(y / x) / 0.8) ** 2)

    assert {"correction", "invariance"} <= set(
        check_proposal(Proposal(draw_scaled, compute_reversed_log_q), seed=1).failed
    )


@pytest.mark.parametrize(
    "module, case_name, original, replacement",
    [
        (barker, "barker", " - softplus(-z * gradient)", ""),
        (barker, "barker", "_compute_log_q(-z[i], gradient[i])", "_compute_log_q(z[i], gradient[i])"),
        (independence, "fitted independence", "dim, block.current.x)", "dim, block.proposed.x)"),
        (integer_walk, "integer walk", "block.noise[SIGN] < 0.5", "block.noise[SIGN] < 0.52"),
        (custom, "python", "proposed.auxiliary[0] = -_transform(", "proposed.auxiliary[0] = 0 * _transform("),
    ],
    ids=["removed", "reversed", "independence", "asymmetric", "no Jacobian"],
)
def test_a_mutated_built_in_proposal_fails(module, case_name, original, replacement, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "propose", load_mutant(module, original, replacement, tmp_path).propose)
    assert "invariance" in check_proposal(*PROPOSAL_CASES[case_name], seed=1).failed


INCORRECT_DENSITIES = {
    "constant": (make_symmetric_proposal(draw_step, lambda y, x: 0.0), REAL),
    "one coordinate": (make_symmetric_proposal(step_one_coordinate, lambda y, x: compute_step_log_q(y, x) / 4), REAL),
    "no symmetric term": (make_python_proposal(draw_scaled, lambda y, x: -np.log(y).sum()), POSITIVE),
    "too narrow": (make_symmetric_proposal(draw_step, lambda y, x: 2 * compute_step_log_q(y, x)), REAL),
    "40 dimensions": (
        make_symmetric_proposal(lambda x, rng: (x + draw_step(x, rng)) / 2, lambda y, x: 0),
        {"a": mcmc.real(40)},
    ),
}


def find_mismatch(proposal, params):
    case = ProposalTestCase(proposal, params, "skewed", np.random.default_rng(1)).run_warm_up()
    return find_density_mismatch(case.builder, case.tuning, case.builder.space.starts, 1)


@pytest.mark.parametrize("proposal, params", INCORRECT_DENSITIES.values(), ids=INCORRECT_DENSITIES)
def test_a_log_q_that_invalidates_the_coupling_is_detected(proposal, params):
    assert "is not the log density of its draw" in find_mismatch(proposal, params)


@pytest.mark.parametrize("name", ["constant", "one coordinate", "no symmetric term"])
def test_a_log_q_with_the_correct_ratio_is_reported_as_valid_for_sampling(name):
    report = check_proposal(*INCORRECT_DENSITIES[name], seed=1)
    assert report.failed == ["density"]
    assert "only the bounds" in repr(report)


@pytest.mark.parametrize("case_name", ["walk", "python", "python integers", "given independence"])
def test_a_correct_log_q_has_no_mismatch(case_name):
    assert find_mismatch(*PROPOSAL_CASES[case_name]) is None


def test_p_values_of_a_correct_proposal_are_not_too_small():
    rng = np.random.default_rng(1)
    case = ProposalTestCase(make_python_proposal(draw_scaled, compute_scaled_log_q), POSITIVE, "correlated", rng)
    (tester,) = list_testers(case.builder, case.tuning)
    built_in = ProposalTestCase(*PROPOSAL_CASES["cycle"], "correlated", rng).run_warm_up()
    built_in.budget = built_in.budget._replace(total_steps=5000)
    for compute_p_value in (
        lambda: tester.compute_density_p_value(case.distribution.draw_points(20, rng), rng, draws_per_pair=20),
        lambda: tester.compute_correction_p_value(case.distribution.draw_points(200, rng), rng),
        lambda: built_in.check_invariance()[0],
    ):
        assert sum(compute_p_value() < 0.1 for _ in range(100)) <= scipy.stats.binom.ppf(1 - 1e-4, 100, 0.1)


@pytest.mark.parametrize(
    "proposal",
    [
        mcmc.RandomWalk(scale=1e-4),
        mcmc.RandomWalk(scale=[1, 1e-4]),
        mcmc.RandomWalk(scale=1e4),
        make_python_proposal(lambda x, rng: x),
    ],
    ids=["short steps", "one slow coordinate", "long steps", "no steps"],
)
def test_a_kernel_that_hardly_moves_does_not_pass(proposal):
    report = check_proposal(proposal, REAL, seed=1)
    assert report.failed == ["movement"]
    assert "hardly moves" in repr(report)


@pytest.mark.parametrize(
    "proposal",
    [
        *(
            PROPOSAL_CASES[case_name][0]
            for case_name in ["walk", "hamiltonian", "barker", "fixed covariance", "integer walk", "mixture"]
        ),
        mcmc.Cycle([mcmc.RandomWalk(on=[0, 2]), mcmc.IntegerWalk(on=1), mcmc.Langevin(on="tau")]),
        make_python_proposal(draw_scaled, compute_scaled_log_q, on="tau"),
        make_python_proposal(step_on_logit_scale, compute_logit_log_q),
        make_python_proposal(draw_poisson, compute_poisson_log_q),
        make_python_proposal(lambda x, rng: x + rng.normal(size=2)),
    ],
    ids=repr,
)
def test_targets_are_chosen_to_suit_the_proposal(proposal):
    report = check_proposal(proposal, seed=1)
    assert report and list(report.movement) == ["skewed", "correlated", "bounded"], report


def test_parameters_that_the_proposal_does_not_update_may_be_declared():
    params = {"k": mcmc.integer(-np.inf, np.inf), "b": mcmc.integer(0, 1, (2, 2)), "top": mcmc.interval(-np.inf, 3)}
    assert check_proposal(make_python_proposal(draw_scaled, compute_scaled_log_q, on="s"), params | POSITIVE, seed=1)


def test_one_seed_gives_one_report():
    first, repeated, other = (check_proposal(mcmc.RandomWalk(), REAL, seed=seed) for seed in (1, 1, 2))
    assert first == repeated != other


@pytest.mark.parametrize(
    "arguments, error_type, message",
    [
        ((draw_step,), TypeError, "takes a proposal"),
        ((mcmc.RandomWalk(), {"a": 3}), TypeError, "must be declared"),
        ((mcmc.RandomWalk(on="b"), REAL), ValueError, "on names 'b'"),
        ((mcmc.RandomWalk(scale=np.ones(7)),), ValueError, "give params"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, error_type, message):
    with pytest.raises(error_type, match=message):
        check_proposal(*arguments)


@pytest.mark.parametrize("question", ["symmetry", "correction"])
def test_failed_invariance_leaves_the_hastings_ratio_unverified(question):
    report = ProposalReport([Check(question, "skewed", 0.5), Check("invariance", "skewed", 1e-9)], {"skewed": 1.0}, {})
    assert f"{question}: unverified" in repr(report)
    assert ": ok" not in repr(report)
