"""Drawing from the frozen kernel into a run's store, a chunk at a time."""

import bisect
import functools
import math

import numpy as np

from mcmc.execution.density_errors import Bulk
from mcmc.execution.setup import Setup
from mcmc.monitoring.running_statistics import update_running_statistics
from mcmc.storage.draw_store import CHUNK_SIZE, POSTERIOR, SAMPLE_STATS
from mcmc.storage.run import Run
from mcmc.storage.sampler_state import SAMPLER_STATE
from mcmc.storage.schema.chains import join_fields, split_fields
from samplers.kernel.draw_buffer import DrawBuffer
from samplers.kernel.layout import STATISTICS
from samplers.proposals.kernel_builder import Tuning
from samplers.runtime.engine import Engine


def estimate_bulk(run: Run) -> Bulk:
    state = run.warmup_groups[SAMPLER_STATE]
    bulk = Bulk.estimate(state["x"].to_numpy()[:, 0], state["logp"].to_numpy()[:, 0])
    # Without warm-up, the starts say nothing about where the posterior is.
    return bulk if run.attrs["tuning_steps"] else bulk._replace(min_logp=-math.inf)


class _DerivedFailure(Exception):
    """A derived variable raised `error` at the draw that has index `draw_index` in the store."""

    def __init__(self, error: Exception, draw_index: int) -> None:
        self.error = error
        self.draw_index = draw_index


class DrawingPhase:
    def __init__(self, run: Run, setup: Setup, ladder: list[Tuning], engine: Engine) -> None:
        self.has_derived_error = False
        self._run = run
        self._model = setup.density.model
        self._engine = engine
        self._kernel = setup.builder.build_kernel(ladder)
        self._chains = join_fields(run.chains, setup.builder.chain_dtype)
        names = [variable.name for variable in run.store.variables if variable.group == SAMPLE_STATS]
        self._statistic_count = 1 + max(map(list(STATISTICS).index, names))

    def draw_until(self, draw_count: float) -> None:
        """Extend the run to `draw_count` draws. If a derived variable raises, the run ends just before that draw."""
        try:
            self._advance_until(draw_count)
        except _DerivedFailure as failure:
            error = failure.error
            draw_index = failure.draw_index
        else:
            return
        # The chains are past the failing draw. Repeating the uncommitted ones keeps the run's state exact.
        self._chains = join_fields(self._run.chains, self._chains.dtype)
        self.draw_until(draw_index)
        self.has_derived_error = True
        error.add_note(
            f"This happened at draw {draw_index}, where resume= would fail again until that variable is corrected. "
            f"To sample without it, start a new run with only free variables in var_names={list(self._model.params)}."
        )
        raise error

    def _advance_until(self, draw_count: float) -> None:
        run = self._run
        chain_count = len(self._chains)
        max_length = max(1, CHUNK_SIZE // (chain_count * (self._model.dim + self._statistic_count)))
        buffer = DrawBuffer.allocate(0, 0, 0)
        while run.store.length < draw_count:
            length = int(min(max_length, draw_count - run.store.length))
            if buffer.values.shape[1] != length:
                buffer = DrawBuffer.allocate(chain_count, length, self._model.dim, self._statistic_count)
            buffer.length = 0
            buffer.pending_iterations = run.pending_iterations
            on_commit = functools.partial(self._commit_buffer, buffer, run.store.length)
            self._engine.advance(buffer, self._chains, self._kernel, thin=run.config.thin, on_commit=on_commit)

    def _commit_buffer(self, buffer: DrawBuffer, start: int) -> None:
        """Update the run from the chains and from `buffer`, whose first draw has index `start` in the store."""
        run = self._run
        fields = split_fields(self._chains)
        if start + buffer.length > run.store.length:
            self._append_draws(buffer, slice(run.store.length - start, buffer.length))
        run.chains = fields
        run.pending_iterations = buffer.pending_iterations

    def _append_draws(self, buffer: DrawBuffer, span: slice) -> None:
        run = self._run
        assert run.running_statistics is not None
        x = np.ascontiguousarray(buffer.values[:, span].swapaxes(0, 1))
        with np.errstate(all="ignore"):
            values, parts = self._model.apply_transforms(x.reshape(-1, x.shape[2]))
            running_statistics = update_running_statistics(run.running_statistics, self._model, x, parts)
        if any(variable.is_derived for variable in run.store.variables):
            values |= self._compute_derived(values, len(x))
        statistics = dict(zip(STATISTICS, buffer.statistics[..., span], strict=False))
        chunk = [
            values[variable.name].reshape(x.shape[:2] + variable.shape)
            if variable.group == POSTERIOR
            else statistics[variable.name].T
            for variable in run.store.variables
        ]
        run.store.append(chunk, run.target_draw_count)
        run.running_statistics = running_statistics

    def _compute_derived(self, values: dict[str, np.ndarray], draw_count: int) -> dict[str, np.ndarray]:
        """Return the derived variables for `values`, whose rows are `draw_count` draws of all chains, draw by draw."""
        errors: dict[int, Exception] = {}

        def has_error_up_to(index: int) -> bool:
            row_count = (index + 1) * len(self._chains)
            try:
                self._model.compute_derived({name: value[:row_count] for name, value in values.items()})
            except Exception as error:
                errors[index] = error
            return index in errors

        try:
            return {name: value for name, (_, value) in self._model.compute_derived(values).items()}
        except Exception as error:
            errors[draw_count - 1] = error
        first_index = bisect.bisect_left(range(draw_count - 1), True, key=has_error_up_to)
        raise _DerivedFailure(errors[first_index], self._run.store.length + first_index)
