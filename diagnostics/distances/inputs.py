"""Read the two arguments of a distance: samples with matching columns, or a sample and a SciPy distribution."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import xarray as xr

from diagnostics.core.draws import SAMPLE_DIMS, Draws, read_trace
from diagnostics.core.sanity_checks import locate_non_finite, run_sanity_checks
from diagnostics.distances.distributions import Distribution, HasQuantiles, UnivariateDistribution

_MIN_DISTRIBUTION_DRAWS = 10_000


class Comparison(NamedTuple):
    """The validated arguments of a distance."""

    sample: Draws
    other: np.ndarray | UnivariateDistribution
    """A distribution, or a second (chain, draw, column) sample with its columns in the order of `sample`."""
    notes: list[str]


def read_comparison(a: Any, b: Any, axes: Sequence[str] | None, rng: np.random.Generator) -> Comparison:
    """Read the arguments `a` and `b` of a distance. A multivariate distribution is replaced by draws from it."""
    notes: list[str] = []
    if isinstance(a, Distribution) and isinstance(b, Distribution):
        raise TypeError("a and b are both distributions; at least one must be a sample")
    if isinstance(a, Distribution):
        return _compare_with_distribution(_read_sample("b", b, axes, notes), a, rng, notes)
    sample = _read_sample("a", a, axes, notes)
    if isinstance(b, Distribution):
        return _compare_with_distribution(sample, b, rng, notes)
    return Comparison(sample, _align_columns(sample, _read_sample("b", b, axes, notes)), notes)


def _compare_with_distribution(
    sample: Draws, distribution: Distribution, rng: np.random.Generator, notes: list[str]
) -> Comparison:
    column_count = sample.values.shape[2]
    if not isinstance(distribution, HasQuantiles):
        count = max(sample.values[..., 0].size, _MIN_DISTRIBUTION_DRAWS)
        values = np.asarray(distribution.rvs(size=count, random_state=rng), float).reshape(1, count, -1)
        if values.shape[2] != column_count or len(sample.layout) > 1:
            raise ValueError(
                f"the distribution needs one variable of size {values.shape[2]}, got {_get_shapes(sample)}"
            )
        notes.append(f"The distribution is represented by {count:,} independent draws.")
        return Comparison(sample, values, notes)
    median = distribution.ppf(0.5)
    if column_count > 1 or np.ndim(median):
        raise ValueError(
            f"a univariate distribution needs scalar parameters and scalar draws, got draws of {_get_shapes(sample)}. "
            "Compare one coordinate at a time, or pass a multivariate distribution"
        )
    if not np.isfinite(median):
        raise ValueError("the distribution's median is NaN or infinite: check its parameters")
    return Comparison(sample, cast(UnivariateDistribution, distribution), notes)


def _read_sample(name: str, trace: Any, axes: Sequence[str] | None, notes: list[str]) -> Draws:
    draws = read_trace(trace, SAMPLE_DIMS if axes is None else axes)
    chain_count, draw_count, column_count = draws.values.shape
    if location := locate_non_finite(draws):
        chain_names, column_names = location
        cause = "NaN" if np.isnan(draws.values).any() else "infinity"
        raise ValueError(f"sample {name} has {cause} in {column_names} ({chain_names.lower()}); draws must be finite")
    if chain_count * draw_count < 2:
        raise ValueError(f"sample {name} has one draw, and a distance needs at least two")
    if axes is None and chain_count > 1 and column_count == len(draws.layout) and not _has_named_axes(trace):
        interpretation = f"{chain_count:,} chains of {draw_count:,} scalar draws"
        advice = f"For {chain_count:,} points in {draw_count:,} dimensions, pass axes=('draw',)"
        if chain_count > draw_count:
            raise ValueError(
                f"sample {name} would be read as {interpretation}. If that is right, pass axes=('chain', 'draw'). "
                f"{advice}; for emcee's order, axes=('draw', 'chain')"
            )
        notes.append(f"Sample {name} was read as {interpretation}. {advice}.")
    notes += [f"In sample {name}: {problem}" for problem in run_sanity_checks(draws).problems]
    return draws


def _has_named_axes(trace: Any) -> bool:
    if isinstance(trace, Draws | xr.DataTree):
        return True
    arrays = trace.values() if isinstance(trace, Mapping) else [trace]
    return all("draw" in getattr(array, "dims", ()) for array in arrays)


def _get_shapes(draws: Draws) -> dict[str, tuple[int, ...]]:
    return {str(name): variable.shape for name, variable in draws.layout.data_vars.items()}


def _align_columns(a: Draws, b: Draws) -> np.ndarray:
    """Reorder the columns of `b` to match `a`: by name, axis and label where both have them, or else by position."""
    mismatch = ValueError(
        f"the samples must have the same variables and shapes, got {_get_shapes(a)} and {_get_shapes(b)}"
    )
    by_name = a.named and b.named
    variables_match = set(a.layout) == set(b.layout) if by_name else len(a.layout) == len(b.layout) == 1
    if not variables_match:
        raise mismatch
    column_indices = b.split_variables(np.arange(b.values.shape[2]))
    order = []
    for name, expected in a.layout.data_vars.items():
        key = name if by_name else next(iter(b.layout))
        actual = b.layout[key].copy(data=column_indices[str(key)])
        shared_dims = [dim for dim in expected.dims if dim in actual.dims]
        if len(shared_dims) == expected.ndim == actual.ndim:
            actual = actual.transpose(*shared_dims)
        if actual.squeeze().shape != expected.squeeze().shape:
            raise mismatch
        for dim in shared_dims:
            both_labelled = dim in expected.indexes and dim in actual.indexes
            if both_labelled and not expected.indexes[dim].equals(actual.indexes[dim]):
                if set(expected.indexes[dim]) != set(actual.indexes[dim]):
                    raise ValueError(f"the samples label the axis {dim} of {name} differently")
                actual = actual.sel({dim: expected[dim].to_numpy()})
        order.append(actual.to_numpy().ravel())
    column_order = np.concatenate(order)
    return b.values if (np.diff(column_order) > 0).all() else b.values.take(column_order, axis=2)
