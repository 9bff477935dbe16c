"""The compiler's entry points, and the ordered list of passes between tracing and code generation."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from mcmc.compiler.codegen.body_selection import select_compiled_bodies
from mcmc.compiler.codegen.elementwise import COSTS
from mcmc.compiler.frontend.tracing import TracedFunction
from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.index_map import IndexMap
from mcmc.compiler.ir.nodes import Body, Output
from mcmc.compiler.ir.types import ArrayType, compute_slices
from mcmc.compiler.passes.autodiff import add_gradients, find_finite_slots
from mcmc.compiler.passes.boundary_distance import add_boundary_distance
from mcmc.compiler.passes.dead_nodes import remove_dead_nodes
from mcmc.compiler.passes.deduplicate import deduplicate_data
from mcmc.compiler.passes.fusion import plan_fusion
from mcmc.compiler.passes.penalties import add_penalty_distance
from mcmc.compiler.passes.sum_of_squares import simplify_sums_of_squares
from mcmc.compiler.passes.support_bounds import evaluate_bounds, infer_support_bounds
from mcmc.compiler.passes.symmetric_branches import merge_symmetric_branches
from mcmc.compiler.passes.unit import OUTPUT_POINTER, CompilationUnit, format_unit
from mcmc.compiler.runtime.executable import Executable
from mcmc.compiler.runtime.function import CompiledFunction
from samplers.kernel.target import Target


class Pass(NamedTuple):
    name: str
    run: Callable[[CompilationUnit], CompilationUnit]
    uses_slots: bool = False
    """Whether it reads or adds slots, as `rewrite_nodes` may. Such a pass runs for every trace, before the code
    cache's key is formed. The others run only on a cache miss."""
    needs_gradient: bool = False
    """Whether it applies only to a log density that is compiled with its gradient."""
    is_optional: bool = True


PASSES = (
    Pass("deduplicate", functools.partial(deduplicate_data, costs=COSTS), uses_slots=True),
    Pass("symmetric_branches", merge_symmetric_branches, uses_slots=True),
    Pass("sum_of_squares", simplify_sums_of_squares, uses_slots=True),
    Pass("penalties", add_penalty_distance, uses_slots=True, needs_gradient=True),
    Pass("finite_slots", find_finite_slots, uses_slots=True, needs_gradient=True),
    Pass("support_bounds", infer_support_bounds, needs_gradient=True),
    Pass("boundary_distance", add_boundary_distance, needs_gradient=True),
    Pass("autodiff", add_gradients, needs_gradient=True, is_optional=False),
    Pass("dead_nodes", remove_dead_nodes),
    Pass("fusion", functools.partial(plan_fusion, costs=COSTS, select_bodies=select_compiled_bodies)),
)


def compile_function(function: TracedFunction, *, disabled_passes: Collection[str] = ()) -> CompiledFunction:
    """Compile the result of `trace_function`."""
    unit = create_unit(function.graph, function.outputs)
    unit, executable = _compile_unit(unit, _select_passes(False, disabled_passes))
    return executable.bind_data(unit.slots, function.input_types, function.output_types)


def compile_target(graph: Graph, output: int, with_gradient: bool, *, disabled_passes: Collection[str] = ()) -> Target:
    """Compile the log density that is the scalar node `output` of `graph`."""
    return _compile_density(_create_density_unit(graph, output), with_gradient, disabled_passes)


def print_passes(graph: Graph, *outputs: int, with_gradient: bool = False) -> None:
    """Print the graph as traced, and after each pass: `print_passes(*trace(log_density, dim), with_gradient=True)`."""
    unit = _create_density_unit(graph, *outputs) if with_gradient else create_unit(graph, outputs)
    text = format_unit(unit)
    print(f"== traced\n{text}")
    for compiler_pass in _select_passes(with_gradient, ()):
        unit = compiler_pass.run(unit)
        previous_text = text
        text = format_unit(unit)
        print(f"== after {compiler_pass.name}\n{'unchanged' if text == previous_text else text}")


def create_unit(graph: Graph, outputs: Sequence[int], offset: int = 0) -> CompilationUnit:
    """The input of the first pass. Its output is `offset` zeros, followed by the flattened `outputs`."""
    types = [ArrayType((offset,)), *(ArrayType(graph.nodes[node].shape) for node in outputs)]
    slices = compute_slices(types)
    parts = tuple(
        Output(node, OUTPUT_POINTER, IndexMap.identity(graph.nodes[node].shape, elements.start))
        for node, elements in zip(outputs, slices[1:], strict=True)
    )
    body = Body(tuple(graph.nodes), parts, pointer_count=2)
    return CompilationUnit(body, graph.nodes[0].size, slices[-1].stop, tuple(graph.slots))


def _create_density_unit(graph: Graph, output: int) -> CompilationUnit:
    if shape := graph.nodes[output].shape:
        raise ValueError(f"output must be a scalar, got shape {shape}; use compile_function for an array")
    return create_unit(graph, [output], offset=graph.nodes[0].size)


def _compile_density(unit: CompilationUnit, with_gradient: bool, disabled_passes: Collection[str]) -> Target:
    unit, executable = _compile_unit(unit, _select_passes(with_gradient, disabled_passes))
    vector = ArrayType((unit.input_size,))
    function = executable.bind_data(unit.slots, [vector], [vector, ArrayType(())])
    penalty_depth = None
    if unit.penalty_distance:
        distance = replace(unit, body=unit.penalty_distance, penalty_distance=None)
        penalty_depth = _compile_density(distance, True, {*disabled_passes, "penalties", "boundary_distance"})
    return Target(
        function.entry_point,
        function,
        has_gradient=with_gradient,
        threadsafe=True,
        bounds=evaluate_bounds(executable.bounds, unit.slots, unit.input_size),
        work_sharing=function.work_sharing,
        penalty_depth=penalty_depth,
    )


def _select_passes(with_gradient: bool, disabled_passes: Collection[str]) -> list[Pass]:
    optional = [entry.name for entry in PASSES if entry.is_optional]
    if invalid := sorted(set(disabled_passes).difference(optional)):
        raise ValueError(f"disabled_passes must be among {optional}, got {invalid}")
    return [
        entry for entry in PASSES if entry.name not in disabled_passes and (with_gradient or not entry.needs_gradient)
    ]


def _run_passes(unit: CompilationUnit, passes: Iterable[Pass]) -> CompilationUnit:
    for compiler_pass in passes:
        unit = compiler_pass.run(unit)
    return unit


def _compile_unit(unit: CompilationUnit, passes: list[Pass]) -> tuple[CompilationUnit, Executable]:
    """Return `unit` after the passes that use slots, and its machine code."""
    unit = _run_passes(unit, (entry for entry in passes if entry.uses_slots))
    key = replace(unit, slots=(), penalty_distance=None)
    return unit, build_executable(key, tuple(entry for entry in passes if not entry.uses_slots))


@functools.lru_cache(maxsize=64)
def build_executable(unit: CompilationUnit, passes: tuple[Pass, ...]) -> Executable:
    """The code cache. `unit` has no data, so a refit on data of the same shapes compiles nothing."""
    unit = _run_passes(unit, passes)
    if unit.slots:  # they would never be bound
        raise RuntimeError("a pass added a slot, so its entry in PASSES needs uses_slots=True")
    return Executable(unit)
