"""Detects whether a traced value is being formatted for a message, whose text cannot affect the result."""

import dis
import functools
import itertools
import sys
from types import CodeType, FrameType

from mcmc.utils.introspection import is_user_file

_OUTPUT_FUNCTIONS = {"print", "warn", "debug", "info", "warning", "error", "critical", "exception"}
_STATEMENT_END_OPNAMES = ("POP_TOP", "RAISE_VARARGS", "STORE_", "RETURN_", "POP_JUMP")


def is_formatting_message(operator: str | None = None) -> bool:
    """Whether the innermost user frame is in a statement that raises, prints or logs.

    If `operator` is given, the frame must also be executing that binary operator.
    """
    frame: FrameType | None = sys._getframe()
    while frame and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is None:
        return False
    operands = _find_message_instructions(frame.f_code)
    return frame.f_lasti in operands and operator in (None, operands[frame.f_lasti])


@functools.lru_cache(maxsize=256)
def _find_message_instructions(code: CodeType) -> dict[int, str]:
    """The `argrepr` of the instruction at each bytecode offset in the statements that raise, print or log."""
    operands: dict[int, str] = {}
    statement = []
    for instruction in dis.get_instructions(code):
        statement.append(instruction)
        if instruction.opname.startswith(_STATEMENT_END_OPNAMES):
            if _is_message_statement(statement):
                for current, following in itertools.pairwise(statement):
                    operands |= dict.fromkeys(range(current.offset, following.offset), current.argrepr)
            statement = []
    return operands


def _is_message_statement(statement: list[dis.Instruction]) -> bool:
    if statement[-1].opname == "POP_TOP":
        return any(isinstance(step.argval, str) and step.argval in _OUTPUT_FUNCTIONS for step in statement)
    return statement[-1].opname == "RAISE_VARARGS"
