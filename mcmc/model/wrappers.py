"""Wrappers that annotate a log density: with its gradient, or as taking a batch of points."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class _Wrapper:
    fn: Callable[..., Any]

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"fn must be the log density function, got {type(self.fn).__name__}")

    @property
    def __wrapped__(self) -> Callable[..., Any]:  # `inspect.signature` follows this attribute
        return self.fn

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)


class Vectorized(_Wrapper):
    """A function whose parameters have a leading axis of points."""


@dataclass(frozen=True, eq=False)
class WithGradient(_Wrapper):
    """A log density and its `gradient` function. If that is None, `fn` returns both values."""

    gradient: Callable[..., Any] | None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self.fn(*args, **kwargs)
        return result[0] if self.gradient is None else result


def with_gradient(fn: Callable[..., Any], gradient: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Give a log density its gradient, so that gradient samplers work even if it cannot be traced.

    Parameters
    ----------
    fn
        The log density, as for `Model` or `sample`.
    gradient
        Takes the same arguments, and returns the derivatives with respect to the constrained values: an array for a
        function of a flat vector, and for a `Model` a dict by name, without the integers. The library applies the chain
        rule and the Jacobians of its transforms. If it is omitted, `fn` must return `(log density, gradient)`.

    Returns
    -------
    callable
        To use in place of `fn`. Calling it gives the log density.
    """
    if not (gradient is None or callable(gradient)):
        raise TypeError(f"gradient must be a function, or omitted if fn returns it too; got {gradient!r}")
    if isinstance(fn, WithGradient):
        raise TypeError("fn already has a gradient")
    return WithGradient(fn, gradient)


def vectorized(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Declare that a function takes a batch of points in one call.

    Parameters
    ----------
    fn
        Each parameter arrives with a leading axis of points, and the data without one. It returns one result for
        each point. If it comes from `with_gradient`, the same holds for its gradient.

    Returns
    -------
    callable
        To use in place of `fn`.
    """
    if isinstance(fn, WithGradient):
        return WithGradient(vectorized(fn.fn), None if fn.gradient is None else vectorized(fn.gradient))
    return fn if isinstance(fn, Vectorized) else Vectorized(fn)
