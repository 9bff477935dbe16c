"""The group `run_state`. Its attribute `notes` is JSON, and indexes the arrays that the variable `words` joins."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from mcmc.storage.draw_store import Variable
from mcmc.storage.integrity import compute_checksum
from mcmc.storage.records import RunningStatistics, StoppingRule
from mcmc.storage.schema import FORMAT_VERSION
from mcmc.storage.schema.chains import Arrays, decode_chain_fields, encode_chain_fields
from samplers.kernel.validation import require

RUN_STATE = "run_state"
INITIAL_STATE_FIELDS = {"x": "x", "logp": "logp", "gradient": "gradient", "fingerprint": "fingerprint"}
"""From each stored key to the key in `Run.initial_state`. Only a sampler with user code has a fingerprint."""


class RunConfig(NamedTuple):
    """What cannot change once a run has begun."""

    chain_count: int
    tune: int | None
    thin: int
    seed: int
    backend: str
    with_gradient: bool
    sampler: str
    """From `encode_sampler`."""


class RunState(NamedTuple):
    """The content of the group, apart from the warm-up state. `Run` documents the fields that it shares."""

    config: RunConfig
    rule: StoppingRule
    variables: list[Variable]
    initial_state: Arrays
    chains: Arrays
    running_statistics: RunningStatistics | None
    target_draw_count: int
    pending_iterations: int
    draw_count: int
    last_draw_checksum: int


def encode_run_state(state: RunState) -> xr.Dataset:
    initial_state = state.initial_state
    sections = {
        "origin": {key: initial_state[name] for key, name in INITIAL_STATE_FIELDS.items() if name in initial_state},
        "chains": encode_chain_fields(state.chains),
        "tallies": _encode_statistics(state.running_statistics) if state.running_statistics else {},
    }
    arrays = {(section, key): array for section, content in sections.items() for key, array in content.items()}
    notes = {
        "fixed": _encode_config(state.config),
        "rule": {"draws": state.rule.draws, "target_ess": state.rule.target_ess, "target_mcse": state.rule.target_mcse},
        "variables": [[v.group, v.name, v.dims, v.shape, v.dtype, v.is_derived] for v in state.variables],
        "arrays": [[section, key, array.shape, array.dtype.name] for (section, key), array in arrays.items()],
        "goal": state.target_draw_count,
        "begun": state.pending_iterations,
        "draws": state.draw_count,
        "last_draw": state.last_draw_checksum,
    }
    text = json.dumps(notes)
    words = np.concatenate([array.ravel().view(np.uint64) for array in arrays.values()])
    attrs = {"format_version": FORMAT_VERSION, "notes": text, "checksum": compute_checksum(text, words)}
    return xr.Dataset({"words": ("word", words)}, attrs=attrs)


def read_words(group: xr.Dataset) -> np.ndarray:
    """A copy of the variable `words`, verified against the group's checksum if it has one."""
    words = group["words"].to_numpy().copy()
    if "checksum" in group.attrs:
        require(compute_checksum(group.attrs["notes"], words) == group.attrs["checksum"], "its checksum does not match")
    return words


def split_words(notes: Mapping[str, Any], words: np.ndarray) -> dict[str, Arrays]:
    """Views of `words`, by section and stored key."""
    sections: dict[str, Arrays] = {"origin": {}, "chains": {}, "tallies": {}}
    boundaries = np.cumsum([math.prod(shape) for _, _, shape, _ in notes["arrays"]])[:-1]
    for (section, key, shape, dtype), array_words in zip(notes["arrays"], np.split(words, boundaries), strict=True):
        sections[section][key] = array_words.view(dtype).reshape(shape)
    return sections


def decode_run_state(group: xr.Dataset) -> RunState:
    words = read_words(group)
    notes = json.loads(group.attrs["notes"])
    sections = split_words(notes, words)
    rule = notes["rule"]
    return RunState(
        config=_decode_config(notes["fixed"]),
        rule=StoppingRule(draws=rule["draws"], target_ess=rule["target_ess"], target_mcse=rule["target_mcse"]),
        variables=[_decode_variable(*values) for values in notes["variables"]],
        initial_state={INITIAL_STATE_FIELDS[key]: array for key, array in sections["origin"].items()},
        chains=decode_chain_fields(sections["chains"]),
        running_statistics=_decode_statistics(sections["tallies"]) if sections["tallies"] else None,
        target_draw_count=notes["goal"],
        pending_iterations=notes["begun"],
        draw_count=notes["draws"],
        last_draw_checksum=notes["last_draw"],
    )


def attach_parts(group: xr.Dataset, name: str, parts: Sequence[bytes]) -> xr.Dataset:
    """`group` with a list of byte strings, as the variables `name` and `name`_lengths."""
    if not parts:
        return group
    content = (f"{name}_byte", np.frombuffer(b"".join(parts), np.uint8))
    lengths = (f"{name}_part", np.array([len(part) for part in parts]))
    return group.assign({name: content, f"{name}_lengths": lengths})


def read_attached_parts(group: xr.Dataset, name: str) -> list[bytes]:
    if name not in group and f"{name}_lengths" not in group:
        return []
    content = group[name].to_numpy()
    lengths = group[f"{name}_lengths"].to_numpy()
    require(lengths.sum() == len(content), f"{name} has {len(content)} bytes, expected {lengths.sum()}")
    return [part.tobytes() for part in np.split(content, np.cumsum(lengths)[:-1])]


def _encode_config(config: RunConfig) -> dict[str, Any]:
    return {
        "chains": config.chain_count,
        "tune": config.tune,
        "thin": config.thin,
        "seed": config.seed,
        "route": config.backend,
        "with_gradient": config.with_gradient,
        "sampler": config.sampler,
    }


def _decode_config(stored: Mapping[str, Any]) -> RunConfig:
    return RunConfig(
        chain_count=stored["chains"],
        tune=stored["tune"],
        thin=stored["thin"],
        seed=stored["seed"],
        backend=stored["route"],
        with_gradient=stored["with_gradient"],
        sampler=stored["sampler"],
    )


def _decode_variable(group: str, name: str, dims: list, shape: list, dtype: str, is_derived: bool = False) -> Variable:
    """Early files of format 2 lack the last value."""
    return Variable(group=group, name=name, dims=tuple(dims), shape=tuple(shape), dtype=dtype, is_derived=is_derived)


def _encode_statistics(statistics: RunningStatistics) -> Arrays:
    return {
        "walls": statistics.boundary_status,
        "hidden": statistics.unstored_coordinates,
        "shift": statistics.shift,
        "sums": statistics.sums,
    }


def _decode_statistics(stored: Arrays) -> RunningStatistics:
    return RunningStatistics(
        boundary_status=stored["walls"],
        unstored_coordinates=stored["hidden"],
        shift=stored["shift"],
        sums=stored["sums"],
    )
