"""Detect chains that have stopped moving."""

import numpy as np

MIN_RELIABLE_DRAWS = 20
"""Chains shorter than this cannot show whether they have converged."""
_MIN_MOVES = 20
"""A constant chain is stuck only if the others move this often, so that chance is no explanation."""
_MIN_MOVES_ON_ATOM = 3 * _MIN_MOVES
"""The same for a value that other chains also take, where a long stay is more likely."""


def get_second_half(values: np.ndarray) -> np.ndarray:
    """Return the later draws of a (chain, draw, ...) array, which exclude an initial transient."""
    return values[:, values.shape[1] // 2 :]


def find_stuck_columns(values: np.ndarray) -> np.ndarray:
    """Return a (chain, column) mask of the series that are stuck in the second half of (chain, draw, column) `values`.

    A constant series is not stuck if chance, or a value of positive probability, explains it.
    """
    second_half = get_second_half(values)
    if second_half.shape[1] < 2 or not (second_half[:, 0] == second_half[:, -1]).any():
        return np.zeros((len(values), values.shape[2]), bool)
    move_counts = (second_half[:, 1:] != second_half[:, :-1]).sum(axis=1, dtype=np.int32)
    is_constant = move_counts == 0
    if is_constant.all():
        return is_constant
    is_stuck = is_constant.all(axis=1, keepdims=True) & (np.median(move_counts, axis=0) >= _MIN_MOVES_ON_ATOM)
    moves_often = move_counts.sum(axis=0) >= _MIN_MOVES * (~is_constant).sum(axis=0)
    for column in np.flatnonzero(is_constant.any(axis=0) & moves_often):
        constant_chains = is_constant[:, column]
        series = second_half[..., column]
        if not constant_chains.all():
            is_stuck[constant_chains, column] |= ~np.isin(series[constant_chains, 0], series[~constant_chains])
        elif second_half.shape[1] >= MIN_RELIABLE_DRAWS and np.ptp(series) > 0:
            is_stuck[:, column] = True
    return is_stuck
