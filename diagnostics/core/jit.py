"""The Numba decorators of this package, which may not import those of `samplers`."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
_SOURCE_PATHS = sorted(Path(__file__).parents[1].rglob("*.py"))
_SOURCE_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCE_PATHS)).hexdigest()[:16]


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load without importing Numba's typing and lowering rules, which takes 0.4 s and serves only compilation."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)


def jit_strict(function: Any, **options: Any) -> Any:
    """Compile `function` without reordering floating-point operations, and cache it on disk if that is writable."""
    function.__qualname__ += f"_{_SOURCE_DIGEST}"  # names the cache file, so a change to a callee invalidates it
    dispatcher = numba.njit(nogil=True, **options)(function)
    with suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
    return dispatcher


def jit_entry_point(function: Callable[..., Any]) -> Any:
    """Compile a numerical loop. Sums may be reordered so that they vectorise, and division by zero follows NumPy."""
    return jit_strict(function, **_OPTIONS)


def jit_helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**options)(function)
