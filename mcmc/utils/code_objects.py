"""Cached queries on a function's bytecode. Each includes the nested functions unless it says otherwise."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType

from samplers.proposals.constants import iter_codes

_cache = functools.lru_cache(maxsize=1024)


def iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for nested in iter_codes(code):
        yield from dis.get_instructions(nested)


@_cache
def get_names(code: CodeType) -> frozenset[str]:
    """The names of the globals and attributes that `code` uses."""
    return frozenset(name for nested in iter_codes(code) for name in nested.co_names)


@_cache
def get_opnames(code: CodeType) -> frozenset[str]:
    return frozenset(instruction.opname for instruction in iter_instructions(code))


@_cache
def get_string_operands(code: CodeType, *opnames: str) -> frozenset[str]:
    """The names and string constants that are operands of the instructions `opnames`."""
    operands = (instruction.argval for instruction in iter_instructions(code) if instruction.opname in opnames)
    return frozenset(operand for operand in operands if isinstance(operand, str))


def get_member_names(code: CodeType) -> frozenset[str]:
    """The strings that `code` may use to read an attribute or an item."""
    return get_string_operands(code, "LOAD_ATTR", "LOAD_CONST")


@_cache
def get_assigned_globals(code: CodeType) -> frozenset[str]:
    """The globals that `code` assigns, excluding its nested functions."""
    instructions = dis.get_instructions(code)
    return frozenset(instruction.argval for instruction in instructions if instruction.opname == "STORE_GLOBAL")


def modifies_globals(code: CodeType) -> bool:
    return not get_opnames(code).isdisjoint({"STORE_GLOBAL", "DELETE_GLOBAL"})


def has_exception_handler(code: CodeType) -> bool:
    """Whether `code` contains a `try` or `with` statement."""
    return "PUSH_EXC_INFO" in get_opnames(code)
