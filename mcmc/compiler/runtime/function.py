"""A compiled function of arrays, and its calling convention.

The machine code evaluates one block of `LANES` argument sets. It has the C signature of `samplers.kernel.target`:

    void evaluate(void *data, Rows point, Rows scratch, int64 active, double *failed)

`point` has one row of `LANES` doubles for each element of the inputs, followed by one for each element of the outputs.
The arrays are in order, and each is in C order. The function overwrites the output rows, evaluates every lane whatever
`active` is, and sets `*failed` to 0. Threads may call it concurrently, each with its own `point` and `scratch`.
"""

import ctypes
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mcmc.compiler.ir.types import ArrayType, compute_slices
from samplers.kernel.deadline import check_deadline
from samplers.kernel.target import PROTOTYPE, EntryPoint, WorkSharing, allocate_rows
from samplers.simd.vector import LANES

_MAX_EXACT_INTEGER = 2**53
"""From this magnitude on, a double may be a rounded integer."""


class CompiledFunction:
    """Machine code that is bound to the data of one trace.

    Attributes
    ----------
    entry_point
        The addresses of the code and of its data, and the number of scratch rows. Its `dim` is `input_size`. The
        addresses are valid for as long as this object is alive.
    input_size, output_size
        The numbers of input rows and of output rows in `point`.
    work_sharing
        None unless an evaluation is long enough to share between threads.
    """

    def __init__(
        self,
        input_types: Sequence[ArrayType],
        output_types: Sequence[ArrayType],
        entry_point: EntryPoint,
        owner: object,
        work_sharing: WorkSharing | None,
    ) -> None:
        self.input_types = tuple(input_types)
        self.output_types = tuple(output_types)
        self.input_size = sum(array_type.size for array_type in input_types)
        self.output_size = sum(array_type.size for array_type in output_types)
        self.entry_point = entry_point
        self.work_sharing = work_sharing
        self._owner = owner

    def __call__(self, *inputs: ArrayLike) -> list[np.ndarray]:
        """Evaluate a batch. Each input and output has a leading batch axis, and each output has its traced dtype.

        Raises `ValueError` if an integer or boolean output has a value that its dtype cannot represent exactly.
        """
        outputs = self.evaluate_as_doubles(*inputs)
        return [_cast_output(outputs[index], dtype, index) for index, (_, dtype) in enumerate(self.output_types)]

    def evaluate_as_doubles(self, *inputs: ArrayLike) -> list[np.ndarray]:
        """Evaluate a batch, and return every output as doubles."""
        arrays = [np.asarray(array) for array in inputs]
        shapes = [array.shape for array in arrays]
        row_count = shapes[0][0] if shapes and shapes[0] else 0
        expected_shapes = [(row_count, *array_type.shape) for array_type in self.input_types]
        if shapes != expected_shapes:
            raise ValueError(f"inputs have shapes {shapes}, expected {expected_shapes}, with a leading batch axis")
        rows = np.empty((row_count, self.input_size))
        for array, array_type, columns in zip(arrays, self.input_types, compute_slices(self.input_types), strict=True):
            rows[:, columns] = array.reshape(row_count, array_type.size)
        results = self.evaluate_rows(rows)
        return [
            results[:, columns].reshape(row_count, *array_type.shape)
            for array_type, columns in zip(self.output_types, compute_slices(self.output_types), strict=True)
        ]

    def evaluate_rows(self, rows: np.ndarray) -> np.ndarray:
        """Map flattened inputs, of shape `(n, input_size)`, to flattened outputs, of shape `(n, output_size)`."""
        _, address, data, scratch_rows = self.entry_point
        evaluate = PROTOTYPE(address)
        point = allocate_rows(self.input_size + self.output_size)
        scratch = allocate_rows(scratch_rows)
        arguments = data, point.ctypes.data, scratch.ctypes.data, 2**LANES - 1, ctypes.byref(ctypes.c_double())
        results = np.empty((len(rows), self.output_size))
        for start in range(0, len(rows), LANES):
            check_deadline()
            block = rows[start : start + LANES]
            point[: self.input_size, : len(block)] = block.T
            evaluate(*arguments)
            results[start : start + LANES] = point[self.input_size :, : len(block)].T
        return results


def _cast_output(values: np.ndarray, dtype: np.dtype, index: int) -> np.ndarray:
    if dtype.kind == "f":
        return values
    with np.errstate(invalid="ignore"):
        result = values.astype(dtype)
    is_exact = (result == values) & (np.abs(values) < _MAX_EXACT_INTEGER)
    if not is_exact.all():
        raise ValueError(f"output {index} has dtype {dtype}, which cannot represent {values[~is_exact][0]} exactly")
    return result
