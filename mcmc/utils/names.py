"""Validation of the names and labels that a result must be able to store."""

import re
import unicodedata
from importlib.util import find_spec
from numbers import Real
from typing import Any

import numpy as np

MAX_NAME_BYTES = 255
"""netCDF4's limit on a name, in UTF-8."""
USES_NETCDF4 = find_spec("h5netcdf") is None
"""Whether results are saved by netCDF4, which accepts fewer names than h5netcdf does."""
_INVALID_NAME_PATTERNS = {
    r"\A\Z": "it is empty",
    r"\A\.\.?\Z": "it is a relative path",
    r"/": "it contains '/'",
    r"[\x00\ud800-\udfff]": "it contains a NUL or a surrogate",
    r"\A_nc4_non_coord_": "netCDF reserves its prefix",
}
_INVALID_NETCDF4_NAME_PATTERNS = {
    r"[\x01-\x1f\x7f]": "it contains a control character",
    r"\A(?!\w)[\x00-\x7f]": "it must start with a letter, a digit or '_'",
    r" \Z": "it ends with a space",
}
_INVALID_LABEL_PATTERN = re.compile(r"[\x00\ud800-\udfff]")


def check_name(name: object, role: str) -> None:
    """Raise unless a DataTree and the installed netCDF engine can store `name`. `role` is a noun, as "parameter"."""
    if not isinstance(name, str):
        raise TypeError(f"a {role} name must be a string, got {name!r}")
    reasons = [reason for pattern, reason in _INVALID_NAME_PATTERNS.items() if re.search(pattern, name)]
    if USES_NETCDF4:
        reasons += _list_netcdf4_violations(name)
    if reasons:
        raise ValueError(f"the {role} name {name!r} cannot be stored in a result: {reasons[0]}. Choose another name")


def _list_netcdf4_violations(name: str) -> list[str]:
    reasons = [reason for pattern, reason in _INVALID_NETCDF4_NAME_PATTERNS.items() if re.search(pattern, name)]
    if len(name.encode(errors="replace")) > MAX_NAME_BYTES:
        reasons.append(f"it is longer than {MAX_NAME_BYTES} bytes")
    if not unicodedata.is_normalized("NFC", name):
        reasons.append("it is not in Unicode normal form NFC, to which netCDF4 would convert it")
    return reasons


def read_labels(dim: str, values: Any, require_unique: bool = True) -> np.ndarray:
    """Convert the labels of `dim` to an array that netCDF can store: numbers, dates, or otherwise strings."""
    if isinstance(values, str) or not np.iterable(values):
        raise ValueError(f"coords[{dim!r}] must be a list of labels, got {values!r}")
    items = list(values.to_numpy() if hasattr(values, "to_numpy") else values)  # a series from any library
    labels = np.array(items) if all(isinstance(item, Real | np.bool_ | np.datetime64) for item in items) else None
    if labels is None or labels.dtype.hasobject:
        strings = [str(item) for item in items]
        invalid = next(filter(_INVALID_LABEL_PATTERN.search, strings), None)
        if invalid is not None:
            raise ValueError(f"coords[{dim!r}] has the label {invalid!r}; netCDF cannot store a NUL or a surrogate")
        labels = np.array(strings)
    elif labels.dtype in (np.float16, np.longdouble):
        labels = labels.astype(float)
    if require_unique and len(np.unique(labels)) < len(labels):
        raise ValueError(f"coords[{dim!r}] has repeated labels")
    return labels
