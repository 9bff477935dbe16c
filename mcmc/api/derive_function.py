"""Binding of the arguments of `derive`'s `fn` to the posterior's variables, the data and a random generator."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from diagnostics.core.draw_functions import get_signature
from diagnostics.core.draws import SAMPLE_DIMS
from mcmc.backends.draw_evaluation import Arrays, DrawFunction
from mcmc.backends.numba.recompilation import recompile_stale_functions
from mcmc.compiler.frontend.tracing import make_traceable
from mcmc.model.data import as_arrays, read_args
from mcmc.model.missing_data import ReachableValues
from mcmc.utils.random_sources import is_random_source


class _ArgumentSources(NamedTuple):
    is_flat: bool
    """Whether `fn` is called as `fn(x, *args)`, before any keywords."""
    variable_names: list[str]
    data_names: list[str]
    takes_rng: bool


def make_draw_function(
    posterior: xr.Dataset,
    fn: Callable[..., Any],
    name: str,
    data: Mapping[str, Any],
    args: tuple,
    rng: np.random.Generator,
) -> tuple[DrawFunction, bool]:
    """Return `fn` bound to its inputs, and whether it takes `rng`. `name` is for a result that is not a dict."""
    batch_shape = posterior.sizes.get("chain", 1), posterior.sizes.get("draw", 1)
    if not all(batch_shape) or not {*SAMPLE_DIMS} & {*posterior.dims}:
        raise ValueError("the posterior has no draws along axes named 'chain' or 'draw'")
    recompile_stale_functions([fn, *args, *data.values()])
    sources = _match_arguments(fn, [str(key) for key in posterior.data_vars], data, args)
    constants = {key: as_arrays(data[key]) for key in sources.data_names}
    sample_sizes = dict(zip(SAMPLE_DIMS, batch_shape, strict=True))
    inputs = {
        key: posterior[key].variable.set_dims(sample_sizes | dict(posterior[key].sizes)).to_numpy()
        for key in (["x", *sources.variable_names] if sources.is_flat else sources.variable_names)
    }

    def call_function(draw: dict[str, Any], args: tuple, rng: np.random.Generator | None) -> Mapping[str, Any]:
        positional = (draw["x"], *args) if sources.is_flat else ()
        keywords = {key: draw[key] for key in sources.variable_names} | constants
        if sources.takes_rng:
            keywords["rng"] = rng
        result = make_traceable(fn)(*positional, **keywords)
        if isinstance(result, tuple):
            raise TypeError("fn returned a tuple; return a dict of values by name, or one array")
        return result if isinstance(result, Mapping) else {name: result}

    def call_at_first_draw(x: np.ndarray, *args: Any) -> np.ndarray:
        draw = {key: array[0, 0].copy() for key, array in inputs.items()} | {"x": x}
        results = call_function(draw, args, np.random.default_rng(0))
        return np.concatenate([np.ravel(value) for value in results.values()])

    converted_args = read_args(call_at_first_draw, args, inputs["x"][0, 0]) if args else ()
    call_bound = partial(call_function, args=converted_args, rng=rng if sources.takes_rng else None)

    def call_reference(draw: Arrays) -> Arrays:
        return {key: _read_output(key, value) for key, value in call_bound(draw).items()}

    def describe_draw(index: int) -> str:
        indices = zip(SAMPLE_DIMS, np.unravel_index(index, batch_shape), strict=True)
        return ", ".join(f"{dim} {np.ravel(posterior[dim])[i]}" for dim, i in indices if dim in posterior.dims)

    return DrawFunction(call_bound, call_reference, inputs, batch_shape, describe_draw), sources.takes_rng


def _match_arguments(
    fn: Callable[..., Any], variables: list[str], data: Mapping[str, Any], args: tuple
) -> _ArgumentSources:
    """Decide from its signature which of the posterior's `variables`, and which `data`, `fn` receives."""
    parameters = list(get_signature(fn).parameters.values())
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    is_flat = bool(args) or (variables == ["x"] and bool(named) and named[0].name not in ("x", "rng", *data))
    if is_flat and "x" not in variables:
        raise TypeError("args is for the draws of a flat function; give other data by name, as data={...}")
    positional_count = 1 + len(args) if is_flat else 0
    keyword_parameters = {parameter.name: parameter for parameter in named[positional_count:]}
    keywords = list(keyword_parameters)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        keywords = list(dict.fromkeys([*keywords, *([] if is_flat else variables), *data]))
    data_names = [key for key in keywords if key in data]
    if ambiguous := [key for key in data_names if key in variables and not is_flat]:
        raise ValueError(f"{ambiguous[0]!r} is both a variable of the posterior and data")
    variable_names = [key for key in keywords if key in variables and key not in data]
    takes_rng = "rng" in keyword_parameters and "rng" not in (*variables, *data)
    for key, parameter in keyword_parameters.items():
        if parameter.default is parameter.empty and key not in (*variables, *data, "rng"):
            raise TypeError(f"fn takes {key!r}, but the variables are {variables} and the data are {list(data)}")
    return _ArgumentSources(is_flat, variable_names, data_names, takes_rng)


def _read_output(name: str, value: Any) -> np.ndarray:
    array = np.asarray(value.astype(float).filled(np.nan) if np.ma.is_masked(value) else value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"fn must return real numbers, or a dict of them; for {name!r} it gave {value!r}")
    return array


def may_be_random(fn: Callable[..., Any], data: Mapping[str, Any]) -> bool:
    """Whether `fn` has its own random numbers. Tracing would freeze them, and the comparison may miss a rare event."""
    reachable = ReachableValues(fn, data)
    return bool(reachable.used_names & {"random", "rvs"}) or any(
        is_random_source(value) for _, value in reachable.values
    )
