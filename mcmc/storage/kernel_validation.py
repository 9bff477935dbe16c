"""Validating a stored kernel. Each proposal validates its own settings, in `SingleProposal.validate_settings`."""

import math
from collections.abc import Sequence

import numpy as np

from samplers.kernel.validation import require
from samplers.proposals.kernel_builder import KernelBuilder, Tuning


def validate_ladder(ladder: Sequence[Tuning], initial: Tuning, builder: KernelBuilder) -> None:
    """Raise ValueError unless each level is a tuning of `builder`, whose tuning before warm-up is `initial`."""
    _validate_tempering([tuning.tempering for tuning in ladder], builder.space.target.dim)
    for tuning in ladder:
        for weights, initial_weights in zip(tuning.weights, initial.weights, strict=True):
            require(len(weights) == len(initial_weights), "a choice has the wrong number of weights")
            require(np.all(weights >= 0) and math.isclose(weights.sum(), 1), "the weights are not probabilities")
        for spec, move, initial_move in zip(builder.move_specs, tuning.moves, initial.moves, strict=True):
            spec.proposal.validate_settings(move.settings, initial_move.settings, len(spec.coordinates))


def validate_step_sizes(step_sizes: np.ndarray) -> None:
    require(np.isfinite(step_sizes) & (step_sizes > 0), "a step size is not positive and finite")


def _validate_tempering(levels: Sequence[np.ndarray], dim: int) -> None:
    lengths = {len(level) for level in levels}
    is_untempered = len(levels) == 1 and lengths == {1}
    expected = 1 + 2 * dim
    require(is_untempered or lengths == {expected}, f"the levels have {lengths} tempering values, expected {expected}")
    table = np.array(levels)
    inverse_temperatures = table[:, 0]
    references = table[:, 1:]
    require(
        inverse_temperatures[0] == 1 and inverse_temperatures[-1] > 0 and np.all(np.diff(inverse_temperatures) < 0),
        "the inverse temperatures do not decrease from 1",
    )
    require(np.isfinite(references) & (references == references[0]), "the levels have different references")
    require(references[:, dim:] > 0, "a reference precision is not positive")
