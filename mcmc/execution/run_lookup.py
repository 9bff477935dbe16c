"""Finding and reading the run that the options `resume` and `checkpoint` name."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from diagnostics.core.draws import SAMPLE_DIMS, get_group
from mcmc.execution.format_1 import add_run_state
from mcmc.execution.options import SampleOptions
from mcmc.storage.checkpoint import Checkpoint, open_checkpoint, resolve_path
from mcmc.storage.database import has_parts_table
from mcmc.storage.draw_store import POSTERIOR, SAMPLE_STATS
from mcmc.storage.integrity import report_damage
from mcmc.storage.run import WARMUP_GROUPS, Run, SavedRun
from mcmc.storage.schema.run_state import RUN_STATE


def find_run(options: SampleOptions, stack: ExitStack) -> tuple[Run | None, Checkpoint | None]:
    """The run to resume, if any, and the checkpoint to save in, which `stack` will release."""
    resume = options.resume
    path = None if options.checkpoint is None else resolve_path("checkpoint", options.checkpoint)
    if resume is True and path is None:
        raise ValueError("resume=True continues from checkpoint=, which was not given")
    if isinstance(resume, str | os.PathLike):
        resume = resolve_path("resume", resume)
        if not resume.exists():
            raise ValueError(
                f"there is nothing to resume at {resume}; to start or resume, pass checkpoint=path and resume=True"
            )
        if path is None and has_parts_table(resume):
            path = resume
    checkpoint = stack.enter_context(Checkpoint(path)) if path else None
    has_file = checkpoint is not None and checkpoint.has_file
    if resume is None or resume is False:
        if has_file:
            raise ValueError(f"{path} already exists. Add resume=True to continue from it, or remove it to start again")
        return None, checkpoint
    if checkpoint and has_file:
        return _load_latest_run(resume, options, checkpoint), checkpoint
    if resume is True:
        return None, checkpoint
    with ExitStack() as files:
        return _open_run(resume, options, files).load_draws(), checkpoint


def _load_latest_run(resume: Any, options: SampleOptions, checkpoint: Checkpoint) -> Run:
    """The run in the file of `checkpoint`, or the one in `resume` if that is further along."""
    with ExitStack() as files:
        saved = files.enter_context(open_checkpoint(checkpoint.path))
        is_same_file = resume is True or (isinstance(resume, Path) and resume == checkpoint.path)
        other = saved if is_same_file else _open_run(resume, options, files)
        if not saved.is_same_run(other):
            raise ValueError(f"{checkpoint.path} holds another run; remove it, or give checkpoint= another path")
        if other.progress > saved.progress:
            checkpoint.adopt_file(None)
            return other.load_draws()
        run = saved.load_draws()
        checkpoint.adopt_file(run)
        return run


def _open_run(resume: Any, options: SampleOptions, files: ExitStack) -> SavedRun:
    if isinstance(resume, Path):
        if has_parts_table(resume):
            return files.enter_context(open_checkpoint(resume))
        with report_damage(f"{resume} is neither a checkpoint nor a result saved by to_netcdf, or it is damaged"):
            resume = files.enter_context(xr.open_datatree(resume, cache=False))
    return read_result(add_run_state(select_groups(resume), options))


def select_groups(result: Any) -> dict[str, xr.Dataset]:
    """The groups of `result` that a run writes."""
    names = (POSTERIOR, SAMPLE_STATS, RUN_STATE, *WARMUP_GROUPS)
    groups = {name: group for name in names if (group := get_group(result, name))}
    if POSTERIOR not in groups:
        raise TypeError(f"resume takes a result of sample, the path of a file, or True; got {type(result).__name__}")
    return groups


def read_result(groups: Mapping[str, xr.Dataset]) -> SavedRun:
    if RUN_STATE not in groups:
        raise ValueError(f"this result cannot be resumed, as it has no {RUN_STATE!r} group")
    warmup_groups = {name: groups[name] for name in WARMUP_GROUPS if name in groups}
    saved = SavedRun.from_groups(groups[RUN_STATE], groups[POSTERIOR], warmup_groups)
    store = saved.run.store
    arrays = []
    for variable in store.variables:
        if variable.name not in groups.get(variable.group, ()):
            raise ValueError(f"this result cannot be resumed, as {variable.name!r} is gone from its {variable.group}")
        array = groups[variable.group][variable.name]
        shape = (store.chain_count, saved.draw_count, *variable.shape)
        is_whole = dict(array.sizes) == dict(zip(SAMPLE_DIMS + variable.dims, shape, strict=True))
        if not is_whole or not all(np.array_equal(array[dim], np.arange(array.sizes[dim])) for dim in SAMPLE_DIMS):
            raise ValueError(
                f"this result has been sliced or reordered: the run made {store.chain_count} chains of "
                f"{saved.draw_count} draws. Resume it as sample returned it, and slice afterwards"
            )
        arrays.append((array.variable, ("draw", "chain", *variable.dims)))

    def read_chunks() -> Iterator[list[np.ndarray]]:
        with report_damage("the stored draws are damaged"):
            for span in store.iter_spans(0, saved.draw_count):
                yield [array.isel(draw=span).load().transpose(*order).to_numpy() for array, order in arrays]

    return saved._replace(chunks=read_chunks())
