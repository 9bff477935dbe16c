"""Random numbers with one stream per lane: xoshiro256++ (Blackman and Vigna), and Box-Muller normals."""

import math

import numpy as np

from samplers.simd.math import MANTISSA_BITS, ONE_BITS, evaluate_polynomial, log_of_normal, sqrt
from samplers.simd.vector import Vector

STREAM_WORDS = 4

# Taylor coefficients in powers of x^2, accurate to rounding error for |x| <= pi / 2.
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)]
_COSINE = [(-1) ** n / math.factorial(2 * n) for n in range(11)]


def seed_streams(seed: np.random.SeedSequence, count: int) -> np.ndarray:
    """Return the states of `count` independent streams, as a (count, STREAM_WORDS) array."""
    return seed.generate_state(count * STREAM_WORDS, np.uint64).reshape(count, STREAM_WORDS)


def _rotate_left(word: Vector, bit_count: int) -> Vector:
    return (word << bit_count) | (word >> (64 - bit_count))


def advance_stream(state: list[Vector]) -> tuple[Vector, list[Vector]]:
    """Return a uniform strictly between 0 and 1, and the streams' next state."""
    a, b, c, d = state
    word = _rotate_left(a + d, 23) + a
    from_one_to_two = ((word >> (64 - MANTISSA_BITS)) | ONE_BITS).from_bits()
    uniform = from_one_to_two - (1 - 2.0**-53)
    next_state = [a ^ d ^ b, b ^ c ^ a, c ^ a ^ (b << 17), _rotate_left(d ^ b, 45)]
    return uniform, next_state


def apply_box_muller(u: Vector, v: Vector) -> tuple[Vector, Vector]:
    """Transform the uniforms `u` and `v` to two independent standard normals."""
    radius = sqrt(-2.0 * log_of_normal(u))
    half_angle = (v - 0.5) * math.pi
    square = half_angle * half_angle
    sine = half_angle * evaluate_polynomial(square, _SINE)
    cosine = evaluate_polynomial(square, _COSINE)
    return radius * ((cosine - sine) * (cosine + sine)), radius * (2.0 * sine * cosine)
