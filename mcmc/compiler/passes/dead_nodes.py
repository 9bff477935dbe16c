"""Removal of the nodes that no output depends on."""

from dataclasses import replace

from mcmc.compiler.ir.nodes import Body, Call, Node, renumber_nodes
from mcmc.compiler.passes.unit import CompilationUnit


def remove_dead_nodes(unit: CompilationUnit) -> CompilationUnit:
    boundary_distance = unit.boundary_distance and _compact_body(unit.boundary_distance)
    return replace(unit, body=_compact_body(unit.body), boundary_distance=boundary_distance)


def _compact_body(body: Body) -> Body:
    nodes: list[Node] = []
    new_ids: dict[int, int] = {}
    renumber_nodes(body.nodes, body.find_live_nodes(), nodes, new_ids)
    for node_id, node in enumerate(nodes):
        if isinstance(node, Call):
            nodes[node_id] = replace(node, primitive=node.primitive.transform_bodies(_compact_body))
    outputs = tuple(output._replace(node=new_ids[output.node]) for output in body.outputs)
    return Body(tuple(nodes), outputs, body.pointer_count)
