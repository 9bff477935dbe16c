"""Distributing the chunks of a long loop to threads that would otherwise be idle.

The thread that evaluates the density posts a job on a queue. It and any worker threads claim chunks until none remains.
The chunks are fixed and their sums are added in order, so the result does not depend on which thread computed each.
"""

import os

from llvmlite import ir

from samplers.simd.numba_internals import for_range, get_or_insert_function
from samplers.simd.vector import FLOATS, INT

WORKER_FUNCTION = "run_worker"
QUEUE_SLOT = -1

# The queue is an array of 64-bit words, with the following indices. Each counter has its own cache line.
ENABLED = 0
_FUNCTION = 1
_FRAME = 2
_PRIVATE_MEMORY = 3
_UNCLAIMED_COUNT = 8
_COMPLETED_COUNT = 16
QUEUE_WORDS = 24

_ROWS = FLOATS.as_pointer()
CHUNK_FUNCTION_TYPE = ir.FunctionType(ir.VoidType(), [INT.as_pointer(), _ROWS.as_pointer(), _ROWS, INT])
"""The arguments are the slots, the frame (the addresses of the shared arrays), the private memory of all the chunks,
and the chunk's index."""
_YIELD_FUNCTION = "SwitchToThread" if os.name == "nt" else "sched_yield"


class _Queue:
    """Emits atomic accesses to the words of the queue."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder
        self.slots = builder.function.args[0]
        self.words = builder.inttoptr(builder.load(builder.gep(self.slots, [INT(QUEUE_SLOT)])), INT.as_pointer())

    def __getitem__(self, word: int) -> ir.Value:
        return self.builder.load_atomic(self.builder.gep(self.words, [INT(word)]), "acquire", align=8)

    def __setitem__(self, word: int, value: ir.Value) -> None:
        self.builder.store_atomic(value, self.builder.gep(self.words, [INT(word)]), "release", align=8)

    def emit_fetch_add(self, word: int, amount: int) -> ir.Value:
        return self.builder.atomic_rmw("add", self.builder.gep(self.words, [INT(word)]), INT(amount), "seq_cst")

    def emit_work_loop(self, word: int, stop_value: int) -> None:
        """Run chunks, or yield the processor if there are none, until `word` equals `stop_value`."""
        builder = self.builder
        header, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(header)
        builder.position_at_end(header)
        builder.cbranch(builder.icmp_signed("==", self[word], INT(stop_value)), end, body)
        builder.position_at_end(body)
        with builder.if_else(builder.icmp_signed(">", self[_UNCLAIMED_COUNT], INT(0))) as (if_pending, if_empty):
            with if_pending:
                self.emit_claim()
            with if_empty:
                signature = ir.FunctionType(ir.IntType(32), [])
                builder.call(get_or_insert_function(builder.module, signature, _YIELD_FUNCTION), [])
        builder.branch(header)
        builder.position_at_end(end)

    def emit_claim(self) -> None:
        """Claim a chunk and run it, unless another thread has claimed the last one in the meantime."""
        builder = self.builder
        unclaimed_count = self.emit_fetch_add(_UNCLAIMED_COUNT, -1)
        with builder.if_then(builder.icmp_signed(">", unclaimed_count, INT(0))):
            function = builder.inttoptr(self[_FUNCTION], CHUNK_FUNCTION_TYPE.as_pointer())
            frame = builder.inttoptr(self[_FRAME], _ROWS.as_pointer())
            private_memory = builder.inttoptr(self[_PRIVATE_MEMORY], _ROWS)
            builder.call(function, [self.slots, frame, private_memory, builder.sub(unclaimed_count, INT(1))])
            self.emit_fetch_add(_COMPLETED_COUNT, 1)


def _define_worker_function(module: ir.Module) -> None:
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [INT.as_pointer()]), WORKER_FUNCTION)
    builder = ir.IRBuilder(function.append_basic_block())
    _Queue(builder).emit_work_loop(ENABLED, stop_value=0)
    builder.ret_void()


def emit_chunk_dispatch(
    builder: ir.IRBuilder, function: ir.Function, frame: ir.Value, private_memory: ir.Value, chunk_count: int
) -> None:
    """Call `function` for each chunk. While the queue is enabled, only one thread may evaluate the density."""
    if WORKER_FUNCTION not in builder.module.globals:
        _define_worker_function(builder.module)
    queue = _Queue(builder)
    with builder.if_else(builder.icmp_signed("!=", queue[ENABLED], INT(0))) as (if_enabled, if_disabled):
        with if_enabled:
            for word, pointer in ((_FUNCTION, function), (_FRAME, frame), (_PRIVATE_MEMORY, private_memory)):
                queue[word] = builder.ptrtoint(pointer, INT)
            queue[_COMPLETED_COUNT] = INT(0)
            queue[_UNCLAIMED_COUNT] = INT(chunk_count)  # publishes the job, so it must come last
            queue.emit_work_loop(_COMPLETED_COUNT, stop_value=chunk_count)
        with if_disabled, for_range(builder, INT(chunk_count)) as loop:
            builder.call(function, [queue.slots, frame, private_memory, loop.index])
