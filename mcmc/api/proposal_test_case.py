"""The tests of one proposal on one target of `check_proposal`."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import binom

from mcmc.api.proposal_report import FALSE_POSITIVE_RATE, Check
from mcmc.api.proposal_test_targets import ExactDistribution
from mcmc.backends.proposal_space import make_parameter_space
from mcmc.compiler.frontend.tracing import trace
from mcmc.compiler.pipeline import compile_target
from mcmc.model.model import Model
from mcmc.model.transforms import Parameter
from samplers.analysis.proposal_tests import ProposalTester, list_testers
from samplers.kernel.draw_buffer import DrawBuffer
from samplers.proposals.base import BaseProposal
from samplers.proposals.composite import Cycle
from samplers.proposals.integer_walk import IntegerWalk
from samplers.proposals.kernel_builder import KernelBuilder
from samplers.proposals.random_walk import RandomWalk
from samplers.runtime.engine import Engine
from samplers.warmup.schedule import warm_up

_WARM_UP_CHAIN_COUNT = 16
_PROBE_DRAW_COUNT = 100
_TEST_DRAW_COUNT = 16_000
EXTENDED_DRAW_COUNT = 160_000
"""For a symmetric proposal whose steps depend on x. This detects a log Hastings ratio of standard deviation 0.04."""
_MAX_EXTENDED_VALUES = 2**19
_MAX_INVARIANCE_VALUES = 2**20
"""These two limit draws times dimensions, and so time and memory."""

_REFERENCE_DRAW_COUNT = 2000
_QUANTILES = (0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97)
"""The invariance test counts the crossings of these quantiles of the reference draws."""
_MIN_CHAIN_COUNT = 300
_PILOT_CHAIN_COUNT = 128
_FIRST_PILOT_STEPS = 4
_SUFFICIENT_MOVEMENT = 0.7
"""The steps per chain are doubled until the pilot chains have this much movement."""


class Budget(NamedTuple):
    tune: int | None
    max_steps: int
    """Per chain."""
    total_steps: int


_COMPILED_BUDGET = Budget(tune=None, max_steps=1024, total_steps=400_000)
_PYTHON_BUDGET = Budget(tune=200, max_steps=64, total_steps=8000)


class ProposalTestCase:
    """A proposal, with default walks on the coordinates that it does not update, on the target `name`."""

    def __init__(
        self, proposal: BaseProposal, params: Mapping[str, Parameter], name: str, rng: np.random.Generator
    ) -> None:
        model = Model(lambda **values: 0.0, params)
        self.name = name
        self.rng = rng
        self.distribution = ExactDistribution(model, is_correlated=name == "correlated")
        target = compile_target(*trace(self.distribution.compute_log_density, model.dim), proposal.needs_gradient)
        space = make_parameter_space(model, target, self.distribution.draw_points(_WARM_UP_CHAIN_COUNT, rng))
        self.target = space.target
        updated = np.concatenate([move.coordinates for move in proposal.list_moves(space)])
        walks = _make_default_walks(model, np.setdiff1d(np.arange(model.dim), updated))
        self.builder = KernelBuilder(Cycle([proposal, *walks]), space)
        self.tuning = self.builder.initialize_tuning(self.make_chains(space.starts))
        self.budget = _COMPILED_BUDGET if all(move.threadsafe for move in self.tuning.moves) else _PYTHON_BUDGET

    def run_warm_up(self) -> Self:
        """Run an ordinary warm-up, and keep the frozen kernel."""
        chains = self.make_chains(self.builder.space.starts)
        with Engine(self.target, cores=1) as engine:
            result = warm_up(engine, self.builder, chains, self.budget.tune, None)
        self.tuning = result.ladder[0]
        self.step_sizes = result.chains["step"][0, 0]
        return self

    def make_chains(self, x: np.ndarray) -> np.ndarray:
        return self.builder.make_chains(x, *self.target(x), np.random.SeedSequence(int(self.rng.integers(2**63))))

    def is_defined(self) -> bool:
        """Whether no user-defined `draw` or `log_q` returns NaN on the target's support."""
        for tester in list_testers(self.builder, self.tuning):
            x = tester.constrain_points(self.distribution.draw_points(_PROBE_DRAW_COUNT, self.rng))
            y = tester.draw_proposals(x, self.rng)
            if np.isnan(y).any():
                return False
            is_inside = tester.bound.is_in_support(y)
            if tester.user.log_q and np.isnan(tester.compute_log_q(y[is_inside], x[is_inside])).any():
                return False
        return True

    def check_user_proposals(self) -> Iterator[Check]:
        """Test each user-defined `draw` against its `log_q` or its declared symmetry."""
        for tester in list_testers(self.builder, self.tuning):
            x = self.distribution.draw_points(_TEST_DRAW_COUNT, self.rng)
            if tester.user.symmetric:
                yield self._check_symmetry(tester, x)
            else:
                yield Check("correction", self.name, tester.compute_correction_p_value(x, self.rng), repr(tester.user))
            if tester.user.log_q:
                yield Check("density", self.name, tester.compute_density_p_value(x, self.rng), repr(tester.user))

    def check_invariance(self) -> tuple[float, float]:
        """Return a p-value and the movement. Under invariance a chain is as likely to enter any set as to leave it."""
        reference = self.distribution.draw_points(_REFERENCE_DRAW_COUNT, self.rng)
        step_count = self._choose_step_count(reference)
        chain_count = min(self.budget.total_steps // step_count, _MAX_INVARIANCE_VALUES // self.target.dim)
        before = self.distribution.draw_points(max(chain_count, _MIN_CHAIN_COUNT), self.rng)
        after = self._advance_chains(before, step_count)
        features_before = self._compute_features(before)
        features_after = self._compute_features(after)
        p_values = []
        for threshold in np.quantile(self._compute_features(reference), _QUANTILES, axis=0):
            down_count = ((features_before > threshold) & (features_after <= threshold)).sum(axis=0)
            up_count = ((features_before <= threshold) & (features_after > threshold)).sum(axis=0)
            p_values.append(2 * binom.cdf(np.minimum(down_count, up_count), down_count + up_count, 0.5))
        return min(1.0, float(np.min(p_values) * np.size(p_values))), _compute_movement(before, after, reference)

    def _check_symmetry(self, tester: ProposalTester, x: np.ndarray) -> Check:
        """Steps that depend on the point get a second, larger test. The two share the false positive rate equally."""
        p_value = tester.compute_correction_p_value(x, self.rng)
        is_conclusive = tester.has_fixed_step_distribution(x, self.rng)
        has_clearly_failed = p_value <= FALSE_POSITIVE_RATE**2
        draw_count = min(EXTENDED_DRAW_COUNT, _MAX_EXTENDED_VALUES // self.target.dim)
        if not is_conclusive and not has_clearly_failed and draw_count > len(x):
            p_value = min(
                p_value,
                tester.compute_correction_p_value(self.distribution.draw_points(draw_count, self.rng), self.rng),
            )
        return Check("symmetry", self.name, min(1.0, 2 * p_value), repr(tester.user), is_conclusive)

    def _choose_step_count(self, reference: np.ndarray) -> int:
        start = self.distribution.draw_points(_PILOT_CHAIN_COUNT, self.rng)
        step_count = _FIRST_PILOT_STEPS
        x = self._advance_chains(start, step_count)
        while step_count < self.budget.max_steps and _compute_movement(start, x, reference) < _SUFFICIENT_MOVEMENT:
            x = self._advance_chains(x, step_count)
            step_count *= 2
        return step_count

    def _advance_chains(self, x: np.ndarray, step_count: int) -> np.ndarray:
        chains = self.make_chains(x)
        chains["step"] = self.step_sizes
        buffer = DrawBuffer.allocate(len(x), 1, x.shape[1])
        with Engine(self.target, cores=1) as engine:
            return engine.advance(buffer, chains, self.builder.build_kernel([self.tuning]), thin=step_count).values[
                :, 0
            ]

    def _compute_features(self, x: np.ndarray) -> np.ndarray:
        return np.column_stack([x, np.diff(x, axis=1), x.sum(axis=1), self.target(x)[0]])


def _make_default_walks(model: Model, coordinates: np.ndarray) -> Iterator[BaseProposal]:
    is_integer = model.is_integer[coordinates]
    if not is_integer.all():
        yield RandomWalk(on=_name_coordinates(model, coordinates[~is_integer]))
    if is_integer.any():
        yield IntegerWalk(on=_name_coordinates(model, coordinates[is_integer]))


def _name_coordinates(model: Model, coordinates: np.ndarray) -> list[str | int]:
    """Return the value of `on`: columns, or the name of a parameter that has fewer coordinates than elements."""
    selectors: list[str | int] = []
    for column in model.coordinate_columns[coordinates].tolist():
        name = model.find_parameter(column)
        parameter = model.params[name]
        selectors.append(column if parameter.coordinate_count == parameter.element_count else name)
    return selectors


def _compute_movement(before: np.ndarray, after: np.ndarray, reference: np.ndarray) -> float:
    """Return the slowest coordinate's rate of crossing its median, relative to that of independent draws."""
    median = np.median(reference, axis=0)
    fraction_below = (reference < median).mean(axis=0)
    fraction_above = (reference > median).mean(axis=0)
    # Ties are assigned to the smaller side.
    threshold = np.where(fraction_below > fraction_above, np.nextafter(median, -np.inf), median)
    fraction = np.maximum(fraction_below, fraction_above)
    crossing_rate = ((before > threshold) != (after > threshold)).mean(axis=0)
    return float(np.min(crossing_rate / (2 * fraction * (1 - fraction))))
