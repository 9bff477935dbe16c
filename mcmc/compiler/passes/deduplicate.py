"""A costly operation on repeated data, such as gammaln(counts + shape), is evaluated once for each distinct value."""

from collections.abc import Mapping, Sequence

import numpy as np

from mcmc.compiler.ir.graph import MAX_ELEMENTS, Graph
from mcmc.compiler.ir.nodes import Elementwise, Node
from mcmc.compiler.passes.rewriting import rewrite_nodes
from mcmc.compiler.passes.unit import CompilationUnit

MIN_COST = 100
"""A cheaper operation takes little longer than the table lookup and the scatter of its adjoint."""
MIN_SIZE = 128
"""A shorter array is too cheap to be worth a second loop."""
COMPRESSION_RATIO = 8
"""The table is this many times shorter than the data, however few their values, so that new data need no new code."""
_MAX_DEPTH = 6
"""Bounds the search, which is exponential in the depth of an expression with shared operands."""


def deduplicate_data(unit: CompilationUnit, costs: Mapping[str, int]) -> CompilationUnit:
    """Tabulate the operations that depend only on one data array and on scalars, and whose `costs` are high."""

    def is_candidate(nodes: Sequence[Node], node: Node) -> bool:
        return isinstance(node, Elementwise) and costs[node.op] >= MIN_COST and MIN_SIZE <= node.size <= MAX_ELEMENTS

    return rewrite_nodes(unit, is_candidate, _tabulate_node)


def _tabulate_node(graph: Graph, node: int) -> int | None:
    array, *other_arrays = _find_array_operands(graph, node, _MAX_DEPTH)
    if other_arrays or not graph.is_data(array):
        return None
    bit_patterns = np.ascontiguousarray(graph.get_data(array)).view(np.int64)
    distinct, indices = np.unique(bit_patterns, return_inverse=True)
    table_size = graph.nodes[node].size // COMPRESSION_RATIO
    if len(distinct) > table_size:
        return None
    distinct_data = graph.add_data(np.resize(distinct, table_size).view(float))

    def build_table(operand: int) -> int:
        if graph.is_uniform(operand):
            return graph.get_scalar(operand)
        entry = graph.nodes[operand]
        if not isinstance(entry, Elementwise):
            return distinct_data
        return graph.elementwise(entry.op, *map(build_table, entry.arguments))

    return graph.gather(build_table(node), graph.make_index_map(indices.reshape(graph.nodes[node].shape)))


def _find_array_operands(graph: Graph, node: int, depth: int) -> set[int]:
    """The non-uniform nodes that `node` is an elementwise function of."""
    if graph.is_uniform(node):
        return set()
    entry = graph.nodes[node]
    if not isinstance(entry, Elementwise) or not depth:
        return {node}
    return set().union(*(_find_array_operands(graph, argument, depth - 1) for argument in entry.arguments))
