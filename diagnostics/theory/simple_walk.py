"""The simple random walk on all the integers."""

import math
from dataclasses import dataclass

from diagnostics.theory.bound import validate_counts


@dataclass(frozen=True)
class SimpleWalk:
    """The walk from 0 that steps up with probability `p`, and otherwise down. It has period 2."""

    p: float = 0.5

    def __post_init__(self) -> None:
        if not 0 < self.p < 1:
            raise ValueError(f"p must lie between 0 and 1, got {self.p!r}")

    @property
    def is_recurrent(self) -> bool:
        """Whether the walk is null recurrent: it returns with probability 1, after an infinite mean time."""
        return self.p == 0.5

    def probability(self, state: int, steps: int) -> float:
        """The probability of being at `state` after `steps` steps."""
        from scipy.stats import binom

        return float(binom.pmf((validate_counts(steps) + state) / 2, steps, self.p))

    def first_passage(self, state: int, steps: int) -> float:
        """The probability that `state` is first reached, or for 0 first revisited, at exactly `steps` steps."""
        first_visit_fraction = abs(state) / validate_counts(steps, 1) if state else 1 / max(steps - 1, 1)
        return self.probability(state, steps) * first_visit_fraction

    def hitting_probability(self, state: int) -> float:
        """The probability of ever reaching `state`, or for 0 of ever returning."""
        if not state:
            return 1 - abs(2 * self.p - 1)
        return math.exp(min(0, state * math.log(self.p / (1 - self.p))))

    def mean_hitting_time(self, state: int) -> float:
        """The mean time to reach `state`, which is infinite unless the walk drifts towards it."""
        return state / (2 * self.p - 1) if state * (2 * self.p - 1) > 0 else math.inf

    def expected_visits(self, state: int) -> float:
        """The expected number of visits to `state` after time 0."""
        return math.inf if self.is_recurrent else self.hitting_probability(state) / abs(2 * self.p - 1)
