"""Arrays and metadata as bytes: NumPy's .npz, with the metadata as JSON in its first member. Nothing is pickled."""

import io
import json
import zipfile
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr


def pack(metadata: Any, arrays: Iterable[np.ndarray]) -> bytes:
    text = json.dumps(metadata, default=lambda value: getattr(value, "tolist", value.__str__)())
    file = io.BytesIO()
    np.savez(file, np.array(text.encode()), *(a.astype(str) if a.dtype == object else a for a in arrays))
    return file.getvalue()


def unpack(content: bytes) -> tuple[Any, list[np.ndarray]]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # Reading a whole member verifies its CRC before NumPy parses its header.
        text, *arrays = (np.load(io.BytesIO(archive.read(name)), allow_pickle=False) for name in archive.namelist())
    return json.loads(text.item()), arrays


def pack_dataset(dataset: xr.Dataset) -> bytes:
    variables = dataset.variables
    dims = [(name, variable.dims) for name, variable in variables.items()]
    return pack([dims, dataset.attrs], (variable.to_numpy() for variable in variables.values()))


def unpack_dataset(content: bytes) -> xr.Dataset:
    (dims, attrs), arrays = unpack(content)
    return xr.Dataset({name: (axes, array) for (name, axes), array in zip(dims, arrays, strict=True)}, attrs=attrs)
