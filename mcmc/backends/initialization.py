"""The starting points of the chains: the user's `init`, with random values for whatever it omits."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mcmc.backends.nonfinite_gradients import MIN_RELIABLE_LOGP
from mcmc.backends.plateaus import find_plateau_starts
from mcmc.backends.probes import REDRAW_COUNT, START_RADII, fill_random_starts
from mcmc.backends.reference import FATAL_ERRORS, ReferenceDensity
from mcmc.backends.rejections import RejectionLog
from mcmc.model.missing_data import describe_degenerate_values, describe_missing_values
from mcmc.model.model import Model
from samplers.kernel.layout import MIN_PENALTY
from samplers.kernel.target import Target
from samplers.simd.vector import LANES

MAX_HALVINGS = 6
"""A random start below `MIN_RELIABLE_LOGP` is halved up to this many times, while that improves its log density."""


class _Starts(NamedTuple):
    x: np.ndarray
    logp: np.ndarray
    gradient: np.ndarray

    @property
    def is_usable(self) -> np.ndarray:
        return np.isfinite(self.logp) & np.isfinite(self.gradient).all(axis=1)

    def copy_rows(self, rows: Any, source: _Starts, source_rows: Any) -> None:
        for array, source_array in zip(self, source, strict=True):
            array[rows] = source_array[source_rows]


type _Evaluator = Callable[[np.ndarray], _Starts]


def read_init(model: Model, init: Any) -> np.ndarray:
    """Convert `init` to unconstrained rows, one in all or one per chain, with NaN where it gives no value."""
    points = [init or {}] if init is None or isinstance(init, Mapping) else init
    if not isinstance(points, Sequence) or not points or not all(isinstance(point, Mapping) for point in points):
        raise TypeError(f"init for a Model is a dict of values by name, or a list with one per chain; got {init!r}")
    return np.array([_read_point(model, point) for point in points])


def read_numbers(value: Any) -> np.ndarray:
    try:
        return np.asarray(value, float)
    except TypeError, ValueError:
        raise ValueError(f"init must hold numbers, in rows of equal length; got {value!r}") from None


def _read_point(model: Model, point: Mapping[str, Any]) -> np.ndarray:
    if unknown := point.keys() - model.params.keys():
        raise ValueError(f"init names {sorted(unknown)}, but the parameters are {list(model.params)}")
    constrained = np.full(model.column_count, np.nan)
    slots = {name: slot for name, slot in model.slots.items() if name in point}
    for name, (parameter, _, columns) in slots.items():
        value = read_numbers(point[name])
        if value.shape not in ((), parameter.shape):
            raise ValueError(f"init gives {name!r} shape {value.shape}, but it is declared {parameter.shape}")
        if missing := [dependency for dependency in parameter.dependencies if dependency not in point]:
            raise ValueError(f"init gives {name!r}, whose bounds depend on {missing[0]!r}; give that too")
        constrained[columns] = value.ravel()
    x = model.unconstrain_flat(constrained)
    for name, (parameter, coordinates, _) in slots.items():
        if not np.isfinite(x[coordinates]).all():
            raise ValueError(f"init gives {name}={read_numbers(point[name])}, which is not {parameter.requirement}")
    return x


def find_starts(
    density: ReferenceDensity, target: Target, given: np.ndarray, rng: np.random.Generator, rejections: RejectionLog
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return points with a finite log density, that log density, and its gradient with 0 for non-finite components.

    Only the NaN entries of `given` are redrawn: while the function raises, or the density or gradient is not finite,
    or they are on a constant penalty. A complete row is replaced only if `target` treats its penalty as zero density.
    Exceptions go to `rejections`, which raises those that are programming errors.
    """
    model = density.model
    evaluate_starts = partial(_evaluate_starts, density, target, rejections)
    is_random = np.isnan(given).any(axis=1)
    starts = evaluate_starts(fill_random_starts(model, given, rng))
    for radius in START_RADII[1:]:
        rows = np.flatnonzero(is_random & ~starts.is_usable)
        if not len(rows):
            break
        candidates = evaluate_starts(fill_random_starts(model, given[rows], rng, radius))
        is_better = candidates.is_usable | ~np.isfinite(starts.logp[rows])
        starts.copy_rows(rows[is_better], candidates, is_better)
    _redraw_plateau_starts(model, evaluate_starts, given, starts, rng)
    _replace_penalized_starts(model, evaluate_starts, ~is_random, starts, rng)
    is_valid = np.isfinite(starts.logp)
    for _ in range(MAX_HALVINGS):
        rows = np.flatnonzero(is_valid & is_random & (starts.logp < MIN_RELIABLE_LOGP))
        if not len(rows):
            break
        x = starts.x[rows]
        candidates = evaluate_starts(np.where(np.isnan(given[rows]) & ~model.is_integer, x / 2, x))
        is_better = candidates.is_usable & (candidates.logp > starts.logp[rows] / 2)
        starts.copy_rows(rows[is_better], candidates, is_better)
    for chain in np.flatnonzero(~is_valid):
        donors = _find_donors(given, chain, is_valid)
        if is_random[chain] and len(donors):  # the support is small, but another chain has found it
            starts.copy_rows(chain, starts, donors[chain % len(donors)])
            continue
        x = starts.x[chain]
        logp = starts.logp[chain]
        target(x[None])  # raises the exception that `_evaluate_starts` suppressed, if any
        if logp != -np.inf:
            density(x[None])  # traced code returns a value where the user's function raises
        advice = _advise_on_start(model, evaluate_starts, x, logp, bool(is_valid.any()), is_random[chain])
        cause = _describe_invalid_start(model, x, logp)
        raise ValueError(f"chain {chain} cannot start at {model.format_point(x)}: {cause}{advice}")
    return starts.x, starts.logp, np.where(np.isfinite(starts.gradient), starts.gradient, 0.0)


def _find_donors(given: np.ndarray, chain: np.integer, is_candidate: np.ndarray) -> np.ndarray:
    """Return the candidate chains whose starts agree with all that `given` fixes for `chain`."""
    return np.flatnonzero(is_candidate & np.all((given == given[chain]) | np.isnan(given[chain]), axis=1))


def _redraw_plateau_starts(
    model: Model, evaluate_starts: _Evaluator, given: np.ndarray, starts: _Starts, rng: np.random.Generator
) -> None:
    """Replace the random `starts` that share a constant penalty by points far above it, if any are found."""
    rows = np.flatnonzero(np.isnan(given).any(axis=1) & find_plateau_starts(model, starts.x, starts.logp))
    min_logp = starts.logp + MIN_PENALTY
    for radius in START_RADII[1:]:
        if not len(rows):
            return
        candidates = evaluate_starts(fill_random_starts(model, given[rows], rng, radius))
        is_better = candidates.is_usable & (candidates.logp > min_logp[rows])
        starts.copy_rows(rows[is_better], candidates, is_better)
        rows = rows[~is_better]
    for chain in rows:
        donors = _find_donors(given, chain, starts.is_usable & (starts.logp > min_logp[chain]))
        if len(donors):
            starts.copy_rows(chain, starts, donors[chain % len(donors)])


def _replace_penalized_starts(
    model: Model, evaluate_starts: _Evaluator, is_given: np.ndarray, starts: _Starts, rng: np.random.Generator
) -> None:
    """Move the given `starts` at which the target is -inf only because the user's function returns a huge penalty.

    They take the starts of other chains or, if none is valid, random points nearby.
    """
    rows = np.flatnonzero(is_given & (starts.logp == -np.inf))
    if not len(rows):
        return
    rows = rows[np.isfinite(_evaluate_reference(model, starts.x[rows]))]
    if not len(rows):
        return
    candidates = starts
    for radius in START_RADII:
        donors = np.flatnonzero(np.isfinite(candidates.logp))
        if len(donors):
            starts.copy_rows(rows, candidates, np.resize(donors, len(rows)))
            return
        x = starts.x[rows]
        shifts = rng.uniform(-radius, radius, x.shape) * np.maximum(np.abs(x), 1) * ~model.is_integer
        candidates = evaluate_starts(x + shifts)


def _evaluate_reference(model: Model, x: np.ndarray) -> np.ndarray:
    density = ReferenceDensity(model)
    with density.suppress_exceptions():
        return density(x)


def _evaluate_starts(density: ReferenceDensity, target: Target, rejections: RejectionLog, x: np.ndarray) -> _Starts:
    """Evaluate `target`, with NaN for each row of `x` at which it raises. If all rows are equal, one is evaluated."""
    if len(x) > 1 and np.all(x == x[0]):
        _, logp, gradient = _evaluate_starts(density, target, rejections, x[:1])
        return _Starts(x, logp.repeat(len(x)), gradient.repeat(len(x), axis=0))
    try:
        starts = _Starts(x, *target(x))
    except Exception as error:
        if len(x) == 1:
            rejections.add_exception(error, x[0])
            return _Starts(x, np.full(1, np.nan), np.zeros(x.shape))
        if isinstance(error, FATAL_ERRORS):
            raise
    else:
        for point in x[starts.logp == np.inf]:
            rejections.add_point(point)
        rejections.inspect_points(density, target)
        return starts
    rows = [_evaluate_starts(density, target, rejections, point[None]) for point in x]
    return _Starts(*map(np.concatenate, zip(*rows, strict=True)))


def _advise_on_start(
    model: Model, evaluate_starts: _Evaluator, x: np.ndarray, logp: float, has_valid_chain: bool, is_random: bool
) -> str:
    """Return the end of the error message for the invalid start `x`."""
    if (not has_valid_chain or logp != -np.inf) and (missing := describe_missing_values(model.fn, model.data)):
        return f". The likely cause: {missing}"
    if not has_valid_chain and (is_random or not _has_finite_random_point(model, evaluate_starts)):
        include_zeros = logp != -np.inf or _has_division_by_zero(model, x)
        degenerate = model.describe_invalid_terms(x) or describe_degenerate_values(model.fn, model.data, include_zeros)
        if degenerate:
            return f". The likely cause: {degenerate}. If the data are correct, pass an init inside the support"
    return f", as at over {REDRAW_COUNT} other random starts; give a valid point as init" if is_random else ""


def _has_finite_random_point(model: Model, evaluate_starts: _Evaluator) -> bool:
    points = fill_random_starts(model, np.full((LANES, model.dim), np.nan), np.random.default_rng(0))
    return bool(np.isfinite(evaluate_starts(points).logp).any())


def _has_division_by_zero(model: Model, x: np.ndarray) -> bool:
    """Whether the user's function signals a division by zero at `x`, which includes `log(0)`."""
    signals: list[str] = []
    values, _, in_support = model.constrain_with_jacobian(x)
    if in_support:
        with suppress(Exception), np.errstate(all="ignore", divide="call", call=lambda kind, _: signals.append(kind)):
            model.bind_data()(values)
    return bool(signals)


def _describe_invalid_start(model: Model, x: np.ndarray, logp: float) -> str:
    if logp != -np.inf:
        return f"the log density is {'NaN' if np.isnan(logp) else '+inf'} there"
    for name, slot in model.slots.items():
        submodel, coordinates = model.extract_submodel([name])
        if slot.parameter.dependencies and not submodel.constrain_with_jacobian(x[coordinates]).in_support:
            return f"the bounds of {name!r} define an empty interval there"
    penalty = _evaluate_reference(model, x[None])[0]
    if np.isfinite(penalty):
        return f"the density is zero there (its log is {penalty:.3g}, a penalty that counts as -inf)"
    return "the density is zero there (its log is -inf)"
