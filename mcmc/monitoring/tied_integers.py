"""Explain why no change to an integer was accepted: its value is certain, or a constraint ties it to others.

Both give an acceptance rate that underflows to 0, so the log density is evaluated at neighbouring values.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from mcmc.backends.reference import ReferenceDensity
from mcmc.compiler.constants import LOG_ZERO_THRESHOLD
from mcmc.model.model import Model
from samplers.kernel.layout import MIN_PENALTY

OFFSETS = np.array([-3, -2, -1, 1, 2, 3])
MAX_PAIR_EVALUATIONS = 2000
"""A default run evaluates the density at least 16,000 times for each integer, so this adds little."""


def has_tied_integers(model: Model, x: np.ndarray, rejected_move_count: int) -> bool:
    """Whether some integer in the unconstrained point `x` is fixed by a constraint and not by the likelihood.

    It is if all its neighbours have zero density or one constant penalty, or if it can change together with another.
    It also is if fewer than `rejected_move_count` integers are certain, as the other moves then missed likely values.
    """
    density = ReferenceDensity(model)
    with density.suppress_exceptions():  # no chain need have visited these points
        return _probe_neighbours(density, x, np.flatnonzero(model.is_integer), rejected_move_count)


def _probe_neighbours(density: ReferenceDensity, x: np.ndarray, indices: np.ndarray, rejected_move_count: int) -> bool:
    logp = density(x[None])[0]
    fixed_indices = []
    for index in indices:
        neighbours = np.tile(x, (len(OFFSETS), 1))
        neighbours[:, index] += OFFSETS
        neighbour_logp = density(neighbours)
        neighbour_logp = neighbour_logp[neighbour_logp > logp + LOG_ZERO_THRESHOLD / 2]
        if np.any(neighbour_logp > logp - MIN_PENALTY):
            continue
        if not len(neighbour_logp) or _is_constant_penalty(logp - neighbour_logp):
            return True
        fixed_indices.append(int(index))
    if len(fixed_indices) < rejected_move_count:
        return True
    return any(density(point[None])[0] > logp - MIN_PENALTY for point in _generate_pair_changes(x, fixed_indices))


def _is_constant_penalty(decreases: np.ndarray) -> bool:
    """Two equal decreases may come from a symmetric likelihood, but three do not."""
    return len(decreases) > 2 and bool(np.allclose(decreases, decreases[0], rtol=1e-9, atol=0))


def _generate_pair_changes(x: np.ndarray, indices: list[int]) -> Iterator[np.ndarray]:
    """Yield copies of `x` with two of `indices` changed, smallest offsets and nearest indices first."""
    offset_pairs = sorted(itertools.product(OFFSETS, repeat=2), key=lambda pair: (np.abs(pair).sum(), abs(sum(pair))))
    changes = (
        (index_pair, offset_pair)
        for offset_pair in offset_pairs
        for distance in range(1, len(indices))
        for index_pair in zip(indices, indices[distance:], strict=False)
    )
    for index_pair, offset_pair in itertools.islice(changes, MAX_PAIR_EVALUATIONS):
        point = x.copy()
        point[list(index_pair)] += offset_pair
        yield point
