"""Lowering a body to bytecode, and to the short interpreter loop that runs it.

A long Python loop unrolls to more code than LLVM can compile in reasonable time. Each instruction operates on a whole
block of lanes, so interpreting costs only a few times what machine code would.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from mcmc.compiler.codegen.elementwise import LOWERINGS
from mcmc.compiler.codegen.loops import CallEmitter, emit_slot_pointer
from mcmc.compiler.ir.index_map import IndexMap, Shape
from mcmc.compiler.ir.nodes import Body, Call, Data, Elementwise, Gather, Input, Literal, Scatter
from samplers.kernel.target import allocate_rows
from samplers.simd.numba_internals import for_range
from samplers.simd.vector import FLOATS, INT, Vector

_FIELD = ir.IntType(32)
_ZERO_REGISTER = ~0


@dataclass(frozen=True, slots=True)
class _Compute:
    op: str
    arity: int


@dataclass(frozen=True, slots=True)
class _Load:
    pointer: int


@dataclass(frozen=True, slots=True)
class _Accumulate:
    pointer: int


@dataclass(frozen=True, slots=True)
class _Invoke:
    """The arguments are in the registers after the result."""

    node: Call
    argument_shapes: tuple[Shape, ...]


type _Instruction = _Compute | _Load | _Accumulate | _Invoke


def count_registers(body: Body) -> int:
    count = 0
    for node in map(body.nodes.__getitem__, body.find_live_nodes()):
        if isinstance(node, (Elementwise, Input, Call)):
            count += node.size
        if isinstance(node, (Scatter, Call)):
            count += sum(body.nodes[argument].size for argument in node.arguments)
    return count


class Bytecode:
    """An instruction is an opcode, the register that it writes, and its operands.

    Registers are rows of scratch, or if negative, rows of constants. The instructions depend on the index tables, the
    constants on the data, and the interpreter only on the instruction set.
    """

    def __init__(self, body: Body) -> None:
        self._body = body
        self._live = body.find_live_nodes()
        self._opcodes: dict[_Instruction, int] = {}
        self._node_opcodes: dict[int, int] = {}
        self._constants: list[Data | Literal] = []
        self._words: np.ndarray | None = None
        index_maps = [output.index_map for output in body.outputs]
        for node_id in self._live:
            match node := body.nodes[node_id]:
                case Elementwise():
                    self._node_opcodes[node_id] = self._get_opcode(_Compute(node.op, len(node.arguments)))
                case Data() | Literal():
                    self._constants.append(node)
                case Gather():
                    index_maps.append(node.index)
                case Scatter():
                    index_maps += node.indices
                case Input():
                    self._node_opcodes[node_id] = self._get_opcode(_Load(node.pointer))
                case Call():
                    shapes = tuple(body.nodes[argument].shape for argument in node.arguments)
                    self._node_opcodes[node_id] = self._get_opcode(_Invoke(node.replace_arguments(()), shapes))
        self._reads_index_tables = any(index_map.table is not None for index_map in index_maps)
        self._add_opcode = self._get_opcode(_Compute("add", 2))
        self._copy_opcode = self._get_opcode(_Compute("positive", 1))
        self._output_opcodes = [self._get_opcode(_Accumulate(output.pointer)) for output in body.outputs]
        self._operand_count = max(entry.arity for entry in self._opcodes if isinstance(entry, _Compute))

    def _get_opcode(self, instruction: _Instruction) -> int:
        return self._opcodes.setdefault(instruction, len(self._opcodes))

    def emit_interpreter(self, function: ir.Function, slot: int, emit_call: CallEmitter) -> int:
        """Define `function`, which reads the arrays of `assemble` from `slot` on. Return its scratch row count."""
        builder = ir.IRBuilder(function.append_basic_block())
        _, scratch, *pointers = function.args
        words = emit_slot_pointer(builder, slot, _FIELD)
        constants = emit_slot_pointer(builder, slot + 1, FLOATS)
        register_count = count_registers(self._body)
        call_scratch = builder.gep(scratch, [INT(register_count)])
        call_rows = 0
        width = 2 + self._operand_count

        def load_word(start: ir.Value, offset: int) -> ir.Value:
            return builder.sext(builder.load(builder.gep(words, [builder.add(start, INT(offset))])), INT)

        def load_register(register: ir.Value) -> Vector:
            is_constant = builder.icmp_signed("<", register, INT(0))
            rows = builder.select(is_constant, constants, scratch)
            return Vector.load(builder, rows, builder.select(is_constant, builder.not_(register), register))

        with for_range(builder, load_word(INT(0), 0)) as loop:
            start = builder.mul(loop.index, INT(width))
            current_opcode, result, *operands = (load_word(start, 1 + offset) for offset in range(width))
            end_block = function.append_basic_block()
            switch = builder.switch(current_opcode, end_block)
            for instruction, opcode in self._opcodes.items():
                builder.position_at_end(function.append_basic_block())
                switch.add_case(INT(opcode), builder.block)
                match instruction:
                    case _Compute(op, arity):
                        LOWERINGS[op].emit(*map(load_register, operands[:arity])).store(scratch, result)
                    case _Load(pointer):
                        Vector.load(builder, pointers[pointer], operands[0]).store(scratch, result)
                    case _Accumulate(pointer):
                        total = Vector.load(builder, pointers[pointer], result) + load_register(operands[0])
                        total.store(pointers[pointer], result)
                    case _Invoke(node, shapes):
                        offsets = itertools.accumulate([node.size, *map(math.prod, shapes[:-1])], initial=0)
                        arrays = [builder.gep(scratch, [builder.add(result, INT(offset))]) for offset in offsets]
                        call_rows = max(call_rows, emit_call(builder, node, shapes, arrays, call_scratch))
                builder.branch(end_block)
            builder.position_at_end(end_block)
        builder.ret_void()
        return register_count + call_rows

    def assemble(self, slots: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the instructions and the constants, for the data in `slots`."""
        constants = [0.0]
        for node in self._constants:
            constants += slots[node.slot].ravel().tolist() if isinstance(node, Data) else [node.value]
        rows = allocate_rows(len(constants))
        rows[:] = np.array(constants)[:, None]
        if self._reads_index_tables:
            return [self._encode_instructions(slots), rows]
        if self._words is None:
            self._words = self._encode_instructions(slots)
        return [self._words, rows]

    def _encode_instructions(self, slots: Sequence[np.ndarray]) -> np.ndarray:
        """Return the instruction count followed by the instructions."""
        words: list[int] = []
        constant_count = 1
        registers: dict[int, list[int]] = {}
        free_registers = itertools.count()
        padding = [(0,) * (self._operand_count - count) for count in range(self._operand_count + 1)]

        def append_instruction(opcode: int, *operands: int) -> int:
            result = next(free_registers)
            words.extend((opcode, result, *operands, *padding[len(operands)]))
            return result

        for node_id in self._live:
            node = self._body.nodes[node_id]
            arguments = [registers[argument] for argument in node.arguments]
            opcode = self._node_opcodes.get(node_id, 0)
            if isinstance(node, Elementwise):
                results = [append_instruction(opcode, *operands) for operands in zip(*arguments, strict=True)]
            elif isinstance(node, Gather):
                results = [arguments[0][index] for index in _list_indices(node.index, slots)]
            elif isinstance(node, (Data, Literal)):
                results = list(range(~constant_count, ~(constant_count + node.size), -1))
                constant_count += node.size
            elif isinstance(node, Input):
                results = [append_instruction(opcode, index) for index in range(node.size)]
            elif isinstance(node, Scatter):
                results = [_ZERO_REGISTER] * node.size
                for terms, index_map in zip(arguments, node.indices, strict=True):
                    for index, term in zip(_list_indices(index_map, slots), terms, strict=True):
                        is_first = results[index] == _ZERO_REGISTER
                        results[index] = (
                            term if is_first else append_instruction(self._add_opcode, results[index], term)
                        )
            else:
                results = list(itertools.islice(free_registers, node.size))
                for register in itertools.chain(*arguments):
                    append_instruction(self._copy_opcode, register)
                words.extend((opcode, results[0], *padding[0]))
            registers[node_id] = results
        for opcode, (node_id, _, index_map) in zip(self._output_opcodes, self._body.outputs, strict=True):
            for index, register in zip(_list_indices(index_map, slots), registers[node_id], strict=True):
                words.extend((opcode, index, register, *padding[1]))
        return np.array([len(words) // (2 + self._operand_count), *words], np.int32)


def _list_indices(index_map: IndexMap, slots: Sequence[np.ndarray]) -> Iterable[int]:
    """`IndexMap.compute_indices` as a flat list, which is faster for short arrays."""
    indices = [index_map.offset]
    for length, stride in zip(index_map.shape, index_map.strides, strict=True):
        indices = [index + stride * i for index in indices for i in range(length)]
    return indices if index_map.table is None else slots[index_map.table].ravel()[indices].tolist()
