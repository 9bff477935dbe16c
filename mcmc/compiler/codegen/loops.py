"""Lowering a body and its schedule to the loops of one LLVM function.

`passes.fusion` has already decided which nodes are stored as arrays and which loops compute them; its docstring defines
*stage* and *contraction*. This module traverses that tree of loops and stages once, and emits each in order.

Terms
-----
row
    One SIMD vector in memory: one array element, with a value for each lane. All sizes and offsets count rows.
slot
    An entry in the function's first argument, which holds the address of a data array or of an index table.
scratch
    The function's second argument. The stored arrays come first, followed by the memory that calls and chunks use.
array id
    The index of a stored node or, for an output, the bitwise complement of its pointer.
point
    The values of the counters of the enclosing loops. An outermost loop that is unrolled emits each stage for several
    points at once (unroll and jam), and each of those points has its own copy of the contracted arrays.
accumulator
    Registers that hold the sum of a stage that adds to one element throughout a loop. See `reductions`.
chunk
    A range of iterations of a long outermost loop, which another thread may run. See `work_queue`. Each chunk adds into
    private copies of the arrays that are shared between iterations, and those partial sums are added in chunk order.
"""

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir

from mcmc.compiler.codegen.elementwise import COSTS, LOWERINGS
from mcmc.compiler.codegen.reductions import Accumulator
from mcmc.compiler.codegen.work_queue import CHUNK_FUNCTION_TYPE, emit_chunk_dispatch
from mcmc.compiler.ir.graph import check_size
from mcmc.compiler.ir.index_map import IndexMap, Shape
from mcmc.compiler.ir.nodes import Body, Call, Data, Elementwise, Gather, Input, Literal, Node
from mcmc.compiler.passes.schedule import Loop, Schedule, Stage
from samplers.simd.numba_internals import for_range
from samplers.simd.vector import DOUBLE, FLOATS, INT, Vector

CallEmitter = Callable[[ir.IRBuilder, Call, Sequence[Shape], Sequence[ir.Value], ir.Value], int]
"""Emits a `Call`, given the shapes of its arguments, pointers to its result and arguments, and free scratch. It returns
the number of scratch rows that the call needs."""
type _Accumulators = dict[Stage, list[Accumulator]]
"""For each stage that is being summed in registers, one accumulator for each point outside its loop."""

MIN_CHUNK_COST = 400_000
"""The number of instructions in a chunk that makes the cost of synchronizing threads negligible."""
_PARTIAL_SUM_COST = 50
"""Each row of a chunk's partial sums, which must be zeroed and added, raises `MIN_CHUNK_COST` by this much."""
_MIN_CHUNK_LENGTH = 8
"""The minimum number of iterations in a chunk, so that it holds complete unrolled groups."""
_MIN_CHUNK_COUNT = 4
"""Fewer chunks would balance poorly between threads."""
_MAX_CHUNK_COUNT = 64
"""Bounds the scratch memory for partial sums."""
_MIN_LOG_PRODUCT_TERMS = 32
"""In a shorter sum, computing each logarithm costs no more than accumulating a product."""


def emit_loops(
    body: Body, schedule: Schedule, function: ir.Function, emit_call: CallEmitter, output_rows: int | None
) -> int:
    """Emit the code of `function(slots, scratch, *pointers)`, and return the number of scratch rows that it needs.

    `output_rows` is the size of the body's only output array. If it is None, no loop is split into chunks.
    """
    emitter = _Emitter(body, schedule, function, emit_call, output_rows)
    emitter.emit_items(schedule.items, [_OUTSIDE_LOOPS], {})
    emitter.end_function()
    return emitter.array_rows + emitter.call_rows


def emit_zero_fill(builder: ir.IRBuilder, memory: ir.Value, row_count: int) -> None:
    zeros = Vector(builder, ir.Constant(FLOATS, None))
    if row_count == 1:
        zeros.store(memory, INT(0))
        return
    with for_range(builder, INT(row_count)) as loop:
        zeros.store(memory, loop.index)


def emit_slot_pointer(builder: ir.IRBuilder, slot: int, element_type: ir.Type) -> ir.Value:
    """Return a pointer to the array in `slot`. The first argument of every function is the array of slots."""
    address = builder.load(builder.gep(builder.function.args[0], [INT(slot)]))
    return builder.inttoptr(address, element_type.as_pointer())


def _estimate_cost(loop: Loop, nodes: Sequence[Node]) -> int:
    """Return the approximate number of instructions that `loop` executes."""
    computed = (nodes[node] for node in {node for stage in loop.stages for node in stage.body})
    return sum(node.size * (COSTS[node.op] if isinstance(node, Elementwise) else 1) for node in computed)


class _LoopPoint(NamedTuple):
    counters: tuple[ir.Value, ...]
    copy_index: int
    """The position within the unrolled group, which selects the copy of each contracted array."""


_OUTSIDE_LOOPS = _LoopPoint((), 0)


class _Emitter:
    """The state of the function that is being emitted.

    Attributes
    ----------
    entry, builder
        The builders of the entry block, for allocations and loop-invariant addresses, and of the current block.
    writers
        The first stage that writes each stored node.
    multi_writer_arrays
        The stored nodes that several stages add into. They are zeroed at the start of the function.
    pointers
        The address of each array, by array id and copy index.
    array_rows, call_rows
        The scratch rows that the stored arrays occupy, and the most that any call or chunked loop needs after them.
    """

    def __init__(
        self, body: Body, schedule: Schedule, function: ir.Function, emit_call: CallEmitter, output_rows: int | None
    ) -> None:
        self.nodes = body.nodes
        self.writers = {node: stages[0] for node, stages in schedule.arrays.items()}
        self.multi_writer_arrays = {node for node, stages in schedule.arrays.items() if len(stages) > 1}
        self.emit_call = emit_call
        self.output_rows = output_rows
        self.begin_function(function)
        _, scratch, *arguments = function.args
        self.pointers = {(~index, 0): pointer for index, pointer in enumerate(arguments)}
        for node_id, node in enumerate(self.nodes):
            if isinstance(node, Input) and node.pointer < len(arguments):
                self.pointers[node_id, 0] = arguments[node.pointer]
        self.array_rows = self.allocate_arrays(self.writers, scratch)
        self.call_rows = 0
        self.call_scratch = self.entry.gep(scratch, [INT(self.array_rows)])
        for array in sorted(self.multi_writer_arrays):
            emit_zero_fill(self.builder, self.pointers[array, 0], self.nodes[array].size)

    def begin_function(self, function: ir.Function) -> None:
        self.entry = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.zeros = Vector(self.builder, ir.Constant(FLOATS, None))

    def end_function(self) -> None:
        self.builder.ret_void()
        self.entry.branch(self.entry.function.blocks[1])

    def allocate_arrays(self, writers: dict[int, Stage], memory: ir.Value) -> int:
        """Allocate the array of each of `writers`, and return the number of rows of `memory` that they occupy."""
        used_rows = 0
        for array, stage in writers.items():
            check_size(self.nodes[array].shape[stage.contracted_axes :])
            row_count = self.count_rows(stage)
            for copy_index in range(stage.loops[0].unroll_factor if stage.contracted_axes else 1):
                if row_count == 1:
                    self.pointers[array, copy_index] = self.entry.alloca(FLOATS)  # LLVM promotes it to a register
                else:
                    self.pointers[array, copy_index] = self.entry.gep(memory, [INT(used_rows)])
                    used_rows += row_count
        return used_rows

    def count_rows(self, stage: Stage) -> int:
        """Return the size of the array that `stage` writes, after contraction."""
        return math.prod(self.nodes[stage.array].shape[stage.contracted_axes :])

    def emit_slot_load(self, slot: int, element_type: ir.Type, offset: ir.Value) -> ir.Value:
        return self.builder.load(self.builder.gep(emit_slot_pointer(self.entry, slot, element_type), [offset]))

    def emit_offset(self, index: IndexMap, point: _LoopPoint, contracted_axes: int = 0) -> ir.Value:
        offset = INT(index.offset)
        for stride, counter in zip(index.strides[contracted_axes:], point.counters[contracted_axes:], strict=False):
            if stride:
                offset = self.builder.add(offset, self.builder.mul(counter, INT(stride)))
        return offset if index.table is None else self.emit_slot_load(index.table, INT, offset)

    def emit_address(self, array: int, index: IndexMap, point: _LoopPoint) -> tuple[ir.Value, ir.Value]:
        """Return the base pointer and the offset of the element of `array` that `index` selects at `point`."""
        contracted_axes = self.writers[array].contracted_axes if array in self.writers else 0
        copy_index = point.copy_index if contracted_axes else 0
        return self.pointers[array, copy_index], self.emit_offset(index, point, contracted_axes)

    def emit_load(self, array: int, index: IndexMap, point: _LoopPoint) -> Vector:
        node = self.nodes[array]
        if isinstance(node, Literal):
            return self.zeros.coerce(node.value)
        if isinstance(node, Data):
            return Vector.splat(self.builder, self.emit_slot_load(node.slot, DOUBLE, self.emit_offset(index, point)))
        return Vector.load(self.builder, *self.emit_address(array, index, point))

    def emit_accumulate(self, value: Vector, memory: ir.Value, offset: ir.Value) -> None:
        (Vector.load(self.builder, memory, offset) + value).store(memory, offset)

    def emit_items(self, items: list[Loop | Stage], points: list[_LoopPoint], accumulators: _Accumulators) -> None:
        """Emit the contents of one loop, or of the function, for each of `points`."""
        is_outermost = not points[0].counters
        point_values: list[dict[int, Vector]] = [{} for _ in points]  # shared by the stages at this level
        for item in items:
            self.emit_initialization(item, points)
            if isinstance(item, Loop):
                if is_outermost and self.count_chunks(item) >= _MIN_CHUNK_COUNT:
                    self.emit_chunked_loop(item)
                else:
                    self.emit_loop(item, points, accumulators, INT(0), INT(item.length))
            elif not item.accumulates and isinstance(node := self.nodes[item.array], Call):
                pointers = [self.pointers[array, 0] for array in (item.array, *node.arguments)]
                shapes = [self.nodes[argument].shape for argument in node.arguments]
                row_count = self.emit_call(self.builder, node, shapes, pointers, self.call_scratch)
                self.call_rows = max(self.call_rows, row_count)
            else:
                self.emit_stage(item, points, accumulators, point_values)

    def emit_initialization(self, item: Loop | Stage, points: list[_LoopPoint]) -> None:
        """Zero the single-writer arrays that `item` adds into and whose lifetime begins at this depth."""
        depth = len(points[0].counters)
        for stage in item.stages if isinstance(item, Loop) else [item]:
            if stage.accumulates and self.is_sole_writer(stage) and stage.contracted_axes == depth:
                for point in points:
                    emit_zero_fill(self.builder, self.pointers[stage.array, point.copy_index], self.count_rows(stage))

    def is_sole_writer(self, stage: Stage) -> bool:
        """Whether `stage` writes a stored node, not an output, and no other stage does."""
        return stage.array >= 0 and stage.array not in self.multi_writer_arrays

    def emit_loop(
        self, loop: Loop, points: list[_LoopPoint], accumulators: _Accumulators, start: ir.Value, length: ir.Value
    ) -> None:
        """Emit `length` iterations of `loop` from `start`: the unrolled groups, followed by the remainder."""
        builder = self.builder
        depth = len(points[0].counters)
        new_accumulators = {
            stage: [self.create_accumulator(stage) for _ in points]
            for stage in loop.stages
            if loop.length > 1
            and stage.accumulates
            and stage not in accumulators
            and not any(stage.index.strides[depth:])
        }
        factor = loop.unroll_factor
        group_count = builder.udiv(length, INT(factor))
        ranges = [(start, group_count, factor)]
        if loop.length % factor:
            remainder_start = builder.add(start, builder.mul(group_count, INT(factor)))
            ranges.append((remainder_start, builder.urem(length, INT(factor)), 1))
        for range_start, count, step in ranges:
            with for_range(builder, count) as group:
                group_start = builder.add(range_start, builder.mul(group.index, INT(step)))
                counters = [builder.add(group_start, INT(k)) for k in range(step)]
                inner_points = [
                    _LoopPoint((*point.counters, counter), point.copy_index + k)
                    for point in points
                    for k, counter in enumerate(counters)
                ]
                self.emit_items(loop.items, inner_points, accumulators | new_accumulators)
        for stage, stage_accumulators in new_accumulators.items():
            for point, accumulator in zip(points, stage_accumulators, strict=True):
                self.emit_accumulate(accumulator.emit_total(), *self.emit_address(stage.array, stage.index, point))

    def create_accumulator(self, stage: Stage) -> Accumulator:
        axes = zip(stage.index.shape, stage.index.strides, strict=True)
        term_count = math.prod(length for length, stride in axes if not stride)
        inline_nodes = set()
        if term_count >= _MIN_LOG_PRODUCT_TERMS:
            inline_nodes = {node for node in stage.body if isinstance(self.nodes[node], Elementwise)}
            inline_nodes -= self.writers.keys()
        return Accumulator(self.entry, self.builder, self.nodes, stage.source, inline_nodes)

    def emit_stage(
        self, stage: Stage, points: list[_LoopPoint], accumulators: _Accumulators, point_values: list[dict[int, Vector]]
    ) -> None:
        """Evaluate and write `stage` at each of `points`. `point_values` caches the nodes already evaluated there."""
        for node_id, (point, values) in itertools.product(stage.body, zip(points, point_values, strict=True)):
            if node_id in values:
                continue
            node = self.nodes[node_id]
            if isinstance(node, Gather):
                values[node_id] = self.emit_load(node.arguments[0], node.index, point)
            elif isinstance(node, Elementwise) and (node_id == stage.array or node_id not in self.writers):
                values[node_id] = LOWERINGS[node.op].emit(*(values[argument] for argument in node.arguments))
            else:
                values[node_id] = self.emit_load(node_id, IndexMap.identity(node.shape), point)
        for point, values in zip(points, point_values, strict=True):
            if stage in accumulators:  # one that was created outside the unrolled loop serves all its points
                accumulators[stage][point.copy_index % len(accumulators[stage])].add_iteration(values)
            elif stage.accumulates:
                self.emit_accumulate(values[stage.source], *self.emit_address(stage.array, stage.index, point))
            else:
                values[stage.source].store(*self.emit_address(stage.array, stage.index, point))

    def find_partial_sums(self, loop: Loop) -> dict[int, int]:
        """Return the size of each array in which different chunks of `loop` might write the same element."""
        assert self.output_rows is not None
        return {
            stage.array: self.nodes[stage.array].size if stage.array >= 0 else self.output_rows
            for stage in loop.stages
            if not self.is_sole_writer(stage) or not stage.index.count_aligned_axes(self.nodes[stage.array].shape)
        }

    def count_chunks(self, loop: Loop) -> int:
        """Return the largest number of chunks that the cost of `loop` justifies."""
        if self.output_rows is None:
            return 0
        chunk_cost = MIN_CHUNK_COST + _PARTIAL_SUM_COST * sum(self.find_partial_sums(loop).values())
        return min(_estimate_cost(loop, self.nodes) // chunk_cost, _MAX_CHUNK_COUNT, loop.length // _MIN_CHUNK_LENGTH)

    def emit_chunked_loop(self, loop: Loop) -> None:
        """Emit `loop` as a chunk function, the dispatch of its chunks, and the addition of their partial sums."""
        builder = self.builder
        chunk_length = loop.unroll_factor * math.ceil(loop.length / (self.count_chunks(loop) * loop.unroll_factor))
        chunk_count = math.ceil(loop.length / chunk_length)
        sizes = self.find_partial_sums(loop)
        offsets = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False))
        function = ir.Function(builder.module, CHUNK_FUNCTION_TYPE, builder.module.get_unique_name("chunk"))
        function.linkage = "internal"
        function.attributes.add("noinline")
        function.args[2].add_attribute("noalias")
        frame = self.entry.alloca(FLOATS.as_pointer(), len(self.pointers))
        for index, pointer in enumerate(self.pointers.values()):
            builder.store(pointer, builder.gep(frame, [INT(index)]))
        chunk_rows = copy.copy(self).emit_chunk_function(function, loop, chunk_length, offsets, sum(sizes.values()))
        emit_chunk_dispatch(builder, function, frame, self.call_scratch, chunk_count)
        self.call_rows = max(self.call_rows, chunk_count * chunk_rows)
        for array, offset in offsets.items():
            with for_range(builder, INT(chunk_count)) as chunk, for_range(builder, INT(sizes[array])) as row:
                source_row = builder.add(builder.mul(chunk.index, INT(chunk_rows)), builder.add(row.index, INT(offset)))
                partial_sum = Vector.load(builder, self.call_scratch, source_row)
                self.emit_accumulate(partial_sum, self.pointers[array, 0], row.index)

    def emit_chunk_function(
        self, function: ir.Function, loop: Loop, chunk_length: int, sum_offsets: dict[int, int], sum_rows: int
    ) -> int:
        """Redirect this copy of an emitter to `function`, emit it, and return the number of private rows per chunk.

        The private memory holds `sum_rows` rows of partial sums, at `sum_offsets`, followed by the contracted arrays.
        """
        _, frame, all_private_memory, chunk_index = function.args
        self.begin_function(function)
        entry = self.entry
        builder = self.builder
        self.pointers = {key: entry.load(entry.gep(frame, [INT(index)])) for index, key in enumerate(self.pointers)}
        contracted = {stage.array: stage for stage in loop.stages if stage.contracted_axes}
        chunk_rows = sum_rows + loop.unroll_factor * sum(map(self.count_rows, contracted.values()))
        private_memory = entry.gep(all_private_memory, [entry.mul(chunk_index, INT(chunk_rows))])
        self.allocate_arrays(contracted, entry.gep(private_memory, [INT(sum_rows)]))
        self.pointers |= {(array, 0): entry.gep(private_memory, [INT(offset)]) for array, offset in sum_offsets.items()}
        emit_zero_fill(builder, private_memory, sum_rows)
        start = builder.mul(chunk_index, INT(chunk_length))
        remaining = builder.sub(INT(loop.length), start)
        length = builder.select(builder.icmp_signed("<", remaining, INT(chunk_length)), remaining, INT(chunk_length))
        self.emit_loop(loop, [_OUTSIDE_LOOPS], {}, start, length)
        self.end_function()
        return chunk_rows
