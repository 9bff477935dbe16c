"""Read data sets and reference draws from a copy of posteriordb.

posteriordb (https://github.com/stan-dev/posteriordb) is the work of Magnusson et al. and is distributed under the
BSD 3-Clause licence. None of its files is included here: set POSTERIORDB to the directory that contains
`posterior_database`.
"""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np


def load_data(name: str) -> dict[str, np.ndarray]:
    """Return a data set's variables. Indices in them are 1-based."""
    return {key: np.asarray(value) for key, value in _read_archive("data/data", name).items()}


def load_reference_draws(name: str) -> dict[str, np.ndarray]:
    """Return a (chain, draw) array for each scalar quantity, under 1-based names such as `beta[1]`."""
    chains = _read_archive("reference_posteriors/draws/draws", name)
    return {key: np.array([chain[key] for chain in chains]) for key in chains[0]}


def _read_archive(subdirectory: str, name: str) -> Any:
    root = os.environ.get("POSTERIORDB")
    if not root:
        raise RuntimeError(
            "Set POSTERIORDB to a clone of posteriordb (the directory that contains posterior_database)."
        )
    path = Path(root, "posterior_database", subdirectory, f"{name}.json.zip")
    if not path.is_file():
        raise RuntimeError(
            f"{path} does not exist. POSTERIORDB must name the directory that contains posterior_database."
        )
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(f"{name}.json"))
