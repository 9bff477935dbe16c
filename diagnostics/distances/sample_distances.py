"""Total variation and Wasserstein distances between two samples, or a sample and a distribution."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from diagnostics.distances import total_variation, wasserstein
from diagnostics.distances.inputs import read_comparison
from diagnostics.distances.noise_floor import estimate_expected_maximum

_METHODS = ("auto", "marginal", "sliced", "exact")


@dataclass(frozen=True, repr=False)
class Distance:
    """An estimated distance with its noise floor."""

    name: str
    value: float
    noise_floor: float
    """The typical `value` for samples of these sizes and autocorrelations from one distribution; not subtracted."""
    joint: bool
    """True if this estimates the distance between the joint distributions; False if it estimates a lower bound."""
    method: str
    notes: tuple[str, ...] = ()

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        target = "the joint distance" if self.joint else "a lower bound of the joint distance"
        heading = f"{self.name}: {self.value:.3g} (noise floor {self.noise_floor:.2g})"
        return "\n".join([heading, f"Method: {self.method}, which estimates {target}.", *self.notes])


def tv_distance(a: Any, b: Any, *, bins: int | None = None, axes: Sequence[str] | None = None) -> Distance:
    """The total variation distance between two samples, or a sample and a distribution.

    Integers are compared value by value, and jointly if there are ten draws for each combination seen (method
    "discrete"). Other scalars are compared on bins of equal mass ("binned"), and other vectors by their worst
    coordinate ("marginal"). These two estimate lower bounds.

    Parameters
    ----------
    a, b : trace or frozen SciPy distribution
        A trace is an ArviZ result, a dict of arrays, a (chain, draw, ...) array, or a vector of one chain's draws.
        Sizes may differ. Variables are matched by name.
    bins : int, optional
        Use this many bins, even for integers. By default there are 20, or fewer below 500 draws.
    axes : sequence of str, optional
        The leading axes of arrays: ("chain", "draw"), the default; ("draw", "chain"); or ("draw",) for one chain of
        vectors or a set of points. A matrix with more rows than columns is rejected unless this is given.

    Returns
    -------
    Distance
        With `value`, `noise_floor`, `joint`, `method` and `notes`.
    """
    if bins is not None:
        _check_count("bins", bins, 2)
    sample, y, notes = read_comparison(a, b, axes, np.random.default_rng(0))
    x = sample.values
    name = "Total variation distance"
    if not isinstance(y, np.ndarray):
        estimates = [total_variation.estimate_to_distribution(x[..., 0], y, bins)]
    elif bins is None and (joint := total_variation.estimate_discrete(x, y)):
        estimates = [joint]
    else:
        estimates = [total_variation.estimate_marginal(x[..., j], y[..., j], bins) for j in range(x.shape[2])]
    values, floors, deviations = np.transpose(
        [(estimate.value, estimate.floor, estimate.deviation) for estimate in estimates]
    )
    bin_count = max(estimate.bins or 0 for estimate in estimates)
    if bin_count:
        notes.append(f"Values were grouped into at most {bin_count} bins of equal mass.")
    if len(estimates) > 1:
        notes.append(f"The worst coordinate is {sample.get_label(int(values.argmax()))}.")
        method = "marginal"
    else:
        method = "binned" if bin_count else "discrete"
    floor = min(estimate_expected_maximum(floors, deviations), 1.0)
    return Distance(name, float(values.max()), floor, method == "discrete", method, tuple(notes))


def wasserstein_distance(
    a: Any,
    b: Any,
    p: float = 1,
    *,
    method: Literal["auto", "marginal", "sliced", "exact"] = "auto",
    projections: int | np.ndarray = 100,
    max_points: int = 1000,
    axes: Sequence[str] | None = None,
    seed: int | np.random.Generator | None = 0,
) -> Distance:
    """The Wasserstein distance of order `p` (not its p-th power), in the units of the draws.

    Parameters
    ----------
    a, b : trace or frozen SciPy distribution
        A trace is an ArviZ result, a dict of arrays, a (chain, draw, ...) array, or a vector of one chain's draws.
        Sizes may differ. Variables are matched by name.
    p : float
        The order, at least 1.
    method : {"auto", "marginal", "sliced", "exact"}
        Scalars always get the exact distance, from all draws. For vectors, "sliced" (the default) averages over
        directions and "marginal" takes the worst coordinate; both estimate lower bounds. "exact" solves the transport
        problem for the Euclidean metric, and has a noise floor that grows quickly with the dimension.
    projections : int or ndarray
        For "sliced": the number of random directions, or a (dimensions, directions) matrix of them.
    max_points : int
        For "exact": larger samples are subsampled to this size, with a note. Memory grows as its square.
    axes : sequence of str, optional
        The leading axes of arrays: ("chain", "draw"), the default; ("draw", "chain"); or ("draw",) for one chain of
        vectors or a set of points. A matrix with more rows than columns is rejected unless this is given.
    seed : int or Generator, optional
        For directions, subsamples and draws from a multivariate distribution.

    Returns
    -------
    Distance
        With `value`, `noise_floor`, `joint`, `method` and `notes`.

    Raises
    ------
    RuntimeError
        If the solver of the transport problem fails.
    """
    if not (isinstance(p, Real) and 1 <= p < np.inf):
        raise ValueError(f"p must be a finite number of at least 1, got {p!r}")
    if method not in _METHODS:
        raise ValueError(f"method must be one of {_METHODS}, got {method!r}")
    _check_count("max_points", max_points, 2)
    # Spawn an independent stream, in case the user generated the draws with the same seed.
    rng = np.random.default_rng(seed).spawn(1)[0]
    sample, y, notes = read_comparison(a, b, axes, rng)
    x = sample.values
    column_count = sample.values.shape[2]
    if not isinstance(y, np.ndarray):
        method = "exact"
        estimate = wasserstein.estimate_to_distribution(x[..., 0], y, p)
    elif column_count == 1:
        method = "exact"
        estimate = wasserstein.estimate_marginal(x[..., 0], y[..., 0], p)
    elif method == "marginal":
        values, floors = np.transpose(
            [wasserstein.estimate_marginal(x[..., j], y[..., j], p) for j in range(column_count)]
        )
        estimate = wasserstein.Estimate(
            values.max(), estimate_expected_maximum(floors, wasserstein.UNIVARIATE_RELATIVE_DEVIATION * floors)
        )
        notes.append(f"The worst coordinate is {sample.get_label(int(values.argmax()))}.")
    elif method == "exact":
        estimate, subsample_sizes = wasserstein.estimate_exact(x, y, p, max_points, rng)
        sizes = x[..., 0].size, y[..., 0].size
        if subsample_sizes != sizes:
            notes.append(
                "The samples of {:,} and {:,} draws were subsampled to {:,} and {:,}.".format(*sizes, *subsample_sizes)
            )
    else:
        directions = _make_directions(projections, column_count, rng)
        method = "sliced"
        estimate = wasserstein.estimate_sliced(x, y, p, directions)
        notes.append(f"Averaging {len(directions)} directions scales a shift down by about {column_count**0.5:.2g}.")
    name = f"Wasserstein-{float(p):g} distance"
    return Distance(name, float(estimate.value), float(estimate.floor), method == "exact", method, tuple(notes))


def _make_directions(projections: Any, column_count: int, rng: np.random.Generator) -> np.ndarray:
    if not np.ndim(projections):
        _check_count("projections", projections, 1)
        projections = rng.standard_normal((column_count, projections))
    directions = np.asarray(projections, float).T
    if directions.shape[1:] != (column_count,) or not directions.size:
        raise ValueError(f"projections must have shape ({column_count}, directions), got {directions.T.shape}")
    norms = np.linalg.norm(directions, axis=1, keepdims=True)
    if not (np.isfinite(norms).all() and norms.all()):
        raise ValueError("every column of projections must be finite and not zero")
    return directions / norms


def _check_count(name: str, count: Any, minimum: int) -> None:
    if not isinstance(count, Integral) or count < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {count!r}")
