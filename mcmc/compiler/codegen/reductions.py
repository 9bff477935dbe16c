"""Sums that a loop accumulates in registers.

Logarithms are expensive, so a term w log(x), with a loop-invariant weight w, is accumulated as the product of the x.
The logarithm is computed once, after the loop, or earlier if the product is about to overflow or underflow.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from llvmlite import ir

from mcmc.compiler.codegen.elementwise import LOWERINGS
from mcmc.compiler.ir.nodes import Gather, Node, get_op
from samplers.simd import math as simd_math
from samplers.simd.vector import FLOATS, INT, LANES, Vector

_MAX_PRODUCT = 2.0**500
"""A product is kept within this factor of 1, so that its rounding error does not underflow."""
_MAX_DEPTH = 6
"""Bounds the search for logarithms, which is exponential in the depth of an expression with shared operands."""
_ARGUMENT_SIGNS: dict[str | None, tuple[int, ...]] = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,)}


class _Term(NamedTuple):
    """The product of `sign`, the loop-invariant nodes `factors`, and `node`."""

    sign: int
    factors: tuple[int, ...]
    node: int


def _split_term(nodes: tuple[Node, ...], term: _Term, inline_nodes: set[int], depth: int) -> list[_Term]:
    """Split `term` into a sum that exposes its logarithms. A term without any is not split."""
    if not depth or term.node not in inline_nodes:
        return [term]
    arguments = nodes[term.node].arguments
    op = get_op(nodes[term.node])
    invariants = [argument for argument in arguments if _is_broadcast_scalar(nodes[argument])]
    if op == "multiply" and len(invariants) == 1:
        (other,) = set(arguments).difference(invariants)
        operands = [_Term(term.sign, (*term.factors, *invariants), other)]
    else:
        signed_arguments = zip(_ARGUMENT_SIGNS.get(op, ()), arguments, strict=False)
        operands = [_Term(term.sign * sign, term.factors, argument) for sign, argument in signed_arguments]
    parts = [part for operand in operands for part in _split_term(nodes, operand, inline_nodes, depth - 1)]
    return parts if any(_is_logarithm(nodes, part.node, inline_nodes) for part in parts) else [term]


def _is_broadcast_scalar(node: Node) -> bool:
    return isinstance(node, Gather) and not any(node.index.strides)


def _is_logarithm(nodes: tuple[Node, ...], node: int, inline_nodes: set[int]) -> bool:
    return node in inline_nodes and get_op(nodes[node]) in _PRODUCT_TYPES


class _Register:
    def __init__(self, entry: ir.IRBuilder, builder: ir.IRBuilder, value: float) -> None:
        self.builder = builder
        self.address = entry.alloca(FLOATS)
        self.store(Vector(builder, ir.Constant(FLOATS, value)))

    def load(self) -> Vector:
        return Vector.load(self.builder, self.address, INT(0))

    def store(self, value: Vector) -> None:
        value.store(self.address, INT(0))


class _LogProduct:
    """A sum of `log` terms, as a product plus its rounding error, which dominates if the factors are close to 1."""

    def __init__(self, entry: ir.IRBuilder, builder: ir.IRBuilder, total: _Register) -> None:
        self.total = total
        self.product = _Register(entry, builder, 1.0)
        self.error = _Register(entry, builder, 0.0)

    def add_term(self, weight: Vector, factor: Vector) -> None:
        """A lane whose product leaves the safe range, or is not positive, is flushed to `total`."""
        previous = self.product.load()
        previous_error = self.error.load()
        product = previous * factor
        # Unlike `fmuladd`, `fma` rounds once even on a processor without the instruction, so the remainder is exact.
        error = previous_error * factor + previous.call_intrinsic("fma", factor, -product)
        self.product.store(product)
        self.error.store(error)
        is_in_range = (product > 1 / _MAX_PRODUCT) & (product < _MAX_PRODUCT)
        with _if_any_lane(~is_in_range):
            logarithm = (
                _emit_outlined_call(simd_math.log, previous)
                + previous_error / previous
                + _emit_outlined_call(simd_math.log, factor)
            )
            self.total.store(self.total.load() + is_in_range.select(0.0, weight * logarithm))
            self.product.store(is_in_range.select(product, 1.0))
            self.error.store(is_in_range.select(error, 0.0))

    def compute_logarithm(self) -> Vector:
        return _emit_outlined_call(simd_math.log, self.product.load()) + self.error.load() / self.product.load()


class _LogaddexpProduct:
    """A sum of `logaddexp` terms, each max(a, b) + log(1 + e) with e = exp(-|a - b|).

    `excess` is the product of the factors 1 + e, minus 1. That preserves the relative precision of a small e.
    """

    def __init__(self, entry: ir.IRBuilder, builder: ir.IRBuilder, total: _Register) -> None:
        self.total = total
        self.excess = _Register(entry, builder, 0.0)

    def add_term(self, weight: Vector, a: Vector, b: Vector) -> Vector:
        """Return max(a, b), which the caller must add."""
        e = simd_math.exp(-abs(LOWERINGS["gap"].emit(a, b)))
        excess = self.excess.load() * (1.0 + e) + e
        self.excess.store(excess)
        is_in_range = excess < _MAX_PRODUCT
        with _if_any_lane(~is_in_range):
            self.total.store(self.total.load() + is_in_range.select(0.0, weight * self.compute_logarithm()))
            self.excess.store(is_in_range.select(excess, 0.0))
        return (a > b).select(a, b)

    def compute_logarithm(self) -> Vector:
        return _emit_outlined_call(simd_math.log1p, self.excess.load())


_PRODUCT_TYPES: dict[str | None, Any] = {"log": _LogProduct, "logaddexp": _LogaddexpProduct}


class Accumulator:
    """The sum of the node `source` over the iterations of a loop.

    Only logarithms among `inline_nodes`, the elementwise nodes that the loop itself evaluates, become products.
    """

    def __init__(
        self, entry: ir.IRBuilder, builder: ir.IRBuilder, nodes: tuple[Node, ...], source: int, inline_nodes: set[int]
    ) -> None:
        self.nodes = nodes
        self.terms = _split_term(nodes, _Term(1, (), source), inline_nodes, _MAX_DEPTH)
        self.total = _Register(entry, builder, 0.0)
        self.products = {}  # by term index: the product, and a register that retains its weight after the loop
        for index, term in enumerate(self.terms):
            if _is_logarithm(nodes, term.node, inline_nodes):
                product = _PRODUCT_TYPES[get_op(nodes[term.node])](entry, builder, self.total)
                self.products[index] = product, _Register(entry, builder, 0.0)

    def add_iteration(self, values: Mapping[int, Vector]) -> None:
        """Add the terms of one iteration, given the `values` of its nodes."""
        increment = None
        for index, (sign, factors, node) in enumerate(self.terms):
            value: Vector | None = values[node]
            weight = values[node].coerce(float(sign))
            for factor in factors:
                weight = weight * values[factor]
            if index in self.products:
                product, weight_register = self.products[index]
                weight_register.store(weight)
                value = product.add_term(weight, *(values[argument] for argument in self.nodes[node].arguments))
            if value is not None:
                increment = weight * value if increment is None else increment + weight * value
        if increment is not None:
            self.total.store(self.total.load() + increment)

    def emit_total(self) -> Vector:
        total = self.total.load()
        for product, weight_register in self.products.values():
            logarithm = product.compute_logarithm()
            total = total + logarithm.equals(0.0).select(0.0, weight_register.load() * logarithm)
        return total


def _if_any_lane(mask: Vector) -> AbstractContextManager:
    """Emit an unlikely branch that is taken if `mask` is true in any lane."""
    lanes = mask.builder.bitcast(mask.value, ir.IntType(LANES))
    return mask.builder.if_then(mask.builder.icmp_signed("!=", lanes, lanes.type(0)), likely=False)


def _emit_outlined_call(emit: Callable[[Vector], Vector], x: Vector) -> Vector:
    """Emit `emit(x)` as a function call. It rarely runs, so inlining it would only enlarge the loop."""
    module = x.builder.module
    name = f"vector_{emit.__name__}"
    function = module.globals.get(name)
    if function is None:
        function = ir.Function(module, ir.FunctionType(FLOATS, [FLOATS]), name)
        function.linkage = "internal"
        function.attributes.add("noinline")
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(emit(Vector(builder, function.args[0])).value)
    return x.wrap(x.builder.call(function, [x.value]))
