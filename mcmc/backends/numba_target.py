"""The numba backend: the user's function, compiled by Numba and called for one point at a time without the GIL."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from mcmc.backends.numba.closure_analysis import ClosureAnalysis, define_function
from mcmc.backends.numba.compilation import VECTOR_TYPE, compile_nodes
from mcmc.backends.numba.data_slots import get_thread_key
from mcmc.backends.pointwise import (
    EVALUATE_PROTOTYPE,
    EVALUATE_SIGNATURE,
    GRADIENT_OFFSET,
    LOGP_OFFSET,
    PointwiseTarget,
    get_callback_address,
    make_record_layout,
)
from mcmc.backends.reference import BoundFunction, ParameterLayout, ReferenceDensity
from samplers.kernel.deadline import check_deadline
from samplers.simd.jit import compile_callback
from samplers.simd.numba_internals import cgutils
from samplers.simd.numba_types import Doubles, call_address

_RECORD_LENGTH, _FUNCTION, _ERROR_CALLBACK, _THREAD_KEY, _DATA_TABLE = range(5)
"""Indices in the `settings` of `_evaluate_records`."""
_SIZE_MISMATCH = "the size of the log density is not 1, or that of a gradient is not its parameter's"


def _store_result(record: Any, start: int, size: int, value: Any) -> None:
    """In compiled code, write `value`, which must have `size` elements, to `record` from index `start`."""


@overload(_store_result)
def _overload_store_result(record: Any, start: Any, size: Any, value: Any) -> Callable | None:
    def store_scalar(record: Any, start: Any, size: Any, value: Any) -> None:
        if size != 1:
            raise ValueError(_SIZE_MISMATCH)
        record[start] = value

    def store_array(record: Any, start: Any, size: Any, value: Any) -> None:
        array = np.asarray(value)
        if array.size != size:
            raise ValueError(_SIZE_MISMATCH)
        for i, element in enumerate(array.flat):
            record[start + i] = element

    if isinstance(value, types.Integer | types.Float):
        return store_scalar
    return store_array if isinstance(value, types.Array | types.List | types.BaseTuple) else None


def _format_argument(layout: ParameterLayout, values_offset: int, is_vectorized: bool, copy: bool) -> str:
    """Return the source of an expression that reads a parameter from `record`."""
    start = values_offset + layout.columns.start
    stop = values_offset + layout.columns.stop
    shape = (1, *layout.shape) if is_vectorized else layout.shape
    if not shape:
        return f"int(record[{start}])" if layout.is_integer else f"record[{start}]"
    source = f"record[{start}:{stop}]"
    if layout.is_integer:
        source += ".astype(np.int64)"
    elif copy:
        source += ".copy()"
    return f"{source}.reshape({shape})" if len(shape) > 1 else source


def _generate_entry_function(density: ReferenceDensity, with_gradient: bool) -> Callable[[np.ndarray], None]:
    """Generate a function that fills in one record. Data are its globals, and integers are not compiled in."""
    function = density.value
    values_offset = make_record_layout(density.model).values.start
    namespace = {"np": np, "isfinite": math.isfinite, "store_result": _store_result, "_value": function.fn}
    data_arguments = []
    for index, (key, value) in enumerate(function.data.items() if function.args is None else enumerate(function.args)):
        namespace[f"_{index}"] = np.int64(value) if type(value) is int else value
        data_arguments.append((str(key), f"_{index}"))

    def format_call(name: str, callee: BoundFunction, copy: bool = False) -> str:
        arguments = [
            (layout.name, _format_argument(layout, values_offset, callee.is_vectorized, copy))
            for layout in density.layouts
        ]
        sources = [source if callee.is_flat else f"{key}={source}" for key, source in arguments + data_arguments]
        return f"{name}({', '.join(sources)})"

    calls_gradient = with_gradient and not density.is_gradient_combined
    results = "logp, gradient" if density.is_gradient_combined else "logp"
    lines = [
        f"{results} = {format_call('_value', function, copy=calls_gradient)}",
        f"store_result(record, {LOGP_OFFSET}, 1, logp)",
    ]
    if with_gradient and density.gradient:
        namespace["_gradient"] = density.gradient.fn
        lines.append(f"if not isfinite(record[{LOGP_OFFSET}]): return")
        if calls_gradient:
            lines.append(f"gradient = {format_call('_gradient', density.gradient)}")
        for name, columns, _, is_integer in density.layouts:
            if not is_integer:
                source = "gradient" if function.is_flat else f"gradient[{name!r}]"
                size = columns.stop - columns.start
                lines.append(f"store_result(record, {GRADIENT_OFFSET + columns.start}, {size}, {source})")
    return define_function(["record"], lines, namespace)


def _define_entry_call(typing_context: Any, address: Any, key: Any, table: Any, record: Any) -> Any:
    """Select the data `table` for this thread, and call the entry function at `address`. Return whether it raised."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        address, key, table, record = values
        setter_type = ir.FunctionType(ir.IntType(32), [key.type, table.type])
        builder.call(cgutils.get_or_insert_function(builder.module, setter_type, "PyThread_tss_set"), [key, table])
        entry = builder.inttoptr(address, context.call_conv.get_function_type(types.none, [VECTOR_TYPE]).as_pointer())
        return context.call_conv.call_function(builder, entry, types.none, [VECTOR_TYPE], [record])[0].is_error

    return types.boolean(address, key, table, record), lower


_call_entry: Any = intrinsic(_define_entry_call)


def _evaluate_records(settings: Doubles, records: Doubles, count: int, failed: Doubles) -> None:
    length = int(settings[_RECORD_LENGTH])
    for i in range(count):
        record = records + i * length
        has_raised = _call_entry(
            int(settings[_FUNCTION]),
            int(settings[_THREAD_KEY]),
            int(settings[_DATA_TABLE]),
            numba.carray(record, length),
        )
        if has_raised:
            call_address(int(settings[_ERROR_CALLBACK]), (settings, record, 1, failed))
            if failed[0]:
                return
            failed[0] = 1.0
    failed[0] = 0.0


class NumbaTarget(PointwiseTarget):
    """The constructor raises if Numba cannot compile the density."""

    may_not_return = True

    def __init__(self, density: ReferenceDensity, with_gradient: bool) -> None:
        entry_function = _generate_entry_function(density, with_gradient)
        analysis = ClosureAnalysis(entry_function, getattr(density.value.fn, "__module__", None))
        check_deadline()
        self._function = compile_nodes(analysis.nodes)
        self._table, self._arrays = analysis.build_data_table()
        self._error_callback = EVALUATE_PROTOTYPE(self._handle_error)
        self._failed_point: np.ndarray | None = None
        compiled = self._function.overloads[VECTOR_TYPE,]
        self._settings = np.empty(_DATA_TABLE + 1)
        self._settings[_RECORD_LENGTH] = make_record_layout(density.model).length
        self._settings[_FUNCTION] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        self._settings[_ERROR_CALLBACK] = get_callback_address(self._error_callback)
        self._settings[_THREAD_KEY] = get_thread_key()
        self._settings[_DATA_TABLE] = self._table.ctypes.data
        address = compile_callback(_evaluate_records, EVALUATE_SIGNATURE).address
        super().__init__(density, with_gradient, address, self._settings.ctypes.data, threadsafe=True)

    def _handle_error(self, settings: int, address: int, count: int, failed: Any) -> None:
        """This may run on any thread, so it does not call the user's function."""
        (record,) = self.view_records(address, count)
        if self.density.is_suppressing_exceptions:
            record[LOGP_OFFSET] = -np.inf
            failed[0] = 0
        elif self.density.is_deferring_exceptions:
            record[LOGP_OFFSET] = np.inf
            failed[0] = 0
        else:
            self._failed_point = record[self.record_layout.point].copy()

    def raise_failure(self) -> None:
        """Raise the reference function's exception at the point that failed, or else that of the compiled code."""
        x = self._failed_point
        self._failed_point = None
        if x is None:
            return super().raise_failure()
        self.raise_exception_at(x)
        raise RuntimeError(
            f"the compiled log density raised an exception at {self.density.model.format_point(x)}, but the plain "
            "function does not"
        )

    def raise_exception_at(self, x: np.ndarray) -> None:
        model = self.density.model
        record = np.zeros(self.record_layout.length)
        record[self.record_layout.values] = model.constrain_flat(x)
        record[self.record_layout.point] = x
        self.evaluate_with_reference(record[None])
        ctypes.pythonapi.PyThread_tss_set(ctypes.c_void_p(get_thread_key()), ctypes.c_void_p(self._table.ctypes.data))
        try:
            self._function(record)
        except Exception as error:
            error.add_note(f"The log density, compiled with bounds checks, was called with {model.format_point(x)}.")
            raise
