"""Reverse-mode differentiation, which adds the gradient's nodes to the graph. They can be differentiated in turn.

Two rules keep the chain rule's 0 * inf out of the gradient of a finite output. An infinite intermediate reaches the
output only through a saturating operation, so its adjoint is zero, and a zero adjoint stays zero in every product. A
non-finite partial derivative of a singular operation counts as zero: except on a set of measure zero, an argument
that is exactly at the singularity, as in sqrt(rate * 0), is locally constant.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from mcmc.compiler.constants import is_sentinel
from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.index_map import IndexMap
from mcmc.compiler.ir.nodes import Body, Call, Data, Elementwise, Gather, Input, Output, Scatter
from mcmc.compiler.ir.ops import OPERATIONS, Mask, extend_differentiable
from mcmc.compiler.ir.primitives import DerivativeContext, differentiate_primitive
from mcmc.compiler.ir.term import Term
from mcmc.compiler.passes.unit import OUTPUT_POINTER, CompilationUnit


def find_finite_slots(unit: CompilationUnit) -> CompilationUnit:
    """Record the slots without infinities or NaN. A product of an adjoint with those needs no guard."""
    finite_slots = (
        slot for slot, data in enumerate(unit.slots) if (np.isfinite(data).all() if data.ndim else math.isfinite(data))
    )
    return replace(unit, finite_slots=frozenset(finite_slots))


def add_gradients(unit: CompilationUnit) -> CompilationUnit:
    """Add the gradient to the outputs of a log density, and to those of its boundary distance."""
    boundary_distance = unit.boundary_distance and _add_gradient(unit.boundary_distance, frozenset())
    return replace(unit, body=_add_gradient(unit.body, unit.finite_slots), boundary_distance=boundary_distance)


def _add_gradient(body: Body, finite_slots: frozenset[int]) -> Body:
    graph = Graph(body.nodes)
    (value,) = body.outputs
    parts = [part._replace(pointer=OUTPUT_POINTER) for part in build_gradient(graph, value.node, finite_slots)]
    return Body(tuple(graph.nodes), (value, *parts), body.pointer_count)


def build_gradient(graph: Graph, output: int, finite_slots: frozenset[int] = frozenset()) -> list[Output]:
    """Return the gradient of the scalar node `output`, as arrays to be added into a vector like the input."""
    seed = _Adjoint(graph.add_literal(1), is_sparse=False)
    return _ReversePass(graph, finite_slots, []).propagate_adjoints([(output, seed)])


def _backpropagate_body(graph: Graph, seeds: Sequence[tuple[int, int]], needs_adjoint: Sequence[bool]) -> list[Output]:
    adjoints = [(node, _Adjoint(seed, is_sparse=True)) for node, seed in seeds]
    return _ReversePass(graph, frozenset(), needs_adjoint).propagate_adjoints(adjoints)


class _Adjoint(NamedTuple):
    """The derivative of the output with respect to a node."""

    node: int
    is_sparse: bool
    """Whether some of the node's elements may be unused or infinite. Their zeros must survive a product with NaN."""


type _Contributions = Iterator[tuple[int, _Adjoint]]


class _ReversePass:
    def __init__(self, graph: Graph, finite_slots: frozenset[int], needs_adjoint: Sequence[bool]) -> None:
        """`needs_adjoint` may exclude some of the inputs, which are the first nodes."""
        self.graph = graph
        self.finite_slots = finite_slots
        self.needs_adjoint = extend_differentiable(list(needs_adjoint), graph.nodes)

    def propagate_adjoints(self, seeds: Iterable[tuple[int, _Adjoint]]) -> list[Output]:
        """Return the adjoints of the inputs, each under the input's own pointer."""
        graph = self.graph
        direct: defaultdict[int, list[_Adjoint]] = defaultdict(list)
        indexed: defaultdict[int, list[tuple[_Adjoint, IndexMap]]] = defaultdict(list)
        for node_id, seed in seeds:
            direct[node_id].append(seed)
        outputs = []
        for node_id in range(max(direct), -1, -1):
            if not self.needs_adjoint[node_id] or (node_id not in direct and node_id not in indexed):
                continue
            node = graph.nodes[node_id]
            terms = direct.pop(node_id, [])
            parts = indexed.pop(node_id, [])
            if isinstance(node, Input):
                parts += [(adjoint, IndexMap.identity(node.shape)) for adjoint in terms]
                outputs += [Output(adjoint.node, node.pointer, index) for adjoint, index in parts]
                continue
            if parts:
                total = graph.join([(adjoint.node, index) for adjoint, index in parts], node.shape)
                is_sparse = all(adjoint.is_sparse or not index.is_surjective(node.shape) for adjoint, index in parts)
                terms.append(_Adjoint(total, is_sparse))
            adjoint = reduce(self._add_adjoints, terms)
            match node:
                case Elementwise():
                    contributions = self._differentiate_elementwise(node_id, node, adjoint)
                case Gather():
                    indexed[node.arguments[0]].append((adjoint, node.index))
                    continue
                case Scatter():
                    contributions = self._differentiate_scatter(node, adjoint)
                case Call():
                    contributions = self._differentiate_call(node_id, node, adjoint)
                case _:
                    raise TypeError(f"node has no derivative rule: {node}")
            for argument, contribution in contributions:
                direct[argument].append(contribution)
        return outputs

    def _add_adjoints(self, first: _Adjoint, second: _Adjoint) -> _Adjoint:
        return _Adjoint(self.graph.elementwise("add", first.node, second.node), first.is_sparse and second.is_sparse)

    def _multiply_adjoint(self, adjoint: _Adjoint, partial: Term | Mask | float) -> _Adjoint:
        graph = self.graph
        if isinstance(partial, Mask):
            return _Adjoint(partial.condition.apply("where", Term(graph, adjoint.node), 0).node, is_sparse=True)
        if not isinstance(partial, Term):
            assert partial in (1, -1), f"a constant partial derivative must be 1 or -1, got {partial}"
            product = adjoint.node if partial == 1 else graph.elementwise("negative", adjoint.node)
        elif graph.get_constant(adjoint.node) == 1:
            product = partial.node
        else:
            needs_guard = adjoint.is_sparse and not self._is_finite(partial.node)
            product = graph.elementwise("scale" if needs_guard else "multiply", adjoint.node, partial.node)
        return _Adjoint(product, adjoint.is_sparse)

    def _is_finite(self, node: int) -> bool:
        source = self.graph.get_source(node)
        if isinstance(source, Data):
            return source.slot in self.finite_slots
        return math.isfinite(self.graph.get_constant(node))

    def _differentiate_elementwise(self, node_id: int, node: Elementwise, adjoint: _Adjoint) -> _Contributions:
        graph = self.graph
        operation = OPERATIONS[node.op]
        assert operation.partials is not None
        partials = operation.partials(*[Term(graph, operand) for operand in (node_id, *node.arguments)])
        is_output_term = node.op == "where" and graph.get_constant(adjoint.node) == 1
        if is_output_term and any(is_sentinel(graph.get_constant(argument)) for argument in node.arguments):
            partials = None, 1, 1  # outside the support, the gradient does not matter
        for index, (argument, partial) in enumerate(zip(node.arguments, partials, strict=True)):
            if partial is None or not self.needs_adjoint[argument]:
                continue
            if operation.is_singular and isinstance(partial, Term):
                partial = partial.apply("isfinite").apply("where", partial, 0)
            product = self._multiply_adjoint(adjoint, partial)
            yield argument, product._replace(is_sparse=True) if index in operation.saturating else product

    def _differentiate_scatter(self, node: Scatter, adjoint: _Adjoint) -> _Contributions:
        for argument, index in zip(node.arguments, node.indices, strict=True):
            if self.needs_adjoint[argument]:
                yield argument, adjoint._replace(node=self.graph.gather(adjoint.node, index))

    def _differentiate_call(self, node_id: int, node: Call, adjoint: _Adjoint) -> _Contributions:
        needs_adjoint = [self.needs_adjoint[argument] for argument in node.arguments]
        context = DerivativeContext(
            self.graph, node.arguments, node_id, adjoint.node, adjoint.is_sparse, needs_adjoint, _backpropagate_body
        )
        for argument, result in zip(node.arguments, differentiate_primitive(node.primitive, context), strict=True):
            if self.needs_adjoint[argument]:
                yield argument, _Adjoint(result, is_sparse=True)
