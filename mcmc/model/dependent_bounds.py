"""Bounds that depend on data, or on parameters declared earlier."""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from diagnostics.core.draw_functions import get_signature
from mcmc.compiler.frontend.tracing import make_traceable
from mcmc.model.data import as_arrays

type Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class DependentBound:
    """A bound that `fn` computes from the values called `names`. If `fn` is None, it is the value of the one name."""

    fn: Callable[..., Any] | None
    names: tuple[str, ...]
    optional_names: tuple[str, ...] = ()
    """The members of `names` that have a default in `fn`."""

    def bind_data(
        self,
        shape: Shape,
        data: Mapping[str, Any],
        parameter_names: Container[str],
        earlier_shapes: Mapping[str, Shape],
    ) -> DependentBound | np.ndarray:
        """Return the bound as a function of earlier parameters alone, or its flat value if it depends on none.

        `shape` is the bound's shape, `parameter_names` has all the model's parameters, and `earlier_shapes` has the
        shapes of those declared before the bounded one.
        """
        for name in self.names:
            is_required = name in parameter_names or name not in self.optional_names
            if is_required and name not in data and name not in earlier_shapes:
                raise ValueError(f"a bound needs {name!r}, which is neither data nor a parameter declared before it")
        data_arguments = {name: data[name] for name in self.names if name in data}
        dependencies = tuple(name for name in self.names if name in earlier_shapes)
        if not dependencies:
            return flatten_bound(self.fn(**data_arguments) if self.fn else data_arguments[self.names[0]], shape)
        if self.fn:
            return DependentBound(partial(self.fn, **data_arguments), dependencies)
        flatten_bound(np.zeros(earlier_shapes[dependencies[0]]), shape)  # raises unless the shapes broadcast
        return self

    def evaluate_batch(self, shape: Shape, values: Mapping[str, Any], batch_shape: Shape, is_valid: Any) -> Any:
        """Return the flat bound at each point of a batch. Unless it is traced, `fn` is called only where `is_valid`."""
        first_value = values[self.names[0]]
        flat_shape = (*batch_shape, math.prod(shape))
        if not self.fn:
            value_shape = first_value.shape[len(batch_shape) :]
            aligned = first_value.reshape(batch_shape + (1,) * (len(shape) - len(value_shape)) + value_shape)
            return np.broadcast_to(aligned, batch_shape + shape).reshape(flat_shape)
        if not isinstance(first_value, np.ndarray):  # a traced value
            bound = make_traceable(self.fn)(**{name: values[name].copy() for name in self.names})
            return np.broadcast_to(bound, shape).reshape(flat_shape)
        point_count = math.prod(batch_shape)
        arguments = {
            name: values[name].reshape(point_count, *values[name].shape[len(batch_shape) :]).copy()
            for name in self.names
        }
        bounds = np.full((point_count, *shape), np.nan)
        for row in np.flatnonzero(np.broadcast_to(is_valid, batch_shape)).tolist():
            bound = self.fn(**{name: value[row] for name, value in arguments.items()})
            bounds[row] = bound if isinstance(bound, float) else flatten_bound(bound, shape).reshape(shape)
        return bounds.reshape(flat_shape)


def read_bound(bound: object, default: float, shape: Shape) -> DependentBound | np.ndarray:
    """Parse a declaration's `lower` or `upper`: a name, a function, numbers, or None for `default`."""
    if isinstance(bound, str):
        return DependentBound(None, (bound,))
    if not callable(bound):
        return flatten_bound(default if bound is None else bound, shape)
    arguments = get_signature(bound).parameters.values()
    if any(argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY) for argument in arguments):
        raise TypeError(f"a bound's function must take its arguments by name, as in lambda a: 1 - a; got {bound!r}")
    names = tuple(argument.name for argument in arguments)
    optional_names = tuple(argument.name for argument in arguments if argument.default is not argument.empty)
    return DependentBound(bound, names, optional_names)


def flatten_bound(bound: Any, shape: Shape) -> np.ndarray:
    """Broadcast `bound` to `shape`, and return it as a vector of doubles."""
    try:
        if bound is None or np.ma.is_masked(bound):
            raise TypeError
        return np.broadcast_to(np.asarray(as_arrays(bound), float), shape).flatten()
    except TypeError, ValueError:
        raise ValueError(f"a bound must be numbers that broadcast to shape {shape}, got {bound!r}") from None
