"""Detecting damage to stored state, and reporting it as one kind of error."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def report_damage(summary: str) -> Iterator[None]:
    """Convert the many exceptions that decoders raise on malformed input to a ValueError that starts with `summary`."""
    try:
        with np.errstate(all="ignore"):
            yield
    except MemoryError:
        raise
    except Exception as error:
        detail = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ValueError(f"{summary}: {detail}") from error


def compute_checksum(*values: str | np.ndarray, initial: int = 0) -> int:
    """The CRC-32 of strings and arrays. It ignores byte order and NaN payloads, which netCDF may change."""
    checksum = initial
    for value in values:
        if isinstance(value, str):
            content = value.encode()
        else:
            canonical = np.where(np.isnan(value), np.nan, value) if value.dtype.kind == "f" else value
            content = canonical.astype(value.dtype.newbyteorder("<"), copy=False).tobytes()
        checksum = zlib.crc32(content, checksum)
    return checksum
