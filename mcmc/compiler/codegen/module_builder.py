"""Lowering a compilation unit to one LLVM module, in the calling convention of `runtime.function`."""

import math
from collections.abc import Sequence

from llvmlite import ir

from mcmc.compiler.codegen.bytecode import Bytecode
from mcmc.compiler.codegen.loops import emit_loops, emit_zero_fill
from mcmc.compiler.codegen.primitives import CallSite, lower_primitive
from mcmc.compiler.codegen.work_queue import QUEUE_SLOT
from mcmc.compiler.constants import LOG_ZERO_THRESHOLD
from mcmc.compiler.ir.index_map import Shape
from mcmc.compiler.ir.nodes import Body, Call
from mcmc.compiler.passes.unit import CompilationUnit
from samplers.simd.numba_internals import for_range
from samplers.simd.vector import DOUBLE, FLOATS, INT, LANES, Vector

ENTRY_FUNCTION = "evaluate"
_ROWS = FLOATS.as_pointer()


class ModuleBuilder:
    """Each body becomes a function of the slots, scratch, and its own pointers.

    Attributes
    ----------
    bytecodes
        The bodies without a schedule. Their arrays go in the slots before the work queue's, in descending order.
    """

    def __init__(self, unit: CompilationUnit) -> None:
        self.module = ir.Module()
        self.bytecodes: list[Bytecode] = []
        self._schedules = unit.schedules
        self._functions: dict[Body, tuple[ir.Function, int]] = {}
        parameters = [INT.as_pointer(), _ROWS, _ROWS, INT, DOUBLE.as_pointer()]
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), parameters), ENTRY_FUNCTION)
        builder = ir.IRBuilder(function.append_basic_block())
        _, point, scratch, _, failed = function.args
        result = builder.gep(point, [INT(unit.input_size)])
        emit_zero_fill(builder, result, unit.output_size)
        self.scratch_rows = self._call_body(builder, unit.body, scratch, [point, result], unit.output_size)
        if unit.boundary_distance:
            self._emit_boundary_normal(builder, unit.boundary_distance, unit.input_size, result)
        builder.store(DOUBLE(0), failed)
        builder.ret_void()

    def _emit_boundary_normal(self, builder: ir.IRBuilder, distance: Body, dim: int, result: ir.Value) -> None:
        """In lanes outside the support, set the log density to -inf and its gradient to that of `distance`."""
        _, point, scratch, _, _ = builder.function.args
        log_density = Vector.load(builder, result, INT(dim))
        is_log_zero = log_density <= LOG_ZERO_THRESHOLD
        lanes = builder.bitcast(is_log_zero.value, ir.IntType(LANES))
        with builder.if_then(builder.icmp_unsigned("!=", lanes, lanes.type(0))):
            emit_zero_fill(builder, scratch, dim + 1)
            rows = self._call_body(builder, distance, builder.gep(scratch, [INT(dim + 1)]), [point, scratch])
            self.scratch_rows = max(self.scratch_rows, dim + 1 + rows)
            is_outside = is_log_zero & (Vector.load(builder, scratch, INT(dim)) > 0.0)
            is_outside.select(-math.inf, log_density).store(result, INT(dim))
            with for_range(builder, INT(dim)) as loop:
                normal = Vector.load(builder, scratch, loop.index)
                is_outside.select(normal, Vector.load(builder, result, loop.index)).store(result, loop.index)

    def _call_body(
        self,
        builder: ir.IRBuilder,
        body: Body,
        scratch: ir.Value,
        pointers: list[ir.Value],
        output_rows: int | None = None,
    ) -> int:
        """Emit a call of `body`, and return the number of scratch rows that it needs."""
        definition = self._functions.get(body)
        if definition is None:
            definition = self._functions[body] = self._define_function(body, output_rows)
        function, scratch_rows = definition
        builder.call(function, [builder.function.args[0], scratch, *pointers])
        return scratch_rows

    def _define_function(self, body: Body, output_rows: int | None) -> tuple[ir.Function, int]:
        signature = ir.FunctionType(ir.VoidType(), [INT.as_pointer(), *[_ROWS] * (1 + body.pointer_count)])
        function = ir.Function(self.module, signature, self.module.get_unique_name("body"))
        function.linkage = "internal"
        for pointer in function.args:
            pointer.add_attribute("noalias")
        if schedule := self._schedules.get(body):
            return function, emit_loops(body, schedule, function, self._emit_call, output_rows)
        bytecode = Bytecode(body)
        self.bytecodes.append(bytecode)
        return function, bytecode.emit_interpreter(function, QUEUE_SLOT - 2 * len(self.bytecodes), self._emit_call)

    def _emit_call(
        self, builder: ir.IRBuilder, node: Call, shapes: Sequence[Shape], arrays: Sequence[ir.Value], scratch: ir.Value
    ) -> int:
        result, *arguments = arrays
        emit_zero_fill(builder, result, node.size)
        return lower_primitive(node.primitive, CallSite(builder, result, arguments, shapes, scratch, self._call_body))
