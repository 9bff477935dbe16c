"""Loop fusion: choosing which nodes are stored in memory, and which loops compute them.

A likelihood, its matrix products and its gradient become one pass over the observations, with no intermediate array of
their length. The result is a `Schedule`, a tree of loops and stages that `codegen.loops` emits.

Terms
-----
stored node
    A node that has an array in memory. Every other elementwise node is *inline*: each stage that needs it computes it.
stage
    One write of an array, over all the points of an index map. A `Scatter` has a stage for each of its arguments, and a
    stored `Elementwise`, a `Call` and an output have one each.
shared depth
    The number of outer loops that a stage may share with a stage that it reads. It is the number of leading axes along
    which both access only the current index, so that the values read are already complete.
contraction
    Dropping the leading axes of an array whose writer and readers are all inside the loops over those axes.

Steps of `schedule_body`
------------------------
1. Store the nodes that cannot be inline: scatters, calls, and what gathers and calls read.
2. Create the stages, and find the inline nodes and the dependencies of each.
3. At each depth, group the stages whose axis has the same length, and whose shared depths allow it, into one loop.
4. If several loops would compute the same expensive inline node, store it and repeat from step 2.
5. Contract the arrays, and unroll the outermost loops whose inner loops are limited by latency.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from mcmc.compiler.ir.index_map import IndexMap
from mcmc.compiler.ir.nodes import Body, Call, Elementwise, Gather, Node, Scatter
from mcmc.compiler.passes.schedule import Loop, Schedule, Stage
from mcmc.compiler.passes.unit import CompilationUnit

_UNROLL_FACTOR = 4
"""Enough independent sums to hide the latency of a fused multiply-add."""
_MIN_UNROLLED_ITERATIONS = 1000
"""With fewer inner iterations, unrolling only makes the code longer."""
_MAX_RECOMPUTED_COST = 16
"""Above this cost, a value that two loops need is stored by one instead of being computed by both."""


def plan_fusion(
    unit: CompilationUnit, costs: Mapping[str, int], select_bodies: Callable[[CompilationUnit], Iterable[Body]]
) -> CompilationUnit:
    """Schedule the bodies that `select_bodies` returns. `costs` has the instruction count of each operation."""
    return replace(unit, schedules={body: schedule_body(body, costs) for body in select_bodies(unit)})


def schedule_body(body: Body, costs: Mapping[str, int]) -> Schedule:
    """Arrange the loops that compute the outputs of `body`."""
    nodes = body.nodes
    node_costs = {node_id: costs[node.op] for node_id, node in enumerate(nodes) if isinstance(node, Elementwise)}
    stored = _find_required_arrays(body)
    while True:
        arrays = {node: _create_stages(node, nodes[node]) for node in sorted(stored)}
        stages = [stage for writers in arrays.values() for stage in writers]
        stages += [Stage(~pointer, node, index, accumulates=True) for node, pointer, index in body.outputs]
        for stage in stages:
            _find_dependencies(stage, nodes, arrays)
        items = list(_fuse_stages(stages, depth=0))
        recomputed = _find_costly_recomputed_nodes(stages, nodes, node_costs, stored)
        if not recomputed:
            break
        stored |= recomputed
    _contract_arrays(stages, arrays)
    for item in items:
        if isinstance(item, Loop) and _is_latency_bound(item, node_costs):
            item.unroll_factor = _UNROLL_FACTOR
    return Schedule(items, arrays)


def _find_required_arrays(body: Body) -> set[int]:
    nodes = body.nodes
    stored = set()
    use_counts: Counter[int] = Counter()
    for node_id in body.find_live_nodes():
        node = nodes[node_id]
        use_counts.update(set(node.arguments))
        if isinstance(node, (Scatter, Call)):
            stored.add(node_id)
        if isinstance(node, (Gather, Call)):
            stored.update(argument for argument in node.arguments if isinstance(nodes[argument], Elementwise))
    # Shared scalars stay in registers anyway. As stages, they save each reader a traversal of all their ancestors.
    shared = (node for node, count in use_counts.items() if count > 1)
    return stored | {node for node in shared if isinstance(nodes[node], Elementwise) and not nodes[node].shape}


def _create_stages(node_id: int, node: Node) -> list[Stage]:
    if isinstance(node, Scatter):
        return [Stage(node_id, *part, accumulates=True) for part in zip(node.arguments, node.indices, strict=True)]
    shape = node.shape if isinstance(node, Elementwise) else ()
    return [Stage(node_id, node_id, IndexMap.identity(shape), accumulates=False)]


def _find_dependencies(stage: Stage, nodes: Sequence[Node], arrays: dict[int, list[Stage]]) -> None:
    """Set `stage.dependencies` and `stage.body`."""
    if stage.source == stage.array and isinstance(nodes[stage.array], Call):
        stage.dependencies = {writer: 0 for array in nodes[stage.array].arguments for writer in arrays.get(array, ())}
        return
    visited = set()
    stack = [stage.source]
    while stack:
        node_id = stack.pop()
        if node_id in visited:
            continue
        visited.add(node_id)
        node = nodes[node_id]
        array = node.arguments[0] if isinstance(node, Gather) else node_id
        if array in arrays and array != stage.array:
            index = node.index if isinstance(node, Gather) else IndexMap.identity(node.shape)
            writers = arrays[array]
            shape = nodes[array].shape
            depth = 0
            if len(writers) == 1:
                depth = min(index.count_aligned_axes(shape), writers[0].index.count_aligned_axes(shape))
            stage.dependencies |= {writer: min(depth, stage.dependencies.get(writer, depth)) for writer in writers}
        elif isinstance(node, Elementwise):
            stack.extend(node.arguments)
    stage.body = sorted(visited)


def _fuse_stages(stages: list[Stage], depth: int) -> Iterator[Loop | Stage]:
    """Order the `stages` inside `depth` loops. The largest loop comes last, so that the most stages can join it."""
    pending = dict.fromkeys(stages)
    while pending:
        ready: defaultdict[int, dict[Stage, None]] = defaultdict(dict)
        for stage in list(pending):
            blockers = [(other, shared_depth) for other, shared_depth in stage.dependencies.items() if other in pending]
            if len(stage.index.shape) > depth:
                length = stage.index.shape[depth]
                if all(shared_depth > depth and other in ready.get(length, ()) for other, shared_depth in blockers):
                    ready[length][stage] = None
            elif not blockers:
                del pending[stage]
                yield stage
        if ready:
            length = min(ready, key=lambda n: max(stage.index.size for stage in ready[n]))
            loop = Loop(length, list(ready[length]))
            for stage in loop.stages:
                del pending[stage]
                stage.loops.append(loop)
            loop.items.extend(_fuse_stages(loop.stages, depth + 1))
            yield loop


def _find_costly_recomputed_nodes(
    stages: list[Stage], nodes: Sequence[Node], node_costs: dict[int, int], stored: set[int]
) -> set[int]:
    """The elementwise nodes above `_MAX_RECOMPUTED_COST` that more than one loop would compute."""
    loops: defaultdict[int, set[Loop]] = defaultdict(set)
    for stage in stages:
        for node in stage.body:
            if node in node_costs and node not in stored:
                loops[node].update(stage.loops[-1:])
    total_costs: dict[int, int] = {}
    selected = set()
    for node in sorted(loops):
        total_costs[node] = node_costs[node] + sum(total_costs.get(argument, 0) for argument in nodes[node].arguments)
        if len(loops[node]) > 1 and total_costs[node] > _MAX_RECOMPUTED_COST:
            selected.add(node)
            total_costs[node] = 0
    return selected


def _contract_arrays(stages: list[Stage], arrays: dict[int, list[Stage]]) -> None:
    for stage, *other_writers in arrays.values():
        stage.contracted_axes = 0 if other_writers else len(stage.loops)
    for reader in stages:
        for writer in reader.dependencies:
            shared_depth = sum(a is b for a, b in zip(reader.loops, writer.loops, strict=False))
            writer.contracted_axes = min(writer.contracted_axes, shared_depth)


def _is_latency_bound(loop: Loop, node_costs: dict[int, int]) -> bool:
    """Whether the inner loops do so little arithmetic that loads, stores and latency would limit their speed."""
    inner_stages = [stage for stage in loop.stages if len(stage.loops) > 1]
    if sum(stage.index.size for stage in inner_stages) < _MIN_UNROLLED_ITERATIONS:
        return False
    return all(sum(node_costs.get(node, 0) for node in stage.body) < _MAX_RECOMPUTED_COST for stage in inner_stages)
