"""Tracing a function: by a direct call, or through the interpreter if that fails."""

import math
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mcmc.compiler.frontend.buffers import has_placeholder
from mcmc.compiler.frontend.heap import AMBIGUOUS
from mcmc.compiler.frontend.interpreter.interpreter import Interpreter
from mcmc.compiler.frontend.interpreter.paths import RETURN, Raised, make_exit
from mcmc.compiler.frontend.interpreter.reachability import find_reachable
from mcmc.compiler.frontend.randomness import RandomnessDetector
from mcmc.compiler.frontend.rules import (  # noqa: F401 (they register rules)
    einsum,
    functions,
    indexing,
    linalg,
    reductions,
    shapes,
)
from mcmc.compiler.frontend.tracer import Tape, Traced, TraceError, TraceLimitError
from mcmc.compiler.frontend.traps import TrapDetector, TrapError, uses_warning_filters
from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.nodes import Data, Input, find_ancestors
from mcmc.compiler.ir.types import ArrayType, compute_slices
from mcmc.utils.code_objects import get_names, has_exception_handler
from mcmc.utils.introspection import is_user_function
from mcmc.utils.random_sources import GENERATOR_CONSTRUCTOR_NAMES

_INTERPRETER_NAMES = {"isinstance", "type", "hasattr", "isscalar", "suppress", "urandom", *GENERATOR_CONSTRUCTOR_NAMES}
"""A direct call of code with these names, or with an exception handler, could give a wrong graph without an error."""

current_tape: ContextVar[Tape | None] = ContextVar("current_tape", default=None)
_current_interpreter: ContextVar[Interpreter | None] = ContextVar("current_interpreter", default=None)


class TracedFunction(NamedTuple):
    """An unoptimised graph, whose node 0 is the concatenation of the flattened inputs."""

    graph: Graph
    outputs: tuple[int, ...]
    input_types: tuple[ArrayType, ...]
    output_types: tuple[ArrayType, ...]


def make_traceable(function: Callable) -> Callable:
    """Return what the library's own code should call instead of a function of the user's or of SciPy's."""
    interpreter = _current_interpreter.get()
    return interpreter.hooks.adapt(function) if interpreter else function


def trace(function: Callable[[Traced], Any], dim: int) -> tuple[Graph, int]:
    """Trace a log density of a vector of length `dim`. Returns the graph and its output node.

    The output is +inf where the function raises.
    """

    def compute_outputs(x: Traced) -> tuple[Traced]:
        return (trace_all_paths(x.tape, lambda: make_traceable(function)(x)),)

    traced = _trace(function, (ArrayType((dim,)),), compute_outputs)
    return traced.graph, traced.outputs[0]


def trace_function(function: Callable[..., Sequence[Any]], input_types: Sequence[ArrayType]) -> TracedFunction:
    """Trace a function that takes one array for each of `input_types`, and returns a tuple or list of arrays.

    An input of shape () is passed as a NumPy scalar would be. An exception on any path is raised here, except for
    those of `Tape.defer_error`, which give NaN or infinity.
    """

    def call_function(x: Traced) -> tuple[Traced, ...]:
        inputs = [
            Traced(x.tape, x[elements].reshape(shape).node).with_dtype(np.dtype(dtype))
            for (shape, dtype), elements in zip(input_types, compute_slices(input_types), strict=True)
        ]
        outputs = make_traceable(function)(*inputs)
        if not isinstance(outputs, tuple | list):
            raise TypeError(f"function must return a tuple or list of arrays, got {type(outputs).__name__}")
        return tuple(map(x.tape.lift, outputs))

    def compute_outputs(x: Traced) -> tuple[Traced, ...]:
        outputs = _merge_paths(x.tape, lambda: call_function(x), is_log_density=False)
        if not isinstance(outputs, tuple) or not all(isinstance(output, Traced) for output in outputs):
            x.tape.raise_unsupported(_VARIABLE_SHAPE)
        return outputs

    return _trace(function, tuple(input_types), compute_outputs)


type _OutputFunction = Callable[[Traced], Sequence[Traced]]
_VARIABLE_SHAPE = "a result whose shape depends on the parameters"


def _trace(function: Callable, input_types: tuple[ArrayType, ...], compute_outputs: _OutputFunction) -> TracedFunction:
    """Record `compute_outputs`, which calls `function` on the flattened inputs."""
    reachable = find_reachable(function)
    codes = [value.__code__ for value in reachable if is_user_function(value)]
    record = partial(_record, input_types, compute_outputs, uses_warning_filters(reachable))
    randomness = RandomnessDetector(reachable)
    module_count = len(sys.modules)
    traced = None
    if not any(get_names(code) & _INTERPRETER_NAMES or has_exception_handler(code) for code in codes):
        try:
            traced = record(use_interpreter=False)
        except TraceLimitError, TrapError:
            raise
        except Exception:
            pass  # the interpreter supports more
    traced = traced or record(use_interpreter=True)
    if not randomness.has_state_changed():
        return traced
    if len(sys.modules) > module_count:  # a library, such as JAX, may draw random numbers when it is first imported
        return _trace(function, input_types, compute_outputs)
    raise TraceError("drawing random numbers cannot be traced")


def _record(
    input_types: tuple[ArrayType, ...], compute_outputs: _OutputFunction, inspects_filters: bool, use_interpreter: bool
) -> TracedFunction:
    tape = Tape(sum(array_type.size for array_type in input_types))
    interpreter = Interpreter(tape) if use_interpreter else None
    if interpreter:
        tape.decide_condition = interpreter.paths.decide_condition
    default_handler = tape.graph.raise_unsupported
    tape.graph.raise_unsupported = partial(tape.raise_unsupported, error_type=TraceLimitError)
    tape.on_elementwise = TrapDetector(tape, inspects_filters).check_traps
    try:
        with current_tape.set(tape), _current_interpreter.set(interpreter), np.errstate(all="ignore"):
            outputs = compute_outputs(Traced(tape, 0))
            output_nodes = tuple(output.node for output in outputs)
    except Exception:
        if not tape.unsupported_error:  # otherwise that is the cause, whatever NumPy or the function converted it to
            raise
    finally:
        # The callbacks would keep the tape's data alive in a reference cycle.
        tape.graph.raise_unsupported = default_handler
        tape.on_elementwise = None
        tape.decide_condition = None
        tape.heap.roll_back_all()
    if tape.unsupported_error:
        raise tape.unsupported_error
    _check_placeholders(tape, output_nodes)
    output_types = tuple(ArrayType(output.shape, output.dtype) for output in outputs)
    return TracedFunction(tape.graph, output_nodes, input_types, output_types)


def _check_placeholders(tape: Tape, outputs: Sequence[int]) -> None:
    """Raise `TraceError` if one of `outputs` depends on a placeholder."""
    if not tape.heap.has_placeholders and Input not in map(type, tape.graph.nodes[1:]):
        return
    for node in find_ancestors(tape.graph.nodes, outputs):
        entry = tape.graph.nodes[node]
        if isinstance(entry, Input) and entry.pointer == AMBIGUOUS:
            tape.raise_unsupported("changing in place an array that is the same as another for only some parameters")
        if isinstance(entry, Input) and node:
            tape.raise_unsupported("a scan whose step raises, or changes something outside it,")
        if isinstance(entry, Data) and tape.heap.has_placeholders and has_placeholder(tape.graph.slots[entry.slot]):
            tape.raise_unsupported("this use of an array that parameters were written into")


def trace_all_paths(tape: Tape, compute: Callable[[], Any]) -> Traced:
    """Return the log density that `compute` returns, merged over all its control-flow paths."""

    def compute_result() -> Traced:
        value = tape.lift(compute())
        if value.narrow_dtype is not None:  # so that it can be merged with the results of other paths
            value = value.astype(float)
        if value.size != 1:
            raise ValueError(f"the log density must be one number, not an array of shape {value.shape}")
        return tape.apply_deferred_errors(value.item() if value.ndim else value)

    result = _merge_paths(tape, compute_result, is_log_density=True)
    if not isinstance(result, Traced):
        tape.raise_unsupported(_VARIABLE_SHAPE)
    return result


def _merge_paths(tape: Tape, compute: Callable[[], Any], is_log_density: bool) -> Any:
    interpreter = _current_interpreter.get()
    if not interpreter:
        return compute()
    paths = interpreter.paths
    exits = paths.explore_paths(lambda: make_exit(RETURN, compute()))
    for kind, path_exit in list(exits.items()):
        if isinstance(kind, Raised):
            if not (kind.is_genuine and is_log_density and RETURN in exits):
                raise path_exit.value
            exits = paths.chain_steps(exits, kind, [lambda: make_exit(RETURN, math.inf)])
    tape.heap.apply_changes(exits[RETURN].changes)
    return exits[RETURN].value
