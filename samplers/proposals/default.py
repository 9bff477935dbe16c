"""The proposal that is used when the user specifies none."""

from samplers.proposals.base import BaseProposal, ParameterSpace
from samplers.proposals.composite import Cycle
from samplers.proposals.hamiltonian import Hamiltonian, Trajectory
from samplers.proposals.independence import Independence
from samplers.proposals.integer_walk import IntegerWalk
from samplers.proposals.random_walk import RandomWalk

MAX_INDEPENDENCE_DIM = 100
"""In more dimensions no fitted mixture is close enough to the posterior for its proposals to be accepted."""
MAX_PILOT_STEPS = 32
"""Pilot chains may be where the density is not smooth, and long trajectories gain little."""


def choose_default_proposal(space: ParameterSpace, is_local: bool = False, is_pilot: bool = False) -> BaseProposal:
    """With `is_local`, no chain jumps to the region of the others. With `is_pilot`, trajectories are short."""
    if space.is_integer.all():
        return IntegerWalk()
    continuous: BaseProposal
    if space.target.has_gradient:
        continuous = Trajectory(max_warmup_steps=MAX_PILOT_STEPS) if is_pilot else Hamiltonian()
    elif is_local or (~space.is_integer).sum() > MAX_INDEPENDENCE_DIM:
        continuous = RandomWalk()
    else:
        continuous = Independence(with_walk=True)
    return Cycle([continuous, IntegerWalk()]) if space.is_integer.any() else continuous
