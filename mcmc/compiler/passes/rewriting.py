"""The traversal that the rewriting passes share."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.index_map import IndexMap
from mcmc.compiler.ir.nodes import Body, Call, Elementwise, Gather, Node, Scatter
from mcmc.compiler.passes.unit import CompilationUnit

type _Predicate = Callable[[Sequence[Node], Node], bool]
"""A quick test of one of the nodes of a body. A body in which none passes it is not copied."""


def rewrite_nodes(
    unit: CompilationUnit, is_candidate: _Predicate, rewrite: Callable[[Graph, int], int | None]
) -> CompilationUnit:
    """Replace each live node that satisfies `is_candidate` with the node that `rewrite` returns, unless that is None.

    Nodes are visited in topological order, in nested bodies too, so `rewrite` sees arguments that are already
    rewritten. New nodes and data are appended; the replaced nodes remain until dead-node removal.
    """
    if not _has_candidate(unit.body, is_candidate):
        return unit
    slots = list(unit.slots)

    def rewrite_body(body: Body) -> Body:
        graph = Graph(body.nodes, slots)
        replacements: dict[int, int] = {}
        for old_id in body.find_live_nodes():
            node = body.nodes[old_id]
            new_id = old_id
            if isinstance(node, Call) or not replacements.keys().isdisjoint(node.arguments):
                arguments = tuple(replacements.get(argument, argument) for argument in node.arguments)
                new_id = _rebuild_node(graph, node, arguments, rewrite_nested_body)
            if is_candidate(graph.nodes, graph.nodes[new_id]) and (replacement := rewrite(graph, new_id)) is not None:
                new_id = replacement
            if new_id != old_id:
                replacements[old_id] = new_id
        outputs = (output._replace(node=replacements.get(output.node, output.node)) for output in body.outputs)
        return Body(tuple(graph.nodes), tuple(outputs), body.pointer_count)

    def rewrite_nested_body(body: Body) -> Body:
        return rewrite_body(body) if _has_candidate(body, is_candidate) else body

    with np.errstate(all="ignore"):  # the data may contain infinities and NaN
        body = rewrite_body(unit.body)
    return replace(unit, body=body, slots=tuple(slots))


def _has_candidate(body: Body, is_candidate: _Predicate) -> bool:
    for node in body.nodes:
        if is_candidate(body.nodes, node):
            return True
        if isinstance(node, Call) and any(_has_candidate(nested, is_candidate) for nested in node.primitive.bodies):
            return True
    return False


def _rebuild_node(graph: Graph, node: Node, arguments: tuple[int, ...], rewrite_body: Callable[[Body], Body]) -> int:
    match node:
        case Elementwise():
            return graph.elementwise(node.op, *arguments)
        case Gather():
            return _compose_gathers(graph, arguments[0], node.index)
        case Scatter():
            return graph.add(node.replace_arguments(arguments))
        case Call():
            return graph.add_call(node.primitive.transform_bodies(rewrite_body), *arguments)
    raise TypeError(f"node must have arguments, got {node}")


def _compose_gathers(graph: Graph, source: int, index: IndexMap) -> int:
    """Read `source` through `index`, without materializing a `source` that has become a `Gather`."""
    if not isinstance(graph.nodes[source], Gather) or graph.is_uniform(source):
        return graph.gather(source, index)
    table = graph.get_flat_indices(source).ravel()
    if index.table is not None:
        table = table[graph.slots[index.table]]
    return graph.gather(graph.resolve_view(source)[0], index._replace(table=graph.add_slot(table, np.int64)))
