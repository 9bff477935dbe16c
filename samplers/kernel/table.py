"""A Markov kernel as the compiled loop reads it: a table with a record for each move at each temperature level.

Without tempering there is one level. Every entry of the table is a double, which holds an address exactly.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from samplers.kernel.records import define_loader
from samplers.simd.jit import jit_helper
from samplers.simd.numba_types import Doubles, Mask, Rows, as_doubles


class MoveRecord(NamedTuple):
    """One row of the table. In Python a `Doubles` field holds an address."""

    propose: int
    couple: int
    """The addresses of the compiled functions. `couple` is 0 if the two chains of a pair only share their noise."""
    settings: Doubles
    context: Doubles
    normal_count: int
    uniform_count: int
    target_acceptance: float
    dim: int
    order: int
    """See `Block` for these two."""
    tempering: Doubles
    """The inverse temperature, then the mean and the precision of the reference distribution."""
    conditions: Doubles
    """From `pack_conditions`."""


class Condition(NamedTuple):
    """Holds where the uniform that was drawn for the choice with index `choice` is in [lower, upper)."""

    choice: int
    lower: float
    upper: float


class KernelLayout(NamedTuple):
    """The addresses and sizes from which compiled code locates every part of a kernel and a workspace."""

    size: int
    function: int
    data: int
    scratch_rows: int
    """These four are the target's `EntryPoint`."""
    table: int
    level_count: int
    move_count: int
    choice_count: int
    noise_rows: int
    work_rows: int


class Kernel[Source](NamedTuple):
    """A transition that is the same at every iteration."""

    layout: KernelLayout
    threadsafe: bool
    source: Source
    """What the kernel was built from, including the arrays that the table points at."""


_MOVE_RECORD_LENGTH = len(MoveRecord._fields)
_CONDITION_LENGTH = len(Condition._fields)
_load_move_record = define_loader(MoveRecord)
_load_condition = define_loader(Condition)


@jit_helper
def get_move_record(layout: KernelLayout, level: int, move: int) -> MoveRecord:
    return _load_move_record(as_doubles(layout.table) + _MOVE_RECORD_LENGTH * (level * layout.move_count + move))


def pack_conditions(conditions: Sequence[Condition]) -> list[float]:
    """Return the count and then the fields of the `conditions` under which a move is made."""
    return [len(conditions), *itertools.chain.from_iterable(conditions)]


@jit_helper
def apply_conditions(conditions: Doubles, choices: Rows, lanes: Mask) -> Mask:
    """Return the `lanes` in which the uniforms in `choices` satisfy all the packed `conditions`."""
    for i in range(int(conditions[0])):
        condition = _load_condition(conditions + (1 + _CONDITION_LENGTH * i))
        uniform = choices[condition.choice]
        lanes &= (uniform >= condition.lower) & (uniform < condition.upper)
    return lanes
