"""Operator syntax for building elementwise expressions."""

from dataclasses import dataclass

from mcmc.compiler.ir.graph import Graph


@dataclass(slots=True)
class Term:
    """A node of a graph. Numbers that are combined with it become literals."""

    graph: Graph
    node: int

    def apply(self, op: str, *others: Term | float) -> Term:
        nodes = [other.node if isinstance(other, Term) else self.graph.add_literal(other) for other in others]
        return Term(self.graph, self.graph.elementwise(op, self.node, *nodes))

    def __add__(self, other: Term | float) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("subtract", other)

    def __mul__(self, other: Term | float) -> Term:
        return self.apply("multiply", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply("divide", other)

    def __rsub__(self, other: float) -> Term:
        return -self + other

    def __neg__(self) -> Term:
        return self.apply("negative")

    def reciprocal(self) -> Term:
        return self.apply("reciprocal")
