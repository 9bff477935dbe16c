"""The buffer that an array shares with its views, so that assigning into one means what it does in NumPy."""

from typing import NamedTuple

import numpy as np

from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.index_map import IndexMap, make_strided_view

_PLACEHOLDER_BITS = 0x7FF8_5EED_5EED_5EED
"""The bits of a NaN that arithmetic propagates, and never produces."""


def has_placeholder(array: np.ndarray) -> bool:
    return bool((array.view(np.int64) & (2**63 - 1) == _PLACEHOLDER_BITS).any())


class ElementSources(NamedTuple):
    """For each element, the node that it comes from and its flat index there."""

    sources: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_node(cls, graph: Graph, node: int) -> ElementSources:
        size = graph.nodes[node].size
        return cls(np.full(size, node), np.arange(size))

    def select_elements(self, indices: np.ndarray) -> ElementSources:
        return ElementSources(self.sources[indices], self.offsets[indices])

    def build_node(self, graph: Graph) -> int:
        """Return the node that has these elements, in the shape of `sources`."""
        shape = np.shape(self.sources)
        sources = np.ravel(self.sources)
        offsets = np.ravel(self.offsets)
        order = np.argsort(sources, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(sources[order])) + 1) if len(order) else []
        parts = []
        for target_indices in groups:
            source = int(sources[target_indices[0]])
            source_indices = offsets[target_indices]
            source_node = graph.nodes[source]
            if len(groups) == 1:
                return _gather_elements(graph, source, source_indices.reshape(shape))
            if np.array_equal(source_indices, np.arange(source_node.size)):
                parts.append((source, graph.make_index_map(target_indices.reshape(source_node.shape), regular=True)))
            else:
                parts.append(
                    (
                        _gather_elements(graph, source, source_indices),
                        graph.make_index_map(target_indices, regular=True),
                    )
                )
        return graph.join(parts, shape)


def _gather_elements(graph: Graph, node: int, source_indices: np.ndarray) -> int:
    if not source_indices.ndim and not graph.nodes[node].shape:
        return node
    return graph.rearrange(node, lambda indices: indices.flat[source_indices], regular=True)


type Contents = int | ElementSources | np.ndarray
"""A node with all the elements, a source for each, or the values of a user array. Never modified in place."""


class Buffer:
    """Views of a buffer are identified by their offsets in `root`, a flat array.

    If `real` is true, `root` is the user's array. While traced values replace its numbers, it holds a placeholder NaN,
    which reveals any use of it that the tracer has missed.
    """

    def __init__(self, graph: Graph, root: np.ndarray, held: int | ElementSources | None) -> None:
        self.graph = graph
        self.root = root
        self.traced_contents = held
        self.is_user_array = held is None
        self.possible_aliases: set[Buffer] = set()
        """Buffers that are this same one for some values of the parameters, and not for others."""
        self._all_indices: np.ndarray | None = None

    def mark_may_alias(self, *others: Buffer) -> None:
        """Record that this new buffer is one of `others`, or a part of one."""
        self.possible_aliases = {alias for other in others for alias in (other, *other.possible_aliases)}
        for alias in self.possible_aliases:
            alias.possible_aliases.add(self)

    @property
    def contents(self) -> Contents:
        return self.root.copy() if self.traced_contents is None else self.traced_contents

    @contents.setter
    def contents(self, contents: Contents) -> None:
        if isinstance(contents, np.ndarray):
            self.traced_contents = None
            if contents.tobytes() != self.root.tobytes():
                self.root[:] = contents
        else:
            if self.traced_contents is None and self.root.dtype.kind == "f" and self.root.flags.writeable:
                self.root[:] = np.int64(_PLACEHOLDER_BITS).view(float)
            self.traced_contents = contents

    def get_flat_indices(self, view: np.ndarray) -> np.ndarray:
        """The index in the buffer of each element of `view`."""
        if self._all_indices is None:
            self._all_indices = np.arange(self.root.size)
        offset = view.ctypes.data - self.root.ctypes.data
        size = self.root.itemsize
        return make_strided_view(
            self._all_indices, IndexMap(view.shape, tuple(s // size for s in view.strides), offset // size)
        )

    def get_sources(self, contents: Contents) -> ElementSources:
        if isinstance(contents, ElementSources):
            return contents
        return ElementSources.from_node(
            self.graph, self.graph.add_data(contents) if isinstance(contents, np.ndarray) else contents
        )

    def read_elements(self, indices: np.ndarray, contents: Contents) -> int:
        if isinstance(contents, np.ndarray):
            return self.graph.add_data(np.asarray(contents[indices]))
        if isinstance(contents, ElementSources):
            return contents.select_elements(indices).build_node(self.graph)
        return _gather_elements(self.graph, contents, indices)

    def assign_elements(self, indices: np.ndarray, node: int, contents: Contents) -> Contents:
        """The contents after `node` is assigned to the elements at `indices`."""
        is_full_overwrite = indices.size == self.root.size and np.array_equal(indices.ravel(), np.arange(indices.size))
        if is_full_overwrite and np.broadcast_shapes(self.graph.nodes[node].shape, indices.shape) == indices.shape:
            return self.graph.broadcast(node, indices.shape)
        sources, offsets = (part.copy() for part in self.get_sources(contents))
        sources[indices] = node
        offsets[indices] = np.arange(self.graph.nodes[node].size).reshape(self.graph.nodes[node].shape)
        return ElementSources(sources, offsets)

    def merge_contents(self, condition: int, first: Contents, second: Contents) -> Contents:
        """Contents that are `first` where the scalar node `condition` is true, and otherwise `second`."""
        if isinstance(first, np.ndarray) and isinstance(second, np.ndarray) and first.tobytes() == second.tobytes():
            return first
        if isinstance(first, int) and isinstance(second, int):
            differing = np.arange(self.root.size).reshape(self.graph.nodes[first].shape)
        else:
            first = self.get_sources(first)
            second = self.get_sources(second)
            differing = np.flatnonzero((first.sources != second.sources) | (first.offsets != second.offsets))
            differing = differing.reshape(()) if len(differing) == 1 else differing
        selected = self.graph.elementwise(
            "where", condition, self.read_elements(differing, first), self.read_elements(differing, second)
        )
        return self.assign_elements(differing, selected, first)
