"""Recognition of arrays that are linear in a few values, with data for coefficients."""

import math
from typing import Any, NamedTuple

import numpy as np

from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.index_map import IndexMap, compute_contiguous_strides
from mcmc.compiler.ir.nodes import Gather, Node, Scatter, get_op

_MAX_DEPTH = 200
"""Keeps the recursion within Python's limit."""


class LinearTerm(NamedTuple):
    """For each element, a weighted sum of some elements of `source`. The arrays have a last axis for that sum."""

    source: int | None
    """None denotes the constant 1."""
    indices: np.ndarray
    weights: np.ndarray

    def reshape(self, *shape: int) -> LinearTerm:
        return LinearTerm(self.source, self.indices.reshape(shape), self.weights.reshape(shape))


def scale_terms(terms: list[LinearTerm], factor: Any) -> list[LinearTerm]:
    return [term._replace(weights=term.weights * np.asarray(factor)[..., None]) for term in terms]


def find_linear_terms(graph: Graph, node_id: int, max_size: int, depth: int = _MAX_DEPTH) -> list[LinearTerm] | None:
    """Return the node as a sum of terms that each read at most `max_size` distinct values, or None."""
    node = graph.nodes[node_id]
    term_shape = *node.shape, 1
    if graph.is_data(node_id):
        return [LinearTerm(None, np.broadcast_to(0, term_shape), graph.get_data(node_id)[..., None])]
    if isinstance(node, Gather) and _count_distinct_reads(graph, node) <= max_size:
        indices = graph.get_flat_indices(node_id)[..., None]
        return [LinearTerm(node.arguments[0], indices, np.broadcast_to(1.0, term_shape))]
    if not depth:
        return None
    op = get_op(node)
    if op == "multiply":
        return _find_product_terms(graph, node.arguments, max_size, depth - 1)
    if not (op in ("add", "subtract", "negative", "positive") or isinstance(node, Gather) or _is_trailing_sum(node)):
        return None
    operands = []
    for argument in node.arguments:
        terms = find_linear_terms(graph, argument, max_size, depth - 1)
        if terms is None:
            return None
        operands.append(terms)
    if isinstance(node, Gather):
        rows = graph.get_flat_indices(node_id)
        flat_terms = (term.reshape(-1, term.weights.shape[-1]) for term in operands[0])
        return [LinearTerm(source, indices[rows], weights[rows]) for source, indices, weights in flat_terms]
    if isinstance(node, Scatter):
        return [term.reshape(*node.shape, -1) for term in operands[0]]
    if op in ("subtract", "negative"):
        operands[-1] = scale_terms(operands[-1], -1.0)
    return [term for terms in operands for term in terms]


def _find_product_terms(graph: Graph, factors: tuple[int, ...], max_size: int, depth: int) -> list[LinearTerm] | None:
    factor, other = sorted(factors, key=lambda node: (not graph.is_data(node), not graph.is_uniform(node)))
    if not graph.is_data(factor) and not graph.is_uniform(factor):
        return None
    terms = find_linear_terms(graph, other, max_size, depth)
    if not terms:
        return None
    if graph.is_data(factor):
        return scale_terms(terms, graph.get_data(factor))
    scalar = graph.get_scalar(factor)
    return [
        term._replace(source=scalar if term.source is None else graph.elementwise("multiply", term.source, scalar))
        for term in terms
    ]


def _is_trailing_sum(node: Node) -> bool:
    """Whether `node` is a sum over the last axes of its argument, as in a matrix product."""
    if not isinstance(node, Scatter) or len(node.indices) != 1:
        return False
    (index,) = node.indices
    ndim = len(node.shape)
    strides = compute_contiguous_strides(node.shape) + (0,) * (len(index.shape) - ndim)
    return index.shape[:ndim] == node.shape and index == IndexMap(index.shape, strides)


def _count_distinct_reads(graph: Graph, node: Gather) -> int:
    """An upper bound on the number of distinct elements that `node` reads."""
    count = math.prod(length for length, stride in zip(node.shape, node.index.strides, strict=True) if stride)
    return min(graph.nodes[node.arguments[0]].size, count)
