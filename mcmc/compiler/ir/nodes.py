"""The node types. A node is an array of doubles of fixed shape, and refers to earlier nodes by their indices.

`Gather` reads an array through an index map, which covers slices, index arrays, transposes and broadcasting. `Scatter`
adds arrays into zeros through index maps, which covers sums, matrix products and concatenation. Each is the other's
derivative. `Call` applies a primitive to whole arrays.

Nodes hold slot numbers and no data, so two fits with equal nodes share their machine code.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from mcmc.compiler.ir.index_map import IndexMap, Shape


class _Array:
    __slots__ = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)  # type: ignore[attr-defined]


@dataclass(frozen=True, slots=True)
class Input(_Array):
    """The array at one of the body's pointers."""

    shape: Shape
    pointer: int
    arguments: ClassVar[tuple[int, ...]] = ()


@dataclass(frozen=True, slots=True)
class Data(_Array):
    """The array in a data slot, which is the same in every lane and is bound after compilation."""

    shape: Shape
    slot: int
    arguments: ClassVar[tuple[int, ...]] = ()


@dataclass(frozen=True, slots=True)
class Literal(_Array):
    """A scalar that is part of the code."""

    value: float
    shape: ClassVar[Shape] = ()
    arguments: ClassVar[tuple[int, ...]] = ()


@dataclass(frozen=True, slots=True)
class Elementwise(_Array):
    """The operation `ops.OPERATIONS[op]`. All the arguments have the result's shape."""

    shape: Shape
    arguments: tuple[int, ...]
    op: str

    def replace_arguments(self, arguments: tuple[int, ...]) -> Elementwise:
        return Elementwise(self.shape, arguments, self.op)


@dataclass(frozen=True, slots=True)
class Gather(_Array):
    """The only argument, read through `index`. That argument is never a `Gather`, so a read is a single load."""

    shape: Shape
    arguments: tuple[int, ...]
    index: IndexMap

    def replace_arguments(self, arguments: tuple[int, ...]) -> Gather:
        return Gather(self.shape, arguments, self.index)


@dataclass(frozen=True, slots=True)
class Scatter(_Array):
    """Zeros, into which each argument is added through the corresponding element of `indices`."""

    shape: Shape
    arguments: tuple[int, ...]
    indices: tuple[IndexMap, ...]
    is_exact: bool = False
    """Whether the terms are integers. No pass may then introduce rounding errors."""

    def replace_arguments(self, arguments: tuple[int, ...]) -> Scatter:
        return Scatter(self.shape, arguments, self.indices, self.is_exact)


@dataclass(frozen=True, slots=True)
class Call(_Array):
    """A primitive's only result, or the concatenation of its flattened results. The arguments are arrays in memory."""

    shape: Shape
    arguments: tuple[int, ...]
    primitive: Primitive

    def replace_arguments(self, arguments: tuple[int, ...]) -> Call:
        return Call(self.shape, arguments, self.primitive)


type Node = Input | Data | Literal | Elementwise | Gather | Scatter | Call


class Output(NamedTuple):
    """A node that is added, through `index_map`, into the array at one of the body's pointers."""

    node: int
    pointer: int
    index_map: IndexMap


class Body(NamedTuple):
    """A function that reads the arrays at some of its pointers and adds into those at the others."""

    nodes: tuple[Node, ...]
    outputs: tuple[Output, ...]
    pointer_count: int

    def find_live_nodes(self) -> list[int]:
        return find_ancestors(self.nodes, [output.node for output in self.outputs])


@dataclass(frozen=True)
class Primitive(ABC):
    """An operation on whole arrays. Its fields are static parameters. `primitives` describes how to add one."""

    @abstractmethod
    def infer_shapes(self, *argument_shapes: Shape) -> tuple[Shape, ...]:
        """Return the shape of each result."""

    @property
    def bodies(self) -> tuple[Body, ...]:
        """The nested functions."""
        return ()

    def transform_bodies(self, transform: Callable[[Body], Body]) -> Self:
        """Return the primitive with `transform` applied to each of `bodies`."""
        return self


def get_op(node: Node) -> str | None:
    """The name of the node's elementwise operation, if it has one."""
    return node.op if isinstance(node, Elementwise) else None


def get_source(nodes: Sequence[Node], node: int) -> Node:
    """The array that `node` is a view of, or the node itself."""
    entry = nodes[node]
    return nodes[entry.arguments[0]] if isinstance(entry, Gather) else entry


def find_ancestors(nodes: Sequence[Node], roots: Iterable[int]) -> list[int]:
    """The `roots` and all the nodes that they depend on, in topological order."""
    live = set(roots)
    for node in range(max(live, default=0), -1, -1):
        if node in live:
            live.update(nodes[node].arguments)
    return sorted(live)


def renumber_nodes(nodes: Sequence[Node], selected: Iterable[int], result: list[Node], new_ids: dict[int, int]) -> None:
    """Append the `selected` nodes to `result`. `new_ids` maps old indices to new ones, and is extended."""
    for old_id in selected:
        node = nodes[old_id]
        if not isinstance(node, (Input, Data, Literal)):
            node = node.replace_arguments(tuple([new_ids[argument] for argument in node.arguments]))
        new_ids[old_id] = len(result)
        result.append(node)
