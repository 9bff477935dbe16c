"""PyTensor's own evaluation of a graph, by each op's `perform`. It compiles nothing, and uses none of our rules.

As in PyMC's compiled functions, a failed parameter check gives -inf. Unlike them, float32 is promoted to float64.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

type Evaluator = Callable[..., list[Any]]
"""Takes the values of a node's inputs, and returns those of its outputs."""

_ARRAY_IMPLEMENTATIONS = (scalar.Softplus, scalar.Second, scalar.Identity, scalar.TriGamma)
"""Their `impl` accepts arrays. `Elemwise.perform` would call it once for each element."""
_MAX_UFUNC_INPUTS = 31
"""`Elemwise.perform` raises above this count."""


def is_builtin(instance: Any) -> bool:
    """Whether PyTensor or PyMC defines the behaviour of an op or a transform. A user's subclass may change it."""
    cls = type(instance)
    return cls.__module__.startswith(("pytensor.", "pymc.")) and cls.__name__ != "FromFunctionOp"


def is_subgraph(op: Op) -> bool:
    return isinstance(op, OpFromGraph) and type(op).perform is OpFromGraph.perform


def is_conditional(op: Op) -> bool:
    return is_builtin(op) and type(op).__name__ == "IfElse"


def promote_dtype(dtype: str) -> str:
    return "float64" if dtype == "float32" else dtype


def cast_value(value: Any, variable: Variable) -> Any:
    """Convert a dense value to the promoted dtype of `variable`. Sparse matrices and generators are unchanged."""
    if not isinstance(value, np.ndarray | np.generic | float | int) or not hasattr(variable.type, "dtype"):
        return value
    return np.asarray(value, promote_dtype(variable.type.dtype))


def find_roots(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[Variable]:
    return [variable for variable in ancestors(outputs, inputs) if isinstance(variable, Constant | SharedVariable)]


def read_roots(roots: Sequence[Variable]) -> dict[Variable, Any]:
    return {
        root: cast_value(root.data if isinstance(root, Constant) else root.get_value(borrow=True), root)
        for root in roots
    }


class Reference:
    """A graph as a function of plain arrays. `check_bounds` is that of `pm.Model`."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable], check_bounds: bool) -> None:
        self.steps = [(node, make_evaluator(node, check_bounds)) for node in toposort(outputs, blockers=inputs)]
        self.inputs = inputs
        self.outputs = outputs
        self.roots = find_roots(inputs, outputs)
        self.check_bounds = check_bounds

    @np.errstate(all="ignore")
    def __call__(self, *values: Any) -> list[Any]:
        """An exception is stored as a value, and raised only if an output needs it, because `IfElse` is lazy."""
        computed = read_roots(self.roots)
        computed.update(zip(self.inputs, map(cast_value, values, self.inputs, strict=True), strict=True))
        for node, evaluate in self.steps:
            arguments = [computed[variable] for variable in node.inputs]
            try:
                _raise_stored_exception(arguments[:1] if _is_lazy(node.op, self.check_bounds) else arguments)
                results = list(map(cast_value, evaluate(*arguments), node.outputs, strict=True))
            except Exception as error:
                results = [error] * len(node.outputs)
            computed.update(zip(node.outputs, results, strict=True))
        results = [computed[variable] for variable in self.outputs]
        _raise_stored_exception(results)
        return results


def _is_lazy(op: Op, check_bounds: bool) -> bool:
    """Whether `op` may leave its inputs after the first unread."""
    return is_conditional(op) or (isinstance(op, CheckParameterValue) and not check_bounds)


def _raise_stored_exception(values: list[Any]) -> None:
    for value in values:
        if isinstance(value, Exception):
            raise value


def make_evaluator(node: Apply, check_bounds: bool) -> Evaluator:
    op = node.op
    if isinstance(op, CheckParameterValue) and not check_bounds:
        return lambda value, *conditions: [value]
    if isinstance(op, CheckParameterValue) and op.can_be_replaced_by_ninf:
        return lambda value, *conditions: [np.where(all(conditions), value, -np.inf)]
    if isinstance(op, AllocEmpty):  # uninitialised memory would make the traced graph differ between runs
        return lambda *shape: [np.zeros(tuple(map(int, shape)), op.dtype)]
    if is_conditional(op):
        return lambda condition, *branches: list(branches[: op.n_outs] if condition else branches[op.n_outs :])
    if is_subgraph(op):
        return Reference(op.inner_inputs, op.inner_outputs, check_bounds)
    if isinstance(op, Scan):
        return _make_scan_evaluator(node, check_bounds)
    if isinstance(op, Blockwise):
        core_node = op._create_dummy_core_node(node.inputs)
        evaluate_core = make_evaluator(core_node, check_bounds)
        if is_shared_solve(node):
            return partial(solve_all_vectors, evaluate_core)
        core_op = _EvaluatorOp(evaluate_core, core_node.outputs)
        return _bind_perform(Blockwise(core_op, op.signature, gufunc_spec=_get_matmul_spec(op)), node)
    if isinstance(op, Elemwise) and is_builtin(op.scalar_op):
        return _make_elementwise_evaluator(node)
    if is_builtin(getattr(op, "scalar_op", op)):
        return _bind_perform(op, node)
    return partial(_perform, node.clone())  # a user's op receives the dtypes that it declared


def is_shared_solve(node: Apply) -> bool:
    """Whether a `Blockwise` node solves one matrix for a batch of vectors, as `MvNormal` does for its observations."""
    core_op = node.op.core_op
    is_vector_solve = is_builtin(core_op) and getattr(core_op, "b_ndim", None) == 1
    return is_vector_solve and all(node.inputs[0].type.broadcastable[:-2])


def solve_all_vectors(solve: Evaluator, matrix: Any, vectors: Any) -> list[Any]:
    """Call `solve` once, with the vectors as the columns of its right-hand side."""
    (solution,) = solve(matrix.reshape(matrix.shape[-2:]), vectors.reshape(-1, vectors.shape[-1]).T)
    return [solution.T.reshape(vectors.shape)]


def _get_matmul_spec(op: Blockwise) -> tuple[str, int, int] | None:
    """Other NumPy gufuncs, such as `linalg.cholesky`, raise where the core op returns NaN."""
    spec = op.gufunc_spec or getattr(op.core_op, "gufunc_spec", None)
    return spec if spec and spec[0] == "numpy.matmul" else None


def _make_elementwise_evaluator(node: Apply) -> Evaluator:
    """The inputs are promoted to the output's dtype first, as in PyTensor's C code."""
    scalar_op = node.op.scalar_op
    dtype = promote_dtype(node.outputs[0].dtype)
    if isinstance(scalar_op, scalar.Cast):
        return lambda value: [value.astype(dtype)]
    if isinstance(scalar_op, _ARRAY_IMPLEMENTATIONS):
        return lambda *values: [scalar_op.impl(*np.broadcast_arrays(*(_promote_array(v, dtype) for v in values)))]
    if len(node.inputs) > _MAX_UFUNC_INPUTS and isinstance(scalar_op, scalar.Add | scalar.Mul):
        ufunc = getattr(np, scalar_op.nfunc_spec[0])
        return lambda *values: [reduce(ufunc, (_promote_array(value, dtype) for value in values))]
    inputs = [v.type.clone(dtype=np.promote_types(v.dtype, dtype).name)() for v in node.inputs]
    return _bind_perform(node.op, Apply(node.op, inputs, [output.type() for output in node.outputs]))


def _promote_array(value: np.ndarray, dtype: str) -> np.ndarray:
    return value.astype(np.promote_types(value.dtype, dtype), copy=False)


def _make_scan_evaluator(node: Apply, check_bounds: bool) -> Evaluator:
    op = node.op
    inputs = [_promote_variable(variable) for variable in op.inner_inputs]
    step = _EvaluatorOp(Reference(op.inner_inputs, op.inner_outputs, check_bounds), op.inner_outputs)
    scan = Scan(inputs, step.make_node(*inputs).outputs, op.info)
    scan_node = scan.make_node(*map(_promote_variable, node.inputs))
    scan.make_thunk(scan_node, defaultdict(lambda: [None]), defaultdict(lambda: [False]), [], impl="py")  # links `step`
    return partial(_perform, scan_node)


def _promote_variable(variable: Variable) -> Variable:
    is_single_precision = getattr(variable.type, "dtype", None) == "float32"
    return variable.type.clone(dtype="float64")() if is_single_precision else variable.type()


def _bind_perform(op: Op, node: Apply) -> Evaluator:
    """Return the evaluator of `op` on the promoted types of `node`."""
    promoted = Apply(op, list(map(_promote_variable, node.inputs)), list(map(_promote_variable, node.outputs)))
    op.prepare_node(promoted, None, None, "py")
    return partial(_perform, promoted)


def _perform(node: Apply, *values: Any) -> list[Any]:
    arguments = [
        value.astype(variable.type.dtype, copy=False) if isinstance(value, np.ndarray) else value
        for value, variable in zip(values, node.inputs, strict=True)
    ]
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, arguments, storage)
    return [cell[0] for cell in storage]


class _EvaluatorOp(Op):
    """The inner op of a `Scan` or a `Blockwise`, so that PyTensor runs the loop and compiles nothing."""

    def __init__(self, evaluate: Evaluator, outputs: Sequence[Variable]) -> None:
        self.evaluate = evaluate
        self.outputs = outputs

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [_promote_variable(output) for output in self.outputs])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        results = self.evaluate(*map(cast_value, inputs, node.inputs, strict=True))
        for cell, result, output in zip(output_storage, results, node.outputs, strict=True):
            value = cast_value(result, output)
            cell[0] = value.copy() if isinstance(value, np.ndarray) else value  # `Scan` reuses its buffers
