"""Transforms from the unconstrained space in which chains move to constrained values: the base and elementwise ones.

Every method takes the coordinates or elements of one parameter along the last axis, as NumPy arrays or traced arrays.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mcmc.model.dependent_bounds import DependentBound, Shape

WIDE_BOUND = 1e6
"""A value computed from a bound of this magnitude has an absolute rounding error of 1e-10."""
_START_RADIUS = 2
"""Random starting coordinates are uniform within this distance of 0, as in Stan."""
_INTEGER_START_WIDTH = 10
"""The width of the range of random starts for an integer with an infinite bound."""

type BoundResolver = Callable[[DependentBound, Shape], Any]
type ValueAndLogJacobian = tuple[Any, Callable[[], Any]]


class Constrained(NamedTuple):
    """The result of a transform: constrained values, in any shape that preserves their order."""

    value: Any
    lower: Any = None
    upper: Any = None
    """The exclusive bounds of each value, which rounding may make it equal. None if the values are unbounded."""
    log_jacobian: Callable[[], Any] | None = None
    """Computes the terms of the log Jacobian determinant."""


@dataclass(frozen=True, eq=False)
class Parameter:
    """An array of real numbers. Subclasses add a constraint."""

    shape: Shape
    dims: tuple[str, ...] | None

    requirement: ClassVar[str] = "finite"
    """The constraint, as a phrase for error messages."""

    @property
    def element_count(self) -> int:
        return math.prod(self.shape)

    @property
    def coordinate_elements(self) -> np.ndarray:
        """For each unconstrained coordinate, the flat index of the element that labels it."""
        return np.arange(self.element_count)

    @cached_property
    def coordinate_count(self) -> int:
        """The number of unconstrained coordinates."""
        return len(self.coordinate_elements)

    @cached_property
    def dependencies(self) -> tuple[str, ...]:
        """The names of the data and parameters that the bounds depend on."""
        return ()

    @property
    def is_elementwise(self) -> bool:
        """Whether each element is a monotone function of one coordinate."""
        return not self.dependencies

    def resolve_bounds(self, evaluate: BoundResolver) -> Parameter:
        """Return the parameter with each `DependentBound` replaced by `evaluate(bound, bound_shape)`."""
        return self

    def validate(self) -> Parameter:
        """Return the parameter, ready for use. Raise ValueError if its constant bounds are invalid."""
        return self

    def constrain(self, x: Any) -> Constrained:
        """Map the unconstrained coordinates `x` to constrained values."""
        return Constrained(x)

    def unconstrain(self, value: Any) -> Any:
        """Invert `constrain`. The result is not finite where `value` violates the constraint."""
        return value

    def make_random_starts(self, uniforms: np.ndarray) -> np.ndarray:
        """Map `uniforms` on (-1, 1) to starting coordinates."""
        return _START_RADIUS * uniforms


@dataclass(frozen=True, eq=False)
class Bounded(Parameter):
    """A parameter with two bounds. Each is a `DependentBound`, or an array that is flattened along its last axis."""

    lower: Any
    upper: Any
    finite_sides: tuple[bool | None, ...] = (None, None)
    """Whether `lower` and `upper` are finite; None for one where that varies by element or by point."""

    requirement = "finite and inside its bounds"

    @property
    def bound_shape(self) -> Shape:
        return self.shape

    @cached_property
    def dependencies(self) -> tuple[str, ...]:
        dependent_bounds = [bound for bound in (self.lower, self.upper) if isinstance(bound, DependentBound)]
        return tuple(dict.fromkeys(name for bound in dependent_bounds for name in bound.names))

    def resolve_bounds(self, evaluate: BoundResolver) -> Parameter:
        def resolve_bound(bound: Any) -> Any:
            return evaluate(bound, self.bound_shape) if isinstance(bound, DependentBound) else bound

        return replace(self, lower=resolve_bound(self.lower), upper=resolve_bound(self.upper))

    def validate(self) -> Parameter:
        lower, upper = np.broadcast_arrays(
            -np.inf if isinstance(self.lower, DependentBound) else self.lower,
            np.inf if isinstance(self.upper, DependentBound) else self.upper,
        )
        is_empty = ~(lower < upper)
        if is_empty.any():
            index = is_empty.argmax()
            raise ValueError(f"bounds need lower < upper, got {lower.flat[index]} and {upper.flat[index]}")
        return replace(self, finite_sides=(_get_finiteness(self.lower), _get_finiteness(self.upper)))


def _get_finiteness(bound: DependentBound | np.ndarray) -> bool | None:
    """Return True if all of `bound` is finite, False if none of it is, and None if it is mixed or not yet known."""
    if isinstance(bound, DependentBound):
        return None
    outcomes = set(np.isfinite(bound).ravel().tolist())
    return outcomes.pop() if len(outcomes) == 1 else None


def _is_wide(lower: Any, upper: Any) -> bool:
    """Return whether some finite, constant bounds both lie so far from 0 that values are computed from the midpoint."""
    if not (isinstance(lower, np.ndarray) and isinstance(upper, np.ndarray)):
        return False
    return bool(np.any((np.minimum(-lower, upper) > WIDE_BOUND) & np.isfinite(lower) & np.isfinite(upper)))


def _constrain_two_sided(x: Any, lower: Any, upper: Any) -> ValueAndLogJacobian:
    width = upper - lower
    log_fraction_below = -np.logaddexp(0, -x)
    log_fraction_above = -np.logaddexp(0, x)
    # An offset from the nearer bound keeps full precision at both bounds.
    value = np.where(x > 0, upper - width * np.exp(log_fraction_above), lower + width * np.exp(log_fraction_below))
    if _is_wide(lower, upper):
        value = np.where(np.abs(x) < 1, (lower + upper) / 2 + width / 2 * np.tanh(x / 2), value)
    return value, lambda: np.log(width) + log_fraction_below + log_fraction_above


_TRANSFORMS_BY_FINITE_SIDES: dict[tuple, Callable[..., ValueAndLogJacobian]] = {
    (True, True): _constrain_two_sided,
    (True, False): lambda x, lower, upper: (lower + np.exp(x), lambda: x),
    (False, True): lambda x, lower, upper: (upper - np.exp(x), lambda: x),
    (False, False): lambda x, lower, upper: (x, lambda: 0 * x),
}


class Interval(Bounded):
    """The coordinate is the logit between two finite bounds, or the logarithm of the distance from one."""

    def _select_by_finite_sides(self, compute_case: Callable[[tuple], Any], decided_sides: tuple = ()) -> Any:
        """Return `compute_case((lower is finite, upper is finite))` for each element.

        It recurses over the sides after `decided_sides`, and computes only the cases that can occur.
        """
        side = len(decided_sides)
        if side == len(self.finite_sides):
            return compute_case(decided_sides)
        if self.finite_sides[side] is not None:
            return self._select_by_finite_sides(compute_case, (*decided_sides, self.finite_sides[side]))
        if_finite = self._select_by_finite_sides(compute_case, (*decided_sides, True))
        if_infinite = self._select_by_finite_sides(compute_case, (*decided_sides, False))
        return np.where(np.isfinite((self.lower, self.upper)[side]), if_finite, if_infinite)

    def constrain(self, x: Any) -> Constrained:
        if None not in self.finite_sides:
            value, log_jacobian = _TRANSFORMS_BY_FINITE_SIDES[self.finite_sides](x, self.lower, self.upper)
            return Constrained(value, self.lower, self.upper, log_jacobian)

        @cache
        def apply_transform(finite_sides: tuple) -> ValueAndLogJacobian:
            return _TRANSFORMS_BY_FINITE_SIDES[finite_sides](x, self.lower, self.upper)

        def compute_log_jacobian() -> Any:
            return self._select_by_finite_sides(lambda sides: apply_transform(sides)[1]())

        value = self._select_by_finite_sides(lambda sides: apply_transform(sides)[0])
        return Constrained(value, self.lower, self.upper, compute_log_jacobian)

    def unconstrain(self, value: Any) -> Any:
        log_lower_distance = np.log(value - self.lower)
        log_upper_distance = np.log(self.upper - value)
        logit = log_lower_distance - log_upper_distance
        if _is_wide(self.lower, self.upper):
            offset = (2 * value - (self.lower + self.upper)) / (self.upper - self.lower)
            logit = np.where(np.abs(logit) < 1, 2 * np.arctanh(offset), logit)
        cases = {
            (True, True): logit,
            (True, False): log_lower_distance,
            (False, True): log_upper_distance,
            (False, False): value,
        }
        in_support = (self.lower < value) & (value < self.upper)
        return np.where(in_support, self._select_by_finite_sides(cases.__getitem__), np.nan)

    @np.errstate(all="ignore")
    def compute_spacing_at_zero(self) -> float:
        """Return the largest spacing of representable values next to 0, over the elements whose bounds contain 0."""
        x = self.unconstrain(np.zeros(self.coordinate_count))
        step_count = 16  # a single ulp may not change the value
        spacing = np.abs(self.constrain(x + step_count * np.spacing(x)).value - self.constrain(x).value) / step_count
        return float(spacing[np.isfinite(spacing)].max(initial=0))


class Integer(Bounded):
    """The coordinate is the integer itself, stored as a double. Both bounds are inclusive."""

    requirement = "an integer inside its bounds"

    def validate(self) -> Parameter:
        for bound in (self.lower, self.upper):
            if not isinstance(bound, DependentBound) and np.any(bound != np.floor(bound)):
                raise ValueError(f"the bounds of an integer must be integers with lower < upper, got the bound {bound}")
        return super().validate()

    def constrain(self, x: Any) -> Constrained:
        floored = np.floor(x)  # blocks the gradient
        value = floored if isinstance(floored, np.generic) else floored.astype(int)
        return Constrained(value, *self._exclusive_bounds)

    @cached_property
    def _exclusive_bounds(self) -> tuple[Any, Any]:
        return np.ceil(self.lower) - 1, np.floor(self.upper) + 1

    def unconstrain(self, value: Any) -> Any:
        return np.where((value == np.floor(value)) & (self.lower <= value) & (value <= self.upper), value, np.nan)

    def make_random_starts(self, uniforms: np.ndarray) -> np.ndarray:
        default_lower = np.minimum(self.upper - _INTEGER_START_WIDTH, -_INTEGER_START_WIDTH // 2)
        lower = np.where(np.isinf(self.lower), default_lower, np.ceil(self.lower))
        upper = np.where(np.isinf(self.upper), lower + _INTEGER_START_WIDTH, np.floor(self.upper))
        return np.floor(lower + (upper + 1 - lower) * (uniforms + 1) / 2)
