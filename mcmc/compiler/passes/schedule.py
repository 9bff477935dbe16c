"""The result of loop fusion: which arrays exist in memory, and which loops compute them."""

import textwrap
from dataclasses import dataclass, field
from typing import NamedTuple

from mcmc.compiler.ir.index_map import IndexMap
from mcmc.compiler.ir.printing import format_index


@dataclass(eq=False)
class Stage:
    """For each point of `index.shape`, write the node `source` into the array of the node `array` through `index`."""

    array: int
    """For an output, the bitwise complement of its pointer."""
    source: int
    index: IndexMap
    accumulates: bool
    """Whether it adds into zeros. If not, it computes an `Elementwise` or a `Call`, and `source` is `array`."""
    body: list[int] = field(default_factory=list)
    """The nodes that it evaluates or loads, in order."""
    dependencies: dict[Stage, int] = field(default_factory=dict)
    """The stages that it reads, and the number of loops that it may share with each."""
    loops: list[Loop] = field(default_factory=list)
    """The enclosing loops, outermost first."""
    contracted_axes: int = 0
    """The number of leading axes of its array that need no memory, because every reader is inside the same loops."""


@dataclass(eq=False)
class Loop:
    length: int
    stages: list[Stage]
    items: list[Loop | Stage] = field(default_factory=list)
    unroll_factor: int = 1
    """The number of iterations that run together and share the inner loops (unroll and jam)."""


class Schedule(NamedTuple):
    items: list[Loop | Stage]
    arrays: dict[int, list[Stage]]
    """The stages that write each stored node. An array with several writers is not contracted."""


def format_schedule(items: list[Loop | Stage], depth: int = 0) -> str:
    lines = []
    for item in items:
        if isinstance(item, Loop):
            lines.append(f"for i{depth} in range({item.length}), {item.unroll_factor} at a time:")
            lines.append(textwrap.indent(format_schedule(item.items, depth + 1), "  "))
        else:
            array = f"%{item.array}" if item.array >= 0 else f"pointer{~item.array}"
            lines.append(
                f"{array}{format_index(item.index)} += %{item.source}" if item.accumulates else f"store {array}"
            )
    return "\n".join(lines)
