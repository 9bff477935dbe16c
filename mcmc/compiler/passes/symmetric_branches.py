"""A choice by data between f(x) and f(-x), as in a logistic likelihood, becomes f(sign * x)."""

from collections.abc import Sequence

import numpy as np

from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.nodes import Data, Elementwise, Node, get_op, get_source
from mcmc.compiler.passes.rewriting import rewrite_nodes
from mcmc.compiler.passes.unit import CompilationUnit

_MAX_DEPTH = 4
"""The number of operations in f. The usual link functions have at most three."""


def merge_symmetric_branches(unit: CompilationUnit) -> CompilationUnit:
    return rewrite_nodes(unit, _is_choice_by_data, _rewrite_where)


def _is_choice_by_data(nodes: Sequence[Node], node: Node) -> bool:
    return get_op(node) == "where" and isinstance(get_source(nodes, node.arguments[0]), Data)


def _rewrite_where(graph: Graph, node: int) -> int | None:
    condition, if_true, if_false = graph.nodes[node].arguments
    return _merge_branches(graph, condition, if_true, if_false, _MAX_DEPTH)


def _merge_branches(graph: Graph, condition: int, if_true: int, if_false: int, depth: int) -> int | None:
    first = graph.nodes[if_true]
    second = graph.nodes[if_false]
    for branch, other, sign in ((first, if_false, -1.0), (second, if_true, 1.0)):
        if get_op(branch) == "negative" and branch.arguments == (other,):
            source, index = graph.resolve_view(condition)
            signs = graph.add_data(np.where(graph.get_data(source), sign, -sign))
            return graph.elementwise("multiply", other, graph.gather(signs, index))
    if not depth or not isinstance(first, Elementwise) or first.op != get_op(second):
        return None
    *leading_pairs, last_pair = zip(first.arguments, second.arguments, strict=True)
    if not all(isinstance(graph.get_source(a), Data) and graph.are_equal(a, b) for a, b in leading_pairs):
        return None
    merged = _merge_branches(graph, condition, *last_pair, depth - 1)
    return None if merged is None else graph.elementwise(first.op, *first.arguments[:-1], merged)
