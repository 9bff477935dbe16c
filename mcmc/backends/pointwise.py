"""A target around code that sees only the constrained values, as in the numba and python backends.

The model's transforms are traced and compiled, and so is their chain rule. Between the two, the active points that
are inside the bounds are passed to a C function

    void evaluate(double *data, double *records, int64 count, double *failed)

`RecordLayout` describes a record. The function must set `*failed` to 0 as its last operation.
"""

import ctypes
import math
from typing import Any, NamedTuple

import numba
import numpy as np

from mcmc.backends.reference import ReferenceDensity
from mcmc.compiler.frontend.tracing import trace, trace_function
from mcmc.compiler.ir.types import ArrayType
from mcmc.compiler.pipeline import compile_function, compile_target
from mcmc.compiler.runtime.function import CompiledFunction
from mcmc.model.model import Model
from samplers.kernel.deadline import check_deadline
from samplers.kernel.target import EntryPoint, Target
from samplers.simd.jit import compile_callback
from samplers.simd.numba_types import Doubles, Rows, as_doubles, call_address, doubles_type, rows_type, view_as_doubles
from samplers.simd.vector import LANES

EVALUATE_PROTOTYPE = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_double)
)
EVALUATE_SIGNATURE = numba.void(doubles_type, doubles_type, numba.int64, doubles_type)
LOGP_OFFSET = 0
GRADIENT_OFFSET = 1

# Indices in the table of `_evaluate_block`. Each of the last three has a function's address, followed by its data's.
_DIM, _COLUMN_COUNT, _VALUES_OFFSET, _POINT_OFFSET, _RECORD_LENGTH, _INNER_SCRATCH = range(6)
_CONSTRAIN, _EVALUATE, _CHAIN_RULE = range(6, 12, 2)


class RecordLayout(NamedTuple):
    """The doubles of one evaluation: the log density and its gradient, which are outputs, and then the point."""

    gradient: slice
    """With respect to the constrained values."""
    values: slice
    """The constrained values."""
    point: slice
    """The unconstrained coordinates."""

    @property
    def length(self) -> int:
        return self.point.stop


def make_record_layout(model: Model) -> RecordLayout:
    gradient = slice(GRADIENT_OFFSET, GRADIENT_OFFSET + model.column_count)
    values = slice(gradient.stop, gradient.stop + model.column_count)
    return RecordLayout(gradient, values, slice(values.stop, values.stop + model.dim))


def _compile_constrain(model: Model) -> CompiledFunction:
    """Compile the map from a point to its constrained values and its log Jacobian, which is -inf outside the bounds."""

    def constrain_point(x: Any) -> tuple[Any, Any]:
        _, log_jacobian, in_support = model.constrain_with_jacobian(x)
        return model.constrain_flat(x), np.where(in_support, log_jacobian, -np.inf)

    return compile_function(trace_function(constrain_point, [ArrayType((model.dim,))]))


def _compile_chain_rule(model: Model) -> Target:
    """Compile a function of a point and a constrained gradient, whose gradient begins with the unconstrained one."""
    dim = model.dim

    def compute_linearization(x: Any) -> Any:
        return np.sum(model.constrain_flat(x[:dim]) * x[dim:]) + model.constrain_with_jacobian(x[:dim]).log_jacobian

    return compile_target(*trace(compute_linearization, dim + model.column_count), True)


def _evaluate_block(table: Doubles, point: Rows, scratch: Rows, active: int, failed: Doubles) -> None:
    """`scratch` holds the records, then the `point` argument of the transforms, and then their own scratch rows."""
    dim = int(table[_DIM])
    column_count = int(table[_COLUMN_COUNT])
    values_offset = int(table[_VALUES_OFFSET])
    point_offset = int(table[_POINT_OFFSET])
    record_length = int(table[_RECORD_LENGTH])
    work = scratch + record_length
    inner_scratch = scratch + int(table[_INNER_SCRATCH])
    records = view_as_doubles(scratch)
    position = view_as_doubles(point)
    gradient = view_as_doubles(point + dim)
    logp = view_as_doubles(point + 2 * dim)
    columns = view_as_doubles(work + dim)  # the constrained values, and later the gradient with respect to them
    results = view_as_doubles(work + dim + column_count)  # the log Jacobian, and later the unconstrained gradient

    for i in range(dim):
        work[i] = point[i]
    call_address(int(table[_CONSTRAIN]), (as_doubles(int(table[_CONSTRAIN + 1])), work, inner_scratch, active, failed))
    record_count = 0
    in_support = 0  # one bit for each lane
    for lane in range(LANES):
        if active >> lane & 1:
            logp[lane] = results[lane]
            if logp[lane] != -math.inf:
                record = records + record_count * record_length
                record_count += 1
                in_support |= 1 << lane
                for i in range(column_count):
                    record[GRADIENT_OFFSET + i] = 0.0
                    record[values_offset + i] = columns[i * LANES + lane]
                for i in range(dim):
                    record[point_offset + i] = position[i * LANES + lane]

    if record_count:
        failed[0] = 1.0
        call_address(int(table[_EVALUATE]), (as_doubles(int(table[_EVALUATE + 1])), records, record_count, failed))
        if failed[0]:
            return
    record = records
    for lane in range(LANES):
        if in_support >> lane & 1:
            logp[lane] += record[LOGP_OFFSET]
            for i in range(column_count):
                columns[i * LANES + lane] = record[GRADIENT_OFFSET + i]
            record = record + record_length

    if table[_CHAIN_RULE]:
        data = as_doubles(int(table[_CHAIN_RULE + 1]))
        call_address(int(table[_CHAIN_RULE]), (data, work, inner_scratch, active, failed))
        for lane in range(LANES):
            if active >> lane & 1:
                is_finite = math.isfinite(logp[lane])
                for i in range(dim):
                    gradient[i * LANES + lane] = results[i * LANES + lane] if is_finite else 0.0


def get_callback_address(callback: Any) -> int:
    return ctypes.cast(callback, ctypes.c_void_p).value or 0


class PointwiseTarget(Target):
    """A target that passes its points to the C function at the address `function`, along with the address `data`."""

    def __init__(
        self, density: ReferenceDensity, with_gradient: bool, function: int, data: int, threadsafe: bool
    ) -> None:
        model = density.model
        self.density = density
        self.record_layout = make_record_layout(model)
        check_deadline()
        constrain = _compile_constrain(model)
        chain_rule = _compile_chain_rule(model) if with_gradient else None
        constrain_entry = constrain.entry_point
        chain_rule_entry = chain_rule.entry_point if chain_rule else EntryPoint(0, 0, 0, 0)
        work_row_count = 2 * (model.dim + model.column_count) + 1  # the chain rule's point, which is the larger
        inner_scratch = self.record_layout.length + work_row_count

        table = np.empty(_CHAIN_RULE + 2)
        table[_DIM] = model.dim
        table[_COLUMN_COUNT] = model.column_count
        table[_VALUES_OFFSET] = self.record_layout.values.start
        table[_POINT_OFFSET] = self.record_layout.point.start
        table[_RECORD_LENGTH] = self.record_layout.length
        table[_INNER_SCRATCH] = inner_scratch
        table[_CONSTRAIN : _CONSTRAIN + 2] = constrain_entry.function, constrain_entry.data
        table[_EVALUATE : _EVALUATE + 2] = function, data
        table[_CHAIN_RULE : _CHAIN_RULE + 2] = chain_rule_entry.function, chain_rule_entry.data

        signature = numba.void(doubles_type, rows_type, rows_type, numba.int64, doubles_type)
        address = compile_callback(_evaluate_block, signature).address
        scratch_rows = inner_scratch + max(constrain_entry.scratch_rows, chain_rule_entry.scratch_rows)
        entry_point = EntryPoint(model.dim, address, table.ctypes.data, scratch_rows)
        super().__init__(entry_point, (constrain, chain_rule, table), has_gradient=with_gradient, threadsafe=threadsafe)

    def view_records(self, address: int, count: int) -> np.ndarray:
        length = self.record_layout.length
        return np.frombuffer((ctypes.c_double * (count * length)).from_address(address)).reshape(count, length)

    def evaluate_with_reference(self, records: np.ndarray, defer_exceptions: bool = False) -> None:
        """Fill in the outputs of `records` by calling the user's function as Python."""
        layout = self.record_layout
        gradients = records[:, layout.gradient] if self.has_gradient else None
        records[:, LOGP_OFFSET] = self.density.evaluate_rows(
            records[:, layout.point], records[:, layout.values], gradients, defer_exceptions
        )


class PythonTarget(PointwiseTarget):
    def __init__(self, density: ReferenceDensity, with_gradient: bool) -> None:
        self._callback = EVALUATE_PROTOTYPE(self._evaluate_records)
        super().__init__(density, with_gradient, get_callback_address(self._callback), 0, threadsafe=False)

    def _evaluate_records(self, data: int, address: int, count: int, failed: Any) -> None:
        try:
            self.evaluate_with_reference(self.view_records(address, count), self.density.is_deferring_exceptions)
            failed[0] = 0
        except BaseException as error:
            self.failure = error
