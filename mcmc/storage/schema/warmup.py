"""The stored form of a `WarmupState`: a list of byte strings, each from `pack`, whose zip format has checksums.

The first holds the snapshot. If a window is in progress, the next hold consecutive ranges of its draws, and the last
holds its chains. A checkpoint therefore writes the snapshot once per window, and each draw once.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mcmc.storage.schema.chains import decode_chain_fields, encode_chain_fields, join_fields, split_fields
from mcmc.storage.serialization import pack, unpack
from samplers.kernel.draw_buffer import DrawBuffer
from samplers.kernel.layout import make_chain_dtype
from samplers.kernel.validation import require
from samplers.proposals.base import Move
from samplers.proposals.kernel_builder import Tuning
from samplers.warmup.adaptation import Adaptation, History, WindowMoments
from samplers.warmup.approach import Approach, AuxiliaryRun
from samplers.warmup.context import PendingWindow
from samplers.warmup.outlier_chains import OutlierCheck
from samplers.warmup.pilot_chains import LocalMode
from samplers.warmup.plateaus import PlateauExclusion
from samplers.warmup.stages import ApproachStage, CalibrationStage, FittingStage
from samplers.warmup.state import Snapshot, WarmupState
from samplers.warmup.tempering import LadderStage, MixingStage, ReferenceStage

WARMUP_STATE = "warmup_state"
"""The name of the list, in the group `run_state` and in a checkpoint."""

RECORDS: dict[str, tuple[type, str]] = {
    "snapshot": (Snapshot, "main approach_limit stage relocated discarded hotter_levels update_count"),
    "adaptation": (Adaptation, "proposal chains tuning autocorrelation_time is_pooled iterations evaluations history"),
    "tuning": (Tuning, "moves weights rates tempering"),
    "history": (History, "iterations x spacing"),
    "moments": (WindowMoments, "mean_logp std"),
    "plateau": (PlateauExclusion, "starts indices plateau_chains"),
    "approach": (Approach, "iteration_limit plateau previous wait_count is_stationary"),
    "auxiliary_run": (AuxiliaryRun, "adaptation approach"),
    "mode": (LocalMode, "x gradient logp mean_logp log_mass is_stationary median std"),
    "outlier_check": (OutlierCheck, "mean_logp outliers pilot_run reference_mode modes mode_indices"),
    "approach_stage": (ApproachStage, "approach outlier_check"),
    "fitting_stage": (FittingStage, "window_lengths previous is_converged outlier_check approach"),
    "calibration_stage": (CalibrationStage, "window_count"),
    "reference_stage": (ReferenceStage, ""),
    "ladder_stage": (LadderStage, "new_level"),
    "mixing_stage": (MixingStage, "length round_count previous_means"),
}
"""For each stored type, its class and the stored key of each field, in order. A new last field needs a default."""
_TYPE_KEYS = {record_type: type_key for type_key, (record_type, _) in RECORDS.items()}


def encode_warmup_state(state: WarmupState | None) -> list[bytes]:
    if state is None:
        return []
    if state.window is None:
        return [encode_snapshot(state.snapshot)]
    return [encode_snapshot(state.snapshot), encode_window_draws(state.window, 0), encode_window(state.window)]


def encode_snapshot(snapshot: Snapshot) -> bytes:
    arrays: list[np.ndarray] = []
    return pack(_encode_value(snapshot, arrays), arrays)


def encode_window_draws(window: PendingWindow, start: int) -> bytes:
    span = slice(start, window.buffer.length)
    return pack(None, [window.buffer.values[:, span], window.buffer.statistics[..., span]])


def encode_window(window: PendingWindow) -> bytes:
    arrays: list[np.ndarray] = []
    metadata = {
        "chains": _encode_value(window.chains, arrays),
        "thin": int(window.thin),
        "iterations": int(window.iterations),
        "is_main": window.is_main,
    }
    return pack(metadata, arrays)


def decode_warmup_state(parts: Sequence[bytes]) -> WarmupState | None:
    """Its moves have no compiled code, so it must pass through `link_warmup_state` before it runs."""
    if not parts:
        return None
    snapshot = _decode_value(*unpack(parts[0]))
    require(isinstance(snapshot, Snapshot), "the warm-up state has no snapshot")
    return WarmupState(snapshot, _decode_window(parts[1:-1], parts[-1]) if len(parts) > 1 else None)


def _decode_window(draw_parts: Sequence[bytes], last_part: bytes) -> PendingWindow:
    metadata, arrays = unpack(last_part)
    value_chunks, statistic_chunks = zip(*(unpack(part)[1] for part in draw_parts), strict=True)
    thin = metadata["thin"]
    iterations = metadata["iterations"]
    require(type(thin) is type(iterations) is int and thin >= 1, f"a window has {thin=} and {iterations=}")
    values = np.concatenate(value_chunks, axis=1)
    buffer = DrawBuffer(values, np.concatenate(statistic_chunks, axis=2), *divmod(iterations, thin))
    require(buffer.length == values.shape[1] == buffer.statistics.shape[2], "some draws of a window are missing")
    return PendingWindow(_decode_value(metadata["chains"], arrays), buffer, thin, metadata["is_main"])


def _encode_value(value: Any, arrays: list[np.ndarray]) -> Any:
    """JSON for `value`, in which each array is replaced by its index in `arrays`."""
    fields: dict[str, Any]
    if isinstance(value, np.ndarray) and value.dtype.names:
        type_key = "chains"
        fields = encode_chain_fields(split_fields(value))
    elif isinstance(value, np.ndarray):
        arrays.append(np.asarray(value, order="C"))
        return {"type": "array", "index": len(arrays) - 1}
    elif isinstance(value, Move):
        type_key = "move"
        fields = {"settings": value.settings, "target_acceptance": float(value.target_acceptance)}
    elif type(value) in _TYPE_KEYS:
        type_key = _TYPE_KEYS[type(value)]
        fields = dict(zip(RECORDS[type_key][1].split(), value, strict=True))
    elif type(value) in (tuple, list):
        return [_encode_value(item, arrays) for item in value]
    elif isinstance(value, np.generic | str | int | float | None):
        return value
    else:
        raise TypeError(f"{type(value).__name__} is in the warm-up state, but not in RECORDS")
    return {"type": type_key} | {key: _encode_value(field, arrays) for key, field in fields.items()}


def _decode_value(stored: Any, arrays: Sequence[np.ndarray]) -> Any:
    if isinstance(stored, list):
        return tuple(_decode_value(item, arrays) for item in stored)
    if not isinstance(stored, dict):
        return stored
    fields = {key: _decode_value(field, arrays) for key, field in stored.items() if key != "type"}
    match stored["type"]:
        case "array":
            return arrays[fields["index"]]
        case "chains":
            dtype = make_chain_dtype(fields["x"].shape[-1], fields["step"].shape[-1])
            return join_fields(decode_chain_fields(fields), dtype)
        case "move":
            return Move(0, fields["settings"], 0, 0, 0, fields["target_acceptance"])
        case type_key:
            record_type, keys = RECORDS[type_key]
            return record_type(*(fields[key] for key in keys.split()[: len(fields)]))
