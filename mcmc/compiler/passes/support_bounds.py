"""Inference of the box constraints that a log density imposes on its input with conditions.

A *fact* states what is known about a node wherever the log density is finite. Facts propagate from the output to the
arguments: for example, `where(c, a, -inf)` as a term implies that `c` is true. A fact about a comparison of the input
with data is a bound.
"""

import enum
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from mcmc.compiler.constants import LOG_ZERO_THRESHOLD
from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.nodes import Data, Gather, Input, Scatter, get_op
from mcmc.compiler.passes.unit import Bound, CompilationUnit

COMPARISONS = frozenset({"less", "less_equal", "greater", "greater_equal"})


class _NumericState(enum.Enum):
    """What is known of a number, wherever the log density is finite."""

    TERM = enum.auto()
    """It is a term of the log density."""
    FINITE = enum.auto()
    """Only that it is itself finite."""


type _Fact = tuple[int, bool | _NumericState]
"""A node, and what holds for all its elements."""


def has_comparison(unit: CompilationUnit) -> bool:
    return any(get_op(node) in COMPARISONS for node in unit.body.nodes)


def find_log_zero_nodes(graph: Graph, nodes: list[int], threshold: float = LOG_ZERO_THRESHOLD) -> set[int]:
    """Return the `nodes` that are literals at or below `threshold`, or sums with such a term."""
    log_zero_nodes: set[int] = set()
    for node in nodes:
        entry = graph.nodes[node]
        if graph.get_constant(node) <= threshold or (
            get_op(entry) == "add" and log_zero_nodes.intersection(entry.arguments)
        ):
            log_zero_nodes.add(node)
    return log_zero_nodes


def infer_support_bounds(unit: CompilationUnit) -> CompilationUnit:
    """Record the bounds that are certain to hold wherever the log density is finite. Chains never leave them."""
    if not has_comparison(unit):
        return unit
    graph = Graph(unit.body.nodes)
    live = unit.body.find_live_nodes()
    excluded = {
        _NumericState.TERM: find_log_zero_nodes(graph, live),
        _NumericState.FINITE: find_log_zero_nodes(graph, live, -math.inf),
    }
    bounds: list[Bound] = []
    visited = set()
    facts: list[_Fact] = [(unit.body.outputs[0].node, _NumericState.TERM)]
    while facts:
        fact = facts.pop()
        if fact not in visited:
            visited.add(fact)
            facts += _infer_facts(graph, fact, excluded)
            bounds += _convert_to_bounds(graph, fact)
    return replace(unit, bounds=tuple(bounds))


def _infer_facts(graph: Graph, fact: _Fact, excluded: dict[_NumericState, set[int]]) -> list[_Fact]:
    """Return what `fact` implies for its node's arguments. `excluded` has the nodes that cannot be in each state."""
    node = graph.nodes[fact[0]]
    state = fact[1]
    arguments = node.arguments
    if isinstance(node, Gather):
        return [(arguments[0], state)] if node.index.is_surjective(graph.nodes[arguments[0]].shape) else []
    match "add" if isinstance(node, Scatter) else get_op(node), state:
        case ("add", _NumericState()) | ("logical_and", True) | ("logical_or", False) | ("positive", _):
            return [(argument, state) for argument in arguments]
        case "subtract" | "restrict", _NumericState():
            return [(arguments[0], state)]
        case ("isfinite", True) | ("isinf", False):
            return [(arguments[0], _NumericState.FINITE)]
        case "where", _NumericState() as number:
            condition, if_true, if_false = arguments
            facts: list[_Fact] = []
            for branch, other, condition_value in ((if_true, if_false, False), (if_false, if_true, True)):
                if branch in excluded[number]:
                    facts += [(other, state), (condition, condition_value)]
                elif graph.get_constant(branch) == math.inf:
                    facts.append((other, state))
            return facts
        case "logical_not", bool():
            return [(arguments[0], not state)]
        case ("equal", False) | ("not_equal" | "greater", True) if graph.get_constant(arguments[1]) == -math.inf:
            return [(arguments[0], _NumericState.FINITE)]
        case "greater", False if graph.get_constant(arguments[1]) == 0:
            count = graph.nodes[arguments[0]]  # `any` is traced as count > 0
            return [(argument, False) for argument in count.arguments] if isinstance(count, Scatter) else []
    return []


def _convert_to_bounds(graph: Graph, fact: _Fact) -> Iterator[Bound]:
    """Yield the bound that `fact` states, if it is a comparison of the input with data."""
    node, state = fact
    op = get_op(graph.nodes[node])
    if op not in COMPARISONS or not isinstance(state, bool):
        return
    arguments = graph.nodes[node].arguments
    low, high = arguments if op.startswith("less") == state else arguments[::-1]
    for coordinates, limits, is_upper in ((low, high, True), (high, low, False)):
        data = graph.get_source(limits)
        if isinstance(graph.get_source(coordinates), Input) and isinstance(data, Data):
            yield Bound(graph.resolve_view(coordinates)[1], data.slot, graph.resolve_view(limits)[1], is_upper)


def evaluate_bounds(bounds: Iterable[Bound], slots: Sequence[np.ndarray], dim: int) -> np.ndarray:
    """Return the lower and the upper bound of each of `dim` coordinates, for the data in `slots`."""
    result = np.full((2, dim), np.inf) * [[-1], [1]]
    for coordinates, slot, limits, is_upper in bounds:
        values = slots[slot].ravel()[limits.compute_indices(slots[slot].size, slots)]
        (np.fmin if is_upper else np.fmax).at(result[int(is_upper)], coordinates.compute_indices(dim, slots), values)
    return result
