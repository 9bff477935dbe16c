"""The Metropolis-adjusted Langevin proposal (Roberts and Tweedie 1996), which is a trajectory of one step."""

from dataclasses import dataclass

from samplers.proposals.base import MoveSpec, ParameterSpace
from samplers.proposals.hamiltonian import Hamiltonian, Trajectory


@dataclass(frozen=True, eq=False, repr=False)
class Langevin(Hamiltonian):
    """A normal step that drifts up the gradient. Its metric and size are learnt in warm-up.

    An unstable step is retried as a short trajectory, as in `Hamiltonian`.

    Parameters
    ----------
    target_accept
        The mean acceptance rate that warm-up aims for.
    on
        The names of the parameters to change; by default all that are continuous.
    """

    target_accept: float | None = 0.65

    def list_moves(self, space: ParameterSpace) -> list[MoveSpec]:
        coordinates = self.select_coordinates(space, ~space.is_integer)
        return [Trajectory(self.target_accept, is_single_step=True).bind_target(space, coordinates)]
