"""The text and the attributes that describe a run's failures."""

import pytest

from mcmc.monitoring.failures import Failure, FailureKind, Outcome, make_incomplete_outcome
from mcmc.monitoring.messages import format_attrs, read_bias_warnings
from mcmc.storage.records import StopReason

HIGH_RHAT = Failure(FailureKind.HIGH_RHAT, "x[{0}]", {"rhat": 1.5}, growth_factor=2)
LOW_ESS = Failure(FailureKind.LOW_ESS, "y", {"ess": 20, "min_ess": 400}, growth_factor=25)
OVERFLOW = Failure(FailureKind.OVERFLOW, "z", rules_out_bound=True)


def test_a_run_without_failures_has_passed():
    attrs = format_attrs(Outcome(StopReason.CHECKS, [], is_noisy=True))
    assert attrs == {"stopped_by": "checks", "complete": 1, "flaws": "", "verdict": "passed"}
    assert type(attrs["stopped_by"]) is str  # netCDF cannot store an enum
    assert read_bias_warnings(attrs) == []


def test_only_failures_that_rule_out_a_bound_are_bias_warnings():
    attrs = format_attrs(Outcome(StopReason.LIMIT, [HIGH_RHAT, OVERFLOW]))
    rhat_line, overflow_line = attrs["verdict"].splitlines()
    assert rhat_line.startswith("The chains disagree about x[{0}] (R-hat 1.5).")
    assert read_bias_warnings(attrs) == [overflow_line]


@pytest.mark.parametrize("is_noisy", [False, True])
def test_advice_for_poor_mixing_depends_on_noise(is_noisy):
    text = format_attrs(Outcome(StopReason.DRAWS, [HIGH_RHAT, LOW_ESS], is_noisy))["verdict"]
    assert text.count("not repeatable") == is_noisy
    assert ("Tempering" in text) == ("reparameterise" in text) == (not is_noisy)


@pytest.mark.parametrize(
    "arguments, expected",
    [
        ((StopReason.INTERRUPT, None), "Ctrl-C ended it in warm-up"),
        ((StopReason.MAX_TIME, 0), "max_time ended it after 0 draws"),
        ((StopReason.RUNNING, 7), "it was last saved after 7 draws"),
        ((StopReason.ERROR, 7, "KeyError"), "KeyError ended it after 7 draws"),
    ],
)
def test_an_incomplete_run_reports_its_cause(arguments, expected):
    attrs = format_attrs(make_incomplete_outcome(*arguments))
    assert attrs["complete"] == 0
    assert expected in attrs["verdict"]
