"""Vector code for powers, and for the trigonometric, hyperbolic, gamma and error functions.

The tabulated polynomials are Chebyshev interpolants of the functions named beside them. A function and its derivative
are written with the same steps, so that LLVM computes those once. Each public function emits the operation of its name.
"""

import math

from mcmc.compiler.codegen.scalar_calls import emit_slow_path, lower_c_function
from samplers.simd.math import evaluate_polynomial, exp, expm1, log, log1p, log_of_normal, sqrt
from samplers.simd.vector import Vector

# fmt: off
_GAMMALN = (  # gammaln(2 + t) / t for |t| <= 1/2
    0.42278433509846713, 0.3224670334241132, -0.06735230105319814, 0.02058080842778457, -0.0073855510286681535,
    0.002890510330738737, -0.0011927539120010226, 0.0005096695248853096, -0.00022315475074520367,
    9.945750909889392e-05, -4.4926351103833334e-05, 2.050726741605779e-05, -9.438458716242811e-06,
    4.374374916915131e-06, -2.0449201467015115e-06, 9.578663334114758e-07, -4.303558760359961e-07,
    2.0304806751615227e-07, -1.3412819758517287e-07, 6.379047507619774e-08,
)
_ERFCX = (  # (x + 4) erfcx(x) in powers of (4 - x) / (4 + x), for x >= 0
    1.095995661000491, 0.976548729080882, 0.7732087022652305, 0.5408538313132359, 0.33085158787832425,
    0.1740109372398951, 0.0763815149035804, 0.02637005334114636, 0.006112055709425008, 0.0002809588561761663,
    -0.00045505297648525974, -0.0001768127558246703, -3.634189815734297e-06, 1.8860623869611058e-05,
    4.692357838082307e-06, -1.423490191441101e-06, -8.436204025935691e-07, 7.434152285505024e-08,
    1.2250562055092748e-07, 3.182121907694927e-10, -1.5265540766876378e-08, -7.222424596989434e-10,
    1.2056126062974666e-09, 7.944018485510838e-11,
)
_ERF = (  # erf(x) / x in powers of x^2, for |x| <= 1
    1.1283791670955126, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777, 0.0052239776071164225,
    -0.0008548325975389692, 0.00012055294904839707, -1.492473690741966e-05, 1.6447424703317362e-06,
    -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10,
)
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)  # the first two have 33 bits
# fmt: on
_DIGAMMA = [(k + 1) * c for k, c in enumerate(_GAMMALN)]
_SIN = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)]
_COS = [(-1) ** k / math.factorial(2 * k) for k in range(1, 9)]
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
_STIRLING_THRESHOLD = 8.5
"""From here on, Stirling's series with the terms of `_BERNOULLI` is accurate to double precision."""
_SQRT_2PI = math.sqrt(2 * math.pi)
_ROUNDING_SHIFT = 1.5 * 2.0**52
"""Adding this rounds a double to an integer, which is left in the low bits."""
_EXPONENT_BIAS = 1023
_MAX_FAST_ANGLE = 1e6
"""Up to here, the number of quarter turns has 20 bits, so its products with `_HALF_PI[:2]` are exact."""
_MAX_FAST_BASE = 1e70
_MAX_FAST_EXPONENT = 4.0
"""With these two limits, a power can neither overflow nor underflow."""
_MAX_EXP_ARGUMENT = 700.0
"""Slightly below the argument at which exp overflows."""
_ASYMPTOTIC_THRESHOLD = 1e18
"""Above this, arcsinh(x) and arccosh(x) round to log(2 x), which avoids an overflow."""
_MAX_GAUSSIAN_ARGUMENT = 40.0
"""Beyond this, exp(-x^2 / 2) is zero and exp(x^2) is infinite."""
_TRIGAMMA_SHIFT = 10
"""The number of recurrence steps that take a positive argument into the range of the asymptotic series."""


def _emit_shifted_sine(x: Vector, quarter_turns: int) -> Vector:
    """sin(x + quarter_turns pi / 2), for |x| up to `_MAX_FAST_ANGLE`."""
    shifted = x * (2 / math.pi) + _ROUNDING_SHIFT
    k = shifted - _ROUNDING_SHIFT
    quadrant = shifted.to_bits() + quarter_turns
    r = x - k * _HALF_PI[0] - k * _HALF_PI[1] - k * _HALF_PI[2]
    is_odd = ((quadrant & 1) << 62).from_bits().not_equals(0.0)
    magnitude = is_odd.select(
        1.0 + r * r * evaluate_polynomial(r * r, _COS), r + r * (r * r) * evaluate_polynomial(r * r, _SIN)
    )
    return (magnitude.to_bits() ^ ((quadrant & 2) << 62)).from_bits()


def sin(x: Vector) -> Vector:
    return emit_slow_path(_emit_shifted_sine(x, 0), abs(x) > _MAX_FAST_ANGLE, lambda: x.call_intrinsic("sin"))


def cos(x: Vector) -> Vector:
    return emit_slow_path(_emit_shifted_sine(x, 1), abs(x) > _MAX_FAST_ANGLE, lambda: x.call_intrinsic("cos"))


def tan(x: Vector) -> Vector:
    return emit_slow_path(
        _emit_shifted_sine(x, 0) / _emit_shifted_sine(x, 1), abs(x) > _MAX_FAST_ANGLE, lambda: x.call_intrinsic("tan")
    )


def power(a: Vector, b: Vector) -> Vector:
    """With a = 2^k m, this is 2^(k b) m^b. The integer part of k b bypasses `exp`, which would magnify its error.

    The C library handles large exponents, for accuracy, and integer ones, whose powers should be exact.
    """
    k = (log_of_normal(a) * (1 / math.log(2))).call_intrinsic("rint")
    high = (b.to_bits() >> 11 << 11).from_bits()  # its product with k is exact
    integer = (k * high).call_intrinsic("rint")
    remainder = ((k * high - integer) + k * (b - high)) * math.log(2) + b * log_of_normal(a * _emit_power_of_two(-k))
    is_in_range = (a > 1 / _MAX_FAST_BASE) & (a < _MAX_FAST_BASE) & (abs(b) < _MAX_FAST_EXPONENT)
    is_fast = is_in_range & b.not_equals(b.call_intrinsic("rint"))
    return emit_slow_path(exp(remainder) * _emit_power_of_two(integer), ~is_fast, lambda: a.call_intrinsic("pow", b))


def _emit_power_of_two(integer: Vector) -> Vector:
    return ((integer + (_ROUNDING_SHIFT + _EXPONENT_BIAS)).to_bits() << 52).from_bits()


def cosh(x: Vector) -> Vector:
    root = exp(0.5 * abs(x))  # exp itself overflows at a slightly smaller argument than cosh
    return 0.5 * root * root + 0.5 / (root * root)


def sinh(x: Vector) -> Vector:
    e = expm1(abs(x))
    magnitude = emit_slow_path(0.5 * (e + e / (e + 1.0)), abs(x) > _MAX_EXP_ARGUMENT, lambda: cosh(x))
    return magnitude.call_intrinsic("copysign", x)


def arcsinh(x: Vector) -> Vector:
    a = abs(x)
    is_large = abs(x) > _ASYMPTOTIC_THRESHOLD
    magnitude = log1p(is_large.select(a, a + a * a / (1.0 + sqrt(1.0 + a * a)))) + is_large.select(math.log(2), 0.0)
    return magnitude.call_intrinsic("copysign", x)


def arccosh(x: Vector) -> Vector:
    is_large = x > _ASYMPTOTIC_THRESHOLD
    return log1p(is_large.select(x, x - 1.0 + sqrt(x - 1.0) * sqrt(x + 1.0))) + is_large.select(math.log(2), 0.0)


def arctanh(x: Vector) -> Vector:
    return (0.5 * log1p(2.0 * (abs(x) / (1.0 - abs(x))))).call_intrinsic("copysign", x)


def logit(p: Vector) -> Vector:
    return (p < 0.25).select(log(p / (1.0 - p)), log1p((p + p - 1.0) / (1.0 - p)))


def _reduce_gamma_argument(x: Vector) -> tuple[Vector, Vector, Vector]:
    """Return t, p and dp/dx, where |t| <= 1/2 and gamma(x) is gamma(2 + t) times p, or over p if x < 3/2."""
    t = x - x.call_intrinsic("rint")
    t = (x < 1.5).select((x < 0.5).select(x, x - 1.0), t)
    p = (x < 1.5).select((x < 0.5).select(x * (x + 1.0), x), 1.0)
    dp_dx = (x < 1.5).select((x < 0.5).select(x + x + 1.0, 1.0), 0.0)
    for k in range(2, int(_STIRLING_THRESHOLD)):
        factor = t + float(k)
        is_included = factor + 0.5 < x
        next_p = is_included.select(p * factor, p)
        dp_dx = is_included.select(dp_dx * factor + p, dp_dx)
        p = next_p
    return t, p, dp_dx


def gammaln(x: Vector) -> Vector:
    t, p, _ = _reduce_gamma_argument(x)
    is_large = x >= _STIRLING_THRESHOLD
    r = 1.0 / x
    logarithm = log(is_large.select(x, p))
    series = r * evaluate_polynomial(r * r, [b / (n * (n - 1)) for n, b in _BERNOULLI.items()])
    stirling = (x - 0.5) * (logarithm - 1.0) + (series + (math.log(_SQRT_2PI) - 0.5))
    reduced = t * evaluate_polynomial(t, _GAMMALN) + (x < 1.5).select(-logarithm, logarithm)
    return emit_slow_path(is_large.select(stirling, reduced), x < 0.0, lambda: lower_c_function("scipy_gammaln")(x))


def digamma(x: Vector) -> Vector:
    """Near its zero at 1.46, the error is small in absolute terms only."""
    t, p, dp_dx = _reduce_gamma_argument(x)
    is_large = x >= _STIRLING_THRESHOLD
    r = 1.0 / x
    stirling = log(is_large.select(x, p)) - r * (
        0.5 + r * evaluate_polynomial(r * r, [b / n for n, b in _BERNOULLI.items()])
    )
    reduced = evaluate_polynomial(t, _DIGAMMA) + (x < 1.5).select(-dp_dx, dp_dx) / p
    return emit_slow_path(is_large.select(stirling, reduced), x < 0.0, lambda: lower_c_function("scipy_psi")(x))


def trigamma(x: Vector) -> Vector:
    def emit_reflection() -> Vector:
        ratio = math.pi / _emit_shifted_sine(math.pi * (x - x.call_intrinsic("rint")), 0)
        return ratio * ratio - value

    positive = (x < 0.0).select(1.0 - x, x)
    r = 1.0 / (positive + float(_TRIGAMMA_SHIFT))
    value = r + r * r * (0.5 + r * evaluate_polynomial(r * r, list(_BERNOULLI.values())))
    for k in reversed(range(_TRIGAMMA_SHIFT)):
        value = value + 1.0 / ((positive + float(k)) * (positive + float(k)))
    return emit_slow_path(value, x < 0.0, emit_reflection)


def _emit_exp_of_square(x: Vector, factor: float) -> Vector:
    """exp(factor x^2), without the error from rounding the square."""
    x = (abs(x) > _MAX_GAUSSIAN_ARGUMENT).select(_MAX_GAUSSIAN_ARGUMENT, x)
    high = (x.to_bits() >> 27 << 27).from_bits()  # its square is exact
    remainder = factor * (x - high) * (x + high)
    return exp(factor * high * high) * (1.0 + remainder * evaluate_polynomial(remainder, [1.0, 1 / 2, 1 / 6]))


def _emit_erfcx_of_abs(x: Vector) -> Vector:
    r = 1.0 / (abs(x) + 4.0)
    return r * evaluate_polynomial(8.0 * r - 1.0, _ERFCX)


def erfcx(x: Vector) -> Vector:
    return (x < 0.0).select(2.0 * _emit_exp_of_square(x, 1.0) - _emit_erfcx_of_abs(x), _emit_erfcx_of_abs(x))


def erfc(x: Vector) -> Vector:
    tail = _emit_erfcx_of_abs(x) * _emit_exp_of_square(x, -1.0)
    return (abs(x) < 0.25).select(1.0 - x * evaluate_polynomial(x * x, _ERF), (x < 0.0).select(2.0 - tail, tail))


def erf(x: Vector) -> Vector:
    magnitude = 1.0 - _emit_erfcx_of_abs(x) * _emit_exp_of_square(x, -1.0)
    return (abs(x) < 1.0).select(x * evaluate_polynomial(x * x, _ERF), magnitude.call_intrinsic("copysign", x))


def _factor_normal_tail(x: Vector) -> tuple[Vector, Vector]:
    """Return two factors of the probability that a standard normal exceeds |x|. The second is exp(-x^2 / 2)."""
    return x.equals(0.0).select(0.5, 0.5 * _emit_erfcx_of_abs(x * math.sqrt(0.5))), _emit_exp_of_square(x, -0.5)


def ndtr(x: Vector) -> Vector:
    scaled, gaussian = _factor_normal_tail(x)
    return (x < 0.0).select(scaled * gaussian, 1.0 - scaled * gaussian)


def log_ndtr(x: Vector) -> Vector:
    scaled, gaussian = _factor_normal_tail(x)
    complement = 1.0 - scaled * gaussian
    rounding_error = ((1.0 - complement) - scaled * gaussian) / complement
    return log((x < 0.0).select(scaled, complement)) + (x < 0.0).select(-0.5 * x * x, rounding_error)


def log_ndtr_derivative(x: Vector) -> Vector:
    scaled, gaussian = _factor_normal_tail(x)
    return (x < 0.0).select(1.0, gaussian) / (_SQRT_2PI * (x < 0.0).select(scaled, 1.0 - scaled * gaussian))
