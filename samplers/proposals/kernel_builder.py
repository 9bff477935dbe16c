"""A proposal applied to one target: its single moves, their tuning, and the kernel table that is built from them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers.estimation.window import Window
from samplers.kernel.layout import make_chain_dtype
from samplers.kernel.table import Condition, Kernel, KernelLayout, MoveRecord, pack_conditions
from samplers.proposals.base import BaseProposal, Choice, Move, MoveSpec, ParameterSpace, order_coordinates
from samplers.simd.random import seed_streams

MAX_AUTOCORRELATION_TIME = 10_000
MIN_MOVE_PROBABILITY = 0.01
"""These two keep the length of warm-up finite when a move is useless or is almost never chosen."""
_UNTEMPERED = np.ones(1)


class Tuning(NamedTuple):
    """The adapted parameters of one temperature level."""

    moves: list[Move]
    weights: list[np.ndarray]
    """The probabilities of each choice's branches."""
    acceptance_rates: np.ndarray
    """Each move's acceptance rate in the last window."""
    tempering: np.ndarray = _UNTEMPERED
    """The inverse temperature, then with tempering the mean and the precision of the reference distribution."""


class KernelSource(NamedTuple):
    """What a kernel was built from. It keeps alive the `arrays` that the kernel's table points at."""

    builder: KernelBuilder
    ladder: list[Tuning]
    is_coupled: bool
    arrays: list[np.ndarray]


def list_kernel_parameters(ladder: Sequence[Tuning]) -> list[np.ndarray]:
    """Return, for each level in turn, its `tempering`, each move's settings and each choice's weights."""
    arrays = []
    for tuning in ladder:
        arrays += [tuning.tempering, *(move.settings for move in tuning.moves), *tuning.weights]
    return arrays


class KernelBuilder:
    """Expands `proposal` to single moves on `space`, applies each step of adaptation to all, and builds kernels."""

    def __init__(self, proposal: BaseProposal, space: ParameterSpace) -> None:
        self.proposal = proposal
        self.space = space
        self.move_specs = proposal.list_moves(space)
        self.choices = list(dict.fromkeys(choice for spec in self.move_specs for choice, _ in spec.path))
        dim = space.target.dim
        move_counts = np.bincount(np.concatenate([spec.coordinates for spec in self.move_specs]), minlength=dim)
        if not move_counts.all():
            unchanged_index = int(move_counts.argmin())
            hint = ": put it in a Cycle with IntegerWalk()" if space.is_integer[unchanged_index] else ""
            raise ValueError(f"{proposal!r} never changes {space.get_label(unchanged_index)}{hint}")
        self.chain_dtype = make_chain_dtype(dim, len(self.move_specs))
        self._orders = [order_coordinates(spec.coordinates, dim).astype(float) for spec in self.move_specs]

    @property
    def statistics(self) -> tuple[str, ...]:
        if len(self.move_specs) == 1:
            return self.move_specs[0].proposal.statistics
        common = "lp", "acceptance_rate", "accepted", "n_steps"
        can_diverge = any("diverging" in spec.proposal.statistics for spec in self.move_specs)
        return (*common, "diverging") if can_diverge else common

    def make_chains(
        self, x: np.ndarray, logp: np.ndarray, gradient: np.ndarray, seed: np.random.SeedSequence
    ) -> np.ndarray:
        """Return the records of chains at the rows of `x`."""
        chains = np.zeros(len(x), self.chain_dtype)
        chains["x"] = x
        chains["logp"] = logp
        chains["gradient"] = gradient
        chains["stream"] = seed_streams(seed, len(x))
        return chains

    def initialize_tuning(self, chains: np.ndarray) -> Tuning:
        """Return the first tuning, and set the step sizes of `chains`."""
        moves = []
        for index, (proposal, coordinates, _) in enumerate(self.move_specs):
            move, step_sizes = proposal.initialize_move(chains["x"][:, coordinates], chains["gradient"][:, coordinates])
            chains["step"][:, index] = step_sizes
            moves.append(move)
        return Tuning(moves, [choice.weights for choice in self.choices], np.zeros(len(moves)))

    def adapt_tuning(self, tuning: Tuning, window: Window, step_sizes: np.ndarray, rates: np.ndarray) -> Tuning:
        """Refit `tuning` to `window`, in which the moves had the acceptance `rates`."""
        moves = [
            spec.proposal.adapt_move(move, window.select_coordinates(spec.coordinates), step_size)
            for spec, move, step_size in zip(self.move_specs, tuning.moves, step_sizes, strict=True)
        ]
        return tuning._replace(
            moves=moves, weights=self._compute_weights(rates, is_final=False), acceptance_rates=rates
        )

    def compute_scale_reductions(self, before: Tuning, after: Tuning) -> np.ndarray:
        """Return, for each move, the largest factor by which a coordinate's scale fell from `before` to `after`."""
        reductions = []
        for (proposal, coordinates, _), old, new in zip(self.move_specs, before.moves, after.moves, strict=True):
            dim = len(coordinates)
            reductions.append(np.max(proposal.get_scales(old, dim) / proposal.get_scales(new, dim)))
        return np.array(reductions)

    def freeze_tuning(self, tuning: Tuning, step_sizes: np.ndarray) -> tuple[Tuning, np.ndarray]:
        """Return the final tuning, and the step sizes that every chain will use with it."""
        frozen = [
            spec.proposal.freeze_move(move, step_size)
            for spec, move, step_size in zip(self.move_specs, tuning.moves, step_sizes, strict=True)
        ]
        moves, final_step_sizes = zip(*frozen, strict=True)
        weights = self._compute_weights(tuning.acceptance_rates, is_final=True)
        return tuning._replace(moves=list(moves), weights=weights), np.array(final_step_sizes)

    def _compute_weights(self, rates: np.ndarray, is_final: bool) -> list[np.ndarray]:
        first_rates: dict[Choice, float] = {}
        for spec, rate in zip(self.move_specs, rates, strict=True):
            for choice, _ in spec.path:
                first_rates.setdefault(choice, rate)
        return [
            choice.compute_weights(first_rates[choice], is_final) if choice.compute_weights else choice.weights
            for choice in self.choices
        ]

    def estimate_autocorrelation_time(self, tuning: Tuning) -> int:
        """Return the number of iterations that warm-up should allow for each nearly independent draw."""
        times = np.full(self.space.target.dim, np.inf)
        for (proposal, coordinates, path), rate in zip(self.move_specs, tuning.acceptance_rates, strict=True):
            probability = math.prod(tuning.weights[self.choices.index(choice)][branch] for choice, branch in path)
            move_time = proposal.estimate_autocorrelation_time(len(coordinates), rate)
            times[coordinates] = np.minimum(times[coordinates], move_time / max(probability, MIN_MOVE_PROBABILITY))
        return math.ceil(min(times.max(), MAX_AUTOCORRELATION_TIME))

    def _list_conditions(self, spec: MoveSpec, edges: Sequence[np.ndarray]) -> list[Condition]:
        """`edges` holds, for each choice, the partition of [0, 1] among its branches."""
        conditions = []
        for choice, branch in spec.path:
            index = self.choices.index(choice)
            conditions.append(Condition(index, edges[index][branch], edges[index][branch + 1]))
        return conditions

    def build_kernel(self, ladder: Sequence[Tuning], is_coupled: bool = False) -> Kernel[KernelSource]:
        """Return the kernel with a level for each tuning in `ladder`, coldest first. Pairs need `is_coupled`."""
        arrays: list[np.ndarray] = []

        def store_array(values: ArrayLike) -> int:
            """Return the address of `values` as doubles, which the kernel keeps alive."""
            arrays.append(np.ascontiguousarray(values, float))
            return arrays[-1].ctypes.data

        records = []
        for tuning in ladder:
            edges = [np.r_[0, np.cumsum(weights)[:-1], 1] for weights in tuning.weights]
            for spec, move, order in zip(self.move_specs, tuning.moves, self._orders, strict=True):
                # Tempering, like reordering, needs a separate copy of the point for the target.
                shares_point = tuning.tempering[0] == 1 and bool(np.all(order[1:] > order[:-1]))
                record = MoveRecord(
                    propose=move.propose,
                    couple=spec.proposal.get_coupling_address() if is_coupled else 0,
                    settings=store_array(np.append(move.settings, 0)),
                    context=store_array(move.context),
                    normal_count=move.normal_count,
                    uniform_count=move.uniform_count,
                    target_acceptance=move.target_acceptance,
                    dim=len(spec.coordinates),
                    order=0 if shares_point else store_array(order),
                    tempering=store_array(tuning.tempering),
                    conditions=store_array(pack_conditions(self._list_conditions(spec, edges))),
                )
                records.append(record)
        target = self.space.target
        moves = [move for tuning in ladder for move in tuning.moves]
        layout = KernelLayout(
            *target.entry_point,
            table=store_array(records),
            level_count=len(ladder),
            move_count=len(self.move_specs),
            choice_count=len(self.choices),
            noise_rows=max(move.normal_count + move.uniform_count for move in moves) + 1,  # normals are drawn in pairs
            work_rows=max(move.work_rows for move in moves),
        )
        threadsafe = target.threadsafe and all(move.threadsafe for move in moves)
        return Kernel(layout, threadsafe, KernelSource(self, list(ladder), is_coupled, arrays))
