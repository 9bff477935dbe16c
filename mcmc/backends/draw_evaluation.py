"""Evaluation of a function at every draw: by compiled code if that agrees with the function, otherwise in a loop."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from mcmc.compiler.frontend.dtypes import get_dtype
from mcmc.compiler.frontend.tracing import trace_function
from mcmc.compiler.ir.types import ArrayType
from mcmc.compiler.pipeline import compile_function
from samplers.simd.vector import LANES

MIN_COMPILED_DRAW_COUNT = 500
"""For fewer draws than this, compiling takes longer than a loop over a NumPy function."""
_CHUNK_SIZE = 2**16
"""The number of values that are held at once, in addition to the outputs."""
_MAX_EXACT_INTEGER = 2**53
"""Compiled code computes in doubles, which may be rounded integers from this magnitude on."""
_CANCELLATION_TOLERANCE = 1e-12
"""An element may be near 0 by cancellation, so it may be off by this fraction of its median magnitude over draws."""

type Arrays = dict[str, np.ndarray]


class ComparisonPolicy(NamedTuple):
    """At which draws compiled code is compared with the reference function, and how closely it must agree."""

    spaced_draw_count: int = 16
    """The number of evenly spaced draws."""
    extreme_element_count: int = 4
    """The number of elements of each input and output whose extreme draws are compared."""
    max_nonfinite_draw_count: int | None = None
    """Compiled code returns NaN or infinity where Python may raise or return a number. None compares all such draws."""
    relative_tolerance: float = 1e-9
    absolute_tolerance: float = 0.0
    normwise_tolerance: float = 0.0
    """Relative to the largest element of the same array at the same draw."""


class DrawFunction(NamedTuple):
    """A function of one draw, with its inputs at all draws. A draw's index is its flat index in `batch_shape`."""

    call_traced: Callable[[dict[str, Any]], Mapping[str, Any]]
    call_reference: Callable[[Arrays], Arrays]
    inputs: Arrays
    """Each has the leading axes `batch_shape`."""
    batch_shape: tuple[int, ...]
    describe_draw: Callable[[int], str]
    policy: ComparisonPolicy = ComparisonPolicy()

    @property
    def draw_count(self) -> int:
        return math.prod(self.batch_shape)

    @property
    def input_types(self) -> list[ArrayType]:
        return [ArrayType(array.shape[len(self.batch_shape) :], get_dtype(array)) for array in self.inputs.values()]

    def split_draws(self, values_per_draw: int) -> Iterator[np.ndarray]:
        """Yield the indices of all draws, in consecutive chunks of about `_CHUNK_SIZE` values."""
        step = LANES * max(1, _CHUNK_SIZE // (LANES * max(values_per_draw, 1)))
        return (np.arange(start, min(start + step, self.draw_count)) for start in range(0, self.draw_count, step))

    def gather_inputs(self, indices: np.ndarray) -> Arrays:
        """Return copies of the inputs at the draws `indices`."""
        return {name: array[np.unravel_index(indices, self.batch_shape)] for name, array in self.inputs.items()}

    def evaluate_draws(self, indices: np.ndarray) -> Iterator[Arrays]:
        """Yield the outputs of `call_reference` at each of the draws `indices`."""
        inputs = self.gather_inputs(indices)
        for row, index in enumerate(indices.tolist()):
            try:
                outputs = self.call_reference({name: array[row] for name, array in inputs.items()})
            except Exception as error:
                error.add_note(f"The function was called at {self.describe_draw(index)}.")
                raise
            yield outputs

    def evaluate_draw(self, index: int) -> Arrays:
        return next(self.evaluate_draws(np.array([index])))


def evaluate_at_draws(function: DrawFunction, first_outputs: Arrays, allow_compilation: bool) -> Arrays:
    """Return the outputs at all draws, along one leading axis. `first_outputs` is `function.evaluate_draw(0)`."""
    outputs = evaluate_compiled(function, first_outputs) if allow_compilation and function.inputs else None
    return _evaluate_in_loop(function, first_outputs) if outputs is None else outputs


def evaluate_compiled(function: DrawFunction, first_outputs: Arrays) -> Arrays | None:
    """As `evaluate_at_draws`, but return None if `function` does not compile or differs from its reference."""

    def compute_outputs(*inputs: Any) -> list[Any]:
        results = function.call_traced(dict(zip(function.inputs, inputs, strict=True)))
        return [results[name] for name in first_outputs]

    try:
        compiled = compile_function(trace_function(compute_outputs, function.input_types))
    except Exception:  # if the function itself is at fault, the loop raises its error
        return None
    if [output.shape for output in compiled.output_types] != [value.shape for value in first_outputs.values()]:
        return None
    outputs = _allocate_outputs(function, first_outputs)
    has_nan = np.zeros(function.draw_count, bool)
    has_infinity = np.zeros(function.draw_count, bool)
    for indices in function.split_draws(compiled.input_size + compiled.output_size):
        chunk = slice(indices[0], indices[-1] + 1)
        results = compiled.evaluate_as_doubles(*function.gather_inputs(indices).values())
        for output, result in zip(outputs.values(), results, strict=True):
            element_axes = tuple(range(1, result.ndim))
            has_nan[chunk] |= np.isnan(result).any(axis=element_axes)
            has_infinity[chunk] |= np.isinf(result).any(axis=element_axes)
            with np.errstate(invalid="ignore"):
                output[chunk] = result
            if output.dtype != float and not np.all((output[chunk] == result) & (np.abs(result) < _MAX_EXACT_INTEGER)):
                return None
    nonfinite = np.r_[np.flatnonzero(has_nan), np.flatnonzero(has_infinity & ~has_nan)]
    probes = np.union1d(_select_probes(function, outputs), nonfinite[: function.policy.max_nonfinite_draw_count])
    for index in probes.astype(int).tolist():
        expected = function.evaluate_draw(index) if index else first_outputs
        if expected.keys() != outputs.keys():
            return None
        if not all(_is_close(outputs[name], index, value, function.policy) for name, value in expected.items()):
            return None
    return outputs


def _allocate_outputs(function: DrawFunction, first_outputs: Arrays) -> Arrays:
    return {name: np.empty((function.draw_count, *value.shape), value.dtype) for name, value in first_outputs.items()}


def _evaluate_in_loop(function: DrawFunction, first_outputs: Arrays) -> Arrays:
    """Call the reference function once for each draw after the first."""
    outputs = _allocate_outputs(function, first_outputs)
    for name, value in first_outputs.items():
        outputs[name][0] = value
    for chunk in function.split_draws(sum(input_type.size for input_type in function.input_types)):
        indices = chunk[chunk > 0]
        for index, results in zip(indices.tolist(), function.evaluate_draws(indices), strict=True):
            if results.keys() != outputs.keys():
                raise ValueError(
                    f"fn returned {list(outputs)} at first, but {list(results)} at {function.describe_draw(index)}"
                )
            for name, value in results.items():
                output = outputs[name]
                if value.shape != output.shape[1:]:
                    raise ValueError(
                        f"{name!r} has shape {output.shape[1:]} at first, but {value.shape} at "
                        f"{function.describe_draw(index)}"
                    )
                if value.dtype != output.dtype:  # as with `max(0, x)`
                    outputs[name] = output.astype(np.promote_types(output.dtype, value.dtype), copy=False)
                outputs[name][index] = value
    return outputs


def _select_probes(function: DrawFunction, outputs: Arrays) -> list[int]:
    """Return evenly spaced draws, and those likely to reach rare branches and ties: extremes and distinct integers."""
    policy = function.policy
    batch_shape = function.batch_shape
    indices = np.linspace(0, function.draw_count - 1, policy.spaced_draw_count).astype(int).tolist()
    batched_outputs = [output.reshape(batch_shape + output.shape[1:]) for output in outputs.values()]
    for array in [*function.inputs.values(), *batched_outputs]:
        size = math.prod(array.shape[len(batch_shape) :])
        for element in np.linspace(0, size - 1, min(size, policy.extreme_element_count)).astype(int):
            column = array.reshape(*batch_shape, size)[..., element].ravel()
            indices += [column.argmin(), column.argmax()]
            if column.dtype.kind in "iu":
                indices += np.unique(column, return_index=True)[1][: policy.spaced_draw_count].tolist()
    return indices


def _is_close(output: np.ndarray, index: int, expected: np.ndarray, policy: ComparisonPolicy) -> bool:
    """Whether `output[index]` matches `expected`, in shape and dtype too."""
    if (expected.shape, expected.dtype) != (output.shape[1:], output.dtype):
        return False
    if expected.dtype != float:
        return np.array_equal(output[index], expected)
    tolerance = policy.absolute_tolerance + policy.normwise_tolerance * _get_finite_magnitudes(expected).max(initial=0)
    if np.allclose(output[index], expected, policy.relative_tolerance, tolerance, equal_nan=True):
        return True
    sample = output[:: max(1, len(output) // policy.spaced_draw_count)]
    tolerance = tolerance + _CANCELLATION_TOLERANCE * np.median(_get_finite_magnitudes(sample), axis=0)
    return np.allclose(output[index], expected, policy.relative_tolerance, tolerance, equal_nan=True)


def _get_finite_magnitudes(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), np.abs(values), 0)
