"""Vector exp, log and their relatives, which LLVM would otherwise compute one lane at a time.

`exp` and `log` are within 2 ulp over their whole range, with or without fused multiply-add. The polynomials are
Chebyshev interpolants of the functions named beside them, on the reduced range.
"""

import math
from collections.abc import Sequence

from samplers.simd.vector import Vector

# ln 2 in two parts; the first is short enough that its product with any exponent is exact.
_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
# The bit patterns of 1, sqrt(1/2) and 2^52.
ONE_BITS = 0x3FF0000000000000
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_TWO_TO_52_BITS = 0x4330000000000000
MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
# Beyond these arguments exp is 0 or infinite in double precision.
_MIN_EXP_ARGUMENT = -746.0
_MAX_EXP_ARGUMENT = 710.0
# Above this argument the power of two in `expm1` may overflow by itself, and subtracting 1 changes nothing.
_LARGE_EXPM1_ARGUMENT = 700.0
_MIN_NORMAL = 2.0**-1022
# Multiplying by 2 to this power makes any subnormal number normal.
_SUBNORMAL_SHIFT = 54.0

# fmt: off
_EXP = (  # (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2
    0.5000000000000001, 0.16666666666666669, 0.04166666666662413, 0.008333333333330062, 0.0013888888917213717,
    0.00019841269863053618, 2.4801521295954376e-05, 2.7557268459997064e-06, 2.7620088445409746e-07,
    2.510038549551032e-08,
)
_ATANH = (  # (2 atanh(s) / s - 2) / s^2 in powers of s^2, for |s| <= 3 - 2 sqrt(2)
    0.666666666666667, 0.3999999999989945, 0.28571428626001427, 0.22222211130560726, 0.18182889433757515,
    0.15331711346672997, 0.14616576421644387,
)
_ATANH_WIDE = (  # the same for |s| <= 1/3
    0.6666666666666666, 0.40000000000014585, 0.2857142856710876, 0.22222222717427864, 0.18181789436132859,
    0.15385570064958623, 0.13314144209654935, 0.12001072809590713, 0.08800738486144674, 0.1616404561194353,
)
# fmt: on


def evaluate_polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Estrin's scheme, lowest power first: its chain of dependent operations is shorter than Horner's."""
    terms = [x.coerce(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        terms = [terms[i] + terms[i + 1] * x if i + 1 < len(terms) else terms[i] for i in range(0, len(terms), 2)]
        x = x * x
    return terms[0]


def _decompose_exp(x: Vector) -> tuple[Vector, Vector, Vector]:
    """Return p, a and b such that exp(x) = (1 + p) a b, where p is small and a and b are powers of two."""
    x = (x < _MIN_EXP_ARGUMENT).select(_MIN_EXP_ARGUMENT, x)
    x = (x > _MAX_EXP_ARGUMENT).select(_MAX_EXP_ARGUMENT, x)
    # Adding `shift` rounds to an integer k, and leaves k plus twice the exponent bias in the low bits.
    shift = 1.5 * 2.0**MANTISSA_BITS + 2 * _EXPONENT_BIAS
    shifted = x * (1 / math.log(2)) + shift
    k = shifted - shift
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    # 2^k in two factors, so that the result overflows and becomes subnormal by ordinary rounding.
    half = shifted.to_bits() >> 1
    p = r + r * r * evaluate_polynomial(r, _EXP)
    a = (half << MANTISSA_BITS).from_bits()
    b = ((shifted.to_bits() - half) << MANTISSA_BITS).from_bits()
    return p, a, b


def exp(x: Vector) -> Vector:
    p, a, b = _decompose_exp(x)
    return (1.0 + p) * a * b


def log_of_normal(x: Vector, exponent_offset: Vector | float = 0.0) -> Vector:
    """log(x) + exponent_offset log(2), for x that is positive, finite and not subnormal."""
    bits = x.to_bits() + (ONE_BITS - _ROOT_HALF_BITS)
    k = (
        ((bits >> MANTISSA_BITS) | _TWO_TO_52_BITS).from_bits()
        - (2.0**MANTISSA_BITS + _EXPONENT_BIAS)
        + exponent_offset
    )
    f = ((bits & (2**MANTISSA_BITS - 1)) + _ROOT_HALF_BITS).from_bits() - 1.0  # x = 2^k (1 + f)
    s = f / (2.0 + f)  # log(1 + f) = 2 atanh(s), and 2 s = f - f s
    return k * _LN2_HIGH + (f - (s * (f - s * s * evaluate_polynomial(s * s, _ATANH)) - k * _LN2_LOW))


def log(x: Vector) -> Vector:
    is_subnormal = x < _MIN_NORMAL
    normalized = is_subnormal.select(x * 2.0**_SUBNORMAL_SHIFT, x)
    regular = log_of_normal(normalized, is_subnormal.select(-_SUBNORMAL_SHIFT, 0.0))
    special = (x < 0.0).select(math.nan, x.equals(0.0).select(-math.inf, x))
    return ((x > 0.0) & (x < math.inf)).select(regular, special)


def log1p(x: Vector) -> Vector:
    u = 1.0 + x
    return log(u) + ((u > 0.0) & (u < math.inf)).select((x - (u - 1.0)) / u, 0.0)


def expm1(x: Vector) -> Vector:
    p, a, b = _decompose_exp(x)
    return (x > _LARGE_EXPM1_ARGUMENT).select((1.0 + p) * a * b, a * b * p + (a * b - 1.0))


def tanh(x: Vector) -> Vector:
    t = expm1(-2.0 * abs(x))
    return (t / (t + 2.0)).call_intrinsic("copysign", x)


def expit(x: Vector) -> Vector:
    e = exp(-abs(x))
    return (x > 0.0).select(1.0, e) / (1.0 + e)


def log1p_exp_of_minus(x: Vector) -> Vector:
    """log(1 + exp(-x)) for x >= 0, where no special cases arise. It shares its exponential with `expit`."""
    e = exp(-x)
    s = e / (2.0 + e)
    return e - s * (e - s * s * evaluate_polynomial(s * s, _ATANH_WIDE))


def sqrt(x: Vector) -> Vector:
    return x.call_intrinsic("sqrt")
