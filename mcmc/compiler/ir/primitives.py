"""The primitives: operations on whole arrays, with any number of results.

A primitive is a subclass of `Primitive` with three rules:

- its shape rule, the method `infer_shapes`;
- its derivative rule, registered here with `differentiate_primitive`;
- its lowering, registered with `codegen.primitives.lower_primitive`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.index_map import Shape
from mcmc.compiler.ir.nodes import Body, Input, Output, Primitive


class DerivativeContext(NamedTuple):
    """A call that is being differentiated in reverse mode."""

    graph: Graph
    arguments: tuple[int, ...]
    result: int
    """The `Call` node. If it has several results, `graph.split` separates them, and likewise for `adjoint`."""
    adjoint: int
    is_sparse: bool
    """Whether `adjoint` may be zero where `result` is not finite."""
    needs_adjoint: Sequence[bool]
    """For each argument."""
    backpropagate: Callable[[Graph, Sequence[tuple[int, int]], Sequence[bool]], list[Output]]
    """Differentiates a nested body. It takes the body's graph, pairs of a node and its adjoint, and for each input
    whether it needs an adjoint. It returns the inputs' adjoints, under the inputs' pointers."""


@functools.singledispatch
def differentiate_primitive(primitive: Primitive, context: DerivativeContext) -> Sequence[int]:
    """Return an adjoint node for each argument. Those that `context.needs_adjoint` excludes are ignored."""
    raise NotImplementedError(f"the derivative of {primitive} is not implemented")


class Cholesky(Primitive):
    """The lower Cholesky factor, which contains NaN unless the matrix is positive definite."""

    def infer_shapes(self, *argument_shapes: Shape) -> tuple[Shape, ...]:
        return (argument_shapes[0],)


class Solve(Primitive):
    """The solution x of `a @ x = b`, for matrices a and b."""

    def infer_shapes(self, *argument_shapes: Shape) -> tuple[Shape, ...]:
        return (argument_shapes[1],)


class SolveLower(Solve):
    """`Solve` for a lower triangular matrix a."""


class Slogdet(Primitive):
    """The sign of a matrix's determinant, and the logarithm of its magnitude."""

    def infer_shapes(self, *argument_shapes: Shape) -> tuple[Shape, ...]:
        return (), ()


class DynamicGather(Primitive):
    """The elements of the second argument at the flat indices in the first. An index out of range gives NaN."""

    def infer_shapes(self, *argument_shapes: Shape) -> tuple[Shape, ...]:
        return (argument_shapes[0],)


@dataclass(frozen=True)
class DataLookup(Primitive):
    """`DynamicGather` from the `size` elements in a data slot. Its only argument is piecewise constant."""

    slot: int
    size: int

    def infer_shapes(self, *argument_shapes: Shape) -> tuple[Shape, ...]:
        return (argument_shapes[0],)


@dataclass(frozen=True)
class Adjoint(Primitive):
    """The adjoints of the arguments of `primal`, from those arguments, its result and the result's adjoint."""

    primal: Primitive

    def infer_shapes(self, *argument_shapes: Shape) -> tuple[Shape, ...]:
        return argument_shapes[:-2]


@differentiate_primitive.register(Cholesky | Solve | Slogdet | DynamicGather)
def _call_adjoint(primitive: Primitive, context: DerivativeContext) -> Sequence[int]:
    graph = context.graph
    adjoints = graph.add_call(Adjoint(primitive), *context.arguments, context.result, context.adjoint)
    if context.is_sparse:  # an unused result may be NaN
        zero = graph.add_literal(0)
        is_nonzero = graph.elementwise("not_equal", context.adjoint, zero)
        is_used = graph.sum(is_nonzero, tuple(range(len(graph.nodes[is_nonzero].shape))))
        adjoints = graph.elementwise("where", is_used, adjoints, zero)
    return graph.split(adjoints, [graph.nodes[argument].shape for argument in context.arguments])


class ScanPointer(NamedTuple):
    """At step t, the pointer is element `offset + t * stride` of an array."""

    array: int
    """The index of an argument other than the first, or 0 for the result."""
    offset: int
    stride: int


@dataclass(frozen=True)
class Scan(Primitive):
    """A loop over `body`. The results are initialised with the first argument, followed by zeros."""

    body: Body
    steps: range
    pointers: tuple[ScanPointer, ...]
    result_shapes: tuple[Shape, ...]

    def infer_shapes(self, *argument_shapes: Shape) -> tuple[Shape, ...]:
        return self.result_shapes

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)

    def transform_bodies(self, transform: Callable[[Body], Body]) -> Self:
        return replace(self, body=transform(self.body))


@differentiate_primitive.register
def _reverse_scan(scan: Scan, context: DerivativeContext) -> Sequence[int]:
    """Propagate the adjoints with a reversed loop, in which each step recomputes the forward step.

    The forward body's pointers are the carry, the other arguments, and the next carry.
    """
    if scan.steps.step < 0:
        raise NotImplementedError("the second derivative of a scan is not implemented")
    graph = context.graph
    carry, *others, next_carry = scan.pointers
    initial_shape, *other_shapes = (graph.nodes[argument].shape for argument in context.arguments)
    needs_adjoint = context.needs_adjoint[1:]
    shapes = [graph.nodes[context.result].shape]
    shapes += [shape if is_needed else (0,) for shape, is_needed in zip(other_shapes, needs_adjoint, strict=True)]

    body_graph = Graph(scan.body.nodes)
    count = len(context.arguments)
    next_adjoint = body_graph.add(Input((next_carry.stride,), pointer=count))
    seeds = [(node, body_graph.gather(next_adjoint, index)) for node, _, index in scan.body.outputs]
    outputs = context.backpropagate(body_graph, seeds, [True, *needs_adjoint])

    sizes = list(map(math.prod, shapes))
    adjoint_pointers = [ScanPointer(0, sum(sizes[:array]), stride) for array, _, stride in (carry, *others)]
    pointers = carry._replace(array=count), *others, next_carry, *adjoint_pointers
    outputs = [output._replace(pointer=count + 1 + output.pointer) for output in outputs]
    body = Body(tuple(body_graph.nodes), tuple(outputs), len(pointers))
    # The adjoint of the initial carry is the start of the adjoint of the whole history.
    result_shapes = initial_shape, (sizes[0] - math.prod(initial_shape),), *shapes[1:]
    reverse = Scan(body, scan.steps[::-1], pointers, result_shapes)
    initial, _, *adjoints = graph.call_primitive(reverse, context.adjoint, *context.arguments[1:], context.result)
    return [initial, *adjoints]
