"""The record of one chain, the workspace of a block of chains, and compiled operations on a block.

Between calls the chains are a structured array. The loop transposes eight of them into the first rows of a workspace,
one chain to a lane. `CHAIN_FIELDS` and `WORKSPACE_FIELDS` are the only definitions of these layouts.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from samplers.kernel.records import Fields, count_rows, define_locator, define_row_counter, get_numba_type
from samplers.kernel.table import KernelLayout, get_move_record
from samplers.simd.jit import jit_helper, jit_inline_helper
from samplers.simd.numba_types import (
    Doubles,
    Lanes,
    Mask,
    Rows,
    as_doubles,
    as_rows,
    call_address,
    splat,
    to_bitmask,
    view_as_doubles,
    where,
)
from samplers.simd.random import STREAM_WORDS
from samplers.simd.vector import LANES

STATISTICS = {
    "lp": np.float64,
    "acceptance_rate": np.float64,
    "accepted": np.bool_,
    "step_size": np.float64,
    "n_steps": np.int64,
    "diverging": np.bool_,
    "energy": np.float64,
    "energy_error": np.float64,
    "bounces": np.int64,
}
"""The rows of a move's report, the most often recorded first. A proposal may write `step_size`, `diverging` and
`bounces`."""
LP, ACCEPTANCE_RATE, ACCEPTED, STEP_SIZE, N_STEPS, DIVERGING, ENERGY, ENERGY_ERROR, BOUNCES = range(len(STATISTICS))
REPORT_ROWS = len(STATISTICS)
ROW_BYTES = LANES * np.dtype(float).itemsize
MIN_PENALTY = 100.0
"""A smaller drop in log density is no penalty. Against a factor of e^-100, no plausible volume has mass."""

# A length that is a string names a field of `KernelLayout`.
POINT_FIELDS: Fields = {"x": "size", "gradient": "size", "logp": 1}
CHAIN_FIELDS: Fields = {
    **POINT_FIELDS,
    "stream": STREAM_WORDS,
    "divergences": 1,
    "nonfinite_count": 1,  # how often the log density was NaN or +inf
    "nonfinite_logp": 1,  # one such value, +inf if there was one
    "nonfinite_x": "size",  # and its position
    "step": "move_count",
    "proposal_count": "move_count",  # how often each move was made
    "acceptance_sum": "move_count",  # and the sum of its acceptance rates
    "is_climbing": 1,  # 1 while warm-up moves the chain towards the posterior, and otherwise 0
    "excluded_logp": 1,  # a negative log density that warm-up treats as -inf, or 0 for none
}
WORKSPACE_FIELDS: Fields = {
    **CHAIN_FIELDS,
    "proposed": POINT_FIELDS,
    "reordered_current": POINT_FIELDS,  # these two are used only by a move with its own order of coordinates
    "target_proposed": POINT_FIELDS,
    "saved_point": POINT_FIELDS,
    "current_auxiliary": 1,
    "proposed_auxiliary": 1,
    "failed": 1,
    "active": 1,
    "report": REPORT_ROWS,
    "report_sum": REPORT_ROWS,  # over the moves of this iteration
    "report_count": 1,
    "choices": "choice_count",  # a uniform for each random choice between moves
    "noise": "noise_rows",
    "work": "work_rows",
    "scratch": "scratch_rows",
}

count_point_rows = define_row_counter(POINT_FIELDS)
count_workspace_rows = define_row_counter(WORKSPACE_FIELDS, KernelLayout)
locate_point = define_locator("PointRows", POINT_FIELDS)
locate_workspace = define_locator("Workspace", WORKSPACE_FIELDS, KernelLayout)


@functools.cache
def make_chain_dtype(dim: int, move_count: int) -> np.dtype:
    """Return the dtype of `CHAIN_FIELDS`, which hold all the state of one chain."""
    sizes = {"size": dim, "move_count": move_count}
    fields = []
    for name, length in CHAIN_FIELDS.items():
        shape = () if length == 1 else (count_rows(length, sizes),)
        fields.append((name, np.uint64 if name == "stream" else np.float64, shape))
    return np.dtype(fields)


class Point(NamedTuple):
    """The first three fields are consecutive, so that `count_point_rows` rows from `x` copy them all."""

    x: Rows
    gradient: Rows
    logp: Rows
    auxiliary: Rows
    """Minus the log density of proposing the other point from this one; for a trajectory, the kinetic energy."""


class Block(NamedTuple):
    """Pointers into the workspace of eight chains, for one move.

    A proposal reads `current`, `step` and `noise`, and writes `proposed`, which starts as a copy of `current`.
    """

    dim: int
    """The number of coordinates that the move changes. They come first in both points."""
    size: int
    """The total number of coordinates."""
    function: int
    data: int
    order: int
    """The address of each coordinate's index in the target's order, or 0 if the points are in that order."""
    tempering: Doubles
    context: Doubles
    """Addresses that a proposal needs, which unlike its settings are not stored."""
    failed: Doubles
    current: Point
    proposed: Point
    state: Point
    """The current point in the target's order. `state.x` is the first row of the workspace."""
    target_proposed: Point
    """The proposed point in the target's order."""
    step: Rows
    """`step[0]` is each lane's step size for this move."""
    stream: Rows
    nonfinite_count: Rows
    nonfinite_logp: Rows
    nonfinite_x: Rows
    is_climbing: Rows
    excluded_logp: Rows
    active: Rows
    """1 in the lanes that make this move."""
    report: Rows
    noise: Rows
    """The move's `normal_count` rows of standard normals, then its `uniform_count` rows of uniforms in (0, 1)."""
    work: Rows
    """Temporary rows for the proposal."""
    saved_point: Rows
    """Temporary rows in which the proposal can save one point."""
    scratch: Rows
    """Temporary rows for the target."""


block_type = get_numba_type(Block)


@jit_helper
def _make_point(start: Rows, size: int, auxiliary: Rows) -> Point:
    point = locate_point(start, size)
    return Point(point.x, point.gradient, point.logp, auxiliary)


@jit_helper
def open_block(address: int, layout: KernelLayout, level: int, move: int) -> Block:
    """Return the block for `move` at temperature `level`. The levels' workspaces are consecutive from `address`."""
    size = layout.size
    record = get_move_record(layout, level, move)
    rows = locate_workspace(as_rows(address) + level * count_workspace_rows(layout), layout)
    current = rows.reordered_current if record.order else rows.x
    target_proposed = rows.target_proposed if record.order else rows.proposed
    return Block(
        dim=record.dim,
        size=size,
        function=layout.function,
        data=layout.data,
        order=record.order,
        tempering=record.tempering,
        context=record.context,
        failed=view_as_doubles(rows.failed),
        current=_make_point(current, size, rows.current_auxiliary),
        proposed=_make_point(rows.proposed, size, rows.proposed_auxiliary),
        state=_make_point(rows.x, size, rows.current_auxiliary),
        target_proposed=_make_point(target_proposed, size, rows.proposed_auxiliary),
        step=rows.step + move,
        stream=rows.stream,
        nonfinite_count=rows.nonfinite_count,
        nonfinite_logp=rows.nonfinite_logp,
        nonfinite_x=rows.nonfinite_x,
        is_climbing=rows.is_climbing,
        excluded_logp=rows.excluded_logp,
        active=rows.active,
        report=rows.report,
        noise=rows.noise,
        work=rows.work,
        saved_point=rows.saved_point,
        scratch=rows.scratch,
    )


@jit_helper
def load_lane(rows: Rows, lane: int, source: Doubles, count: int) -> None:
    """Copy `count` doubles from `source` to one lane of `rows`."""
    values = view_as_doubles(rows) + lane
    for i in range(count):
        values[LANES * i] = source[i]


@jit_helper
def store_lane(rows: Rows, lane: int, out: Doubles, count: int) -> None:
    """Copy `count` doubles from one lane of `rows` to `out`."""
    values = view_as_doubles(rows) + lane
    for i in range(count):
        out[i] = values[LANES * i]


@jit_helper
def copy_where(lanes: Mask, source: Rows, out: Rows, count: int) -> None:
    for i in range(count):
        out[i] = where(lanes, source[i], out[i])


@jit_helper
def dot(a: Rows, b: Rows, count: int) -> Lanes:
    total = splat(0)
    for i in range(count):
        total += a[i] * b[i]
    return total


@jit_helper
def copy_to_move_order(block: Block, lanes: Mask, source: Point, out: Point) -> None:
    order = as_doubles(block.order)
    for i in range(block.size):
        out.x[i] = where(lanes, source.x[int(order[i])], out.x[i])
        out.gradient[i] = where(lanes, source.gradient[int(order[i])], out.gradient[i])
    out.logp[0] = where(lanes, source.logp[0], out.logp[0])


@jit_helper
def copy_to_target_order(block: Block, source: Point, out: Point) -> None:
    order = as_doubles(block.order)
    for i in range(block.size):
        index = int(order[i])
        out.x[index] = source.x[i]
        out.gradient[index] = source.gradient[i]
    out.logp[0] = source.logp[0]


@jit_helper
def change_temperature(point: Point, size: int, tempering: Doubles, ratio: float) -> None:
    """Multiply the inverse temperature of `point` by `ratio`. It applies to the density relative to the reference."""
    mean = tempering + 1
    precision = mean + size
    reference_logp = splat(0)
    for i in range(size):
        reference_gradient = precision[i] * (mean[i] - point.x[i])
        reference_logp -= 0.5 * reference_gradient * (mean[i] - point.x[i])
        point.gradient[i] = reference_gradient + ratio * (point.gradient[i] - reference_gradient)
    point.logp[0] = reference_logp + ratio * (point.logp[0] - reference_logp)


@jit_inline_helper
def evaluate_proposed(block: Block, lanes: Mask) -> None:
    """Compute the log density and gradient of the proposed point in `lanes`, and count values of NaN and +inf."""
    evaluate_masked(block, lanes, lanes)


@jit_inline_helper
def evaluate_masked(block: Block, lanes: Mask, counted_lanes: Mask) -> None:
    """Like `evaluate_proposed`, but count values of NaN and +inf only in `counted_lanes`."""
    if block.failed[0] or not to_bitmask(lanes):
        return
    block.failed[0] = 1.0
    point = block.target_proposed
    if block.order:
        copy_to_target_order(block, block.proposed, point)
    call_address(block.function, (block.data, point.x, block.scratch, to_bitmask(lanes), block.failed))
    block.report[N_STEPS] += where(lanes, 1, 0)
    excluded = block.excluded_logp[0]
    point.logp[0] = where((excluded < 0) & (abs(point.logp[0] - excluded) <= 0), -math.inf, point.logp[0])
    is_invalid = counted_lanes & ~(point.logp[0] < math.inf)
    if to_bitmask(is_invalid):
        block.nonfinite_count[0] += where(is_invalid, 1, 0)
        is_recorded = is_invalid & ~(block.nonfinite_logp[0] >= math.inf)
        block.nonfinite_logp[0] = where(is_recorded, point.logp[0], block.nonfinite_logp[0])
        copy_where(is_recorded, point.x, block.nonfinite_x, block.size)
    if block.order:
        inverse_temperature = block.tempering[0]
        if inverse_temperature < 1:
            change_temperature(point, block.size, block.tempering, inverse_temperature)
        copy_to_move_order(block, lanes, point, block.proposed)
