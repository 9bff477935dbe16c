"""Compiled simulation of a finite chain, in constant time per step, by Walker's alias method."""

from typing import Any, NamedTuple

import numba
import numpy as np

from diagnostics.core.jit import jit_strict


class AliasTable(NamedTuple):
    """Row i has the cells `first[i]` to `first[i + 1]`. Each cell chooses between two outcomes by its `cutoff`."""

    row_starts: np.ndarray
    cutoff: np.ndarray
    outcomes: np.ndarray

    @classmethod
    def from_csr(cls, matrix: Any) -> AliasTable:
        """Build the table from a row-stochastic CSR matrix."""
        row_starts = matrix.indptr.astype(np.int64)
        outcomes = np.repeat(matrix.indices.astype(np.int32)[:, None], 2, axis=1)
        cutoff = matrix.data * np.repeat(np.diff(row_starts), np.diff(row_starts))
        _assign_aliases(row_starts, cutoff, outcomes)
        return cls(row_starts, cutoff, outcomes)


@jit_strict
def _assign_aliases(row_starts: np.ndarray, cutoff: np.ndarray, outcomes: np.ndarray) -> None:
    for row in range(len(row_starts) - 1):
        underfull = [cell for cell in range(row_starts[row], row_starts[row + 1]) if cutoff[cell] < 1]
        overfull = [cell for cell in range(row_starts[row], row_starts[row + 1]) if cutoff[cell] >= 1]
        while underfull and overfull:
            cell = underfull.pop()
            donor = overfull[-1]
            outcomes[cell, 1] = outcomes[donor, 0]
            cutoff[donor] -= 1 - cutoff[cell]
            if cutoff[donor] < 1:
                underfull.append(overfull.pop())


@numba.njit(inline="always")
def _sample_transition(row_starts: np.ndarray, cutoff: np.ndarray, outcomes: np.ndarray, row: int, u: float) -> int:
    position = u * (row_starts[row + 1] - row_starts[row])
    cell = row_starts[row] + int(position)
    return outcomes[cell, int(position - int(position) >= cutoff[cell])]


@jit_strict
def simulate_path(table: AliasTable, start: int, length: int, rng: np.random.Generator) -> np.ndarray:
    (row_starts, cutoff, outcomes) = table
    path = np.empty(length, np.int64)
    state = start
    for t in range(length):
        path[t] = state
        state = _sample_transition(row_starts, cutoff, outcomes, state, rng.random())
    return path


@jit_strict
def simulate_meeting_times(
    transitions: AliasTable,
    residual: AliasTable,
    in_small_set: np.ndarray,
    epsilon: float,
    steps: int,
    starts: np.ndarray,
    max_steps: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Simulate the meeting times of pairs under the splitting coupling; infinite if above `max_steps`."""
    times = np.full(len(starts), np.inf)
    for pair in range(len(starts)):
        x = starts[pair, 0]
        y = starts[pair, 1]
        t = 0
        while x != y and t <= max_steps:
            attempt = in_small_set[x] and in_small_set[y]
            row_starts, cutoff, outcomes = residual if attempt else transitions
            t += steps if attempt else 1
            if attempt and rng.random() < epsilon:
                y = x
            else:
                x = _sample_transition(row_starts, cutoff, outcomes, x, rng.random())
                y = _sample_transition(row_starts, cutoff, outcomes, y, rng.random())
        if t <= max_steps:
            times[pair] = t
    return times
