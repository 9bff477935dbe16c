"""The choice between machine code and bytecode for each body."""

from collections.abc import Iterator

from mcmc.compiler.codegen.bytecode import count_registers
from mcmc.compiler.codegen.elementwise import COSTS
from mcmc.compiler.errors import TraceLimitError
from mcmc.compiler.ir.nodes import Body, Call, Data, Elementwise, Gather, Literal
from mcmc.compiler.passes.unit import CompilationUnit

ALWAYS_COMPILED_LENGTH = 6000
"""In LLVM instructions, roughly. Code up to this length compiles quickly."""
MAX_COMPILED_LENGTH = 40_000
"""Longer code would take LLVM too long."""
MAX_REGISTERS = 1_000_000
"""At 64 bytes each, that is 64 MB for each thread."""
_RARE_BODY_DIVISOR = 10
"""A body that rarely runs justifies only this fraction of `ALWAYS_COMPILED_LENGTH`."""
_MAX_REGISTERS_PER_INSTRUCTION = 10
"""With more registers than this for each LLVM instruction, the arrays are long enough to justify compiling loops."""

# Estimated lengths, in LLVM instructions.
_STORE_LENGTH = 3
_LOAD_LENGTH = 4
_LOOP_LENGTH = 25
_MAX_OPERATION_LENGTH = 60  # a costlier operation is a function call


def select_compiled_bodies(unit: CompilationUnit) -> Iterator[Body]:
    """Yield the bodies of `unit`, including nested ones, that are to be compiled to machine code."""
    yield from _select_bodies(unit.body, ALWAYS_COMPILED_LENGTH)
    if unit.boundary_distance:
        yield from _select_bodies(unit.boundary_distance, ALWAYS_COMPILED_LENGTH // _RARE_BODY_DIVISOR)


def _select_bodies(body: Body, always_compiled_length: int) -> Iterator[Body]:
    length = _STORE_LENGTH * len(body.outputs)
    for node in map(body.nodes.__getitem__, body.find_live_nodes()):
        if isinstance(node, Elementwise):
            length += min(COSTS[node.op], _MAX_OPERATION_LENGTH) + (_LOAD_LENGTH if node.shape else 0)
        elif isinstance(node, (Data, Literal, Gather)):
            length += _LOAD_LENGTH
        else:
            length += _STORE_LENGTH + _LOOP_LENGTH * len(node.arguments)
        if isinstance(node, Call):
            for nested in node.primitive.bodies:
                yield from _select_bodies(nested, ALWAYS_COMPILED_LENGTH)
    # Bytecode suits a body that is long and whose arrays are short.
    if length > MAX_COMPILED_LENGTH:
        if count_registers(body) > MAX_REGISTERS:
            raise TraceLimitError(
                "a loop that unrolls to so many operations on long arrays cannot be traced; try mcmc.scan"
            )
    elif length <= always_compiled_length or count_registers(body) > _MAX_REGISTERS_PER_INSTRUCTION * length:
        yield body
