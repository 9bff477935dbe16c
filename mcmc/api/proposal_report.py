"""The result of `check_proposal`, and its text."""

from dataclasses import dataclass
from typing import NamedTuple

FALSE_POSITIVE_RATE = 1e-3
"""The maximum probability that a correct proposal fails. It is divided equally among the tests."""
MIN_MOVEMENT = 0.2
"""With less `movement` than this, the invariance test has too little power."""

_FAILURE_CAUSES = {
    "correction": "the Hastings ratio from log_q is not that of draw, so the draws would be wrong. log_q(y, x) is the "
    "density of proposing y from x: look for swapped arguments, a missing Jacobian such as -log(y), a normalising "
    "term that depends on x, or a draw that clips or redraws at a bound",
    "symmetry": "draw is declared symmetric and is not, so the draws would be wrong. Give log_q instead; and do not "
    "clip or redraw at a bound, since the library rejects a step outside",
    "density": "log_q is not the log density of draw, so convergence cannot couple it. It may omit only terms that "
    "depend on neither point. For a draw that changes one random coordinate, use a Mixture with on=",
    "invariance": "chains that began at exact draws drifted away from the target, so the draws would be wrong",
}
_INCONCLUSIVE_SYMMETRY = (
    "the step y - x depends on x. A reflection or a swap is symmetric, but a scale that depends on x, clipping and "
    "redrawing are not, and the test misses them if the steps are short or the bound is far from its targets"
)
_INCONCLUSIVE_RATIO = "this test found no error, but invariance failed, and a wrong Hastings ratio is the usual cause"


class Check(NamedTuple):
    """The result of one test on one target."""

    question: str
    """The property tested: "correction", "symmetry", "density" or "invariance"."""
    target: str
    p_value: float
    part: str = ""
    """The repr of the user-defined proposal that was tested."""
    is_conclusive: bool = True
    """False if the test has too little power to confirm the property, so that only a failure is informative."""


@dataclass(frozen=True, repr=False)
class ProposalReport:
    """The result of `check_proposal`. It is true if the proposal passed.

    Attributes
    ----------
    checks
        Each test's `question`, `target`, `p_value` and `part`.
    movement
        For each target, how well the slowest coordinate mixed: 0 if it was constant, and about 1 if it became
        independent of its initial value.
    skipped
        The targets on which the proposal is not defined, each with the reason.
    """

    checks: list[Check]
    movement: dict[str, float]
    skipped: dict[str, str]

    @property
    def p_values(self) -> dict[str, float]:
        """For each question, the smallest p-value times the number of tests, so that one below 0.001 is a failure."""
        questions = sorted({check.question for check in self.checks})
        return {
            question: min(1.0, len(self.checks) * self._find_worst_check(question).p_value) for question in questions
        }

    @property
    def failed(self) -> list[str]:
        """The questions that the proposal failed, and "movement" if it moved too little to be tested."""
        questions = [question for question, p_value in self.p_values.items() if p_value < FALSE_POSITIVE_RATE]
        return [*questions, "movement"] if self._unmixed_targets else questions

    @property
    def inconclusive(self) -> list[str]:
        """The questions that it did not fail, but for which the tests could have missed a material error."""
        questions = {check.question for check in self.checks if not check.is_conclusive}
        if "invariance" in self.failed:
            questions |= self.p_values.keys() & {"symmetry", "correction"}
        return sorted(questions - set(self.failed))

    @property
    def passed(self) -> bool:
        return not self.failed

    @property
    def _unmixed_targets(self) -> list[str]:
        return [target for target, movement in self.movement.items() if movement < MIN_MOVEMENT]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        outcome = "passed" if self.passed else "FAILED"
        if self.passed and self.inconclusive:
            outcome += f", but {', '.join(self.inconclusive)} is unverified"
        lines = [f"The proposal {outcome}. Targets: {', '.join(self.movement)}."]
        lines += [f"  {question}: {self._format_result(question)}" for question in self.p_values]
        if self._unmixed_targets:
            lines.append(
                f"  movement: FAILED on {', '.join(self._unmixed_targets)}: some parameter hardly moves, so invariance "
                "is untested. The targets have a standard deviation of about 1 on the unconstrained scale; try steps "
                "of that size."
            )
        if self.failed == ["density"]:
            lines.append("  Sampling with it showed no error; only the bounds of convergence are affected.")
        lines += [f"  skipped the {target} target: {reason}" for target, reason in self.skipped.items()]
        return "\n".join(lines)

    def _find_worst_check(self, question: str) -> Check:
        return min((check for check in self.checks if check.question == question), key=lambda check: check.p_value)

    def _format_result(self, question: str) -> str:
        p_value = f"(p = {self.p_values[question]:.2g})"
        if question in self.inconclusive:
            reason = _INCONCLUSIVE_RATIO if "invariance" in self.failed else _INCONCLUSIVE_SYMMETRY
            return f"unverified {p_value}: {reason}."
        if question not in self.failed:
            return f"ok {p_value}"
        worst = self._find_worst_check(question)
        subject = f"for {worst.part} " if worst.part else ""
        return f"FAILED {subject}on the {worst.target} target {p_value}: {_FAILURE_CAUSES[question]}."
