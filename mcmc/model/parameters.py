"""Declarations of parameters."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from mcmc.model.dependent_bounds import Shape, read_bound
from mcmc.model.joint_transforms import CholeskyCorr, Ordered, Simplex
from mcmc.model.transforms import Bounded, Integer, Interval, Parameter

type ShapeLike = int | Sequence[int]
type DimsLike = str | Sequence[str] | None
type BoundLike = ArrayLike | str | Callable[..., ArrayLike] | None
type Layout = tuple[Shape, tuple[str, ...] | None]


def _parse_layout(shape: ShapeLike, dims: DimsLike, min_ndim: int = 0) -> Layout:
    """Validate `shape` and `dims`, and return them as tuples."""
    lengths = np.atleast_1d(shape)
    has_invalid_length = lengths.size and (lengths.dtype.kind not in "iu" or lengths.ndim > 1 or lengths.min() < 1)
    if len(lengths) < min_ndim or has_invalid_length:
        raise ValueError(f"shape must be a positive integer or a tuple of them, got {shape!r}")
    if dims is None:
        return tuple(lengths.tolist()), None
    names = (dims,) if isinstance(dims, str) else tuple(dims)
    if not len(lengths) == len(names) == len(set(names)):
        raise ValueError(f"dims {dims!r} must give a different name to each axis of shape {shape!r}")
    return tuple(lengths.tolist()), names


def _make_bounded(parameter_class: type[Bounded], layout: Layout, lower: BoundLike, upper: BoundLike) -> Parameter:
    bound_shape = parameter_class(*layout, None, None).bound_shape
    lower_bound = read_bound(lower, -np.inf, bound_shape)
    upper_bound = read_bound(upper, np.inf, bound_shape)
    return parameter_class(*layout, lower_bound, upper_bound).validate()


def real(shape: ShapeLike = (), *, dims: DimsLike = None) -> Parameter:
    """Declare a parameter that may take any real value.

    Parameters
    ----------
    shape
        Its shape; by default it is a scalar.
    dims
        A name for each axis. The model's `coords` may give their labels.
    """
    return Parameter(*_parse_layout(shape, dims))


def positive(shape: ShapeLike = (), *, dims: DimsLike = None) -> Parameter:
    """Declare a parameter above zero. `shape` and `dims` are as for `real`."""
    return Interval(*_parse_layout(shape, dims), np.zeros(()), np.array(np.inf)).validate()


def interval(
    lower: BoundLike = None, upper: BoundLike = None, shape: ShapeLike = (), *, dims: DimsLike = None
) -> Parameter:
    """Declare a parameter strictly between two bounds.

    Parameters
    ----------
    lower, upper
        Numbers, or arrays that broadcast to `shape`; None or an infinity leaves a side open. A bound may also be the
        name of data or of a parameter declared earlier, or a function that takes those by name, such as
        ``lambda alpha: 1 - alpha``. Where such bounds give an empty interval, the density is zero.
    shape, dims
        As for `real`.
    """
    return _make_bounded(Interval, _parse_layout(shape, dims), lower, upper)


def integer(lower: BoundLike, upper: BoundLike, shape: ShapeLike = (), *, dims: DimsLike = None) -> Parameter:
    """Declare an integer from `lower` to `upper`, inclusive.

    Parameters
    ----------
    lower, upper
        Integers, in any of the forms that `interval` allows.
    shape, dims
        As for `real`.
    """
    return _make_bounded(Integer, _parse_layout(shape, dims), lower, upper)


def ordered(n: ShapeLike, *, lower: BoundLike = None, upper: BoundLike = None, dims: DimsLike = None) -> Parameter:
    """Declare a strictly increasing vector.

    Parameters
    ----------
    n
        Its length; or a shape, for an array that increases along its last axis.
    lower, upper
        Bounds on all the elements, as for `interval`: one number, or one for each row. Those that depend on
        parameters must be finite.
    dims
        As for `real`.
    """
    return _make_bounded(Ordered, _parse_layout(n, dims, min_ndim=1), lower, upper)


def simplex(shape: ShapeLike, *, dims: DimsLike = None) -> Parameter:
    """Declare positive numbers that sum to one.

    The density is with respect to Lebesgue measure on all but the last of them, as the Dirichlet's is.

    Parameters
    ----------
    shape
        Their number; or a shape, for an array that sums to one along its last axis, such as a transition matrix.
    dims
        As for `real`.
    """
    return Simplex(*_parse_layout(shape, dims, min_ndim=1))


def cholesky_corr(n: int, *, dims: DimsLike = None) -> Parameter:
    """Declare the lower-triangular factor L of a correlation matrix, which is ``L @ L.T``.

    The density is with respect to Lebesgue measure on the elements of L below its diagonal.

    Parameters
    ----------
    n
        The number of rows, and of columns.
    dims
        Two different names, one for each axis.
    """
    if np.ndim(n):
        raise ValueError(f"n must be the number of rows, got {n!r}")
    parameter_class = Simplex if n == 1 else CholeskyCorr  # a 1 by 1 factor is the constant [[1]], as is that simplex
    return parameter_class(*_parse_layout((n, n), dims))
