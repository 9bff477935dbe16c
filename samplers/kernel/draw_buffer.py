"""The arrays to which the loop writes its draws."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from samplers.kernel.layout import REPORT_ROWS


@dataclass
class DrawBuffer:
    """Preallocated draws, of which the first `length` are filled."""

    values: np.ndarray
    """(chain, draw, column): the position, then the gradient if the columns extend that far."""
    statistics: np.ndarray
    """(statistic, chain, draw), for a leading part of `STATISTICS`."""
    length: int = 0
    pending_iterations: int = 0
    """The iterations completed since the last draw."""

    @classmethod
    def allocate(cls, chains: int, draws: int, columns: int, statistics: int = REPORT_ROWS) -> Self:
        return cls(np.empty((chains, draws, columns)), np.empty((statistics, chains, draws)))

    def copy_new_draws(self, other: DrawBuffer) -> None:
        """Copy the draws of `other` from index `self.length` onwards."""
        new = slice(self.length, other.length)
        self.values[:, new] = other.values[:, new]
        self.statistics[..., new] = other.statistics[..., new]
        self.length = other.length
        self.pending_iterations = other.pending_iterations
