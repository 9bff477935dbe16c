"""Test whether a user-defined `draw` agrees with its `log_q`, or with its declared symmetry.

Both tests consider two ways in which a draw could have been generated. A correct `log_q` gives the exact probability of
each, whatever constants it omits. The p-values come from Bennett's inequality, so they are conservative.
"""

import math
from typing import Any

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

from samplers.proposals.custom import BoundProposal
from samplers.proposals.kernel_builder import KernelBuilder, Tuning

PAIR_COUNT = 12
DRAWS_PER_PAIR = 200
FALSE_POSITIVE_RATE = 1e-6
"""The maximum probability that `find_density_mismatch` reports a correct proposal."""
TAIL_PROBABILITIES = (0.1, 0.01)
STEP_COMPARISON_COUNT = 100
DISTANCE_FACTORS = (1, 3, 10, 100, 10_000)
"""Steps are compared this many times further from 0 than the draws of the test targets, to find a distant bound."""
STEP_TOLERANCE = 1e-12
"""Relative to the coordinates. It covers the rounding of x + step - x."""
MAX_GENERATOR_CALLS = 100_000
_MIN_VARIANCE = 1e-300
"""Avoids the logarithm of zero."""


class ProposalTester:
    """One user-defined move with its frozen settings, called as Python on constrained values."""

    def __init__(
        self, builder: KernelBuilder, bound: BoundProposal, coordinates: np.ndarray, settings: np.ndarray
    ) -> None:
        self.user = bound.user_proposal
        self.bound = bound
        self.coordinates = coordinates
        self.space = builder.space
        self._extra_args = (settings.reshape(bound.settings_shape or -1),) if bound.user_proposal.learn else ()

    def constrain_points(self, x: np.ndarray) -> np.ndarray:
        """Return the constrained values of this move's coordinates, for each unconstrained row of `x`."""
        return self.bound.constrain(x[:, self.coordinates])

    def draw_proposals(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw one proposal from each row of `x`."""
        with np.errstate(all="ignore"):
            return np.array([np.ravel(self.user.draw(row.copy(), rng, *self._extra_args)) for row in x], float)

    def compute_log_q(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Evaluate `log_q` on each pair of rows, with NaN where it is undefined."""
        assert self.user.log_q is not None
        log_q = np.full(len(x), np.nan)
        with np.errstate(all="ignore"):
            for row in range(len(x)):
                try:
                    log_q[row] = np.asarray(self.user.log_q(y[row].copy(), x[row].copy(), *self._extra_args)).item()
                except ValueError, ArithmeticError:  # such as math.log beyond a bound, which is NaN in compiled code
                    continue
        return log_q

    def compute_density_p_value(
        self, x: np.ndarray, rng: np.random.Generator, draws_per_pair: int = DRAWS_PER_PAIR
    ) -> float:
        """Draw y from a or b, near unconstrained rows of `x`. The log odds of a are log_q(y, a) - log_q(y, b)."""
        pair_index = np.arange(PAIR_COUNT).repeat(draws_per_pair)
        a, b = (points[pair_index] for points in self._choose_pairs(self.constrain_points(x), rng))
        is_from_a = rng.random(len(pair_index)) < 0.5
        y = self.draw_proposals(np.where(is_from_a[:, None], a, b), rng)
        log_q_a = self.compute_log_q(y, a)
        log_q_b = self.compute_log_q(y, b)
        with np.errstate(all="ignore"):
            log_odds = np.where(log_q_a == log_q_b, 0, log_q_a - log_q_b)
        is_valid = ~np.isnan(log_odds) & np.isfinite(y).all(axis=1)  # the coupling never shares other proposals
        if not is_valid.any():
            return 1.0
        features = _compute_density_features(*(array[is_valid] for array in (a, b, y, log_odds, pair_index)))
        sign = np.where(is_from_a[is_valid], 1, -1)
        return _compute_p_value(sign * log_odds[is_valid], sign[:, None] * features)

    def _choose_pairs(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return points a step apart, closer ones whose proposals overlap in any dimension, and independent ones."""
        a, independent = points[rng.integers(len(points), size=(2, PAIR_COUNT))]
        proposed = self.draw_proposals(a, rng)
        proposed = np.where(self.bound.is_in_support(proposed)[:, None], proposed, independent)
        near = a + (proposed - a) * min(0.5, a.shape[1] ** -0.5)
        is_integer = self.space.is_integer[self.coordinates]
        near[:, is_integer] = np.floor(near[:, is_integer] + rng.random(near[:, is_integer].shape))
        choices = [proposed, near, near, independent]
        return a, np.choose(np.arange(PAIR_COUNT)[:, None] % len(choices), choices)

    def compute_correction_p_value(self, x: np.ndarray, rng: np.random.Generator) -> float:
        """Propose from independent exact draws `x`. The Hastings ratio must be the odds of the reversed pair."""
        before = self.constrain_points(x)
        after = self.draw_proposals(before, rng)
        is_inside = self.bound.is_in_support(after)
        if not is_inside.any():
            return 1.0
        x, before, after = (array[is_inside] for array in (x, before, after))
        y = x.copy()
        y[:, self.coordinates] = self.bound.unconstrain(after)
        with np.errstate(all="ignore"):
            log_target_ratio = self._compute_constrained_logp(x) - self._compute_constrained_logp(y)
            if self.user.symmetric:
                log_q_ratio = np.zeros(len(x))
            else:
                log_q_ratio = self.compute_log_q(after, before) - self.compute_log_q(before, after)
            log_odds = log_target_ratio + log_q_ratio
        log_ratios = np.column_stack([log_target_ratio, log_q_ratio, log_odds])
        features = np.hstack([np.tanh(log_ratios), _compute_step_features(before, after)])
        is_valid = ~np.isnan(log_odds)
        return _compute_p_value(log_odds[is_valid], features[is_valid])

    def _compute_constrained_logp(self, x: np.ndarray) -> np.ndarray:
        """Return the target's log density without the Jacobian of this move's coordinates."""
        return self.space.target(x)[0] - self.bound.constrain_with_jacobian(x[:, self.coordinates])[0]

    def has_fixed_step_distribution(self, x: np.ndarray, rng: np.random.Generator) -> bool:
        """Whether equal random numbers give equal steps from the unconstrained rows `x` and from multiples of them."""
        x = x[:STEP_COMPARISON_COUNT, self.coordinates]
        points = np.concatenate([self.bound.constrain(x * factor) for factor in DISTANCE_FACTORS])
        references = self.bound.constrain(x)
        with np.errstate(all="ignore"):
            for point in points[self.bound.is_in_support(points)]:
                starts = np.array([point, references[rng.integers(len(references))]])
                seed = int(rng.integers(2**63))
                try:
                    ends = np.array([self.draw_proposals(start[None], _LimitedGenerator(seed))[0] for start in starts])
                except Exception:  # it fails only at some points, so it depends on the point
                    return False
                steps = ends - starts
                rounding = STEP_TOLERANCE * np.abs([starts, ends]).max(axis=(0, 1))
                if not np.all(np.abs(steps[0] - steps[1]) <= rounding):
                    return False
        return True


class _LimitedGenerator(np.random.Generator):
    """Raises after `MAX_GENERATOR_CALLS`, since a redraw loop may never end at a point far outside its bounds."""

    def __init__(self, seed: int) -> None:
        super().__init__(np.random.PCG64(seed))
        self._call_count = 0

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith("_"):
            self._call_count += 1
            if self._call_count > MAX_GENERATOR_CALLS:
                raise RuntimeError(f"draw used its rng more than {MAX_GENERATOR_CALLS} times")
        return super().__getattribute__(name)


def _compute_density_features(
    a: np.ndarray, b: np.ndarray, y: np.ndarray, log_odds: np.ndarray, pair_index: np.ndarray
) -> np.ndarray:
    """Return predictors of whether y was drawn from a or b: overall, within each pair, and for each coordinate."""
    direction = np.sign(a - b)
    offset = y - (a + b) / 2
    expected_sign = np.tanh(log_odds / 2)
    distance_ranks = _compute_ranks(np.abs(offset))
    total_distance_rank = _compute_ranks(distance_ranks.sum(axis=1))
    overall = np.column_stack(
        [
            np.ones(len(y)),
            expected_sign,
            np.sign(log_odds) * (1 - np.abs(expected_sign)),
            np.sign((direction * np.sign(offset)).sum(axis=1)),
            np.sign((y == a).sum(axis=1) - (y == b).sum(axis=1)),
            total_distance_rank,
            total_distance_rank * np.sign(log_odds),
        ]
    )
    by_pair = [overall * (pair_index == index)[:, None] for index in range(PAIR_COUNT)]
    by_coordinate = [direction * weight for weight in (1, _compute_ranks(offset), distance_ranks, np.sign(offset))]
    return np.hstack([overall, *by_pair, *by_coordinate])


def _compute_step_features(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return features of each step that change sign when it is reversed."""
    median = np.median([before, after], axis=(0, 1))
    upward = np.sign(after - before)
    outward = np.sign(np.abs(after - median) - np.abs(before - median))
    totals = np.tanh(np.column_stack([upward.sum(axis=1), outward.sum(axis=1)]) / 2)
    return np.hstack([totals, upward, outward, _compute_tail_features(before, after), _compare_ties(before, after)])


def _compute_tail_features(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the direction of each step, where its lower end, its upper end or its length is extreme."""
    step = after - before
    selections = []
    for probability in TAIL_PROBABILITIES:
        low, high = np.quantile([before, after], [probability, 1 - probability], axis=(0, 1))
        is_long = np.abs(step) >= np.quantile(np.abs(step), 1 - probability, axis=0)
        selections += [np.minimum(before, after) <= low, np.maximum(before, after) >= high, is_long]
    return np.hstack([np.sign(step) * selection for selection in selections])


def _compare_ties(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return 1 where a step ends on a repeated value, as clipping produces, and -1 where it starts on one."""
    pooled = np.vstack([before, after])
    # A coordinate that the step leaves unchanged occurs twice.
    is_tied = rankdata(pooled, "max", axis=0) - rankdata(pooled, "min", axis=0) >= 2
    return is_tied[len(before) :].astype(float) - is_tied[: len(before)]


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    """Return the ranks within each column, scaled to lie between -1 and 1."""
    return (2 * rankdata(values, axis=0) - 1) / len(values) - 1


def _compute_p_value(log_odds: np.ndarray, features: np.ndarray) -> float:
    """Test the predicted `log_odds` of the observed binary outcomes.

    `features` lie in [-1, 1], and would have the opposite sign under the other outcome.
    """
    if not len(log_odds):
        return 1.0
    probability = expit(log_odds)
    complement = expit(-log_odds)
    deviation = np.abs(complement @ features)
    variance = (probability * complement) @ features**2 + _MIN_VARIANCE
    exponent = (variance + deviation) * (np.log(variance + deviation) - np.log(variance)) - deviation
    # Half of the error rate is divided among the features' two-sided tests, and half is for one impossible outcome.
    return min(1.0, 4 * features.shape[1] * math.exp(-exponent.max()), 2 * len(log_odds) * float(probability.min()))


def list_testers(builder: KernelBuilder, tuning: Tuning) -> list[ProposalTester]:
    """Return a tester for each user-defined move of `builder`."""
    return [
        ProposalTester(builder, proposal, coordinates, move.settings)
        for (proposal, coordinates, _), move in zip(builder.move_specs, tuning.moves, strict=True)
        if isinstance(proposal, BoundProposal)
    ]


def find_density_mismatch(
    builder: KernelBuilder, tuning: Tuning, x: np.ndarray, seed: np.random.SeedSequence | int | None
) -> str | None:
    """Return a message if a user-defined `log_q` is not the density of its `draw`, which invalidates its coupling.

    `tuning` is that of one temperature level, and `x` has typical unconstrained points as rows. A term of `log_q` in y
    alone does not affect the coupling, and is not detected. Each test calls `draw` 2,400 times and `log_q` 4,800 times.
    """
    rng = np.random.default_rng(seed)
    testers = [tester for tester in list_testers(builder, tuning) if tester.user.log_q]
    for tester in testers:
        if tester.compute_density_p_value(x, rng) * len(testers) < FALSE_POSITIVE_RATE:
            return (
                f"The log_q of {tester.user!r} is not the log density of its draw. A coupling needs the full "
                "density, with the terms that cancel in the Hastings ratio; see mcmc.check_proposal."
            )
    return None
