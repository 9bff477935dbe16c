"""The accept/reject loop. Targets and proposals are passed as addresses, so it is compiled once and cached on disk.

It advances single chains, or pairs that share their random numbers so that they meet. `addresses` holds the
workspaces of the two sides of a pair; for single chains both entries are the same.
"""

import math

import numpy as np

from samplers.kernel.coupling import restore_other_streams, save_streams
from samplers.kernel.layout import (
    ACCEPTANCE_RATE,
    ACCEPTED,
    BOUNCES,
    DIVERGING,
    ENERGY,
    ENERGY_ERROR,
    LP,
    N_STEPS,
    REPORT_ROWS,
    ROW_BYTES,
    STEP_SIZE,
    Block,
    Point,
    change_temperature,
    copy_to_move_order,
    copy_to_target_order,
    copy_where,
    count_point_rows,
    count_workspace_rows,
    load_lane,
    locate_workspace,
    open_block,
    store_lane,
)
from samplers.kernel.table import KernelLayout, apply_conditions, get_move_record
from samplers.simd.jit import jit_entry_point, jit_helper, jit_inline_helper
from samplers.simd.numba_types import (
    Doubles,
    Lanes,
    Mask,
    as_doubles,
    as_rows,
    call_address,
    draw_two_normals,
    draw_uniform,
    exp,
    log,
    splat,
    to_bitmask,
    view_as_doubles,
    where,
)
from samplers.simd.vector import LANES

CANCELLED = 0
"""The index of the cancel flag in the data of `samplers.runtime.guard.Guard`."""

type Addresses = tuple[int, int]


@jit_helper
def accept_or_reject(block: Block, current: Point, proposed: Point, lanes: Mask, uniform: Lanes) -> None:
    """Apply the Metropolis-Hastings rule. A ratio that is NaN, or a density that is infinite, is a rejection."""
    log_ratio = (proposed.logp[0] - current.logp[0]) + (current.auxiliary[0] - proposed.auxiliary[0])
    log_ratio = where(lanes & (log_ratio < math.inf), log_ratio, -math.inf)
    is_accepted = log(uniform) < log_ratio
    copy_where(is_accepted, proposed.x, current.x, count_point_rows(block.size))
    block.report[ACCEPTANCE_RATE] = where(log_ratio < 0, exp(log_ratio), 1)
    block.report[ACCEPTED] = where(is_accepted, 1, 0)
    block.report[ENERGY] = where(is_accepted, proposed.auxiliary[0], current.auxiliary[0]) - current.logp[0]
    block.report[ENERGY_ERROR] = -log_ratio


@jit_helper
def _begin_move(block: Block, lanes: Mask) -> None:
    if block.order:
        copy_to_move_order(block, splat(1) > 0, block.state, block.current)
    for i in range(count_point_rows(block.size)):
        block.proposed.x[i] = block.current.x[i]
    block.current.auxiliary[0] = 0
    block.proposed.auxiliary[0] = 0
    block.report[N_STEPS] = 0
    block.report[DIVERGING] = 0
    block.report[BOUNCES] = 0
    block.report[STEP_SIZE] = block.step[0]
    block.active[0] = where(lanes, 1, 0)


@jit_inline_helper
def _finish_move(
    block: Block, layout: KernelLayout, move: int, lanes: Mask, uniform: Lanes, gain: float, target_acceptance: float
) -> None:
    """Accept or reject the proposed point, update the chain's counters, and adapt its step size."""
    accept_or_reject(block, block.current, block.proposed, lanes, uniform)
    if block.order:
        copy_to_target_order(block, block.current, block.state)
    rows = locate_workspace(block.state.x, layout)
    for i in range(REPORT_ROWS):
        rows.report_sum[i] += where(lanes, block.report[i], 0)
    increment = where(lanes, 1, 0)
    acceptance_rate = block.report[ACCEPTANCE_RATE]
    rows.report_count[0] += increment
    rows.divergences[0] += increment * block.report[DIVERGING]
    rows.proposal_count[move] += increment
    rows.acceptance_sum[move] += acceptance_rate
    if gain and target_acceptance:
        block.step[0] *= exp(increment * gain * (acceptance_rate - target_acceptance))


@jit_helper
def _run_moves(
    addresses: Addresses, side_count: int, layout: KernelLayout, level: int, lanes: Mask, gain: float
) -> bool:
    """Make each move at one temperature level. Return whether the target failed."""
    rows = locate_workspace(as_rows(addresses[0]) + level * count_workspace_rows(layout), layout)
    for i in range(layout.choice_count):
        rows.choices[i] = draw_uniform(rows.stream)
    for move in range(layout.move_count):
        x = open_block(addresses[0], layout, level, move)
        y = open_block(addresses[1], layout, level, move)
        record = get_move_record(layout, level, move)
        for i in range(0, record.normal_count, 2):
            draw_two_normals(x.stream, x.noise + i)
        for i in range(record.uniform_count):
            x.noise[record.normal_count + i] = draw_uniform(x.stream)
        uniform = draw_uniform(x.stream)
        is_chosen = apply_conditions(record.conditions, rows.choices, lanes)
        if not to_bitmask(is_chosen):
            continue
        for side in range(side_count):
            _begin_move(y if side else x, is_chosen)
        meets = y.stream  # the second chain's own stream is not used, so its rows are free
        if side_count == 2:
            copy_where(is_chosen, x.noise, y.noise, record.normal_count + record.uniform_count)
            meets[0] = 0
            if record.couple:
                saved = save_streams(x.stream)
                call_address(record.couple, (x, y, record.settings, meets))
                restore_other_streams(x.stream, saved, is_chosen)
        for side in range(side_count):
            call_address(record.propose, (y if side else x, record.settings))
            if x.failed[0] or y.failed[0]:
                return True
        if side_count == 2:
            # Remove the rounding error between proposals that meet, unless one was retried or reflected.
            is_direct = (x.report[N_STEPS] <= 1) & (y.report[N_STEPS] <= 1)
            is_direct &= x.report[BOUNCES] + y.report[BOUNCES] <= 0
            copy_where(is_direct & (meets[0] > 0), x.proposed.x, y.proposed.x, x.dim)
        for side in range(side_count):
            _finish_move(y if side else x, layout, move, is_chosen, uniform, gain, record.target_acceptance)
    return False


@jit_helper
def _swap_levels(addresses: Addresses, side_count: int, layout: KernelLayout, level: int, lanes: Mask) -> None:
    """Propose that `level` and the next hotter one exchange their points. Each is the other's auxiliary variable."""
    uniform = draw_uniform(open_block(addresses[0], layout, level, 0).stream)
    for side in range(side_count):
        blocks = open_block(addresses[side], layout, level, 0), open_block(addresses[side], layout, level + 1, 0)
        for k in range(2):
            block = blocks[k]
            other = blocks[1 - k]
            copy_where(lanes, other.state.x, block.proposed.x, count_point_rows(layout.size))
            change_temperature(block.proposed, layout.size, block.tempering, block.tempering[0] / other.tempering[0])
            other.state.auxiliary[0] = -block.state.logp[0]
            other.proposed.auxiliary[0] = -block.proposed.logp[0]
        for k in range(2):
            accept_or_reject(blocks[k], blocks[k].state, blocks[k].proposed, lanes, uniform)


@jit_helper
def _find_unmet_pairs(addresses: Addresses, layout: KernelLayout) -> Mask:
    is_unmet = splat(0) > 0
    for level in range(layout.level_count):
        x = open_block(addresses[0], layout, level, 0).state.x
        y = open_block(addresses[1], layout, level, 0).state.x
        for i in range(layout.size):
            is_unmet |= abs(x[i] - y[i]) > 0
    return is_unmet


@jit_helper
def _copy_doubles(source: Doubles, out: Doubles, count: int) -> None:
    for i in range(count):
        out[i] = source[i]


@jit_entry_point
def advance_chains(
    layout: KernelLayout,
    workspace: np.ndarray,
    chains: np.ndarray,
    gain: float,
    thin: int,
    draws: np.ndarray,
    statistics: np.ndarray,
    chain_range: tuple[int, int],
    iterations: tuple[int, int, int],
) -> int:
    """Advance `chain_range` of `chains` through `iterations`, and record every `thin`-th iteration as a draw.

    The target of `layout` is a `Guard`. `chains` is (chain, side and level, column), and `statistics` is (statistic,
    chain, draw). `draws` is (chain, draw, column), and receives the leading columns of the coldest level. For a pair
    it receives both positions, then 1 if they differ; a pair that has met is not advanced. Each move changes a chain's
    log step size by `gain` times the excess of its acceptance rate.

    `iterations` is (start, stop, batch length): every block completes one batch before the next batch begins. Returns
    the iteration that all the chains have reached: `stop`, or the start of the batch in which the target failed or the
    cancel flag was set.
    """
    first_chain, stop_chain = chain_range
    start, stop, batch_length = iterations
    size = layout.size
    level_count = layout.level_count
    replica_count = chains.shape[1]  # a chain has one replica, and one workspace, for each side and level
    side_count = replica_count // level_count
    column_count = draws.shape[2]
    flags = as_doubles(layout.data)

    base = np.int64(workspace.ctypes.data)
    workspace_bytes = ROW_BYTES * count_workspace_rows(layout)
    addresses = (base, base + (side_count - 1) * level_count * workspace_bytes)
    cold = locate_workspace(as_rows(addresses[0]), layout)
    other_cold = locate_workspace(as_rows(addresses[1]), layout)
    report_sum = view_as_doubles(cold.report_sum)

    state = as_doubles(chains[first_chain].ctypes.data)
    state_length = (stop_chain - first_chain) * replica_count * chains.shape[2]
    backup = as_doubles(base + replica_count * workspace_bytes)
    for batch_start in range(start, stop, batch_length):
        _copy_doubles(state, backup, state_length)
        for block_start in range(first_chain, stop_chain, LANES):
            lane_count = min(LANES, stop_chain - block_start)
            for replica in range(replica_count):
                rows = locate_workspace(as_rows(base + replica * workspace_bytes), layout)
                rows.failed[0] = 0
                for lane in range(LANES):  # padding lanes repeat the last chain
                    source = chains[block_start + min(lane, lane_count - 1), replica]
                    load_lane(rows.x, lane, as_doubles(source.ctypes.data), len(source))
                    view_as_doubles(rows.active)[lane] = lane < lane_count
            lanes = cold.active[0] > 0
            if side_count == 2 and batch_start:
                lanes &= _find_unmet_pairs(addresses, layout)
            block_draws = as_doubles(draws.ctypes.data) + block_start * draws.shape[1] * column_count
            draw = batch_start // thin
            has_failed = False
            for iteration in range(batch_start, min(batch_start + batch_length, stop)):
                for i in range(REPORT_ROWS):
                    cold.report_sum[i] = 0
                cold.report_count[0] = 0
                # Even and odd swaps alternate, so that a point keeps its direction along the ladder.
                for parity in range(min(level_count, 2)):
                    for level in range(parity, level_count - 1, 2):
                        _swap_levels(addresses, side_count, layout, level, lanes)
                    for level in range(level_count):
                        has_failed = has_failed or _run_moves(addresses, side_count, layout, level, lanes, gain)
                # After a cancellation, a function that catches every exception has returned an invalid value.
                if has_failed or flags[CANCELLED]:
                    _copy_doubles(backup, state, state_length)
                    return batch_start
                if side_count == 2:
                    lanes &= _find_unmet_pairs(addresses, layout)
                if iteration + 1 < (draw + 1) * thin:
                    continue
                cold.report_sum[LP] = cold.logp[0]
                cold.report_sum[ACCEPTANCE_RATE] = cold.report_sum[ACCEPTANCE_RATE] / cold.report_count[0]
                for lane in range(lane_count):
                    out = block_draws + (lane * draws.shape[1] + draw) * column_count
                    store_lane(cold.x, lane, out, column_count if side_count == 1 else size)
                    if side_count == 2:
                        store_lane(other_cold.x, lane, out + size, size)
                        out[2 * size] = to_bitmask(lanes) >> lane & 1
                    for i in range(len(statistics)):
                        statistics[i, block_start + lane, draw] = report_sum[LANES * i + lane]
                draw += 1
            for replica in range(replica_count):
                record = as_rows(base + replica * workspace_bytes)
                for lane in range(lane_count):
                    out = as_doubles(chains[block_start + lane, replica].ctypes.data)
                    store_lane(record, lane, out, chains.shape[2])
    return stop
