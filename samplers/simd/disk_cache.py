"""The disk cache of compiled functions: never stale, quick to load, and optional."""

import functools
import hashlib
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

from samplers.simd.numba_internals import FunctionCache, NullCache, rtsys

DIGEST_LENGTH = 16
"""In hexadecimal digits. File names must stay short on Windows."""


@functools.cache
def _hash_package(name: str) -> bytes:
    """The digest of all source files of one of the library's top-level packages."""
    paths = sorted((Path(__file__).parents[2] / name).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def add_source_digest(function: Any) -> FunctionType:
    """Return a clone of `function` whose cache files are keyed on all the source that it can call.

    Numba checks only the file that defines a function, so it would reuse stale code after a callee changed. It names
    cache files after `__qualname__`, so the digest goes there.
    """
    package = function.__module__.partition(".")[0]
    digest = hashlib.sha256(_hash_package("samplers") + _hash_package(package)).hexdigest()
    clone = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    clone.__qualname__ = f"{function.__qualname__}_{digest[:DIGEST_LENGTH]}"
    return clone


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load without importing Numba's typing and lowering rules, which takes 0.4 s and serves only compilation."""
        rtsys.initialize(context)
        with suppress(Exception):  # a damaged file is a cache miss
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):  # such as a full disk
            self._save_overload(signature, result)


def open_cache(function: FunctionType) -> Any:
    """Return the cache for `function`, which stores nothing if no directory is writable."""
    try:
        return _Cache(function)
    except RuntimeError:
        return NullCache()
