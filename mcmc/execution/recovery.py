"""No run is lost to an exception: labels are validated before warm-up, and later exceptions carry the draws."""

import xarray as xr

from diagnostics.core.draws import SAMPLE_DIMS
from mcmc.model.model import Model
from mcmc.storage.datatree import make_datatree
from mcmc.storage.draw_store import DrawStore
from mcmc.storage.run import Run


def check_labels(model: Model, store: DrawStore) -> None:
    """Raise if xarray would reject the names, dimensions or coordinates of the result."""
    data_groups = model.make_data_groups()
    if not (data_groups or store.coords or any(variable.is_derived for variable in store.variables)):
        return  # `Model` validates the names and dimensions of its parameters
    try:
        make_datatree(DrawStore(store.chain_count, store.variables, store.coords).to_groups() | data_groups, {})
    except ValueError as error:
        raise ValueError(f"the model's names, dims and coords cannot label a result: {error}") from error


def attach_draws(error: BaseException, run: Run, result: xr.DataTree | None, is_resumable: bool) -> None:
    """Set `error.idata` to `result`, which is built from `run` if it is None."""
    note = "The draws so far are in this exception's attribute idata"
    try:
        result = run.to_datatree() if result is None else result
        note += ", which sample can resume." if is_resumable else "."
    except Exception as result_error:
        result = _build_unlabelled_result(run.store)
        note += f", without coordinates or the state to resume from, as building the result raised {result_error!r}."
    error.idata = result  # type: ignore[attr-defined]
    error.add_note(note)


def _build_unlabelled_result(store: DrawStore) -> xr.DataTree:
    groups: dict[str, xr.Dataset] = {}
    for variable, array in zip(store.variables, store.get_chunk(slice(0, store.length)), strict=True):
        name = variable.name.replace("/", "_")  # DataTree's path separator
        dims = (*SAMPLE_DIMS, *(f"{name}_dim_{axis}" for axis in range(len(variable.shape))))
        groups.setdefault(variable.group, xr.Dataset())[name] = dims, array.swapaxes(0, 1)
    return xr.DataTree.from_dict(groups)
