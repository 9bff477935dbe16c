"""The state of warm-up, as plain data from which it resumes at any iteration."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from samplers.warmup.adaptation import Adaptation
from samplers.warmup.context import PendingWindow, WarmupContext


class Stage(Protocol):
    """An immutable record of one stage's progress. `mcmc.storage.schema.warmup` gives each its stored keys."""

    @classmethod
    def initialize(cls, context: WarmupContext, snapshot: Snapshot) -> Self | None:
        """Return None if the stage does not apply to this run."""

    def update(self, context: WarmupContext, snapshot: Snapshot) -> Snapshot:
        """Return the next snapshot, whose `stage` is None if this stage has finished.

        It samples at most one window, and modifies nothing. If it is interrupted, it is called again with the same
        snapshot, and `context` resumes the window.
        """


class Snapshot(NamedTuple):
    """Warm-up between two windows. It is immutable, arrays included."""

    main: Adaptation
    """The run's own chains."""
    approach_limit: int
    """The maximum number of iterations in one approach of the main chains."""
    stage: Stage | None = None
    """None once warm-up has finished."""
    relocated_indices: tuple[int, ...] = ()
    """The chains that were outliers. Each is relocated only once."""
    discarded_points: tuple[np.ndarray, ...] = ()
    """The last position of each chain that was replaced."""
    hotter_levels: tuple[Adaptation, ...] = ()
    """The temperature levels above `main`."""
    update_count: int = 0

    @property
    def levels(self) -> tuple[Adaptation, ...]:
        return self.main, *self.hotter_levels

    def with_levels(self, *levels: Adaptation) -> Self:
        return self._replace(main=levels[0], hotter_levels=levels[1:])


@dataclass
class WarmupState:
    """The last snapshot, and the window since. It is consistent whenever an exception or a callback can see it."""

    snapshot: Snapshot
    window: PendingWindow | None = None

    def commit_snapshot(self, snapshot: Snapshot) -> None:
        self.window = None  # first, so that an interrupt between the two lines only repeats the window
        self.snapshot = snapshot

    @property
    def main_chains(self) -> np.ndarray:
        """The latest state of the run's own chains."""
        return self.window.chains if self.window and self.window.is_main else self.snapshot.main.chains

    @property
    def main_iterations(self) -> int:
        return self.snapshot.main.iterations + (self.window.iterations if self.window and self.window.is_main else 0)

    @property
    def progress(self) -> tuple[int, int]:
        """A sort key for the states of one run."""
        return self.snapshot.update_count, self.window.iterations if self.window else 0
