"""A readable text form of the IR."""

import dataclasses
import textwrap

from mcmc.compiler.ir.index_map import IndexMap
from mcmc.compiler.ir.nodes import Body, Call, Data, Elementwise, Gather, Input, Literal, Node, Primitive, Scatter


def format_body(body: Body) -> str:
    """One line for each live node and for each output, and the number of dead nodes."""
    live = body.find_live_nodes()
    lines = [f"%{node}: {list(body.nodes[node].shape)} = {_format_node(body.nodes[node])}" for node in live]
    lines += [f"pointer{pointer}{format_index(index)} += %{node}" for node, pointer, index in body.outputs]
    if len(live) < len(body.nodes):
        lines.append(f"dead nodes: {len(body.nodes) - len(live)}")
    return "\n".join(lines)


def format_index(index: IndexMap) -> str:
    """The flat index as an expression in the loop counters i0, i1, ..."""
    terms = [f"i{axis}" if stride == 1 else f"{stride}*i{axis}" for axis, stride in enumerate(index.strides) if stride]
    if index.offset or not terms:
        terms.append(str(index.offset))
    expression = " + ".join(terms)
    return f"[{expression}]" if index.table is None else f"[slot{index.table}[{expression}]]"


def _format_node(node: Node) -> str:
    arguments = [f"%{argument}" for argument in node.arguments]
    match node:
        case Input():
            return f"input pointer{node.pointer}"
        case Data():
            return f"data slot{node.slot}"
        case Literal():
            return f"literal {node.value}"
        case Elementwise():
            return f"{node.op}({', '.join(arguments)})"
        case Gather():
            return f"gather {arguments[0]}{format_index(node.index)}"
        case Scatter():
            parts = zip(node.indices, arguments, strict=True)
            return "scatter " + ", ".join(f"{format_index(index)} += {argument}" for index, argument in parts)
        case Call():
            bodies = [textwrap.indent(format_body(body), "    ") for body in node.primitive.bodies]
            return "\n".join([f"call {_format_primitive(node.primitive)}({', '.join(arguments)})", *bodies])


def _format_primitive(primitive: Primitive) -> str:
    values = {field.name: getattr(primitive, field.name) for field in dataclasses.fields(primitive)}
    parameters = [f"{name}={value}" for name, value in values.items() if not isinstance(value, Body)]
    return type(primitive).__name__ + (f"<{', '.join(parameters)}>" if parameters else "")
