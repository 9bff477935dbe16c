"""Parameters whose transforms are more than bounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from mcmc.integrations.pymc.batch import evaluate_batch, is_compiled_correctly
from mcmc.integrations.pymc.formula import Formula
from mcmc.integrations.pymc.translation import Transform
from mcmc.model.dependent_bounds import DependentBound
from mcmc.model.transforms import Constrained, Parameter


@dataclass(frozen=True, eq=False)
class Transformed(Parameter):
    """A parameter with one of PyMC's transforms."""

    transform: Transform
    unconstrained_shape: tuple[int, ...]
    dependency_shapes: tuple[tuple[int, ...], ...]
    dependency_values: list[Any] = field(default_factory=list)

    requirement = "a value that its distribution can take"

    @property
    def coordinate_elements(self) -> np.ndarray:
        return np.minimum(np.arange(math.prod(self.unconstrained_shape)), self.element_count - 1)

    @property
    def dependencies(self) -> tuple[str, ...]:
        return self.transform.dependencies

    @property
    def is_elementwise(self) -> bool:
        return False

    def resolve_bounds(self, evaluate: Callable[[DependentBound, tuple[int, ...]], Any]) -> Self:
        pairs = zip(self.dependencies, self.dependency_shapes, strict=True)
        values = [evaluate(DependentBound(None, (name,)), shape) for name, shape in pairs]
        return replace(self, dependency_values=values)

    def _apply_formula(self, formula: Formula, flat: Any, shape: tuple[int, ...]) -> Any:
        batch_shape = flat.shape[:-1]
        pairs = zip([flat, *self.dependency_values], [shape, *self.dependency_shapes], strict=True)
        arguments = [value.reshape(batch_shape + value_shape) for value, value_shape in pairs]
        (result,) = evaluate_batch(formula, batch_shape, arguments)
        return result.reshape((*batch_shape, math.prod(result.shape[len(batch_shape) :])))

    def constrain(self, x: Any) -> Constrained:
        value = self._apply_formula(self.transform.backward, x, self.unconstrained_shape)
        log_jacobian = partial(self._apply_formula, self.transform.log_jacobian, x, self.unconstrained_shape)
        return Constrained(value, -np.inf, np.inf, log_jacobian)

    def unconstrain(self, value: Any) -> Any:
        return self._apply_formula(self.transform.forward, value, self.shape)

    def matches_pytensor(self, x: np.ndarray, values: dict[str, np.ndarray], name: str) -> bool:
        """Whether the transform compiles and agrees with PyTensor at the rows of `x`, which map to `values[name]`."""
        dependency_values = [values[dependency] for dependency in self.dependencies]
        x = x.reshape(len(x), *self.unconstrained_shape)
        cases = [(self.transform.backward, x), (self.transform.log_jacobian, x), (self.transform.forward, values[name])]
        return all(is_compiled_correctly(formula, [value, *dependency_values]) for formula, value in cases)


@dataclass(frozen=True, eq=False)
class Angle(Parameter):
    """The direction of a point near the unit circle. PyMC's periodic transform would give an improper density."""

    @property
    def coordinate_elements(self) -> np.ndarray:
        return np.arange(self.element_count).repeat(2)

    @property
    def is_elementwise(self) -> bool:
        return False

    def constrain(self, x: Any) -> Constrained:
        horizontal = x[..., ::2]
        vertical = x[..., 1::2]
        return Constrained(
            np.arctan2(vertical, horizontal), log_jacobian=lambda: -2 * np.log(horizontal**2 + vertical**2) ** 2
        )

    def unconstrain(self, value: Any) -> Any:
        return np.stack([np.cos(value), np.sin(value)], axis=-1).reshape((*value.shape[:-1], self.coordinate_count))
