"""The dependencies of warm-up, which are not stored: the engine, the kernel builders and the options."""

from enum import StrEnum
from typing import NamedTuple, Protocol, Self

import numpy as np

from samplers.kernel.draw_buffer import DrawBuffer
from samplers.kernel.table import Kernel
from samplers.proposals.default import choose_default_proposal
from samplers.proposals.kernel_builder import KernelBuilder
from samplers.runtime.engine import Engine


class ProposalKind(StrEnum):
    """Which proposal a group of chains uses. The values are stored in files."""

    MAIN = "main"
    PILOT = "pilot"
    """The default proposal, since another may be unable to learn the shape of a region."""
    BRIEF_PILOT = "brief_pilot"
    """The default proposal, with short trajectories."""


class PendingWindow(NamedTuple):
    """A window in progress. The engine updates `chains` and `buffer` in place."""

    chains: np.ndarray
    buffer: DrawBuffer
    thin: int
    is_main: bool
    """Whether these are the run's own chains, as opposed to pilot chains or a ladder."""

    @property
    def iterations(self) -> int:
        return self.buffer.length * self.thin + self.buffer.pending_iterations

    def is_prefix_of(self, other: Self) -> bool:
        """Whether this can be the beginning of `other`. It may not be if another release stored it."""
        return (
            (self.chains.dtype, self.chains.shape, self.thin) == (other.chains.dtype, other.chains.shape, other.thin)
            and self.buffer.values.shape[::2] == other.buffer.values.shape[::2]
            and self.buffer.statistics.shape[:2] == other.buffer.statistics.shape[:2]
            and self.iterations <= other.buffer.values.shape[1] * other.thin
        )


class WindowHolder(Protocol):
    window: PendingWindow | None


class WarmupContext:
    """Provides kernel builders to the stages, and samples their windows.

    Parameters
    ----------
    tune
        The number of iterations of the main chains, or None for as many as they need.
    reference_scale
        For tempering, the width of the reference distribution relative to the posterior's. Otherwise None.
    holder
        Where to record the window in progress, and to find one to resume. Without it, windows cannot be resumed.
    """

    def __init__(
        self,
        engine: Engine,
        builder: KernelBuilder,
        tune: int | None = None,
        reference_scale: float | None = None,
        holder: WindowHolder | None = None,
    ) -> None:
        self.tune = tune
        self.reference_scale = reference_scale
        self.space = builder.space
        self._engine = engine
        self._builders = {ProposalKind.MAIN: builder}
        self._holder = holder
        self._last_window: PendingWindow | None = None

    def get_builder(self, kind: ProposalKind) -> KernelBuilder:
        if kind not in self._builders:
            proposal = choose_default_proposal(self.space, is_pilot=kind == ProposalKind.BRIEF_PILOT)
            self._builders[kind] = KernelBuilder(proposal, self.space)
        return self._builders[kind]

    def fill_window(self, window: PendingWindow, kernel: Kernel, gain: float) -> None:
        """Sample until the empty `window` is full, starting from the progress in the holder if there is any."""
        if self._holder is not None:
            self._resume_window(self._holder.window, window)
            self._holder.window = self._last_window = window
        self._engine.advance(window.buffer, window.chains, kernel, gain=gain, thin=window.thin)

    def _resume_window(self, saved: PendingWindow | None, window: PendingWindow) -> None:
        if saved is None:
            return
        if saved is self._last_window:
            raise RuntimeError("one update of a warm-up stage sampled two windows, so it could not be resumed")
        if saved.is_prefix_of(window):
            window.chains[...] = saved.chains
            window.buffer.copy_new_draws(saved.buffer)
