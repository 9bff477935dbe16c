"""A user's own proposal, which is written for the constrained values. Its settings are the result of `learn`."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from samplers.estimation.window import Window
from samplers.kernel.coupling import restore_other_streams, save_streams
from samplers.kernel.layout import POINT_FIELDS, Block, evaluate_proposed, load_lane, locate_point, store_lane
from samplers.kernel.records import Fields, define_locator, define_row_counter
from samplers.proposals.base import (
    Move,
    MoveSpec,
    ParameterSpace,
    SingleProposal,
    SubsetProposal,
    compile_coupling,
    compile_proposal,
    order_coordinates,
)
from samplers.proposals.callbacks import (
    DENSITY,
    DRAW,
    compile_user_callback,
    convert_draw_result,
    make_failure_callback,
    make_python_callback,
)
from samplers.simd.jit import jit_helper
from samplers.simd.numba_types import Doubles, Rows, call_address, draw_uniform, to_bitmask, view_as_doubles, where
from samplers.simd.vector import LANES

# The context. Each transform has the address of its function, then that of its data.
CALLBACK, FAILURE_CALLBACK, IS_SYMMETRIC, HAS_LOG_Q, CONSTRAIN, _, UNCONSTRAIN, _ = range(8)
SEED, DRAWN_FLAG, UNIFORM_COUNT = range(3)  # the noise
ALREADY_DRAWN = 2.0
"""A value that no uniform has. `couple` writes it to `DRAWN_FLAG` when it has left a proposal in the work rows."""
MEETS, THRESHOLD_UNIFORM, NEXT_SEED, IS_COUPLED_LANE = range(4)  # the rows of the argument `meets` of `couple`
_WORK_FIELDS: Fields = {
    "current_values": "size",  # these two are constrained
    "proposed_values": "size",
    "transform_point": POINT_FIELDS,
    "temporary": {"vector": "size", "scalar": 1},
    "scratch": 0,  # the transforms' scratch rows follow
}

MAX_COUPLING_ATTEMPTS = 10**7
"""Rejection sampling that takes longer indicates a wrong `log_q`, and fails rather than hang."""

logger = logging.getLogger("mcmc")
_locate_work = define_locator("CustomWork", _WORK_FIELDS)
_count_work_rows = define_row_counter(_WORK_FIELDS)


@jit_helper
def _transform(block: Block, transform: int, source: Rows, out: Rows) -> Rows:
    """Apply the `transform` `CONSTRAIN` or `UNCONSTRAIN` to `source`. Return the row of the log Jacobian."""
    work = _locate_work(block.work, block.size)
    point = locate_point(work.transform_point, block.size)
    for i in range(block.size):
        point.x[i] = source[i]
    # A transform cannot fail, so `out` receives the failure flag before it is overwritten.
    arguments = int(block.context[transform + 1]), point.x, work.scratch, 2**LANES - 1, view_as_doubles(out)
    call_address(int(block.context[transform]), arguments)
    for i in range(block.size):
        out[i] = point.gradient[i]
    return point.logp


@jit_helper
def _call_user(block: Block, settings: Doubles, task: int, lane: int, x: Rows, y: Rows, seed: float) -> float:
    """Run the callback's `task` for one `lane`, on copies of `x` and `y` that the user's code may overwrite."""
    if block.failed[0]:
        return math.nan
    dim = block.dim
    scalar = view_as_doubles(_locate_work(block.work, block.size).temporary)
    x_copy = scalar + 1
    y_copy = x_copy + dim
    scalar[0] = seed
    block.failed[0] = 1.0
    store_lane(x, lane, x_copy, dim)
    store_lane(y, lane, y_copy, dim)
    arguments = task, x_copy, y_copy, dim, settings, scalar, block.failed
    call_address(int(block.context[CALLBACK]), arguments)
    if block.failed[0]:
        call_address(int(block.context[FAILURE_CALLBACK]), arguments)
    if task == DRAW:
        load_lane(y, lane, y_copy, dim)
    return scalar[0]


def propose(block: Block, settings: Doubles) -> None:
    work = _locate_work(block.work, block.size)
    x = work.current_values
    y = work.proposed_values
    current = block.current
    proposed = block.proposed
    noise = view_as_doubles(block.noise)
    # On the unconstrained scale the proposal's density gains the Jacobian of the point that it proposes.
    proposed.auxiliary[0] = -_transform(block, CONSTRAIN, current.x, x)[0]
    for i in range(block.dim, block.size):
        y[i] = x[i]
    for lane in range(LANES):
        if view_as_doubles(block.active)[lane] and noise[LANES * DRAWN_FLAG + lane] != ALREADY_DRAWN:
            _call_user(block, settings, DRAW, lane, x, y, noise[LANES * SEED + lane])
    _transform(block, UNCONSTRAIN, y, work.temporary)
    _transform(block, UNCONSTRAIN, x, block.saved_point)
    is_inside = block.active[0] > 0
    for i in range(block.dim):  # a coordinate that the proposal does not change must not drift by rounding
        is_unchanged = abs(work.temporary[i] - block.saved_point[i]) <= 0
        proposed.x[i] = where(is_unchanged, current.x[i], work.temporary[i])
        is_inside &= abs(proposed.x[i]) < math.inf
    current.auxiliary[0] = -_transform(block, CONSTRAIN, proposed.x, work.temporary)[0]
    evaluate_proposed(block, is_inside)
    is_inside &= proposed.logp[0] > -math.inf
    for lane in range(LANES):
        if to_bitmask(is_inside) >> lane & 1 and not block.context[IS_SYMMETRIC]:
            view_as_doubles(current.auxiliary)[lane] -= _call_user(block, settings, DENSITY, lane, x, y, 0.0)
            view_as_doubles(proposed.auxiliary)[lane] -= _call_user(block, settings, DENSITY, lane, y, x, 0.0)
    proposed.auxiliary[0] = where(is_inside, proposed.auxiliary[0], math.inf)


def couple(x: Block, y: Block, settings: Doubles, meets: Rows) -> None:
    """Apply the maximal coupling by rejection sampling, which needs only `draw` and `log_q`."""
    if not x.context[HAS_LOG_Q]:
        return
    x_values = _locate_work(x.work, x.size).current_values
    y_work = _locate_work(y.work, y.size)
    y_values = y_work.current_values
    candidate = y_work.proposed_values
    _transform(x, CONSTRAIN, x.current.x, x_values)
    _transform(y, CONSTRAIN, y.current.x, y_values)
    for lane in range(LANES):
        if not view_as_doubles(x.active)[lane]:
            continue
        view_as_doubles(y.noise + DRAWN_FLAG)[lane] = ALREADY_DRAWN
        saved = save_streams(x.stream)
        meets[IS_COUPLED_LANE] = 0
        view_as_doubles(meets + IS_COUPLED_LANE)[lane] = 1.0
        # First try to share the draw of x. If that fails, draw from y until x could not have shared the result.
        seed = view_as_doubles(x.noise + SEED)[lane]
        source = x_values
        other = y_values
        for attempt in range(MAX_COUPLING_ATTEMPTS):
            _call_user(x, settings, DRAW, lane, source, candidate, seed)
            meets[THRESHOLD_UNIFORM] = draw_uniform(x.stream)
            meets[NEXT_SEED] = draw_uniform(x.stream)
            log_uniform = math.log(view_as_doubles(meets + THRESHOLD_UNIFORM)[lane])
            threshold = log_uniform + _call_user(x, settings, DENSITY, lane, source, candidate, 0.0)
            is_shared = threshold <= _call_user(x, settings, DENSITY, lane, other, candidate, 0.0)
            view_as_doubles(meets + MEETS)[lane] = is_shared
            if is_shared == (attempt == 0):
                break
            seed = view_as_doubles(meets + NEXT_SEED)[lane]
            source = y_values
            other = x_values
        else:
            x.failed[0] = 1.0
        restore_other_streams(x.stream, saved, meets[IS_COUPLED_LANE] > 0)


@dataclass(frozen=True, eq=False, repr=False)
class Proposal(SubsetProposal):
    """Your own proposal. It sees one flat array of constrained values, and the library supplies any Jacobian.

    Parameters
    ----------
    draw
        `draw(x, rng)` returns the proposed values, given a NumPy `Generator`. A value outside its bounds is rejected.
    log_q
        `log_q(y, x)` is the log density of proposing y from x, up to a constant that depends on neither.
    symmetric
        Declare that x is as likely to be proposed from y as y from x, so that `log_q` is needed only for couplings.
    learn
        For a proposal that adapts. `learn(draws)` returns an array of fixed shape from a (draw, value) array: first the
        starting points, then each window of warm-up. `draw` and `log_q` get the latest as a third argument.
    compile
        Try to compile the functions with Numba. If not, or if that fails, they run as Python, on one thread.
    on
        The names of the parameters that it sees and changes; by default all, in the order of their declaration.
    """

    draw: Callable[..., ArrayLike]
    log_q: Callable[..., float] | None = None
    symmetric: bool = False
    learn: Callable[[np.ndarray], ArrayLike] | None = None
    compile: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        optional_functions = [function for function in (self.log_q, self.learn) if function is not None]
        if not all(map(callable, [self.draw, *optional_functions])):
            raise TypeError(f"draw, log_q and learn must be functions; got {self!r}")
        if not all(isinstance(flag, bool | np.bool_) for flag in (self.symmetric, self.compile)):
            raise TypeError(f"symmetric and compile must be True or False; got {self!r}")
        if not self.symmetric and self.log_q is None:
            raise ValueError("the proposal's Hastings correction is unknown: give log_q, or declare symmetric=True")

    @property
    def is_symmetric(self) -> bool:
        return bool(self.symmetric)

    def list_moves(self, space: ParameterSpace) -> list[MoveSpec]:
        coordinates = self.select_coordinates(space, np.ones_like(space.is_integer))
        return [MoveSpec(BoundProposal(self, space, coordinates), coordinates)]


class BoundProposal(SingleProposal):
    """A user's proposal, validated and compiled for one target."""

    def __init__(self, user: Proposal, space: ParameterSpace, coordinates: np.ndarray) -> None:
        self.user_proposal = user
        self._constrain, self._unconstrain = space.compile_transforms(coordinates)
        self._template = space.starts[0, order_coordinates(coordinates, space.target.dim)]
        """A valid point, which supplies the other coordinates when Python calls a transform."""
        self.settings_shape: tuple[int, ...] | None = None
        """The shape of the settings."""
        initial_values = self.constrain(space.starts[:, coordinates])
        settings = self._learn_settings(initial_values)
        self.settings_shape = settings.shape
        self._validate_functions(initial_values[0], settings, space.is_integer[coordinates])
        arguments = user.draw, user.log_q, user.learn is not None, self.settings_shape
        self._callback = make_python_callback(*arguments, space.target)
        self._failure_callback = make_failure_callback(space.target)
        if user.compile:
            try:
                self._callback = compile_user_callback(*arguments)
            except Exception as error:  # Numba raises many types
                reason = next((line for line in str(error).splitlines()[1:] if line.strip()), str(error))
                logger.warning("mcmc: the proposal runs as Python, since Numba cannot compile it: %s", reason)

    @property
    def statistics(self) -> tuple[str, ...]:
        return "lp", "acceptance_rate", "accepted"

    def initialize_move(self, x: np.ndarray, gradient: np.ndarray) -> tuple[Move, float]:
        constrain = self._constrain.entry_point
        unconstrain = self._unconstrain.entry_point
        context = (
            self._callback.address,
            self._failure_callback.address,
            self.user_proposal.symmetric,
            self.user_proposal.log_q is not None,
            constrain.function,
            constrain.data,
            unconstrain.function,
            unconstrain.data,
        )
        move = Move(
            compile_proposal(propose),
            self._learn_settings(self.constrain(x)).ravel(),
            normal_count=0,
            uniform_count=UNIFORM_COUNT,
            work_rows=_count_work_rows(len(self._template)) + max(constrain.scratch_rows, unconstrain.scratch_rows),
            target_acceptance=0,
            context=context,
            threadsafe=self._callback.is_compiled,
        )
        return move, 1.0

    def adapt_move(self, move: Move, window: Window, step_size: float) -> Move:
        if not self.user_proposal.learn:
            return move
        return move._replace(settings=self._learn_settings(self.constrain(window.positions)).ravel())

    def get_coupling_address(self) -> int:
        return compile_coupling(couple)

    def constrain_with_jacobian(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log Jacobian, up to a constant, and the constrained values of rows of the move's coordinates."""
        dim = x.shape[1]
        log_jacobian, values = self._constrain(np.hstack([x, np.tile(self._template[dim:], (len(x), 1))]))
        return log_jacobian, values[:, :dim]

    def constrain(self, x: np.ndarray) -> np.ndarray:
        """Return the values that the user's functions see."""
        return self.constrain_with_jacobian(x)[1]

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        """Invert `constrain`. The result is not finite for a value outside its bounds."""
        dim = values.shape[1]
        padded = np.hstack([values, np.zeros((len(values), len(self._template) - dim))])
        return self._unconstrain(padded)[1][:, :dim]

    def is_in_support(self, values: np.ndarray) -> np.ndarray:
        """Whether each row of constrained `values` is within its bounds."""
        return np.isfinite(self.unconstrain(values)).all(axis=1)

    def _validate_functions(self, x: np.ndarray, settings: np.ndarray, is_integer: np.ndarray) -> None:
        """Call the uncompiled functions once, so that an error in them has Python's own traceback."""
        extra_arguments = (settings,) if self.user_proposal.learn else ()
        y = convert_draw_result(self.user_proposal.draw(x.copy(), np.random.default_rng(0), *extra_arguments), len(x))
        if np.any(y[is_integer] % 1):
            raise ValueError(f"draw must return integers for integer parameters, but returned {y}")
        if not self.is_in_support(y[None])[0]:  # sampling never calls log_q beyond a bound
            y = x.copy()
        if self.user_proposal.log_q:
            with np.errstate(all="ignore"):
                log_q = self.user_proposal.log_q(y, x.copy(), *extra_arguments)
            if np.size(log_q) != 1:
                raise ValueError(f"log_q must return one number, but returned {log_q}; sum its terms")

    def _learn_settings(self, draws: np.ndarray) -> np.ndarray:
        settings = np.array(self.user_proposal.learn(draws) if self.user_proposal.learn else 0, float, ndmin=1)
        if self.settings_shape not in (None, settings.shape) or not np.isfinite(settings).all():
            raise ValueError(f"learn must return finite numbers, always in one shape; it returned {settings}")
        return settings
