"""Converting what earlier releases stored. Only `mcmc.execution.format_1` also knows an earlier format."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

import numpy as np
import xarray as xr

from mcmc.backends.reference import ReferenceDensity
from mcmc.storage.database import PartKey
from mcmc.storage.integrity import compute_checksum, report_damage
from mcmc.storage.schema import FORMAT_VERSION
from mcmc.storage.schema.run_state import RUN_STATE, attach_parts, read_attached_parts, read_words, split_words
from mcmc.storage.serialization import unpack
from samplers.kernel.validation import require

OBSOLETE_PARTS = ("fill", "path")
"""In a checkpoint of format 2, the final state and the draws of each window of warm-up. The next save deletes them."""


def _replace_journal(group: xr.Dataset) -> xr.Dataset:
    """Format 2 stored warm-up as a log to replay. Instead, it restarts from the chains' last state in that log."""
    with report_damage(f"the {RUN_STATE!r} group is damaged"):
        parts = read_attached_parts(group, "journal")
        if not parts:
            return group
        words = read_words(group)
        chains = split_words(json.loads(group.attrs["notes"]), words)["chains"]
        for part in parts[::2]:  # the others are draws
            (_, is_main, _, _), (chain_words, _, _) = unpack(part)
            if is_main:
                _copy_chain_words(chain_words, chains)
    group = group.drop_vars(["journal", "journal_lengths"]).assign(words=("word", words))
    return group.assign_attrs(checksum=compute_checksum(group.attrs["notes"], words))


def _copy_chain_words(chain_words: np.ndarray, chains: Mapping[str, np.ndarray]) -> None:
    """A chain's record in format 2 begins with these four fields."""
    rows = chain_words.reshape(len(chains["x"]), -1)
    offset = 0
    for key in ("x", "gradient", "logp", "stream"):
        field_words = chains[key].view(np.uint64).reshape(len(rows), -1)
        field_words[:] = rows[:, offset : offset + field_words.shape[1]]
        offset += field_words.shape[1]


MIGRATIONS: dict[int, Callable[[xr.Dataset], xr.Dataset]] = {
    1: lambda group: group,  # format 2 added `run_state`, and left `sampler_state` as it was
    2: _replace_journal,
}
"""For each earlier format, the conversion of a state group to the next. It must update any checksum that it affects."""


def migrate_group(group: xr.Dataset) -> xr.Dataset:
    """Convert `sampler_state` or `run_state` from any earlier format to `FORMAT_VERSION`."""
    version = group.attrs.get("format_version")
    if not isinstance(version, int | np.integer) or version < 1:
        raise ValueError(f"this result is damaged: its format_version is {version!r}")
    if version > FORMAT_VERSION:
        raise ValueError(f"this result has format {version}; upgrade mcmc to read it")
    for source_version in range(version, FORMAT_VERSION):
        group = MIGRATIONS[source_version](group).assign_attrs(format_version=source_version + 1)
    return group


def attach_obsolete_parts(
    group: xr.Dataset, keys: Sequence[PartKey], read_part: Callable[[PartKey], bytes]
) -> xr.Dataset:
    """A checkpoint's `run_state` with what `migrate_group` needs from its `OBSOLETE_PARTS`, as a result has it."""
    state_keys = [key for key in keys if key[0] == "fill"]
    window_count = len({number for name, number, _ in keys if name in OBSOLETE_PARTS})
    require([number for _, number, _ in state_keys] == list(range(window_count)), "a window of warm-up is missing")
    for key in keys:
        if key[0] == "path":
            unpack(read_part(key))  # these draws are not needed, but a damaged file must not be saved on
    return attach_parts(group, "journal", [part for key in state_keys for part in (read_part(key), b"")])


def clear_recorded_faults(
    chains: Mapping[str, np.ndarray], density: ReferenceDensity, raise_error: Callable[[np.ndarray], NoReturn]
) -> None:
    """Runs of format 2 may have rejected a log density of +inf. That was right if the point now has zero density.

    `chains` has the fields of (chain, level) states. This migration needs the model, so it runs on resuming.
    """
    for index in np.flatnonzero(chains["nonfinite_logp"][:, 0] == np.inf):
        point = chains["nonfinite_x"][index, 0]
        logp = density(point[None])[0]
        if logp == np.inf:
            raise_error(point)
        if logp != -np.inf:
            raise ValueError(
                f"this is not the model that made the draws: they were kept from {density.model.format_point(point)}, "
                f"where the log density is now {logp}"
            )
        chains["nonfinite_logp"][index] = chains["nonfinite_count"][index] = 0
