"""Sums of squares, as in a normal likelihood, with less work for each observation or with none.

Factors and terms that all observations share are moved out of the sum. The squared norm of a residual that is linear
in a few values is then computed by `qr_reduction`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mcmc.compiler.constants import is_sentinel
from mcmc.compiler.ir.graph import MAX_ELEMENTS, Graph
from mcmc.compiler.ir.nodes import Node, Scatter, get_op
from mcmc.compiler.ir.term import Term
from mcmc.compiler.passes.linear_forms import find_linear_terms, scale_terms
from mcmc.compiler.passes.qr_reduction import reduce_squared_norm
from mcmc.compiler.passes.rewriting import rewrite_nodes
from mcmc.compiler.passes.unit import CompilationUnit

MIN_TERM_COUNT = 24
"""A shorter sum is as cheap as its rewritten form."""
_MAX_DEPTH = 8
"""Bounds the search, which is exponential in the depth of an expression with shared operands."""
_MIN_ROWS_PER_VALUE = 3
"""With fewer rows for each distinct value that a residual reads, the QR reduction saves too little."""


def simplify_sums_of_squares(unit: CompilationUnit) -> CompilationUnit:
    return rewrite_nodes(unit, _is_long_sum, _rewrite_sum)


def _is_long_sum(nodes: Sequence[Node], node: Node) -> bool:
    if not isinstance(node, Scatter) or node.shape or node.is_exact or len(node.indices) != 1:
        return False
    return MIN_TERM_COUNT <= node.indices[0].size <= MAX_ELEMENTS


def _rewrite_sum(graph: Graph, node: int) -> int | None:
    (summand,) = graph.nodes[node].arguments
    if _is_shared(graph, summand) or not _is_reducible(graph, summand, _MAX_DEPTH):
        return None
    return _build_sum(graph, summand, None).node


def _is_shared(graph: Graph, node: int) -> bool:
    """Whether the sum of `node` needs no loop at run time."""
    return graph.is_uniform(node) or graph.is_data(node)


def _is_square(node: Node) -> bool:
    op = get_op(node)
    return op == "square" or (op == "multiply" and node.arguments[0] == node.arguments[1])


def _is_reducible(graph: Graph, node_id: int, depth: int) -> bool:
    """Whether the node is a linear combination of squares, data and scalars."""
    if _is_shared(graph, node_id):
        return True
    if not depth:
        return False
    node = graph.nodes[node_id]
    if _is_square(node):
        return True
    operands = node.arguments
    match get_op(node):
        case "where":
            is_linear = graph.is_uniform(operands[0])
        case "multiply":
            is_linear = any(_is_shared(graph, operand) for operand in operands)
        case op:
            is_linear = op in ("add", "subtract", "negative")
    return is_linear and all(_is_reducible(graph, operand, depth - 1) for operand in operands)


def _add_constant(graph: Graph, value: Any) -> Term:
    """Add a scalar as data, unless it is a sentinel, which later passes must be able to see."""
    return Term(graph, graph.add_literal(value) if is_sentinel(value) else graph.add_data(np.asarray(value)))


def _get_scalar(graph: Graph, node: int) -> Term:
    return Term(graph, graph.get_scalar(node))


def _build_sum(graph: Graph, node_id: int, weights: np.ndarray | None) -> Term:
    """Return the sum of the elements of a reducible node, multiplied by `weights`."""
    node = graph.nodes[node_id]
    op = get_op(node)
    operands = node.arguments
    if graph.is_data(node_id):
        constant = graph.get_constant(node_id)
        if weights is None and math.isinf(constant):
            return _add_constant(graph, constant)
        data = graph.get_data(node_id)
        return _add_constant(graph, np.sum(data if weights is None else data * weights))
    if graph.is_uniform(node_id):
        return _get_scalar(graph, node_id) * _add_constant(graph, node.size if weights is None else weights.sum())
    if _is_square(node):
        return _build_sum_of_squares(graph, operands[0], weights)
    assert op is not None
    if op == "where":
        return _get_scalar(graph, operands[0]).apply(op, *(_build_sum(graph, a, weights) for a in operands[1:]))
    if op == "multiply":
        factor, other = sorted(operands, key=lambda a: (not graph.is_uniform(a), not graph.is_data(a)))
        if graph.is_uniform(factor):
            return _get_scalar(graph, factor) * _build_sum(graph, other, weights)
        return _build_sum(graph, other, graph.get_data(factor) * (1.0 if weights is None else weights))
    has_literal = any(not math.isnan(graph.get_constant(a)) for a in operands)  # a sentinel must remain a term
    if op != "negative" and not has_literal and all(_is_shared(graph, operand) for operand in operands):
        return _build_centered_sum(graph, node, op, weights)
    first, *others = (_build_sum(graph, operand, weights) for operand in operands)
    return first.apply(op, *others)


def _build_centered_sum(graph: Graph, node: Node, op: str, weights: np.ndarray | None) -> Term:
    """The sum of data plus or minus a scalar. A large common offset cancels before it is multiplied by the count."""
    weights = np.broadcast_to(1.0 if weights is None else weights, node.shape)
    centers = []
    deviations = []
    for argument in node.arguments:
        if graph.is_uniform(argument):
            centers.append(_get_scalar(graph, argument))
            deviations.append(0.0)
        else:
            data = graph.get_data(argument)
            center = np.nan_to_num(data.mean(), posinf=0.0, neginf=0.0)
            centers.append(Term(graph, graph.add_data(np.asarray(center))))
            deviations.append(np.sum((data - center) * weights))
    deviation = Term(graph, graph.add_data(np.asarray(getattr(np, op)(*deviations))))
    return centers[0].apply(op, centers[1]) * _add_constant(graph, weights.sum()) + deviation


def _build_sum_of_squares(graph: Graph, node_id: int, weights: np.ndarray | None) -> Term:
    node = graph.nodes[node_id]
    if get_op(node) == "multiply":
        for factor, other in (node.arguments, node.arguments[::-1]):
            if graph.is_uniform(factor):
                return _get_scalar(graph, factor).apply("square") * _build_sum_of_squares(graph, other, weights)
    terms = find_linear_terms(graph, node_id, node.size // _MIN_ROWS_PER_VALUE)
    if terms:
        if weights is not None:
            terms = scale_terms(terms, np.sqrt(weights))
        total = reduce_squared_norm(graph, terms, node.size)
        if total:
            return total
    squares = Term(graph, node_id).apply("square")
    if weights is not None:
        squares *= Term(graph, graph.add_data(weights))
    return Term(graph, graph.sum(squares.node, tuple(range(len(node.shape)))))
