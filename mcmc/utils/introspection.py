"""Tests of whether a file, module, class or function is the user's code or a library's.

User code is all code outside the standard library, the installed packages and this project.
"""

import functools
import os
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

GENERATED_FILENAME = "<mcmc>"
"""The file name of the functions that this library generates from source text."""
_PROJECT_PACKAGES = ("mcmc", "samplers", "diagnostics")
_CORE_PACKAGES = {*sys.stdlib_module_names, *_PROJECT_PACKAGES, "numba", "numpy", "pandas", "scipy", "xarray"}
_LIBRARY_DIRECTORIES = {
    *(Path(__file__).parents[2] / package for package in _PROJECT_PACKAGES),
    *(Path(entry) for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")),
    Path(np.__file__).parents[1],
    Path(sysconfig.get_path("stdlib")),
}
LIBRARY_PATHS = (*(f"{directory}{os.sep}" for directory in _LIBRARY_DIRECTORIES), "<frozen", GENERATED_FILENAME)
"""The prefixes of the file names of library code."""


def is_user_file(filename: str) -> bool:
    return not filename.startswith(LIBRARY_PATHS)


def is_user_function(value: Any) -> bool:
    """Whether `value` is a Python function that is defined in a user file."""
    return isinstance(value, FunctionType) and is_user_file(value.__code__.co_filename)


def is_user_module(module: ModuleType | str) -> bool:
    """Whether `module`, which may be given by name, is user code."""
    name = module if isinstance(module, str) else vars(module).get("__name__", "")
    if name == "__main__":
        return True
    package = get_package_name(name)
    for candidate in (sys.modules.get(name) if isinstance(module, str) else module, sys.modules.get(package)):
        if filename := getattr(candidate, "__file__", None):
            return is_user_file(filename)
    # A module without a file is built into Python, is a private extension module, or was created at run time.
    return package not in sys.stdlib_module_names and not package.startswith("_")


def _is_user_class(cls: type) -> bool:
    module_name = vars(cls).get("__module__")
    if not isinstance(module_name, str):  # the class is implemented in C
        return False
    return module_name == "builtins" or is_user_module(module_name)  # `exec` assigns its classes to `builtins`


is_user_class: Callable[[type], bool] = functools.lru_cache(maxsize=1024)(_is_user_class)


def is_core_module(module_name: str | None) -> bool:
    """Whether `module_name` belongs to the standard library, to this project or to its numerical dependencies.

    Any other installed package may contain a user's model and data.
    """
    return (
        module_name is not None and get_package_name(module_name) in _CORE_PACKAGES and not is_user_module(module_name)
    )


def is_defined_in(cls: type, *packages: str) -> bool:
    """Whether `cls` is defined in one of `packages`. Unlike `issubclass`, this needs no import of them."""
    return f"{cls.__module__}.".startswith(tuple(f"{package}." for package in packages))


def get_package_name(module_name: str) -> str:
    """The top-level package of `module_name`."""
    return str(module_name).partition(".")[0]
