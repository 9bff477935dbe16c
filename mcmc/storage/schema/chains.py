"""The stored keys of a chain's state."""

from collections.abc import Mapping

import numpy as np

from samplers.kernel.validation import require

type Arrays = dict[str, np.ndarray]

CHAIN_FIELDS = {
    "x": "x",
    "gradient": "gradient",
    "logp": "logp",
    "stream": "stream",
    "divergences": "divergences",
    "faults": "nonfinite_count",
    "fault_logp": "nonfinite_logp",
    "fault_x": "nonfinite_x",
    "step": "step",
    "tried": "proposal_count",
    "succeeded": "acceptance_sum",
    "is_climbing": "is_climbing",
    "excluded_logp": "excluded_logp",
}
"""From each stored key to its field in `samplers.kernel.layout.make_chain_dtype`."""
OPTIONAL_CHAIN_KEYS = {"is_climbing", "excluded_logp"}
"""Early files of format 2 lack these, which are then zero."""


def split_fields(chains: np.ndarray) -> Arrays:
    """A copy of each field of the structured array `chains`."""
    return {name: chains[name].copy() for name in chains.dtype.names or ()}


def join_fields(fields: Mapping[str, np.ndarray], dtype: np.dtype) -> np.ndarray:
    """The inverse of `split_fields`. It raises ValueError if one of `fields` does not fit `dtype`."""
    chains = np.zeros(fields["logp"].shape, dtype)
    for name, array in fields.items():
        if (array.shape, array.dtype) != (chains[name].shape, chains[name].dtype):
            raise ValueError(f"the chains' {name} has the wrong shape or type")
        chains[name] = array
    return chains


def encode_chain_fields(fields: Mapping[str, np.ndarray]) -> Arrays:
    return {key: fields[name] for key, name in CHAIN_FIELDS.items() if name in fields}


def decode_chain_fields(stored: Mapping[str, np.ndarray]) -> Arrays:
    missing_keys = CHAIN_FIELDS.keys() - OPTIONAL_CHAIN_KEYS - stored.keys()
    require(not missing_keys, f"the chains lack {sorted(missing_keys)}")
    return {CHAIN_FIELDS[key]: array for key, array in stored.items()}
