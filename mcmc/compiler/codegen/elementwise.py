"""The lowering and the cost of each operation in `ir.ops`."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from mcmc.compiler.codegen import transcendental
from mcmc.compiler.codegen.scalar_calls import lower_c_function, lower_numba_function
from mcmc.compiler.special import incomplete
from samplers.simd import math as simd_math
from samplers.simd.vector import Vector

type _Emit = Callable[..., Vector]


class Lowering(NamedTuple):
    emit: _Emit
    cost: int = 1
    """The approximate number of instructions."""


def _lower_intrinsic(name: str) -> _Emit:
    return lambda first, *others: first.call_intrinsic(name, *others)


def _lower_predicate(condition: _Emit) -> _Emit:
    return lambda *arguments: condition(*arguments).select(1.0, 0.0)


def _lower_extremum(compare: _Emit) -> _Emit:
    return lambda a, b: (compare(a, b) | a.not_equals(a)).select(a, b)


def _lower_nan_ignoring_extremum(compare: _Emit) -> _Emit:
    return lambda a, b: (compare(a, b) | b.not_equals(b)).select(a, b)


def _emit_divmod(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """The quotient rounded down, and a remainder with the sign of `b`."""
    remainder = lower_c_function("fmod")(a, b)
    has_wrong_sign = remainder.not_equals(0.0) & ((remainder < 0.0) ^ (b < 0.0))
    quotient = (a - remainder) / b - has_wrong_sign.select(1.0, 0.0)
    floor = quotient.call_intrinsic("floor")
    rounded = (quotient - floor > 0.5).select(floor + 1.0, floor)
    return b.equals(0.0).select(a / b, rounded), has_wrong_sign.select(remainder + b, remainder)


def _emit_logaddexp(a: Vector, b: Vector) -> Vector:
    return (a > b).select(a, b) + simd_math.log1p_exp_of_minus(abs(_emit_gap(a, b)))


def _emit_gap(a: Vector, b: Vector) -> Vector:
    return a.equals(b).select(0.0, a - b)


LOWERINGS: dict[str, Lowering] = {
    "add": Lowering(operator.add),
    "subtract": Lowering(operator.sub),
    "multiply": Lowering(operator.mul),
    "divide": Lowering(operator.truediv, cost=5),
    "power": Lowering(transcendental.power, cost=100),
    "negative": Lowering(operator.neg),
    "positive": Lowering(lambda a: a),
    "reciprocal": Lowering(lambda a: 1.0 / a, cost=5),
    "square": Lowering(lambda a: a * a),
    "sqrt": Lowering(simd_math.sqrt, cost=10),
    "absolute": Lowering(abs),
    "sign": Lowering(lambda a: (a > 0.0).select(1.0, (a < 0.0).select(-1.0, abs(a)))),
    "floor": Lowering(_lower_intrinsic("floor")),
    "ceil": Lowering(_lower_intrinsic("ceil")),
    "trunc": Lowering(_lower_intrinsic("trunc")),
    "rint": Lowering(_lower_intrinsic("rint")),
    "floor_divide": Lowering(lambda a, b: _emit_divmod(a, b)[0], cost=200),
    "remainder": Lowering(lambda a, b: _emit_divmod(a, b)[1], cost=200),
    "fmod": Lowering(lower_c_function("fmod"), cost=200),
    "copysign": Lowering(_lower_intrinsic("copysign")),
    "heaviside": Lowering(lambda a, b: (a > 0.0).select(1.0, (a < 0.0).select(0.0, a.equals(0.0).select(b, a)))),
    "fmax": Lowering(_lower_nan_ignoring_extremum(operator.ge)),
    "fmin": Lowering(_lower_nan_ignoring_extremum(operator.le)),
    "maximum": Lowering(_lower_extremum(operator.ge)),
    "minimum": Lowering(_lower_extremum(operator.le)),
    "exp": Lowering(simd_math.exp, cost=25),
    "expm1": Lowering(simd_math.expm1, cost=40),
    "log": Lowering(simd_math.log, cost=35),
    "log2": Lowering(lambda a: simd_math.log(a) / math.log(2), cost=40),
    "log10": Lowering(lambda a: simd_math.log(a) / math.log(10), cost=40),
    "log1p": Lowering(simd_math.log1p, cost=45),
    "logaddexp": Lowering(_emit_logaddexp, cost=50),
    "expit": Lowering(simd_math.expit, cost=35),
    "tanh": Lowering(simd_math.tanh, cost=50),
    "exp2": Lowering(_lower_intrinsic("exp2"), cost=200),
    "cbrt": Lowering(lower_c_function("cbrt"), cost=200),
    "hypot": Lowering(lower_c_function("hypot"), cost=200),
    "sin": Lowering(transcendental.sin, cost=40),
    "cos": Lowering(transcendental.cos, cost=40),
    "tan": Lowering(transcendental.tan, cost=50),
    "arcsin": Lowering(_lower_intrinsic("asin"), cost=200),
    "arccos": Lowering(_lower_intrinsic("acos"), cost=200),
    "arctan": Lowering(_lower_intrinsic("atan"), cost=200),
    "arctan2": Lowering(_lower_intrinsic("atan2"), cost=200),
    "sinh": Lowering(transcendental.sinh, cost=50),
    "cosh": Lowering(transcendental.cosh, cost=35),
    "arcsinh": Lowering(transcendental.arcsinh, cost=70),
    "arccosh": Lowering(transcendental.arccosh, cost=70),
    "arctanh": Lowering(transcendental.arctanh, cost=55),
    "logit": Lowering(transcendental.logit, cost=90),
    "erf": Lowering(transcendental.erf, cost=80),
    "erfc": Lowering(transcendental.erfc, cost=80),
    "erfcx": Lowering(transcendental.erfcx, cost=70),
    "erfinv": Lowering(lower_c_function("scipy_erfinv"), cost=300),
    "ndtr": Lowering(transcendental.ndtr, cost=70),
    "log_ndtr": Lowering(transcendental.log_ndtr, cost=110),
    "ndtri": Lowering(lower_c_function("scipy_ndtri"), cost=300),
    "gammaln": Lowering(transcendental.gammaln, cost=110),
    "digamma": Lowering(transcendental.digamma, cost=120),
    "gamma": Lowering(lower_c_function("scipy_gamma"), cost=300),
    "beta": Lowering(lower_c_function("scipy_beta"), cost=500),
    "binom": Lowering(lower_c_function("scipy_binom"), cost=500),
    "i0": Lowering(lower_c_function("scipy_i0"), cost=300),
    "i0e": Lowering(lower_c_function("scipy_i0e"), cost=300),
    "i1e": Lowering(lower_c_function("scipy_i1e"), cost=300),
    "gammainc": Lowering(lower_c_function("scipy_gammainc"), cost=1000),
    "gammaincc": Lowering(lower_c_function("scipy_gammaincc"), cost=1000),
    "betainc": Lowering(lower_c_function("scipy_betainc"), cost=1000),
    "log_gamma_tail": Lowering(lower_numba_function(incomplete.log_gamma_tail), cost=1000),
    "log_beta_tail": Lowering(lower_numba_function(incomplete.log_beta_tail), cost=1000),
    "less": Lowering(_lower_predicate(operator.lt)),
    "less_equal": Lowering(_lower_predicate(operator.le)),
    "greater": Lowering(_lower_predicate(operator.gt)),
    "greater_equal": Lowering(_lower_predicate(operator.ge)),
    "equal": Lowering(_lower_predicate(Vector.equals)),
    "not_equal": Lowering(_lower_predicate(Vector.not_equals)),
    "logical_and": Lowering(_lower_predicate(lambda a, b: a.not_equals(0.0) & b.not_equals(0.0))),
    "logical_or": Lowering(_lower_predicate(lambda a, b: a.not_equals(0.0) | b.not_equals(0.0))),
    "logical_xor": Lowering(_lower_predicate(lambda a, b: a.not_equals(0.0) ^ b.not_equals(0.0))),
    "logical_not": Lowering(_lower_predicate(lambda a: a.equals(0.0))),
    "isnan": Lowering(_lower_predicate(lambda a: a.not_equals(a))),
    "isinf": Lowering(_lower_predicate(lambda a: abs(a).equals(math.inf))),
    "isfinite": Lowering(_lower_predicate(lambda a: abs(a) < math.inf)),
    "where": Lowering(lambda c, a, b: c.not_equals(0.0).select(a, b)),
    "restrict": Lowering(lambda a, c: c.not_equals(0.0).select(a, -math.inf)),
    "scale": Lowering(lambda a, b: a.equals(0.0).select(0.0, a * b), cost=3),
    "gap": Lowering(_emit_gap, cost=3),
    "trigamma": Lowering(transcendental.trigamma, cost=100),
    "log_ndtr_derivative": Lowering(transcendental.log_ndtr_derivative, cost=70),
    "scipy_betaln": Lowering(lower_c_function("scipy_betaln"), cost=500),
    "log_gamma_tail_derivative": Lowering(lower_numba_function(incomplete.log_gamma_tail_derivative), cost=1000),
    "log_beta_tail_derivative": Lowering(lower_numba_function(incomplete.log_beta_tail_derivative), cost=1000),
}
COSTS = {name: lowering.cost for name, lowering in LOWERINGS.items()}
