"""`derive`: quantities computed from each draw, added to a result."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from diagnostics.core.draws import SAMPLE_DIMS, get_group
from mcmc.api.derive_axes import resolve_dims, resolve_labels
from mcmc.api.derive_function import make_draw_function, may_be_random
from mcmc.backends.draw_evaluation import MIN_COMPILED_DRAW_COUNT, Arrays, evaluate_at_draws
from mcmc.model.data import as_arrays
from mcmc.model.parameters import DimsLike
from mcmc.storage.datatree import replace_groups
from mcmc.utils.names import check_name
from mcmc.utils.validation import check_args, check_choice, check_count

GROUPS = ("posterior", "log_likelihood", "posterior_predictive", "predictions", "log_prior")
PER_OBSERVATION_GROUPS = ("log_likelihood", "posterior_predictive")
PER_PARAMETER_GROUPS = ("posterior", "log_prior")
OBSERVED_GROUP = "observed_data"
_SPAWN_KEY = (2,)
"""Separates the stream of `rng` from those of `sample` and `convergence` with the same seed."""


def derive(
    idata: xr.DataTree,
    fn: Callable[..., Any],
    *,
    group: str = "posterior",
    name: str | None = None,
    data: Mapping[str, Any] | None = None,
    args: tuple = (),
    observed: ArrayLike | Mapping[str, ArrayLike] | None = None,
    dims: DimsLike | Mapping[str, DimsLike] = None,
    coords: Mapping[str, ArrayLike] | None = None,
    seed: int | None = None,
) -> xr.DataTree:
    """Evaluate a function at every draw, and return the result with its values added.

    Parameters
    ----------
    idata
        An ArviZ result. It is not modified.
    fn
        A function of one draw. It takes, by name, any of the posterior's variables and of `data`, and `rng` if it
        needs a NumPy `Generator`. It returns a number, an array, or a dict of them by name.
    group
        Where the values go: "posterior"; "log_likelihood", with one value for each observation;
        "posterior_predictive"; "predictions", for new data; or "log_prior", for ArviZ's prior sensitivity checks.
    name
        The name of a single value. In "posterior" and "log_prior" it is by default that of `fn`, or "derived" for a
        lambda. In the other groups it is that of the observed variable, or "y".
    data
        As for `Model`. It may hold more than `fn` takes.
    args
        For the draws of a flat function, `fn` is called as ``fn(x, *args)``.
    observed
        The observations, as an array or a dict of arrays, for the group `observed_data`.
    dims
        Names for the values' axes, or a dict of them by variable.
    coords
        Labels for those axes. One that the result already has keeps its labels.
    seed
        The same seed gives the same `rng`. Without one, a seed is drawn and stored in each variable's `attrs["seed"]`.

    Returns
    -------
    xarray.DataTree
        With all the groups of `idata`, whose arrays it shares.
    """
    check_choice("group", group, GROUPS)
    check_count("seed", seed, minimum=0)
    check_args(args)
    posterior = get_group(idata, "posterior")
    if posterior is None:
        raise TypeError(f"derive takes a whole ArviZ result, with a posterior group; got {type(idata).__name__}")
    if not callable(fn):
        raise TypeError(f"fn must be a function of one draw, got {type(fn).__name__}")
    if not isinstance(data, Mapping | None):
        raise TypeError(f"data must be a dict by name, got {type(data).__name__}")
    groups = {key: get_group(idata, key) or xr.Dataset() for key in (*GROUPS, OBSERVED_GROUP)}
    existing_observations = groups[OBSERVED_GROUP]
    if name is None:
        name = _get_default_name(fn, group, list(observed if isinstance(observed, Mapping) else existing_observations))
    seed_sequence = np.random.SeedSequence(None if seed is None else int(seed), spawn_key=_SPAWN_KEY)
    rng = np.random.default_rng(seed_sequence)
    function, takes_rng = make_draw_function(posterior, fn, name, data or {}, tuple(args), rng)

    first_outputs = function.evaluate_draw(0)
    _check_outputs(first_outputs, group, groups[group], posterior)
    observations = _read_observations(observed, first_outputs, existing_observations)
    if group in PER_OBSERVATION_GROUPS and observations and not observations.keys() & first_outputs.keys():
        raise ValueError(
            f"observed names {sorted(observations)}, but ArviZ looks for the names that fn gave: {list(first_outputs)}"
        )
    related = [groups[key] for key in _list_related_groups(group)]
    variable_dims = resolve_dims(observations | first_outputs, dims, [] if group == "posterior" else related)
    named_values = [*first_outputs.items(), *observations.items()]
    labels = resolve_labels(variable_dims, named_values, coords or {}, [*related, posterior])
    for key in variable_dims:
        check_name(key, "variable")
    for dim in labels:
        check_name(dim, "dimension")
    if conflicts := (first_outputs.keys() | groups[group].data_vars.keys()) & (labels.keys() | {*SAMPLE_DIMS}):
        raise ValueError(f"the name {conflicts.pop()!r} would be both a variable and an axis; choose another")

    is_random = takes_rng or may_be_random(fn, {"data": data, "args": args})
    allow_compilation = not is_random and function.draw_count >= MIN_COMPILED_DRAW_COUNT
    outputs = evaluate_at_draws(function, first_outputs, allow_compilation)
    sample_sizes = {dim: posterior.sizes[dim] for dim in SAMPLE_DIMS if dim in posterior.dims}
    attrs = {"seed": str(seed_sequence.entropy)} if takes_rng else {}
    variables = {}
    for key, output in outputs.items():
        values = output.reshape(*sample_sizes.values(), *output.shape[1:])
        variables[key] = xr.Variable((*sample_sizes, *variable_dims[key]), values, attrs)
    sample_coords = {dim: posterior[dim].variable for dim in SAMPLE_DIMS if dim in posterior.coords}
    updated_groups = {group: _add_variables(groups[group], variables, labels).assign_coords(sample_coords)}
    new_observations = {
        key: xr.Variable(variable_dims[key], array.copy())
        for key, array in observations.items()
        if key not in existing_observations
    }
    if new_observations:
        updated_groups[OBSERVED_GROUP] = _add_variables(existing_observations, new_observations, labels)
    return replace_groups(idata, updated_groups)


def _get_default_name(fn: Callable[..., Any], group: str, observed_names: list[Any]) -> str:
    if group not in PER_PARAMETER_GROUPS:
        return observed_names[0] if len(observed_names) == 1 else "y"
    name = getattr(fn, "__name__", "")
    return name if name.isidentifier() else "derived"


def _list_related_groups(group: str) -> list[str]:
    """Return the groups whose dimensions and labels the variables of `group` share."""
    if group == "log_prior":
        return [group, "posterior"]
    if group == "predictions":
        return [group]
    return [group, OBSERVED_GROUP, *PER_OBSERVATION_GROUPS]


def _check_outputs(outputs: Arrays, group: str, existing: xr.Dataset, posterior: xr.Dataset) -> None:
    if not outputs or not all(isinstance(key, str) for key in outputs):
        raise TypeError(f"a dict from fn must have names as its keys, got {list(outputs)}")
    for key in outputs:
        if key in existing.variables:
            raise ValueError(f"{group} already has {key!r}; choose another name, or start from the result without it")
    if group == "log_likelihood" and not any(value.ndim for value in outputs.values()) and len(outputs) == 1:
        raise ValueError("a log likelihood needs one value for each observation, but fn returned one; do not sum them")
    if existing and not all(np.array_equal(existing.get(dim, ()), posterior.get(dim, ())) for dim in SAMPLE_DIMS):
        raise ValueError(f"{group} holds other draws than the posterior does; select draws from the whole result")


def _read_observations(observed: Any, outputs: Arrays, existing: xr.Dataset) -> Arrays:
    if observed is not None and not isinstance(observed, Mapping):
        if len(outputs) > 1:
            raise TypeError(f"fn returns {list(outputs)}, so observed must be a dict by name")
        observed = dict.fromkeys(outputs, observed)
    arrays = {key: np.asarray(as_arrays(value)) for key, value in (observed or {}).items()}
    for key, array in arrays.items():
        if key in existing and not existing[key].variable.equals(xr.Variable(existing[key].dims[: array.ndim], array)):
            raise ValueError(f"{OBSERVED_GROUP} already has {key!r}, with other values")
    return arrays


def _add_variables(group: xr.Dataset, variables: Mapping[str, xr.Variable], labels: Mapping[str, Any]) -> xr.Dataset:
    dims = {dim for variable in variables.values() for dim in variable.dims}
    new_coords = {dim: dim_labels for dim, dim_labels in labels.items() if dim in dims and dim not in group.coords}
    return group.assign(variables).assign_coords(new_coords)
