"""A result's restored kernel, which runs coupled pairs for bounds and searches for missed modes."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np

from diagnostics.convergence.coupling_bounds import PairedDraws, compute_min_pair_count
from diagnostics.convergence.report import MissedMode
from diagnostics.core.draws import Draws
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.selection import NOISE_DESCRIPTION
from mcmc.execution.density_errors import Bulk, FaultPolicy
from mcmc.execution.executors import create_engine
from mcmc.execution.setup import Setup
from mcmc.model.model import Model
from mcmc.storage.sampler_state import SamplerState, check_density, deserialize_sampler_state
from mcmc.utils.progress import make_progress_bar
from samplers.analysis.lagged_coupling import LaggedCoupling
from samplers.analysis.mode_search import find_missed_modes
from samplers.kernel.draw_buffer import DrawBuffer
from samplers.proposals.custom import BoundProposal
from samplers.proposals.metropolis import get_proposal
from samplers.runtime.engine import Engine

_MIN_PAIR_COUNT = 300
_ESCAPE_DRAW_COUNT = 100
"""A region that the run's kernel leaves within this many draws is a tail and not a missed mode."""
_COVERAGE_DRAW_COUNT = 200
"""The number of points, from the draws and again from the pairs, that represent the region that the run covered."""


class RestoredKernel:
    """The target and the frozen kernel of a result. The constructor raises ValueError if the density has changed."""

    def __init__(
        self,
        model: Model,
        state: SamplerState,
        seed: int | None,
        cores: int | None,
        progress: bool | None,
        executor: Any = None,
    ) -> None:
        self.model = model
        self.state = state
        self.progress = progress
        self.density = ReferenceDensity(model)
        proposal = get_proposal(state.sampler)
        assert proposal is not None
        setup = Setup.rebuild(
            self.density, state.backend, proposal.needs_gradient, proposal, state.starts, state.start_logp
        )
        if not check_density(self.density, state.starts, state.start_logp, setup.target):
            raise ValueError(f"there are no bounds for a log density that is {NOISE_DESCRIPTION}")
        self.builder = setup.builder
        self._rejections = setup.rejections
        faults = FaultPolicy(self.density, setup.target, self._rejections)
        with Engine(setup.target, cores).with_hooks(faults) as engine, faults.translate_faults():
            self.ladder, self.starts = deserialize_sampler_state(state.stored, engine, self.builder)
        # The run may have had the same seed, and its random numbers must not be used again.
        self.seeds = np.random.SeedSequence(seed, spawn_key=(1,))
        self._bulk = Bulk.estimate(state.starts, state.start_logp)
        self.faults = FaultPolicy(self.density, setup.target, self._rejections, self._bulk)
        engine = create_engine(setup, executor, cores)
        self.engine = engine.with_hooks(self.faults, lambda draw_count: self.faults.check_rejections())
        self._exit_stack = ExitStack()
        self._exit_stack.enter_context(self.density.defer_exceptions())  # callers may advance `engine` themselves

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(self.engine)
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit_stack.close()

    @contextmanager
    def _open_phase(self, description: str, bulk: Bulk | None) -> Iterator[Engine]:
        """Yield an engine that shows a progress bar, and raises the user's exceptions within `bulk`."""
        faults = FaultPolicy(self.density, self.engine.target, self._rejections, bulk)

        def after_segment(draw_count: int) -> None:
            faults.check_rejections()
            bar.update(draw_count)

        with make_progress_bar(description, None, self.progress) as bar, faults.translate_faults():
            yield self.engine.with_hooks(faults, after_segment)

    def run_coupled_pairs(self, draws: Draws, tolerance: float, min_lag: int, max_steps: int) -> PairedDraws:
        kernel = self.builder.build_kernel(self.ladder, is_coupled=True)
        pair_count = max(compute_min_pair_count(tolerance), _MIN_PAIR_COUNT)
        with self._open_phase("Coupling", self._bulk) as engine:
            coupling = LaggedCoupling(engine, kernel, self.starts, self.state.thin, max_steps)
            pairs = coupling.run_with_adaptive_lag(pair_count, min_lag, *self.seeds.spawn(1))
        leading_path, x, y = map(self.model.constrain_flat, (pairs.leading_path, pairs.x, pairs.y))
        return PairedDraws(leading_path, pairs.meeting_times, pairs.pair_indices, pairs.steps, x, y, draws)

    def list_proposal_problems(self, pairs: PairedDraws) -> list[str]:
        """Return the reasons why a user's proposal invalidates the bounds from `pairs`."""
        if not any(isinstance(spec.proposal, BoundProposal) for spec in self.builder.move_specs):
            return []
        from samplers.analysis.proposal_tests import find_density_mismatch, list_testers  # slow to import

        has_unmet_pairs = np.isinf(pairs.meeting_times).any()
        messages = [
            f"{tester.user!r} has no log_q, which two chains need in order to meet."
            for tester in list_testers(self.builder, self.ladder[0])
            if has_unmet_pairs and not tester.user.log_q
        ]
        with self.density.suppress_exceptions():  # the pairs have shown that no exception is in the bulk
            mismatch = find_density_mismatch(self.builder, self.ladder[0], self.state.starts, *self.seeds.spawn(1))
        return [*messages, mismatch] if mismatch else messages

    def _sample_paths(self, engine: Engine, x: np.ndarray) -> np.ndarray:
        chains = self.builder.make_chains(x, *engine.target(x), *self.seeds.spawn(1))
        chains["step"] = self.starts["step"][0, 0]
        buffer = DrawBuffer.allocate(len(x), _ESCAPE_DRAW_COUNT, x.shape[1])
        return engine.advance(buffer, chains, self.builder.build_kernel(self.ladder[:1]), thin=self.state.thin).values

    def search_modes(self, pairs: PairedDraws) -> list[MissedMode]:
        late_draws = pairs.draws.values[:, pairs.draws.values.shape[1] // 2 :]
        flat_indices = np.linspace(0, late_draws[..., 0].size - 1, _COVERAGE_DRAW_COUNT).astype(int)
        selected = late_draws[np.unravel_index(flat_indices, late_draws.shape[:2])]
        covered = self.model.unconstrain_flat(np.vstack([selected, pairs.leading_path[:_COVERAGE_DRAW_COUNT, -1]]))
        # Wide starts may be outside the domain of the user's function.
        with self.density.suppress_exceptions(), self._open_phase("Searching for modes", None) as engine:
            logp = engine.target(covered)[0]
            is_finite = np.isfinite(logp)
            modes = find_missed_modes(
                engine,
                functools.partial(self._sample_paths, engine),
                self.builder.space,
                covered[is_finite],
                logp[is_finite],
                self.state.discarded,
                *self.seeds.spawn(1),
            )
        log_total_odds = np.logaddexp.reduce([0, *(mode.log_odds for mode in modes)])
        return [
            MissedMode(
                self.model.constrain_with_jacobian(x).values,
                float(np.exp(log_odds - log_total_odds)),
                self.model.format_point(x),
            )
            for x, log_odds in modes
        ]
