"""What a proposal provides: a compiled function of the state and its noise, and a way to fit its settings.

Every proposal's module has these parts, in this order, and omits those that it does not need:

1. The layouts of its settings and its noise, then its tuning constants.
2. Compiled helpers, `propose` and `couple` (see `compile_proposal` and `compile_coupling`).
3. Python helpers, such as `_pack_settings`.
4. Its class, with methods in the order of `SingleProposal`.

To add a proposal, write that module, export the class from `mcmc`, give it an entry in `mcmc.storage.schema`, and add
an entry to `PROPOSAL_CASES` in tests/support/proposal_cases.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numba
import numpy as np

from samplers.estimation.window import Window
from samplers.kernel.layout import block_type
from samplers.kernel.target import Target
from samplers.kernel.validation import require_finite_vector
from samplers.simd.jit import compile_callback
from samplers.simd.numba_types import doubles_type, rows_type

type Names = str | int | Sequence[str | int] | None

WALK_BASE_TIME = 4
WALK_TIME_PER_DIM = 1.5
"""The default autocorrelation time is that of a random walk, which is linear in the dimension."""


class ParameterSpace(NamedTuple):
    """The target, and what a proposal may need to know about its coordinates."""

    target: Target
    is_integer: np.ndarray
    parameter_indices: np.ndarray
    """For each coordinate, the index of its parameter."""
    select_coordinates: Callable[[Sequence[str | int]], np.ndarray]
    """Returns the coordinates of the named parameters."""
    get_label: Callable[[int], str]
    compile_transforms: Callable[[np.ndarray], tuple[Target, Target]]
    """Compiles the transforms of some coordinates to and from their constrained values, for points in the order of
    `order_coordinates`. Each writes its result to the gradient rows, and the first its log Jacobian to the log density
    row. It raises if those coordinates have no constrained values of their own."""
    starts: np.ndarray
    """The initial positions of the chains."""


class Move(NamedTuple):
    """A single proposal with its settings."""

    propose: int
    """From `compile_proposal`."""
    settings: np.ndarray
    """Compiled code receives them zero-terminated, so a trailing list that starts with its count is optional."""
    normal_count: int
    uniform_count: int
    """The noise that it consumes: this many rows of standard normals, then of uniforms."""
    work_rows: int
    target_acceptance: float
    """The acceptance rate to which warm-up adapts the step size, or 0 if the step size is fixed."""
    context: tuple[int, ...] = ()
    """Addresses that it needs. Unlike the settings, they are not stored with a result."""
    threadsafe: bool = True


@dataclass(eq=False)
class Choice:
    """A random choice between branches."""

    weights: np.ndarray
    compute_weights: Callable[[float, bool], np.ndarray] | None = None
    """Returns new weights, given the acceptance rate of the choice's first move and whether warm-up has ended."""


class MoveSpec(NamedTuple):
    proposal: SingleProposal
    coordinates: np.ndarray
    path: tuple[tuple[Choice, int], ...] = ()
    """The branch that each choice must take for this move to be made."""


def order_coordinates(coordinates: np.ndarray, size: int) -> np.ndarray:
    """Return the order in which a move sees a point: its own `coordinates`, then the others."""
    is_other = np.ones(size, bool)
    is_other[coordinates] = False
    return np.concatenate([coordinates, np.flatnonzero(is_other)])


def add_choice(choice: Choice, branches: Sequence[list[MoveSpec]]) -> list[MoveSpec]:
    """Return the moves of all `branches`, each conditional on `choice` taking its branch."""
    return [
        spec._replace(path=((choice, branch), *spec.path)) for branch, specs in enumerate(branches) for spec in specs
    ]


@dataclass(frozen=True, eq=False, repr=False)
class BaseProposal(ABC):
    """The specification of a kernel. It holds no tuning, so one object can serve any number of runs."""

    @property
    def is_symmetric(self) -> bool:
        """Whether x is as likely to be proposed from y as y from x."""
        return False

    @property
    def needs_gradient(self) -> bool:
        return False

    @abstractmethod
    def list_moves(self, space: ParameterSpace) -> list[MoveSpec]:
        """Return the moves of one iteration, in order."""

    def __repr__(self) -> str:
        arguments = []
        for parameter in fields(self):
            value = getattr(self, parameter.name)
            if value is not parameter.default:
                arguments.append(f"{parameter.name}={getattr(value, '__name__', None) or repr(value)}")
        return f"{type(self).__name__}({', '.join(arguments)})"


@dataclass(frozen=True, eq=False, repr=False)
class SubsetProposal(BaseProposal):
    """A proposal that `on` can restrict to some of the parameters."""

    on: Names = field(default=None, kw_only=True)

    def select_coordinates(self, space: ParameterSpace, is_supported: np.ndarray) -> np.ndarray:
        """Return the coordinates that `on` names, or by default all for which `is_supported` is true."""
        if self.on is None:
            coordinates = np.flatnonzero(is_supported)
        else:
            coordinates = space.select_coordinates(np.array(self.on, object, ndmin=1).tolist())
        unsupported = coordinates[~is_supported[coordinates]]
        if len(unsupported):
            description = "an integer" if space.is_integer[unsupported[0]] else "continuous"
            raise ValueError(f"{self!r} cannot change {space.get_label(unsupported[0])}, which is {description}")
        if not len(coordinates):
            raise ValueError(f"{self!r} has no parameter to change")
        return coordinates


@dataclass(frozen=True, eq=False, repr=False)
class SingleProposal(SubsetProposal):
    """A proposal that makes one move, by default on all the continuous coordinates."""

    @property
    def statistics(self) -> tuple[str, ...]:
        """The names in `STATISTICS` that apply to this proposal."""
        return "lp", "acceptance_rate", "accepted", "step_size"

    def list_moves(self, space: ParameterSpace) -> list[MoveSpec]:
        return [MoveSpec(self, self.select_coordinates(space, ~space.is_integer))]

    @abstractmethod
    def initialize_move(self, x: np.ndarray, gradient: np.ndarray) -> tuple[Move, float | np.ndarray]:
        """Return the first move for chains at the rows of `x`, and their step sizes."""

    def adapt_move(self, move: Move, window: Window, step_size: float) -> Move:
        """Refit `move` to a `window` of warm-up, at the end of which `step_size` was typical."""
        return move

    def freeze_move(self, move: Move, step_size: float) -> tuple[Move, float]:
        """Return the final move, and the step size that every chain will use with it."""
        return move, step_size

    def validate_settings(self, settings: np.ndarray, initial_settings: np.ndarray, dim: int) -> None:
        """Raise ValueError unless warm-up could have turned `initial_settings` into the stored `settings`.

        Override this if the settings change length in warm-up, or hold counts or indices, which compiled code does not
        check. Check any redundancy too: a kernel with inconsistent settings has the wrong invariant distribution.
        """
        require_finite_vector(settings, len(initial_settings), "settings array")

    def get_scales(self, move: Move, dim: int) -> np.ndarray:
        """Return the factor by which the step size is multiplied for each coordinate.

        Warm-up compares these before and after a refit, to rescale the step size.
        """
        return np.ones(dim)

    def get_coupling_address(self) -> int:
        """Return the result of `compile_coupling`, or 0 if two chains should only share their noise."""
        return 0

    def estimate_autocorrelation_time(self, dim: int, acceptance_rate: float) -> float:
        """Return the number of moves per nearly independent draw. `acceptance_rate` is 0 until it is measured."""
        return WALK_BASE_TIME + WALK_TIME_PER_DIM * dim


def compile_proposal(propose: Callable) -> int:
    """Compile `propose(block, settings)`, or load it from the disk cache, and return its address.

    It changes `block.proposed.x` and calls `evaluate_proposed`. Unless it is symmetric, it also sets the `auxiliary`
    rows of both points.
    """
    return compile_callback(propose, numba.void(block_type, doubles_type)).address


def compile_coupling(couple: Callable) -> int:
    """Like `compile_proposal`, for `couple(x, y, settings, meets)`, which runs before the blocks `x` and `y` propose.

    Both have the same noise, and it may change that of `y` in any way that preserves its distribution. It sets
    `meets[0]` to 1 where the two will now propose the same point, with one evaluation each. `meets[1]` to `meets[3]`
    are free for temporary values.
    """
    return compile_callback(couple, numba.void(block_type, block_type, doubles_type, rows_type)).address
