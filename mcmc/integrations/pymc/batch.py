"""A formula at many points: compiled if the compiled values agree with PyTensor's, and otherwise by PyTensor."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mcmc.backends.draw_evaluation import ComparisonPolicy, DrawFunction, evaluate_at_draws, evaluate_compiled
from mcmc.integrations.pymc.formula import Formula

# PyTensor's evaluation is slow, so few points are compared. The absolute and normwise tolerances are for an output that
# is zero but for rounding, such as the sum of a `ZeroSumNormal`.
_POLICY = ComparisonPolicy(
    spaced_draw_count=3,
    extreme_element_count=0,
    max_nonfinite_draw_count=1,
    relative_tolerance=1e-8,
    absolute_tolerance=1e-12,
    normwise_tolerance=1e-8,
)


def evaluate_batch(
    formula: Formula,
    batch_shape: tuple[int, ...],
    values: list[Any],
    describe_point: Callable[[int], str] | None = None,
) -> list[Any]:
    """Return the outputs at one point, which may be traced, or at each point of the leading axes `batch_shape`.

    `describe_point` formats the point with a given flat index, for the note on an exception.
    """
    if not batch_shape:
        return formula(*values, raise_index_errors=False)
    if not math.prod(batch_shape):
        examples = formula(*(np.ones(value.shape[len(batch_shape) :]) for value in values))
        return [np.empty(batch_shape + example.shape, example.dtype) for example in examples]
    function = _make_draw_function(formula, batch_shape, values)
    if describe_point is not None:
        function = function._replace(describe_draw=describe_point)
    # A small batch is compiled too, so that the rounding of a draw does not depend on where a run was stopped.
    outputs = evaluate_at_draws(function, function.evaluate_draw(0), allow_compilation=True)
    return [output.reshape(batch_shape + output.shape[1:]) for output in outputs.values()]


def is_compiled_correctly(formula: Formula, values: list[np.ndarray]) -> bool:
    """Whether `formula` compiles, and agrees with PyTensor at the points along the first axis of `values`."""
    function = _make_draw_function(formula, values[0].shape[:1], values)
    return evaluate_compiled(function, function.evaluate_draw(0)) is not None


def _make_draw_function(formula: Formula, batch_shape: tuple[int, ...], values: list[np.ndarray]) -> DrawFunction:
    def call_formula(inputs: dict[str, Any]) -> dict[str, Any]:
        return _label_by_index("output", formula(*inputs.values(), raise_index_errors=False))

    inputs = _label_by_index("input", values)
    return DrawFunction(call_formula, call_formula, inputs, batch_shape, "point {}".format, _POLICY)


def _label_by_index(prefix: str, values: Sequence[Any]) -> dict[str, Any]:
    """PyTensor's variables need not have names, or unique ones."""
    return {f"{prefix} {index}": value for index, value in enumerate(values)}
