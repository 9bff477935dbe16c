"""Overrides: tracing rules for the functions that do not dispatch on their arguments.

These are Python's built-ins, `math`, SciPy, and NumPy's constructors. The interpreter applies an override only to a
call with a traced argument.
"""

from mcmc.compiler.frontend.rules.overrides import (  # noqa: F401 (they register overrides)
    builtin_functions,
    math_functions,
    numpy_functions,
    scipy_integrate,
    scipy_interpolate,
    scipy_linalg,
    scipy_special,
)
from mcmc.compiler.frontend.rules.overrides.registry import (
    OVERRIDES,
    find_override,
    get_original,
    get_qualified_name,
    register_finder,
)

__all__ = ["OVERRIDES", "find_override", "get_original", "get_qualified_name", "register_finder"]
