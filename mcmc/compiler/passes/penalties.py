"""Detection of finite penalties: large constants that a condition selects, adds or multiplies.

The detection reads the data and is a heuristic. A wrong result affects only efficiency.
"""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import replace

from mcmc.compiler.constants import LOG_ZERO_THRESHOLD
from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.nodes import Data, Elementwise, Gather, Literal, get_op
from mcmc.compiler.ir.ops import extend_differentiable
from mcmc.compiler.passes.boundary_distance import build_distance
from mcmc.compiler.passes.support_bounds import has_comparison
from mcmc.compiler.passes.unit import CompilationUnit
from samplers.kernel.layout import MIN_PENALTY

_OFFSET_OPERATORS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "positive": operator.pos,
}


def add_penalty_distance(unit: CompilationUnit) -> CompilationUnit:
    if not has_comparison(unit):
        return unit
    penalties = _find_penalties(Graph(unit.body.nodes, list(unit.slots)), unit.body.find_live_nodes())
    return replace(unit, penalty_distance=build_distance(unit.body, penalties)) if penalties else unit


def _find_penalties(graph: Graph, nodes: list[int]) -> frozenset[int]:
    offsets = _compute_offsets(graph, nodes)
    large_nodes = {
        node
        for node, offset in offsets.items()
        if MIN_PENALTY <= abs(offset) < math.inf and not graph.get_constant(node) <= LOG_ZERO_THRESHOLD
    }
    if not large_nodes:
        return frozenset()
    is_differentiable = extend_differentiable([], graph.nodes)
    penalties = set()
    for node in map(graph.nodes.__getitem__, nodes):
        if large_nodes.isdisjoint(node.arguments) or get_op(node) not in ("where", "multiply"):
            continue
        for candidate, other in itertools.permutations(node.arguments[-2:]):
            if candidate not in large_nodes:
                continue
            if get_op(node) == "multiply":
                is_penalty = graph.is_data(candidate) and not graph.is_data(other) and not is_differentiable[other]
            elif graph.is_data(candidate) and not graph.is_data(other):
                is_penalty = True
            else:
                is_other_penalty = graph.is_data(other) and abs(offsets[other]) >= MIN_PENALTY
                is_larger = abs(offsets[candidate]) >= abs(offsets[other]) + MIN_PENALTY
                is_penalty = is_larger and (graph.is_data(candidate) or not is_other_penalty)
            if is_penalty:
                penalties.add(candidate)
    return frozenset(penalties)


def _compute_offsets(graph: Graph, nodes: list[int]) -> dict[int, float]:
    """Each node's additive constant: roughly its value if everything that depends on the input were 0."""
    offsets: dict[int, float] = {}
    for node_id in nodes:
        node = graph.nodes[node_id]
        match node:
            case Elementwise() if node.op in _OFFSET_OPERATORS:
                offset = _OFFSET_OPERATORS[node.op](*map(offsets.__getitem__, node.arguments))
            case Elementwise(op="where"):
                offset = min(map(offsets.__getitem__, node.arguments[1:]), key=abs)
            case Gather():
                offset = offsets[node.arguments[0]]
            case Data():
                data = graph.slots[node.slot]
                offset = data.item() if data.size == 1 else min(0.0, float(data.max(initial=-math.inf)))
            case Literal():
                offset = node.value
            case _:
                offset = 0.0
        offsets[node_id] = offset
    return offsets
