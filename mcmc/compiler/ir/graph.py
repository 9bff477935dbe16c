"""A builder for graphs of nodes, with the data that they refer to."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial, reduce
from typing import Any, NoReturn

import numpy as np

from mcmc.compiler.errors import TraceLimitError
from mcmc.compiler.ir.index_map import IndexMap, Shape, compute_contiguous_strides, make_strided_view
from mcmc.compiler.ir.nodes import Call, Data, Elementwise, Gather, Input, Literal, Node, Primitive, Scatter, get_source

MAX_UNROLLED_PARTS = 8
"""Up to this many parts are handled one by one, which lets their loops fuse."""
MAX_ELEMENTS = 2**26
"""The size limit for a materialized intermediate array. At 64 bytes an element, that is 4 GiB for each thread."""


def _raise_limit_error(description: str) -> NoReturn:
    raise TraceLimitError(f"{description} cannot be traced")


def check_size(shape: Shape, raise_error: Callable[[str], NoReturn] = _raise_limit_error) -> None:
    """Call `raise_error` if an intermediate array of this `shape` exceeds `MAX_ELEMENTS`."""
    if math.prod(shape) > MAX_ELEMENTS:
        raise_error(f"an intermediate array of shape {shape}, above the limit of {MAX_ELEMENTS:,} elements,")


class Graph:
    """An append-only list of nodes, which are identified by their indices. Equal nodes are added once.

    Equal data get separate slots, as they may differ in the next fit. But code that runs again, with `cursor` reset to
    its earlier value, gets the same slots as before.

    Attributes
    ----------
    slots
        The data arrays and index tables. The list may be shared with other graphs.
    raise_unsupported
        Called with the description of an array that is too large.
    """

    def __init__(self, nodes: Iterable[Node], slots: list[np.ndarray] | None = None) -> None:
        self.nodes = list(nodes)
        self.slots = [] if slots is None else slots
        self.raise_unsupported: Callable[[str], NoReturn] = _raise_limit_error
        self.cursor = -1
        self._next_slots: defaultdict[int, list[int]] = defaultdict(list)

    @classmethod
    def with_input(cls, size: int) -> Graph:
        """A graph whose node 0 is an input vector."""
        return cls([Input((size,), pointer=0)])

    @cached_property
    def _node_ids(self) -> dict[Node, int]:
        """Built on first use, so that a pass that only reads the graph does not hash every node."""
        return {node: node_id for node_id, node in enumerate(self.nodes)}

    def add(self, node: Node) -> int:
        count = len(self.nodes)
        node_id = self._node_ids.setdefault(node, count)
        if node_id == count:
            self.nodes.append(node)
        return node_id

    def add_slot(self, array: np.ndarray, dtype: type) -> int:
        """Store a copy of `array`, which the user's code may still overwrite, and return its slot."""
        if 0 in array.strides and _is_broadcast(array):  # other copies are no larger than the user's own data
            check_size(array.shape, self.raise_unsupported)
        array = np.array(array, dtype, order="C")
        candidates = self._next_slots[self.cursor]
        for slot in candidates:
            stored = self.slots[slot]
            if (stored.shape, stored.dtype) == (array.shape, array.dtype) and stored.tobytes() == array.tobytes():
                break
        else:
            slot = len(self.slots)
            candidates.append(slot)
            self.slots.append(array)
        self.cursor = slot
        return slot

    def add_data(self, array: np.ndarray) -> int:
        return self.add(Data(array.shape, self.add_slot(array, np.float64)))

    def add_literal(self, value: float, shape: Shape = ()) -> int:
        """Add a number that is part of the code. Users' numbers are data, as they may differ in the next fit."""
        return self.broadcast(self.add(Literal(float(value))), shape)

    def get_source(self, node: int) -> Node:
        return get_source(self.nodes, node)

    def resolve_view(self, node: int) -> tuple[int, IndexMap]:
        """Return an array that is not a `Gather`, and the index map through which `node` reads it."""
        entry = self.nodes[node]
        if isinstance(entry, Gather):
            return entry.arguments[0], entry.index
        return node, IndexMap.identity(entry.shape)

    def get_constant(self, node: int) -> float:
        """The value of every element of `node` if it is a literal, and otherwise NaN."""
        source = self.get_source(node)
        return source.value if isinstance(source, Literal) else math.nan

    def is_data(self, node: int) -> bool:
        return isinstance(self.get_source(node), (Data, Literal))

    def get_data(self, node: int) -> np.ndarray:
        """The values of a `node` for which `is_data` is true."""
        source = self.get_source(node)
        index = self.resolve_view(node)[1]
        values = np.ravel(self.slots[source.slot] if isinstance(source, Data) else self.get_constant(node))
        return make_strided_view(values, index) if index.table is None else values[self.get_flat_indices(node)]

    def materialize(self, node: int) -> int:
        """Return `node` as an array of lanes in memory."""
        entry = self.nodes[node]
        if isinstance(entry, (Gather, Data, Literal)):
            return self.add(Elementwise(entry.shape, (node,), "positive"))
        return node

    def add_call(self, primitive: Primitive, *arguments: int) -> int:
        """Add a `Call` node, which holds all the results of `primitive`."""
        shapes = primitive.infer_shapes(*(self.nodes[argument].shape for argument in arguments))
        shape = shapes[0] if len(shapes) == 1 else (sum(map(math.prod, shapes)),)
        return self.add(Call(shape, tuple(map(self.materialize, arguments)), primitive))

    def call_primitive(self, primitive: Primitive, *arguments: int) -> list[int]:
        """Return one node for each result of `primitive`."""
        call = self.add_call(primitive, *arguments)
        return self.split(call, primitive.infer_shapes(*(self.nodes[argument].shape for argument in arguments)))

    def split(self, node: int, shapes: Iterable[Shape]) -> list[int]:
        """Return consecutive views of the flattened `node`, with the given `shapes`."""
        views = []
        offset = 0
        for shape in shapes:
            views.append(self.gather(node, IndexMap.identity(shape, offset)))
            offset += math.prod(shape)
        return views

    def gather(self, source: int, index: IndexMap) -> int:
        entry = self.nodes[source]
        if index.shape == entry.shape and index == IndexMap.identity(entry.shape):
            return source
        if not isinstance(entry, Gather):
            return self.add(Gather(index.shape, (source,), index))
        if not self.is_uniform(source):
            return self.gather(self.materialize(source), index)
        return self.gather(entry.arguments[0], entry.index._replace(shape=index.shape, strides=(0,) * len(index.shape)))

    def scatter(self, source: int, index: IndexMap, shape: Shape, is_exact: bool = False) -> int:
        if index == IndexMap.identity(shape):
            return source
        if index == IndexMap.identity(index.shape) and index.size == math.prod(shape):  # only the shape changes
            return self.gather(source, IndexMap.identity(shape))
        return self.add(Scatter(shape, (source,), (index,), is_exact)) if index.size else self.add_literal(0, shape)

    def join(self, parts: Sequence[tuple[int, IndexMap]], shape: Shape) -> int:
        """Return the sum of the scatters of `parts`."""
        if len(parts) > MAX_UNROLLED_PARTS:
            sources, indices = zip(*parts, strict=True)
            return self.add(Scatter(shape, sources, indices))
        terms = [self.scatter(source, index, shape) for source, index in parts] or [self.add_literal(0, shape)]
        return reduce(partial(self.elementwise, "add"), terms)

    def sum(self, node: int, axes: Shape, is_exact: bool = False) -> int:
        shape = self.nodes[node].shape
        result_shape = tuple(length for axis, length in enumerate(shape) if axis not in axes)
        result_strides = iter(compute_contiguous_strides(result_shape))
        strides = tuple(0 if axis in axes else next(result_strides) for axis in range(len(shape)))
        return self.scatter(node, IndexMap(shape, strides), result_shape, is_exact)

    def broadcast(self, node: int, shape: Shape) -> int:
        if self.nodes[node].shape == shape:
            return node
        source, index = self.resolve_view(node)
        return self.gather(source, index.broadcast(shape))

    def elementwise(self, op: str, *arguments: int) -> int:
        """Apply an elementwise operation, with broadcasting. If every argument is uniform, it is applied to scalars."""
        shapes = {self.nodes[argument].shape for argument in arguments}
        if shapes == {()}:  # the common case in long Python loops
            return self.add(Elementwise((), arguments, op))
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        if all(map(self.is_uniform, arguments)):
            return self.broadcast(self.elementwise(op, *map(self.get_scalar, arguments)), shape)
        return self.add(Elementwise(shape, tuple(self.broadcast(argument, shape) for argument in arguments), op))

    def is_uniform(self, node: int) -> bool:
        """Whether `node` is a broadcast scalar."""
        entry = self.nodes[node]
        return entry.size > 0 and not any(entry.index.strides) if isinstance(entry, Gather) else entry.size == 1

    def get_scalar(self, node: int) -> int:
        """The scalar that a uniform `node` broadcasts."""
        source, index = self.resolve_view(node)
        return self.gather(source, index._replace(shape=(), strides=()))

    def get_flat_indices(self, node: int) -> np.ndarray:
        """The index of each element of `node` in the array that `resolve_view` returns."""
        return make_strided_view(self._list_source_indices(node), self.resolve_view(node)[1])

    def _list_source_indices(self, node: int) -> np.ndarray:
        """The flat array of source indices that the strides of the node's index map select from."""
        source, index = self.resolve_view(node)
        if index.table is not None:
            return self.slots[index.table].ravel()
        if not self.is_data(source):
            check_size(self.nodes[source].shape, self.raise_unsupported)
        return np.arange(self.nodes[source].size)

    def rearrange(self, node: int, select: Callable[[np.ndarray], Any], regular: bool = False) -> int:
        """Apply `select`, a NumPy function that only selects and arranges elements, by applying it to their indices.

        NumPy thus defines every kind of indexing, and raises its own error for an index that is out of range.
        """
        source, index = self.resolve_view(node)
        all_indices = self._list_source_indices(node)
        indices = np.asarray(select(make_strided_view(all_indices, index)))
        if indices.base is None or not np.may_share_memory(indices, all_indices):
            return self.gather(source, self.make_index_map(indices, regular))
        itemsize = all_indices.itemsize
        strides = tuple(s // itemsize if n > 1 else 0 for s, n in zip(indices.strides, indices.shape, strict=True))
        offset = (indices.ctypes.data - all_indices.ctypes.data) // itemsize
        return self.gather(source, IndexMap(indices.shape, strides, offset, index.table))

    def make_index_map(self, indices: np.ndarray, regular: bool = False) -> IndexMap:
        """Return the map that lists `indices`.

        Strides are detected only if `regular` is true. In data they are coincidental, and must not change the code.
        """
        shape = indices.shape
        if indices.size <= 1:
            return IndexMap(shape, (0,) * len(shape), int(indices.sum()))
        check_size(shape, self.raise_unsupported)
        first = int(indices.flat[0])
        contiguous_strides = compute_contiguous_strides(shape)
        strides = contiguous_strides
        if regular:
            strides = tuple(int(indices.flat[stride]) - first for stride in contiguous_strides)
        offsets = sum(map(np.multiply, strides, np.indices(shape, sparse=True), strict=True))
        if np.array_equal(indices, first + offsets):
            return IndexMap(shape, strides, first)
        return IndexMap(shape, contiguous_strides, 0, self.add_slot(indices, np.int64))

    def are_equal(self, first: int, second: int) -> bool:
        """Whether two nodes are computed in the same way from equal data."""
        if first == second:
            return True
        left = self.nodes[first]
        right = self.nodes[second]
        if isinstance(left, Data) and isinstance(right, Data):
            return np.array_equal(self.slots[left.slot], self.slots[right.slot])
        if isinstance(left, (Input, Data, Literal)):
            return left == right
        return (
            len(left.arguments) == len(right.arguments)
            and left.replace_arguments(right.arguments) == right
            and all(map(self.are_equal, left.arguments, right.arguments, strict=True))
        )


def _is_broadcast(array: np.ndarray) -> bool:
    return any(length > 1 and not stride for length, stride in zip(array.shape, array.strides, strict=True))
