"""A function whose gradient is normal to the boundary of the support, so that trajectories can reflect there.

Reflection is exact for any direction, so a boundary that is not recognised here only causes rejections.
"""

import math
from dataclasses import replace

from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.nodes import Body, Elementwise, Gather, Scatter, get_op
from mcmc.compiler.ir.ops import OPERATIONS, extend_differentiable
from mcmc.compiler.ir.term import Term
from mcmc.compiler.passes.support_bounds import COMPARISONS, find_log_zero_nodes, has_comparison
from mcmc.compiler.passes.unit import CompilationUnit

_ARITHMETIC = frozenset({"add", "subtract", "multiply", "divide", "negative", "positive", "restrict"})


def add_boundary_distance(unit: CompilationUnit) -> CompilationUnit:
    return replace(unit, boundary_distance=build_distance(unit.body)) if has_comparison(unit) else unit


def build_distance(body: Body, penalties: frozenset[int] = frozenset()) -> Body | None:
    """Return a function that is zero inside the support of `body`, and outside grows with the distance from it.

    Points where one of the nodes `penalties` applies also count as outside. Return None if there is no boundary.
    """
    graph = Graph(body.nodes)
    live = body.find_live_nodes()
    builder = _DistanceBuilder(graph, find_log_zero_nodes(graph, live) | penalties, penalties)
    for node in live:
        builder.visit_node(node)
    (output,) = body.outputs
    if output.node not in builder.distances:
        return None
    return Body(tuple(graph.nodes), (output._replace(node=builder.distances[output.node].node),), body.pointer_count)


class _DistanceBuilder:
    """Propagates distances forwards through a graph.

    Attributes
    ----------
    distances
        For numbers, and for counts of true conditions: the distance from the support.
    margins
        For conditions: the distance to where their value changes.
    """

    def __init__(self, graph: Graph, outside_nodes: set[int], penalties: frozenset[int]) -> None:
        self.graph = graph
        self.outside_nodes = outside_nodes
        self.penalties = penalties
        self.is_differentiable = extend_differentiable([], graph.nodes)
        self.zero = Term(graph, graph.add_literal(0))
        self.unknown = Term(graph, graph.add_literal(math.inf))
        self.distances: dict[int, Term] = {}
        self.margins: dict[int, Term] = {}

    def visit_node(self, node_id: int) -> None:
        node = self.graph.nodes[node_id]
        has_known_argument = any(argument in self.distances or argument in self.margins for argument in node.arguments)
        if node_id in self.outside_nodes or not (has_known_argument or get_op(node) in COMPARISONS):
            return
        match node:
            case Gather():
                self._visit_gather(node_id, node)
            case Scatter():
                self._visit_scatter(node_id, node)
            case Elementwise(op="where"):
                self._visit_where(node_id, node)
            case Elementwise():
                self._visit_elementwise(node_id, node)

    def _visit_gather(self, node_id: int, node: Gather) -> None:
        graph = self.graph
        (source,) = node.arguments
        for terms in (self.distances, self.margins):
            if source in terms:
                array = graph.broadcast(terms[source].node, graph.nodes[source].shape)
                terms[node_id] = Term(graph, graph.gather(array, node.index))

    def _visit_scatter(self, node_id: int, node: Scatter) -> None:
        graph = self.graph
        parts = []
        for argument, index in zip(node.arguments, node.indices, strict=True):
            distance = self.distances.get(argument)
            if argument in self.margins:
                distance = Term(graph, argument).apply("where", self.margins[argument], 0)
            if distance:
                parts.append((graph.broadcast(distance.node, index.shape), index))
        self.distances[node_id] = Term(graph, graph.join(parts, node.shape))

    def _visit_where(self, node_id: int, node: Elementwise) -> None:
        condition, *branches = node.arguments
        if condition not in self.margins and self.distances.keys().isdisjoint(branches):
            return
        outside = self.margins.get(condition, self.unknown) + 1
        terms = [outside if node in self.outside_nodes else self.distances.get(node, self.zero) for node in branches]
        if terms != [self.zero, self.zero]:
            self.distances[node_id] = Term(self.graph, condition).apply("where", *terms)

    def _visit_elementwise(self, node_id: int, node: Elementwise) -> None:
        margins = self.margins
        op = node.op
        arguments = node.arguments
        terms = [Term(self.graph, argument) for argument in arguments]
        distances = [self.distances[argument] for argument in arguments if argument in self.distances]
        if op in ("logical_and", "logical_or"):
            a, b = (margins.get(argument, self.unknown) for argument in arguments)
            deciding = terms[0].apply("where", *((a, b) if op == "logical_or" else (b, a)))
            margins[node_id] = terms[0].apply("equal", terms[1]).apply("where", a.apply("minimum", b), deciding)
        elif arguments[0] in margins and op in ("logical_not", "positive"):
            margins[node_id] = margins[arguments[0]]
        elif arguments[0] in margins and op == "log":
            self.distances[node_id] = terms[0].apply("where", 0, margins[arguments[0]] + 1)
        elif op == "multiply" and self.penalties.intersection(arguments) and margins.keys() & arguments:
            (condition,) = margins.keys() & arguments
            self.distances[node_id] = Term(self.graph, condition).apply("where", margins[condition] + 1, 0)
        elif distances:
            if OPERATIONS[op].is_boolean:  # such as isfinite(log_prior), or any(x < 0)
                margins[node_id] = distances[0].apply("where", distances[0], math.inf)
            elif op in _ARITHMETIC:
                self.distances[node_id] = sum(distances[1:], distances[0])
        elif op in COMPARISONS and any(self.is_differentiable[argument] for argument in arguments):
            margins[node_id] = (terms[0] - terms[1]).apply("absolute")
