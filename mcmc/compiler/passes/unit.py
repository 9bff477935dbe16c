"""The value that each pass maps to a new one."""

import textwrap
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mcmc.compiler.ir.index_map import IndexMap
from mcmc.compiler.ir.nodes import Body
from mcmc.compiler.ir.printing import format_body, format_index
from mcmc.compiler.passes.schedule import Schedule, format_schedule

INPUT_POINTER = 0
OUTPUT_POINTER = 1


class Bound(NamedTuple):
    """The elements `coordinates` of the input must lie on one side of the elements `limits` of the data in `slot`."""

    coordinates: IndexMap
    slot: int
    limits: IndexMap
    is_upper: bool


@dataclass(frozen=True)
class CompilationUnit:
    """A function from one flat input to one flat output, with the results of the passes that have run.

    The output of a log density is its gradient followed by its value, and `body.outputs[0]` is that value.
    Two units are equal if their code is, whatever their data.
    """

    body: Body
    input_size: int
    output_size: int
    slots: tuple[np.ndarray, ...] = field(default=(), compare=False)
    finite_slots: frozenset[int] = frozenset()
    """The slots that are known to contain no infinity or NaN."""
    bounds: tuple[Bound, ...] = ()
    """These hold wherever the log density is finite."""
    boundary_distance: Body | None = None
    """A function with the layout of a log density, which is positive outside the support."""
    penalty_distance: Body | None = field(default=None, compare=False)
    """The same for the region where a finite penalty applies. It is compiled as a unit of its own."""
    schedules: dict[Body, Schedule] = field(default_factory=dict, compare=False)
    """The loops of each body that is compiled to machine code. Other bodies run as bytecode."""


def format_unit(unit: CompilationUnit) -> str:
    sections = {"body": format_body(unit.body)}
    if unit.finite_slots:
        sections["finite slots"] = str(sorted(unit.finite_slots))
    if unit.bounds:
        sections["bounds"] = "\n".join(
            f"input{format_index(coordinates)} {'<=' if is_upper else '>='} slot{slot}{format_index(limits)}"
            for coordinates, slot, limits, is_upper in unit.bounds
        )
    if unit.boundary_distance:
        sections["boundary distance"] = format_body(unit.boundary_distance)
    if unit.penalty_distance:
        sections["penalty distance"] = format_body(unit.penalty_distance)
    names = {unit.body: "body", unit.boundary_distance: "boundary distance"}
    for index, (body, schedule) in enumerate(unit.schedules.items()):
        sections[f"loops of {names.get(body, f'nested body {index}')}"] = format_schedule(schedule.items)
    return "\n".join(f"{name}:\n{textwrap.indent(text, '  ')}" for name, text in sections.items())
