"""Overrides of the functions of `math`."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from mcmc.compiler.frontend.rules.overrides.builtin_functions import convert_to_scalar, round_to_integer
from mcmc.compiler.frontend.rules.overrides.registry import OVERRIDES, register_override
from mcmc.compiler.frontend.tracer import (
    Array,
    Tape,
)
from mcmc.compiler.ir.term import Term


def _trace_math_function(tape: Tape, *args: Any, name: str) -> Array:
    args = tuple(convert_to_scalar(tape, argument).astype(float) for argument in args)
    if name == "log" and len(args) == 2:
        numerator, denominator = (_trace_math_function(tape, argument, name=name) for argument in args)
        tape.defer_error(denominator.term.apply("equal", 0), ZeroDivisionError("division by zero"))
        return numerator / denominator
    if name == "hypot":
        return (reduce(np.hypot, args) if len(args) > 1 else abs(args[0])).as_python(True)
    ufunc = _get_ufunc(name)
    if len(args) != ufunc.nin:  # the ufunc would take an extra argument as `out`
        raise TypeError(f"expected {ufunc.nin} arguments, got {len(args)}")
    result = ufunc(*args)
    if name == "gammaln":  # SciPy returns -inf at -inf
        result = np.where(np.isinf(args[0]), math.inf, result)[()]
    terms = result.term, *(argument.term for argument in args)
    if name in _DOMAIN_ERRORS:
        tape.defer_error(_DOMAIN_ERRORS[name](*terms), ValueError("math domain error"))
    if name in _OVERFLOW_ERRORS:
        tape.defer_error(_OVERFLOW_ERRORS[name](*terms), OverflowError("math range error"))
    return result.as_python(True)


def _get_ufunc(name: str) -> Any:
    if hasattr(np, name):
        return getattr(np, name)
    from scipy import special  # slow to import

    return getattr(special, name)


def _is_new_infinity(result: Term, *args: Term) -> Term:
    return reduce(lambda rest, x: rest.apply("logical_and", x.apply("isfinite")), args, result.apply("isinf"))


def _is_new_nan(result: Term, *args: Term) -> Term:
    return reduce(lambda rest, x: rest.apply("logical_and", x.apply("equal", x)), args, result.apply("isnan"))


def _is_gamma_pole(x: Term) -> Term:
    """Whether `x` is -inf or an integer that is not positive."""
    return x.apply("less_equal", 0).apply("logical_and", x.apply("equal", x.apply("floor")))


def _is_power_domain_error(result: Term, base: Term, exponent: Term) -> Term:
    is_pole = base.apply("equal", 0).apply("logical_and", _is_new_infinity(result, exponent))
    return is_pole.apply("logical_or", _is_new_nan(result, base, exponent))


_DOMAIN_ERRORS: dict[str, Callable[..., Term]] = {
    **dict.fromkeys(["log", "log2", "log10"], lambda y, x: x.apply("less_equal", 0)),
    **dict.fromkeys(["sin", "cos", "tan"], lambda y, x: x.apply("isinf")),
    **dict.fromkeys(["arcsin", "arccos"], lambda y, x: x.apply("absolute").apply("greater", 1)),
    "log1p": lambda y, x: x.apply("less_equal", -1),
    "sqrt": lambda y, x: x.apply("less", 0),
    "arccosh": lambda y, x: x.apply("less", 1),
    "arctanh": lambda y, x: x.apply("absolute").apply("greater_equal", 1),
    "gamma": lambda y, x: _is_gamma_pole(x),
    "gammaln": lambda y, x: _is_gamma_pole(x).apply("logical_and", x.apply("isfinite")),
    "fmod": _is_new_nan,
    "power": _is_power_domain_error,
}
"""By ufunc name, the condition on the result and the arguments under which `math` raises `ValueError`."""
_OVERFLOW_ERRORS: dict[str, Callable[..., Term]] = dict.fromkeys(
    ["exp", "expm1", "exp2", "sinh", "cosh", "gamma", "gammaln", "power"], _is_new_infinity
)
"""The same for `OverflowError`, where there is no domain error."""
_SAME_NAMES = "exp expm1 exp2 log log1p log2 log10 sqrt cbrt fabs sin cos tan sinh cosh tanh hypot copysign"
_SAME_NAMES += " fmod degrees radians isnan isinf isfinite erf erfc gamma"
_UFUNC_NAMES = {"pow": "power", "lgamma": "gammaln", "atan2": "arctan2"}
_UFUNC_NAMES |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
OVERRIDES |= {
    f"math.{name}": partial(_trace_math_function, name=_UFUNC_NAMES.get(name, name))
    for name in (*_SAME_NAMES.split(), *_UFUNC_NAMES)
}
OVERRIDES |= {
    f"math.{ufunc.__name__}": partial(round_to_integer, ufunc=ufunc) for ufunc in (np.floor, np.ceil, np.trunc)
}


@register_override("math.fsum")
def _trace_fsum(tape: Tape, items: Any) -> Array:
    items = tape.lift(items)
    if items.ndim != 1:
        tape.raise_unsupported(f"math.fsum of an array with {items.ndim} axes")
    return items.sum().astype(float).as_python(True)
