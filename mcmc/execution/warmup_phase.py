"""Warm-up within a run: starting or resuming it, and storing its result."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from diagnostics.core.draws import SAMPLE_DIMS
from mcmc.execution.density_errors import FaultPolicy
from mcmc.execution.setup import Setup
from mcmc.model.model import DISCARDED_DIM
from mcmc.monitoring.running_statistics import initialize_running_statistics
from mcmc.storage.datatree import label_points
from mcmc.storage.integrity import report_damage
from mcmc.storage.run import Run
from mcmc.storage.sampler_state import SAMPLER_STATE, check_fingerprint, compute_fingerprint, serialize_sampler_state
from mcmc.storage.schema.chains import join_fields, split_fields
from mcmc.storage.schema.run_state import RUN_STATE
from mcmc.storage.schema.sampler import USER_CODE
from mcmc.storage.warmup_state import link_warmup_state
from samplers.proposals.metropolis import Sampler, Tempering
from samplers.runtime.engine import Engine
from samplers.warmup.context import WarmupContext
from samplers.warmup.schedule import WarmupResult, complete_warmup, initialize_warmup


class WarmupPhase:
    """Constructing it checks the user's proposal and the stored state against `run`."""

    def __init__(self, run: Run, setup: Setup, sampler: Sampler, engine: Engine, faults: FaultPolicy) -> None:
        self._run = run
        self._setup = setup
        self._sampler = sampler
        self._faults = faults
        self._engine = engine.with_hooks(faults)
        if USER_CODE in run.config.sampler:
            self._check_user_proposal()
        if run.warmup_state:
            with report_damage(f"the {RUN_STATE!r} group is damaged, or belongs to another model"):
                run.warmup_state = link_warmup_state(run.warmup_state, WarmupContext(engine, setup.builder))

    def _check_user_proposal(self) -> None:
        """Record the fingerprint of the initial kernel, or compare it with the recorded one."""
        builder = self._setup.builder
        initial = self._run.initial_state
        chains = builder.make_chains(initial["x"], initial["logp"], initial["gradient"], np.random.SeedSequence(0))
        fingerprint = compute_fingerprint(self._engine, builder, [builder.initialize_tuning(chains)], chains)
        check_fingerprint(fingerprint, initial.setdefault("fingerprint", fingerprint))

    def run_stages(self, after_segment: Callable[[int], None]) -> WarmupResult:
        """Run the rest of warm-up, keeping the run's `warmup_state` current."""
        run = self._run
        builder = self._setup.builder
        if run.warmup_state is None:
            chains = join_fields(run.chains, builder.chain_dtype)
            run.warmup_state = initialize_warmup(WarmupContext(self._engine, builder, run.config.tune), chains)
        state = run.warmup_state

        def check_segment(draw_count: int) -> None:
            self._faults.check_rejections()
            self._faults.check_neighbourhood(state.main_chains["x"])
            after_segment(draw_count)

        engine = self._engine.with_hooks(self._faults, check_segment)
        reference_scale = self._sampler.reach if isinstance(self._sampler, Tempering) else None
        return complete_warmup(WarmupContext(engine, builder, run.config.tune, reference_scale, state), state)

    def store_result(self, result: WarmupResult) -> None:
        run = self._run
        groups = self._make_groups(result)
        statistics = initialize_running_statistics(self._setup.density.model, run.store, result.chains["x"][:, 0])
        with self._engine.interrupts.defer_interrupts():
            run.warmup_state = None
            run.warmup_groups = groups
            run.chains = split_fields(result.chains)
            run.running_statistics = statistics
            run.attrs["tuning_steps"] = result.iterations

    def _make_groups(self, result: WarmupResult) -> dict[str, xr.Dataset]:
        model = self._setup.density.model
        config = self._run.config
        ladder, chains, iterations, history, discarded = result
        sampler_state = serialize_sampler_state(
            self._sampler, self._engine, self._setup.builder, ladder, chains, discarded, config.thin, config.backend
        )
        stored_names = [variable.name for variable in self._run.store.parameters]
        unstored_names = [name for name in model.params if name not in stored_names]
        if unstored_names:
            sampler_state.attrs["left_out"] = ", ".join(unstored_names)
        groups = {SAMPLER_STATE: sampler_state, **model.make_data_groups()}
        if iterations:
            draws = label_points(model, history.x, SAMPLE_DIMS, draw=history.iterations - 1)
            groups["warmup_posterior"] = draws[stored_names].copy(deep=True) if unstored_names else draws
        if len(discarded):
            groups["discarded"] = label_points(model, discarded, (DISCARDED_DIM,))
        return groups
