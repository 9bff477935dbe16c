"""Taking a run from its current state to its end: warm-up, drawing until its rule stops it, and the last save."""

import math
import time
from typing import Any

import numpy as np

from mcmc.backends.selection import PROBE_COUNT
from mcmc.backends.validation import compare_with_reference
from mcmc.execution.density_errors import FaultPolicy
from mcmc.execution.drawing_phase import DrawingPhase, estimate_bulk
from mcmc.execution.setup import Setup
from mcmc.execution.warmup_phase import WarmupPhase
from mcmc.monitoring.checks import CheckResult, run_checks
from mcmc.monitoring.failures import Outcome, make_incomplete_outcome
from mcmc.monitoring.messages import format_attrs
from mcmc.monitoring.stopping import TargetStatus, decide_next_step, make_outcome, measure_targets
from mcmc.storage.checkpoint import Checkpoint
from mcmc.storage.memory_limit import estimate_draw_capacity
from mcmc.storage.records import StopReason
from mcmc.storage.run import Run
from mcmc.storage.sampler_state import SAMPLER_STATE, deserialize_sampler_state
from mcmc.storage.schema.chains import join_fields
from mcmc.utils.progress import make_progress_bar
from samplers.kernel.deadline import DeadlineExceeded, limit_time
from samplers.proposals.kernel_builder import Tuning
from samplers.proposals.metropolis import Sampler
from samplers.runtime.engine import Engine

CHECK_SECONDS = 3.0
"""How long the checks may take once `max_time` has passed. After that the draws are returned unchecked."""


class Driver:
    """The run is consistent whenever an exception can be raised, so it can always be returned or saved.

    Constructing a driver restores the stored kernel or warm-up state, and makes the first save.

    Attributes
    ----------
    restart_points
        None, unless the compiled density differed from the user's function after warm-up. The run then cannot be
        resumed, and this has the chains' last points, as a value for `init`.
    """

    def __init__(
        self,
        run: Run,
        setup: Setup,
        sampler: Sampler,
        engine: Engine,
        checkpoint: Checkpoint | None,
        deadline: float,
        progress: bool | None,
    ) -> None:
        self.run = run
        self.model = setup.density.model
        self.restart_points: Any = None
        self._setup = setup
        self._engine = engine
        self._checkpoint = checkpoint
        self._deadline = deadline
        self._progress = progress
        self._last_time = time.monotonic()
        self._warmup: WarmupPhase | None = None
        self._has_derived_error = False
        self._ladder: list[Tuning] = []
        self._faults = FaultPolicy(setup.density, setup.target, setup.rejections)
        with self._faults.translate_faults():
            if run.is_warmed_up:
                stored = run.warmup_groups[SAMPLER_STATE]
                self._ladder, _ = deserialize_sampler_state(stored, engine.with_hooks(self._faults), setup.builder)
            else:
                self._warmup = WarmupPhase(run, setup, sampler, engine, self._faults)
        if checkpoint:
            self._record_incomplete(StopReason.RUNNING)
            checkpoint.save_first(run)

    @property
    def is_resumable(self) -> bool:
        """False if the run ended with an error outside the log density, which resuming would repeat."""
        return self.restart_points is None and not self._has_derived_error

    def complete_run(self) -> Outcome:
        """Run to the end, or until an interrupt, the deadline or an error; then save."""
        try:
            return self._record_outcome(self._run_phases())
        except KeyboardInterrupt:
            return self._record_incomplete(StopReason.INTERRUPT)
        except DeadlineExceeded:
            return self._record_incomplete(StopReason.MAX_TIME)
        except BaseException as error:
            self._record_incomplete(StopReason.ERROR, type(error).__name__)
            raise
        finally:
            self._record_time()
            if self._checkpoint:
                self._checkpoint.save(self.run, is_last=True)

    def log_rejections(self) -> None:
        self._setup.rejections.log_summary(self.model)

    def _run_phases(self) -> Outcome:
        try:
            with self._faults.translate_faults():
                if self._warmup:
                    self._run_warmup(self._warmup)
                return self._run_drawing()
        except DeadlineExceeded:
            if not self.run.store.length:
                raise
            self._engine.cancel()
            with limit_time(CHECK_SECONDS):
                return make_outcome(StopReason.MAX_TIME, self.run.store.length, *self._check_draws())
        finally:
            self._engine.interrupts.defer_permanently()  # from here on, another Ctrl-C could only lose the draws
            self._engine.cancel()

    def _run_warmup(self, warmup: WarmupPhase) -> None:
        def after_segment(draw_count: int) -> None:
            bar.update(draw_count)
            self._save_if_due()
            self._check_deadline()

        with make_progress_bar("Warming up", self.run.config.tune, self._progress) as bar:
            result = warmup.run_stages(after_segment)
        if self.run.config.backend != "python":  # far from the posterior, large terms may have hidden a small error
            self._verify_compiled_density(result.chains["x"][:, 0])
        warmup.store_result(result)
        self._ladder = result.ladder

    def _verify_compiled_density(self, x: np.ndarray) -> None:
        try:
            compare_with_reference(self._setup.density, self._setup.target, x[:PROBE_COUNT])
        except Exception as error:
            is_flat = self._setup.density.value.args is not None
            self.restart_points = x.copy() if is_flat else list(map(self.model.constrain, x))
            error.init = self.restart_points  # type: ignore[attr-defined]
            error.add_note(
                "This comparison of the compiled log density with the plain function failed after warm-up, so no draws "
                "were taken, and resume= would fail in the same way. This exception's attribute init has the chains' "
                "last points: pass it to sample as init=, with route='python', to start from there."
            )
            raise

    def _run_drawing(self) -> Outcome:
        run = self.run
        has_deadline = self._deadline < math.inf
        capacity = max(estimate_draw_capacity(run.store), 1) if has_deadline or run.rule.has_target else math.inf
        if not has_deadline:
            run.store.reserve(run.target_draw_count)

        def after_segment(draw_count: int) -> None:
            self._faults.check_rejections()
            bar.update(draw_count)
            self._save_if_due()
            if run.store.length < run.target_draw_count:
                self._check_deadline()

        faults = FaultPolicy(self._setup.density, self._setup.target, self._setup.rejections, estimate_bulk(run))
        # The phase refers to this driver. As an attribute it would form a cycle that keeps the draws alive.
        drawing = DrawingPhase(run, self._setup, self._ladder, self._engine.with_hooks(faults, after_segment))
        with make_progress_bar("Sampling", run.target_draw_count, self._progress, run.store.length) as bar:
            while True:
                try:
                    drawing.draw_until(min(run.target_draw_count, capacity))
                finally:
                    self._has_derived_error = drawing.has_derived_error
                checks, targets = self._check_draws()
                decision = decide_next_step(run.rule, run.store, checks, targets, capacity, has_deadline)
                if decision.stop_reason is not None:
                    return make_outcome(decision.stop_reason, run.store.length, checks, targets)
                run.target_draw_count = bar.total = decision.target_draw_count

    def _check_draws(self) -> tuple[CheckResult, list[TargetStatus]]:
        run = self.run
        assert run.running_statistics is not None
        chains = join_fields(run.chains, self._setup.builder.chain_dtype)[:, 0]
        target_ess = run.rule.target_ess or 0
        is_noisy = self._setup.density.is_noisy
        checks = run_checks(self.model, run.store, run.running_statistics, chains, target_ess, is_noisy=is_noisy)
        return checks, measure_targets(run.rule, run.store, checks)

    def _check_deadline(self) -> None:
        if time.monotonic() > self._deadline:
            raise DeadlineExceeded

    def _save_if_due(self) -> None:
        if self._checkpoint and self._checkpoint.is_due:
            with self._engine.interrupts.defer_interrupts():
                self._record_time()
                self._record_incomplete(StopReason.RUNNING)
                self._checkpoint.save(self.run)

    def _record_time(self) -> None:
        now = time.monotonic()
        self.run.attrs["sampling_time"] = self.run.attrs.get("sampling_time", 0.0) + now - self._last_time
        self._last_time = now

    def _record_incomplete(self, stop_reason: StopReason, error_name: str = "") -> Outcome:
        run = self.run
        if not run.is_warmed_up:
            run.attrs["tuning_steps"] = run.warmup_state.main_iterations if run.warmup_state else 0
        draw_count = run.store.length if run.is_warmed_up else None
        return self._record_outcome(make_incomplete_outcome(stop_reason, draw_count, error_name))

    def _record_outcome(self, outcome: Outcome) -> Outcome:
        self.run.attrs |= format_attrs(outcome)
        return outcome
