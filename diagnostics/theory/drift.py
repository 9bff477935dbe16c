"""Bounds from a drift condition and a minorization on a small set, and the limits of such bounds."""

import math
from collections.abc import Callable
from typing import NamedTuple

from diagnostics.theory.bound import Bound, compute_decay, find_minimizer, log1m, require_hypothesis, validate_counts

Epsilon = float | Callable[[float], float]

_PEAK_TOLERANCE = 1e-9
_MIN_EPSILON = 1e-300
_INFEASIBLE_COST = 1e9
"""The objective at a level whose minorization constant is below `_MIN_EPSILON`."""
_LOG_LEVEL_RANGE = (-12, 6)
"""The search range for the log of a level's relative excess over its minimum."""


class Drift(NamedTuple):
    """PV <= `rate` V + `b` on a set C, and PV <= `rate` V outside it, for a function V of at least 1.

    Attributes
    ----------
    least_outside
        The minimum of V outside C.
    """

    rate: float
    b: float
    least_outside: float

    def check(self, theorem: str) -> None:
        """Raise `HypothesisError`, naming `theorem`, unless the constants are valid."""
        require_hypothesis(0 < self.rate < 1, theorem, f"a drift rate between 0 and 1, not {self.rate:.6g}")
        require_hypothesis(
            0 <= self.b < math.inf and self.least_outside >= 1, theorem, "a finite non-negative b, and V of at least 1"
        )

    def mean_bound(self, mass: float = 1.0) -> float:
        """A bound on the stationary mean of V, if C has at most this stationary `mass`."""
        self.check("The bound on the mean")
        return self.b * mass / (1 - self.rate)

    def bivariate_rate(self) -> float:
        """The rate at which (V(x) + V(y)) / 2 drifts unless both are in C (Roberts and Rosenthal 2004)."""
        self.check("The bivariate drift")
        min_outside = self.b / (1 - self.rate) - 1
        require_hypothesis(
            self.least_outside > min_outside, "The bivariate drift", f"V above {min_outside:.6g} outside C: enlarge C"
        )
        return self.rate + self.b / (self.least_outside + 1)

    def enlarged(self, level: float) -> tuple[int, float]:
        """With a small C, the set where V <= `level` is petite: the extra steps, and the factor on its constant."""
        self.check("Enlarging the small set")
        require_hypothesis(level >= 1, "Enlarging the small set", "a level of at least 1")
        steps = math.floor(math.log(level) / -math.log(self.rate)) + 1
        return steps, 1 - self.rate**steps * level


def _check_epsilon(epsilon: float, theorem: str) -> None:
    require_hypothesis(0 < epsilon <= 1, theorem, f"a minorization constant epsilon in (0, 1], not {epsilon:.6g}")


def roberts_rosenthal_bound(drift: Drift, epsilon: float, *, peak: float, start: float, steps: int = 1) -> Bound:
    """Theorem 12 of Roberts and Rosenthal (2004), with the best number of coupling attempts for each k.

    Parameters
    ----------
    drift
        The drift of V towards C.
    epsilon, steps
        The minorization of the kernel's power `steps` on the same C, by a distribution nu.
    peak
        The greatest mean of V after `steps` steps from C, minus epsilon nu(V). Taking nu(V) as 1 is safe.
    start
        The average of V at the start and its stationary mean, for which `drift.mean_bound()` is a valid substitute.
    """
    name = "Roberts and Rosenthal's bound"
    _check_epsilon(epsilon, name)
    require_hypothesis(start >= 1 and peak >= (1 - epsilon) * (1 - _PEAK_TOLERANCE), name, "V of at least 1")
    steps = validate_counts(steps, 1)
    log_alpha = -math.log(drift.bivariate_rate())
    log_failure = log1m(epsilon)
    log_b = max(0.0, steps * log_alpha + math.log(peak)) if epsilon < 1 else 0.0

    def evaluate_bound(k: int) -> float:
        log_rest = math.log(start) - (k - steps + 1) * log_alpha - log_b
        best = (math.log(-log_failure / log_b) - log_rest) / (log_b - log_failure) if log_b else k
        attempts = {min(max(rounded(best), 1), max(k, 1)) for rounded in (math.floor, math.ceil)}
        return (
            min(compute_decay(log_failure, j) + compute_decay(log_rest + j * log_b, 1) for j in attempts)
            if k
            else math.inf
        )

    # An attempt takes a step, so the first term can fall no faster than the failure probability per step.
    log_rate = max(log_failure * log_alpha / (log_b - log_failure), log_failure) if epsilon < 1 else -log_alpha
    constants = {"epsilon": epsilon, "steps": steps, "alpha": math.exp(log_alpha), "B": compute_decay(log_b, 1)}
    return Bound(
        name,
        "total variation",
        log_rate,
        evaluate_bound,
        constants,
        ("the drift, and the minorization on the same set",),
    )


def rosenthal_bound(
    rate: float, b: float, epsilon: Epsilon, *, start: float, level: float | None = None, r: float | None = None
) -> Bound:
    """Theorem 12 of Rosenthal (1995).

    Parameters
    ----------
    rate, b
        PV <= rate V + b everywhere, for a non-negative function V.
    epsilon
        The one-step minorization constant on the set where V <= `level`, or a function that gives it for any level.
    start
        The mean of V at the start.
    level
        It must exceed 2 b / (1 - rate). If `epsilon` is a function, it is by default the level of the best rate.
    r
        The theorem's free parameter in (0, 1). By default the best for each number of steps.
    """
    name = "Rosenthal's bound"
    require_hypothesis(
        0 <= rate < 1 and 0 <= b < math.inf, name, f"a drift rate in [0, 1) and a finite b, not {rate:.6g} and {b:.6g}"
    )
    require_hypothesis(start >= 0 and (r is None or 0 < r < 1), name, "a non-negative V, and r in (0, 1)")
    min_level = 2 * b / (1 - rate)
    if callable(epsilon):
        compute_epsilon = epsilon

        def compute_cost(t: float) -> float:
            trial_level = min_level + (1 + min_level) * math.exp(t)
            trial_epsilon = compute_epsilon(trial_level)
            if not trial_epsilon > _MIN_EPSILON:
                return _INFEASIBLE_COST
            log_rate = rosenthal_bound(rate, b, trial_epsilon, start=0, level=trial_level).log_rate
            assert log_rate is not None
            return -math.log(-log_rate)

        if level is None:
            level = min_level + (1 + min_level) * math.exp(find_minimizer(compute_cost, *_LOG_LEVEL_RANGE))
        epsilon = compute_epsilon(level)
    require_hypothesis(
        level is not None and level > min_level, name, f"a level above 2 b / (1 - rate) = {min_level:.6g}"
    )
    _check_epsilon(epsilon, name)
    assert level is not None
    log_a = math.log((1 + 2 * b + rate * level) / (1 + level))
    log_growth = math.log1p(2 * (rate * level + b))
    log_failure = log1m(epsilon)
    log_factor = math.log1p(b / (1 - rate) + start)
    balanced_r = -log_a / (log_growth - log_a - log_failure)

    def evaluate_bound(k: int, r: float | None = r) -> float:
        if epsilon == 1 and r is None:
            return compute_decay(log_factor + k * log_a, 1) if k else math.inf
        if r is None:  # where the derivatives of the two terms cancel, and so their ratio is known
            slope = log_growth - log_a
            r = (math.log(-log_failure / slope) - log_factor - k * log_a) / (max(k, 1) * (slope - log_failure))
            if k and 0 < r < 1:
                return compute_decay(log_failure, r * k) * (1 - log_failure / slope)
            r = min(max(r, 0), 1)
        return compute_decay(log_failure, r * k) + compute_decay(log_factor + k * (log_a + r * (log_growth - log_a)), 1)

    if r is None:
        log_rate = balanced_r * log_failure if epsilon < 1 else log_a
    else:
        log_rate = max(r * log_failure, log_a + r * (log_growth - log_a))
    constants = {
        "epsilon": epsilon,
        "level": level,
        "a": math.exp(log_a),
        "A": math.exp(log_growth),
        "r": r or balanced_r,
    }
    return Bound(
        name,
        "total variation",
        log_rate,
        evaluate_bound,
        constants,
        ("the drift, and the minorization on its level set",),
    )


def _compute_attempt_length(rate: float, peak: float, epsilon: float, theorem: str) -> float:
    require_hypothesis(
        0 < rate < 1 and 1 <= peak < math.inf,
        theorem,
        f"a drift rate in (0, 1) and K >= 1, not {rate:.6g} and {peak:.6g}",
    )
    _check_epsilon(epsilon, theorem)
    return 1 + (math.log(peak - epsilon) - log1m(epsilon)) / -math.log(rate) if epsilon < 1 else 1.0


def baxendale_bound(rate: float, peak: float, epsilon: float) -> Bound:
    """Baxendale's (2005) rate for a reversible, non-negative definite chain. It has no constant, and so no curve.

    Parameters
    ----------
    rate, peak
        PV <= rate V outside a set C and PV <= peak on it, for a function V of at least 1.
    epsilon
        The one-step minorization constant on C, by a distribution that gives C some mass.
    """
    length = _compute_attempt_length(rate, peak, epsilon, "Baxendale's bound")
    return Bound(
        "Baxendale's bound",
        "total variation",
        max(math.log(rate), log1m(epsilon) / length),
        None,
        {"epsilon": epsilon, "K": peak, "alpha": length},
        ("the drift and the minorization", "that the chain is reversible and non-negative definite"),
    )


def rosenthal_floor(epsilon: float) -> Bound:
    """No bound from the constants of `rosenthal_bound` alone can have a better rate (Qin and Hobert 2021)."""
    _check_epsilon(epsilon, "The floor")
    return make_floor_bound("Rosenthal's", log1m(epsilon))


def baxendale_floor(rate: float, peak: float, epsilon: float) -> Bound:
    """No bound from the constants of `baxendale_bound` alone can have a better rate (Qin and Hobert 2021)."""
    length = math.floor(_compute_attempt_length(rate, peak, epsilon, "The floor"))
    return make_floor_bound("Baxendale's", max(math.log(rate), log1m(epsilon) / length))


def make_floor_bound(theorem: str, log_rate: float) -> Bound:
    """Wrap `log_rate` as a lower limit on the rate of any bound from the constants of `theorem`."""
    return Bound(
        f"Qin and Hobert's floor for {theorem} constants", "the rate of any bound, not of the chain", log_rate, None
    )
