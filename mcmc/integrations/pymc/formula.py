"""A PyTensor graph as a Python function. Our rules trace it, and PyTensor evaluates it on plain arrays."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort, walk
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise

from mcmc.compiler.frontend.scan import scan
from mcmc.compiler.frontend.tracer import Traced, find_traced
from mcmc.integrations.pymc.operations import cast_traced, find_rule, is_redundant_check
from mcmc.integrations.pymc.reference import (
    Evaluator,
    Reference,
    cast_value,
    find_roots,
    is_conditional,
    is_shared_solve,
    is_subgraph,
    make_evaluator,
    read_roots,
    solve_all_vectors,
)


class Formula:
    """Shared variables are read at each call, so that new data need no new translation.

    `check_bounds` is that of `pm.Model`: if it is False, the checks of distributions' parameters are skipped.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable], check_bounds: bool = True) -> None:
        self.steps = [_Step(node, check_bounds) for node in toposort(outputs, blockers=inputs)]
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.check_bounds = check_bounds
        self.roots = find_roots(inputs, outputs)
        value_variables = set(walk(outputs, _get_value_inputs))
        self.check_nodes = {step.node for step in self.steps if value_variables.isdisjoint(step.node.outputs)}
        """The nodes that only parameter checks read."""
        self.is_lazy = any(is_conditional(step.node.op) for step in self.steps)

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.inputs, self.outputs, self.check_bounds)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "reference"}

    @np.errstate(all="ignore")
    def __call__(self, *values: Any, raise_index_errors: bool = True) -> list[Any]:
        """A traced out-of-bounds index gives NaN without `raise_index_errors`, or if an `IfElse` may skip it."""
        traced = find_traced(values)
        if traced is None:
            return self.reference(*values)
        is_suppressed = self.is_lazy or not raise_index_errors
        traced.tape.suppression_depth += is_suppressed
        try:
            return self._trace_steps(values)
        finally:
            traced.tape.suppression_depth -= is_suppressed

    def _trace_steps(self, values: Sequence[Any]) -> list[Any]:
        computed = read_roots(self.roots)
        computed.update(zip(self.inputs, map(_cast_to_variable, values, self.inputs, strict=True), strict=True))
        for step in self.steps:
            node = step.node
            arguments = [computed[variable] for variable in node.inputs]
            if node in self.check_nodes and not self.check_bounds:
                results: list[Any] = [None] * len(node.outputs)
            elif node in self.check_nodes and is_redundant_check(node):
                results = [np.broadcast_to(True, np.broadcast_shapes(*map(np.shape, arguments)))]
            else:
                results = step(*arguments)
            computed.update(zip(node.outputs, results, strict=True))
        return [computed[variable] for variable in self.outputs]


def _get_value_inputs(variable: Variable) -> list[Variable]:
    """Return the inputs of the node that computes `variable`, without the conditions of a parameter check."""
    node = variable.owner
    if node is None:
        return []
    return node.inputs[:1] if isinstance(node.op, CheckParameterValue) else node.inputs


def _cast_to_variable(value: Any, variable: Variable) -> Any:
    return cast_traced(value, variable.type.dtype) if isinstance(value, Traced) else cast_value(value, variable)


class _Step:
    """One node of a graph. Calling it returns the list of its outputs."""

    def __init__(self, node: Apply, check_bounds: bool) -> None:
        op = node.op
        self.node = node
        self.check_bounds = check_bounds
        if isinstance(op, Blockwise):
            self.inner: Any = _Step(op._create_dummy_core_node(node.inputs), check_bounds)
        elif is_subgraph(op) or isinstance(op, Scan):
            self.inner = Formula(op.inner_inputs, op.inner_outputs, check_bounds)

    @cached_property
    def evaluate(self) -> Evaluator:
        return make_evaluator(self.node, self.check_bounds)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "evaluate"}

    def __call__(self, *values: Any) -> list[Any]:
        op = self.node.op
        traced = find_traced(values)
        results = self.evaluate(*values) if traced is None else self._trace_op(*values)
        if traced is not None and results is NotImplemented:
            core_op = getattr(op, "core_op", op)
            op_name = type(getattr(core_op, "scalar_op", core_op)).__name__
            traced.tape.raise_unsupported(f"the PyTensor operation {op_name}")
        results = results if isinstance(results, list) else [results]
        return list(map(_cast_to_variable, results, self.node.outputs, strict=True))

    def _trace_op(self, *values: Any) -> Any:
        op = self.node.op
        if isinstance(op, CheckParameterValue) and not self.check_bounds:
            return values[0]
        if rule := find_rule(op):
            return rule.function(self.node, *values)
        if is_subgraph(op):
            return self.inner(*values)
        trace_loop = {Blockwise: self._trace_blockwise, Scan: self._trace_scan}.get(type(op))
        return trace_loop(*values) if trace_loop else NotImplemented

    def _trace_blockwise(self, *values: Any) -> list[Any]:
        """Apply the core op at each index of the batch axes."""
        batch_ndim = self.node.op.batch_ndim(self.node)
        core_op = self.inner.node.op
        batch_shape = np.broadcast_shapes(*(value.shape[:batch_ndim] for value in values))
        if find_rule(core_op) and type(core_op).__name__ == "Dot":
            return [values[0] @ values[1]]
        if is_shared_solve(self.node):
            return solve_all_vectors(self.inner, *values)
        broadcast = [np.broadcast_to(value, batch_shape + value.shape[batch_ndim:]) for value in values]
        rows = [self.inner(*(value[index] for value in broadcast)) for index in np.ndindex(batch_shape)]
        return [np.stack(column).reshape(batch_shape + np.shape(column[0])) for column in zip(*rows, strict=True)]

    def _trace_scan(self, *values: Any) -> Any:
        """A state's buffer starts with its initial values. The output, of the same length, has its latest values."""
        op = self.node.op
        info = op.info
        if info.as_while or info.n_mit_mot or info.n_untraced_sit_sot:
            return NotImplemented
        length = int(values[0])
        if not length:
            return NotImplemented
        taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
        buffers = [*op.outer_mitsot(values), *op.outer_sitsot(values)]
        constants = op.outer_non_seqs(values)
        initial_states = tuple(tuple(buffer[: -min(lags)]) for buffer, lags in zip(buffers, taps, strict=True))

        def advance_states(states: tuple, rows: tuple) -> tuple:
            lagged = [state[lag] for state, lags in zip(states, taps, strict=True) for lag in lags]
            results = self.inner(*rows, *lagged, *constants)
            return tuple((*state[1:], new) for state, new in zip(states, results, strict=False)), tuple(results)

        sequences = tuple(sequence[:length] for sequence in op.outer_seqs(values))
        _, paths = scan(advance_states, initial_states, sequences, length)
        outputs = [np.concatenate([np.stack(state), path]) for state, path in zip(initial_states, paths, strict=False)]
        outputs += paths[len(outputs) :]
        capacities = [*map(len, buffers), *map(int, op.outer_nitsot(values))]
        return [output[-capacity:] for output, capacity in zip(outputs, capacities, strict=True)]
