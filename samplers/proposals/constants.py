"""Numba compiles the globals, closure variables and module attributes of a function in as constants."""

import dis
import enum
import hashlib
import inspect
import math
import types
from collections.abc import Collection, Hashable, Iterator
from typing import Any

import numpy as np
from numba.extending import is_jitted

ARRAY_TYPES = (np.ndarray, np.memmap, np.recarray)
"""Other subclasses, such as masked arrays, matrices and quantities, have an arithmetic that Numba ignores."""
_SCALAR_TYPES = (type(None), type(...), bool, int, float, complex, str, bytes, range)
_CALLABLE_PACKAGES = ("numba", "ctypes", "_ctypes", "_cffi_backend")


def is_immutable(value: Any) -> bool:
    """Whether `value` is code or a scalar, so that a compiled copy keeps its meaning and cannot become stale."""
    if type(value) in _SCALAR_TYPES or inspect.isroutine(value):
        return True
    if isinstance(value, np.generic):
        return not isinstance(value, np.void)  # a record is a view of its array
    if isinstance(value, slice):
        return all(map(is_immutable, (value.start, value.stop, value.step)))
    package = type(value).__module__.partition(".")[0]
    is_code = package == "mcmc" or (callable(value) and package in _CALLABLE_PACKAGES)
    return is_code or isinstance(value, type | types.ModuleType | np.ufunc | np.dtype | enum.Enum)


def is_plain_tuple(value: Any) -> bool:
    return type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_fields"))


def compute_fingerprint(value: Any) -> Hashable:
    """Return a key that is equal between calls only if `value` is known not to have changed."""
    if type(value) in ARRAY_TYPES:
        return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    if is_plain_tuple(value):
        return type(value), *map(compute_fingerprint, value)
    if type(value) in _SCALAR_TYPES:
        return repr(value)  # unlike the value, it is equal for NaN, and distinguishes 1, 1.0 and True
    return _Identity(value) if is_immutable(value) else object()


class _Identity:
    """Compares by `id`, and holds a reference so that the `id` is not reused."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def iter_codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield `code`, and the code of the functions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from iter_codes(constant)


def iter_module_attributes(module: types.ModuleType, names: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Yield the non-module attributes in `names` of `module`, and of the submodules that those names lead to."""
    modules = [module]
    for current in modules:
        for name in sorted(vars(current).keys() & names):
            value = vars(current)[name]
            if not isinstance(value, types.ModuleType):
                yield f"{current.__name__}.{name}", value
            elif value not in modules:
                modules.append(value)


def _iter_constants(function: Any) -> Iterator[tuple[str, Any]]:
    """Yield the named values that Numba compiles into a Python function, with tuples and modules expanded."""
    instructions = [instruction for code in iter_codes(function.__code__) for instruction in dis.get_instructions(code)]
    attributes = {instruction.argval for instruction in instructions if instruction.opname == "LOAD_ATTR"}
    names = {
        instruction.argval for instruction in instructions if instruction.opname == "LOAD_GLOBAL"
    } & function.__globals__.keys()
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    pending = [(name, function.__globals__[name]) for name in sorted(names)]
    pending += [(name, cell.cell_contents) for name, cell in cells]
    pending += [("a default argument", value) for value in function.__defaults__ or ()]
    for name, value in pending:
        if isinstance(value, types.ModuleType):
            if value not in (np, math):  # np.pi is not data
                pending += iter_module_attributes(value, attributes)
        elif is_plain_tuple(value):
            pending += [(name, item) for item in value]
        else:
            yield name, value


def refresh_constants(function: Any, visited: set[Any]) -> bool:
    """Recompile the `njit` helpers of a Python function that read data. Returns whether it or they read any.

    Raises `TypeError` for data that Numba would reinterpret. `visited` holds the helpers on the call stack.
    """
    reads_data = False
    for name, value in _iter_constants(function):
        if is_jitted(value):
            if value not in visited and refresh_constants(value.py_func, visited | {value}):
                value.recompile()
                reads_data = True
        elif type(value) in ARRAY_TYPES or is_immutable(value):
            reads_data |= not callable(value)
        else:
            raise TypeError(f"{name} is a {type(value).__name__}, which compiled code does not support")
    return reads_data
