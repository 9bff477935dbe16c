"""Validation and conversion of the arguments `model`, `init` and `args`, before any work is done."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from mcmc.backends.initialization import read_init, read_numbers
from mcmc.backends.probes import fill_random_starts
from mcmc.compiler.frontend.tracing import trace_function
from mcmc.compiler.ir.types import ArrayType
from mcmc.model.data import as_arrays, convert_foreign_series, read_args
from mcmc.model.model import Model, make_flat_model
from mcmc.model.transforms import Interval
from mcmc.model.wrappers import Vectorized, WithGradient
from mcmc.utils.validation import check_args

DEFAULT_CHAINS = 16
MAX_SPACING = 1e-4
"""Values near 0 that are spaced more widely than this would visibly discretise a posterior of unit scale."""

logger = logging.getLogger("mcmc")


def _trace_transforms(model: Model) -> None:
    trace_function(lambda x: [model.constrain_flat(x)], [ArrayType((model.dim,))])


def _check_bounds_traceable(model: Model) -> None:
    """Every backend compiles the transforms, so bounds that depend on parameters must trace."""
    for name in [name for name, slot in model.slots.items() if slot.parameter.dependencies]:
        submodel = model.extract_submodel([name])[0]
        try:
            _trace_transforms(submodel)
        except Exception as error:
            submodel.constrain_flat(np.zeros(submodel.dim))  # an error unrelated to tracing is raised as it is
            raise ValueError(
                f"the bounds of {name!r} must be written with NumPy functions that trace: {error}. Or declare wider "
                "bounds, and return -inf outside the true ones"
            ) from error


def _warn_of_coarse_intervals(model: Model) -> None:
    for name, (parameter, _, _) in model.slots.items():
        if not isinstance(parameter, Interval) or parameter.dependencies:
            continue
        spacing = parameter.compute_spacing_at_zero()
        if spacing > MAX_SPACING:
            logger.warning(
                "mcmc: the bounds of %r are so wide that rounding spaces its values near 0 about %.1g apart. "
                "Unless its posterior is much wider than that, use None for an open side, or narrower bounds",
                name,
                spacing,
            )


def _convert_foreign_data(model: Model) -> None:
    """Replace series of other libraries in `model.data` by arrays, which compile, if the density is unaffected."""
    point = fill_random_starts(model, np.full((1, model.dim), np.nan), np.random.default_rng(0))[0]
    is_vectorized = _is_vectorized(model.fn)

    def evaluate_density(x: np.ndarray, data: dict[str, Any]) -> Any:
        values, _, in_support = model.constrain_with_jacobian(np.where(model.is_integer, point, x)[None])
        if not np.all(in_support):
            return -np.inf
        values = values if is_vectorized else {name: value[0] for name, value in values.items()}
        return model.fn(**values, **{name: as_arrays(data[name]) for name in model.get_data_arguments()})

    (model.data,) = convert_foreign_series(evaluate_density, (model.data,), point, model.fn)


def _is_vectorized(fn: Callable[..., Any]) -> bool:
    return isinstance(fn.fn if isinstance(fn, WithGradient) else fn, Vectorized)


def _read_flat_model(fn: Callable[..., Any], init: Any, args: Any) -> tuple[Model, list[dict[str, np.ndarray]]]:
    """Wrap a function of a flat vector in a `Model`, and convert `init` to the form that a `Model` takes."""
    if init is None or isinstance(init, dict):
        raise TypeError("a plain function needs init, a vector or one per chain; or declare parameters in a Model")
    points = read_numbers(init)
    if points.ndim > 2 or not points.size:
        raise ValueError(f"init must have shape (parameters,) or (chains, parameters), got {points.shape}")
    points = np.atleast_2d(points)
    args = read_args(fn, tuple(args), points[:1] if _is_vectorized(fn) else points[0])
    return make_flat_model(fn, points.shape[1:], args), [{"x": point} for point in points]


def read_model(model: Model | Callable[..., Any], init: Any, args: Any, chains: int | None) -> tuple[Model, np.ndarray]:
    """Return `model` as a `Model`, and a row of unconstrained starting values per chain, NaN where `init` has none."""
    check_args(args)
    if any(cls.__module__.startswith("pymc.model") for cls in type(model).__mro__):
        from mcmc.integrations.pymc.model import PymcModel  # PyMC is optional

        model = PymcModel(model)
    if isinstance(model, Model):
        if args:
            raise TypeError("args is for a plain function; a Model takes its data as Model(..., data={...})")
        model = model.copy_for_fit()
        _check_bounds_traceable(model)
        _warn_of_coarse_intervals(model)
        _convert_foreign_data(model)
    elif callable(model):
        model, init = _read_flat_model(model, init, args)
    else:
        raise TypeError(f"model must be a Model, a PyMC model or a log density function, got {type(model).__name__}")
    given = read_init(model, init)
    if len(given) > 1 and chains not in (None, len(given)):
        raise ValueError(f"init has {len(given)} points, but chains is {chains}; give one point or one per chain")
    return model, given if len(given) > 1 else given.repeat(chains or DEFAULT_CHAINS, axis=0)
