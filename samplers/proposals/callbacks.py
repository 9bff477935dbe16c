"""A user's `draw` and `log_q` as one C function, which is compiled by Numba if possible, and otherwise calls Python.

    void call(int64 task, double *x, double *y, int64 dim, double *settings, double *scalar, double *failed)

The task `DRAW` fills y, with `*scalar` as the seed of its random numbers. `DENSITY` writes log q(y | x) to `*scalar`.
The function sets `*failed` to 0 last.
"""

import ctypes
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic, is_jitted, register_jitable

from samplers.kernel.deadline import check_deadline
from samplers.kernel.target import Target
from samplers.proposals.constants import refresh_constants
from samplers.simd.jit import compile_callback, emit_generator, generator_type
from samplers.simd.numba_types import doubles_type

DRAW, DENSITY = range(2)
_SIGNATURE = types.void(types.int64, doubles_type, doubles_type, types.int64, *[doubles_type] * 3)
_POINTER = ctypes.POINTER(ctypes.c_double)
_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_int64, _POINTER, _POINTER, ctypes.c_int64, *[_POINTER] * 3)
_SEED_MULTIPLIER = 0x9E3779B97F4A7C15F39CC0605CEDC835
"""2^128 divided by the golden ratio, made odd. It spreads a 53-bit seed over the 128-bit state of PCG64."""


class Callback(NamedTuple):
    address: int
    is_compiled: bool
    function: object
    """Keeps the code at `address` alive."""


@register_jitable
def _draw_uint64(state: Any) -> np.uint64:
    """SplitMix64 (Steele, Lea and Flood 2014), for which any single word is a valid state."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def _draw_uint32(state: Any) -> np.uint32:
    return np.uint32(_draw_uint64(state) >> np.uint64(32))


def _draw_double(state: Any) -> float:
    return (_draw_uint64(state) >> np.uint64(11)) * 2.0**-53


def _type_make_generator(typing_context: Any, state: types.Type) -> Any:
    """Make a NumPy `Generator`, in compiled code, whose state is the word at the pointer `state`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        functions = {"uint64": _draw_uint64, "uint32": _draw_uint32, "double": _draw_double}
        addresses = {
            name: compile_callback(function, getattr(types, name)(types.CPointer(types.uint64))).address
            for name, function in functions.items()
        }
        return emit_generator(context, builder, values[0], addresses)

    return generator_type(state), lower


_make_generator: Any = intrinsic(_type_make_generator)


def _add_settings_parameter(function: Callable, jit: Callable[[Callable], Callable], has_settings: bool) -> Callable:
    """Apply `jit` to `function`, and give it an ignored third parameter unless it `has_settings` already."""
    inner = jit(function)
    return inner if has_settings else jit(lambda first, second, settings: inner(first, second))


_cached_compiler: ContextVar[Callable[..., Callback] | None] = ContextVar("cached_compiler", default=None)


@contextmanager
def share_compiled_callbacks() -> Iterator[None]:
    """Share compiled functions among the runs in this context, between which their globals must not change."""
    token = _cached_compiler.set(_cached_compiler.get() or functools.cache(_compile_functions))
    try:
        yield
    finally:
        _cached_compiler.reset(token)


def compile_user_callback(
    draw: Callable, log_q: Callable | None, has_settings: bool, shape: tuple[int, ...]
) -> Callback:
    """Compile `draw` and `log_q` for settings of `shape`, or raise. Numba freezes their globals, so each run does."""
    return (_cached_compiler.get() or _compile_functions)(draw, log_q, has_settings, shape)


def _get_python_function(function: Any) -> Callable:
    python_function = function.py_func if is_jitted(function) else function
    if not inspect.isfunction(python_function):
        raise TypeError(f"{python_function!r} is not a plain function")
    return python_function


def _compile_functions(draw: Callable, log_q: Callable | None, has_settings: bool, shape: tuple[int, ...]) -> Callback:
    def jit(function: Callable) -> Callable:
        return numba.njit(boundscheck=True, error_model="numpy")(_get_python_function(function))

    for function in filter(None, (draw, log_q)):
        refresh_constants(_get_python_function(function), set())
    call_draw = _add_settings_parameter(draw, jit, has_settings)
    call_log_q = _add_settings_parameter(log_q, jit, has_settings) if log_q else jit(lambda y, x, settings: 0.0)

    @jit
    def run_task(task: int, x: np.ndarray, y: np.ndarray, settings: np.ndarray, scalar: Any) -> bool:
        try:
            if task == DENSITY:
                scalar[0] = np.asarray(call_log_q(y, x, settings)).item()
                return True
            drawn = np.asarray(call_draw(x, _make_generator(scalar), settings)).ravel()
            for i in range(len(y)):
                y[i] = drawn[i]
            return len(drawn) == len(y)
        except Exception:
            return False

    def call(task: int, x: Any, y: Any, dim: int, settings: Any, scalar: Any, failed: Any) -> None:
        settings_array = numba.carray(settings, shape)
        failed[0] = not run_task(task, numba.carray(x, dim), numba.carray(y, dim), settings_array, scalar)

    with warnings.catch_warnings(action="ignore", category=numba.NumbaWarning):
        compiled = numba.cfunc(_SIGNATURE, error_model="numpy")(call)
    return Callback(compiled.address or 0, is_compiled=True, function=compiled)


def convert_draw_result(result: Any, dim: int) -> np.ndarray:
    """Return the `result` of a user's `draw` as a vector of `dim` floats, or raise ValueError."""
    y = np.asarray(result, float).ravel()
    if result is None or len(y) != dim:
        raise ValueError(f"draw must return one value for each of the {dim} that it is given, but returned {result}")
    return y


def make_python_callback(
    draw: Callable, log_q: Callable | None, has_settings: bool, shape: tuple[int, ...], target: Target
) -> Callback:
    """The callback stores any exception in `target.failure`."""
    call_draw = _add_settings_parameter(draw, lambda function: function, has_settings)
    call_log_q = log_q and _add_settings_parameter(log_q, lambda function: function, has_settings)
    bit_generator = np.random.PCG64()
    rng = np.random.Generator(bit_generator)
    state = bit_generator.state

    def call(task: int, x: Any, y: Any, dim: int, settings: Any, scalar: Any, failed: Any) -> None:
        try:
            check_deadline()
            settings_array = np.array(settings[: int(np.prod(shape))]).reshape(shape) if has_settings else None
            with np.errstate(all="ignore"):
                if task == DRAW:
                    state["state"] = {"state": int(scalar[0] * 2**53) * _SEED_MULTIPLIER % 2**128, "inc": 1}
                    bit_generator.state = state
                    drawn = convert_draw_result(call_draw(np.array(x[:dim]), rng, settings_array), dim)
                    for i, value in enumerate(drawn.tolist()):
                        y[i] = value
                elif call_log_q:
                    scalar[0] = np.asarray(call_log_q(np.array(y[:dim]), np.array(x[:dim]), settings_array)).item()
                else:
                    scalar[0] = 0.0
            failed[0] = 0
        except BaseException as error:
            target.failure = error

    return _wrap_python_function(call)


def make_failure_callback(target: Target) -> Callback:
    """The callback runs after a failure, and sets `target.failure`, which compiled code cannot do."""

    def call(task: int, x: Any, y: Any, dim: int, *unused: Any) -> None:
        cause = "log_q raised an exception" if task == DENSITY else "draw raised an exception or gave the wrong length"
        target.failure = target.failure or RuntimeError(
            f"the proposal's {cause}, from {np.array(x[:dim])}; with compile=False you see Python's own error"
        )

    return _wrap_python_function(call)


def _wrap_python_function(call: Callable) -> Callback:
    function = _PROTOTYPE(call)
    return Callback(ctypes.cast(function, ctypes.c_void_p).value or 0, is_compiled=False, function=function)
