"""Recording a loop without unrolling it."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mcmc.compiler.frontend.tracer import Tape, Traced
from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.index_map import IndexMap
from mcmc.compiler.ir.nodes import Body, Gather, Input, Node, Output, find_ancestors, renumber_nodes
from mcmc.compiler.ir.primitives import Scan, ScanPointer


def flatten_tree(tree: Any) -> list[Any]:
    """The arrays in nested tuples, where None denotes no array."""
    if isinstance(tree, tuple):
        return [leaf for branch in tree for leaf in flatten_tree(branch)]
    return [] if tree is None else [tree]


def unflatten_tree(tree: Any, items: Iterator[Any]) -> Any:
    """Return the structure of `tree` with the next `items` as its leaves."""
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)(unflatten_tree(branch, items) for branch in tree)
    return None if tree is None else next(items)


def trace_scan(tape: Tape, step: Callable, init: Any, xs: Any, length: int) -> tuple[Any, Any]:
    """The result is one array with a row for the start and for each step: the carry, then that step's output."""
    graph = tape.graph
    initial_leaves, sequences = ([tape.lift(leaf) for leaf in flatten_tree(tree)] for tree in (init, xs))
    carry_size = sum(leaf.size for leaf in initial_leaves)
    shapes = [(carry_size,), *(sequence.shape[1:] for sequence in sequences)]
    inputs = [graph.add(Input(shape, pointer=len(graph.nodes))) for shape in shapes]
    rows = (Traced(tape, node).with_dtype(sequence.dtype) for node, sequence in zip(inputs[1:], sequences, strict=True))
    with tape.suppress_errors():
        carry, y = step(
            unflatten_tree(init, _split_leaves(Traced(tape, inputs[0]), initial_leaves)), unflatten_tree(xs, rows)
        )
    results = [tape.lift(leaf) for leaf in flatten_tree((carry, y))]
    carry_leaves = results[: len(flatten_tree(carry))]
    if list(map(_get_carry_type, carry_leaves)) != list(map(_get_carry_type, initial_leaves)):
        tape.raise_unsupported("a scan whose carry changes its shape or type")
    promoted = [
        a.astype(float) if a.is_integer and not b.is_integer else a
        for a, b in zip(initial_leaves, results, strict=False)
    ]
    # An integer `init`, such as 0, for a float carry.
    if any(a is not b for a, b in zip(promoted, initial_leaves, strict=True)):
        return trace_scan(tape, step, unflatten_tree(init, iter(promoted)), xs, length)

    nodes, roots, captured = _extract_body(graph, inputs, [result.node for result in results])
    offsets = list(itertools.accumulate((result.size for result in results), initial=0))
    pointer = len(inputs) + len(captured)
    width = offsets.pop()
    outputs = (
        Output(root, pointer, IndexMap.identity(nodes[root].shape, offset))
        for root, offset in zip(roots, offsets, strict=True)
    )
    strides = [graph.nodes[node].size for node in inputs[1:]] + [0] * len(captured)
    argument_pointers = (ScanPointer(index + 1, 0, stride) for index, stride in enumerate(strides))
    pointers = ScanPointer(0, 0, width), *argument_pointers, ScanPointer(0, width, width)
    start: Any = np.concatenate([tape.lift(np.empty(0)), *(leaf.ravel() for leaf in initial_leaves)])
    loop = Scan(Body(nodes, tuple(outputs), pointer + 1), range(length), pointers, ((length + 1, width),))
    history = Traced(tape, graph.add_call(loop, start.node, *(c.node for c in sequences), *captured))
    final_carry = unflatten_tree(carry, _split_leaves(history[-1], initial_leaves))
    return final_carry, unflatten_tree(y, _split_leaves(history[1:, carry_size:], results[len(initial_leaves) :]))


def _get_carry_type(leaf: Traced) -> tuple:
    """The properties of a leaf of the carry that a step must not change."""
    return leaf.shape, leaf.is_boolean, str(leaf.narrow_dtype)


def _split_leaves(flat: Traced, templates: list[Traced]) -> Iterator[Traced]:
    """Split the last axis of `flat` into arrays with the shapes and dtypes of `templates`."""
    start = 0
    for template in templates:
        part = flat[..., start : start + template.size].reshape(flat.shape[:-1] + template.shape)
        start += template.size
        yield Traced(flat.tape, part.node).with_dtype(template.dtype)


def _extract_body(graph: Graph, inputs: list[int], roots: list[int]) -> tuple[tuple[Node, ...], list[int], list[int]]:
    """Return the nodes that depend on `inputs` as a separate graph, the `roots` in it, and the nodes that it captures.

    Loop-invariant nodes stay outside, and are computed once.
    """
    loop_variant = set(inputs)
    for node in range(inputs[0], len(graph.nodes)):
        if loop_variant.intersection(graph.nodes[node].arguments):
            loop_variant.add(node)
    inner = loop_variant.intersection(find_ancestors(graph.nodes, roots)) - set(inputs)
    external = {*roots, *(argument for node in inner for argument in graph.nodes[node].arguments)} - loop_variant
    views = {node for node in external if isinstance(graph.nodes[node], Gather)}
    external = (external - views) | {graph.nodes[node].arguments[0] for node in views}
    constants = {node for node in external if graph.is_data(node)}
    captured = sorted(external - constants)
    nodes: list[Node] = [Input(graph.nodes[node].shape, pointer=k) for k, node in enumerate(inputs + captured)]
    new_ids = {node: k for k, node in enumerate(inputs + captured)}
    renumber_nodes(graph.nodes, sorted(inner | views | constants), nodes, new_ids)
    return tuple(nodes), [new_ids[root] for root in roots], captured
