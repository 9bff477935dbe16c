"""Proposals that are composed of other proposals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from samplers.proposals.base import BaseProposal, Choice, MoveSpec, ParameterSpace, add_choice


@dataclass(frozen=True, eq=False, repr=False)
class Cycle(BaseProposal):
    """Each proposal in turn, accepted or rejected on its own. With `on=`, this is Metropolis-within-Gibbs.

    Parameters
    ----------
    proposals
        A list of proposals, which may be cycles or mixtures themselves.
    """

    proposals: Sequence[BaseProposal]

    def __post_init__(self) -> None:
        is_nonempty_list = isinstance(self.proposals, list | tuple) and len(self.proposals) > 0
        if not is_nonempty_list or not all(isinstance(proposal, BaseProposal) for proposal in self.proposals):
            raise TypeError(f"{type(self).__name__} takes a list of proposals, got {self.proposals!r}")

    @property
    def is_symmetric(self) -> bool:
        return all(proposal.is_symmetric for proposal in self.proposals)

    @property
    def needs_gradient(self) -> bool:
        return any(proposal.needs_gradient for proposal in self.proposals)

    def list_moves(self, space: ParameterSpace) -> list[MoveSpec]:
        return [spec for proposal in self.proposals for spec in proposal.list_moves(space)]


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(Cycle):
    """One of the proposals, which each chain picks at random in each iteration.

    Parameters
    ----------
    proposals
        A list of proposals, which may be cycles or mixtures themselves.
    weights
        Their relative probabilities; by default equal.
    """

    weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        weights = self._get_weights()
        if weights.shape != (len(self.proposals),) or not np.all((weights > 0) & np.isfinite(weights)):
            raise ValueError(f"weights must be one positive number for each proposal, got {self.weights!r}")

    def _get_weights(self) -> np.ndarray:
        return np.ones(len(self.proposals)) if self.weights is None else np.asarray(self.weights, float)

    def list_moves(self, space: ParameterSpace) -> list[MoveSpec]:
        weights = self._get_weights()
        choice = Choice(weights / weights.sum())
        return add_choice(choice, [proposal.list_moves(space) for proposal in self.proposals])
