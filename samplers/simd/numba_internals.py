"""Numba's internal API, for `samplers` and `mcmc`. Check each name when raising the bound on Numba's version."""

from typing import Any

from numba.core import cgutils, compiler, ir, ir_utils, typing, untyped_passes
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache, NullCache
from numba.core.ccallback import CFunc
from numba.core.cgutils import create_struct_proxy, for_range, get_or_insert_function
from numba.core.codegen import JITCodeLibrary, get_host_cpu_features
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.datamodel import DataModelManager
from numba.core.errors import TypingError
from numba.core.imputils import lower_getattr_generic
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer,
    infer_getattr,
    make_intrinsic_template,
    signature,
)

__all__ = [
    "AbstractTemplate",
    "AttributeTemplate",
    "BaseContext",
    "CFunc",
    "Compiler",
    "DataModelManager",
    "FunctionCache",
    "FunctionPass",
    "JITCodeLibrary",
    "NullCache",
    "TypingError",
    "cgutils",
    "compiler",
    "cpu_target",
    "create_struct_proxy",
    "for_range",
    "get_host_cpu_features",
    "get_or_insert_function",
    "global_compiler_lock",
    "infer",
    "infer_getattr",
    "ir",
    "ir_utils",
    "lower_getattr_generic",
    "make_intrinsic_template",
    "populate_array",
    "register_pass",
    "rtsys",
    "signature",
    "typing",
    "untyped_passes",
]


def populate_array(array: Any, **fields: Any) -> None:
    """Emit code that fills in the fields of an array structure."""
    from numba.np import arrayobj  # slow to import

    arrayobj.populate_array(array, **fields)
