"""Random NumPy programs. Each step makes an array from earlier ones, which stay available for reuse."""

import operator

import numpy as np
from scipy.special import expit

from tests.support.compiler_checks import compute_weighted_sum

DIM = 12
_MAX_SIZE = 3000
_MAX_NDIM = 4
_MAX_MAGNITUDE = 20
"""Larger intermediate arrays would make the tests slow, and larger values the finite differences inaccurate."""
_UNARY = [np.tanh, expit, np.negative, lambda a: np.log1p(a * a), lambda a: np.exp(-a * a), lambda a: 0.5 * a]
_BINARY = [
    *(operator.add, operator.sub, operator.mul, np.logaddexp, np.subtract),
    lambda a, b: a / (1 + b * b),
    lambda a, b: np.maximum(a, b + 0.123),
    lambda a, b: np.where(a > 0.123, b * np.log(a + 0.5), b),
]


def _choose_item(rng, options):
    return options[rng.integers(len(options))]


def _draw_length(rng):
    return _choose_item(rng, [0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 7])


def _draw_operand(rng, pool, shape):
    """A function of the pool with the given shape: an earlier array, data, or elements gathered from an array."""
    matching_indices = [i for i, array in enumerate(pool) if np.shape(array) == shape]
    if matching_indices and rng.random() < 0.7:
        return operator.itemgetter(_choose_item(rng, matching_indices))
    source = rng.integers(len(pool))
    size = np.size(pool[source])
    count = int(np.prod(shape))
    if not size or rng.random() < 0.4:
        data = rng.normal(size=shape) / np.sqrt(1 + count / 10)
        return lambda pool: data.copy()
    if count <= size and rng.random() < 0.6:
        return lambda pool: np.ravel(pool[source])[size - count :].reshape(shape)
    index = rng.integers(size, size=shape)
    return lambda pool: np.ravel(pool[source])[index]


def _draw_unary_step(rng, pool, shape):
    function = _choose_item(rng, _UNARY)
    return lambda a, pool: function(a)


def _draw_binary_step(rng, pool, shape):
    other = tuple(_draw_length(rng) if n == 1 else _choose_item(rng, [n, n, 1]) for n in shape)[
        rng.integers(len(shape) + 1) :
    ]
    other = _choose_item(rng, [other, shape, shape, (_draw_length(rng), *shape)])
    function = _choose_item(rng, _BINARY)
    b = _draw_operand(rng, pool, other)
    order = _choose_item(rng, [1, -1])
    return lambda a, pool: function(*(a, b(pool))[::order])


def _draw_in_place_step(rng, pool, shape):
    function = _choose_item(rng, [operator.iadd, operator.isub, operator.imul])
    b = _draw_operand(rng, pool, shape[1:])
    return lambda a, pool: function(a * b(pool), b(pool))


def _draw_index_step(rng, pool, shape):
    key = []
    has_array_index = False
    for n in shape:
        options = [slice(None)] * 3 + [slice(None, None, -1), slice(1, None), slice(None, -1), slice(-1, 0, -2)]
        if n:
            options.append(int(rng.integers(-n, n)))
        if n and not has_array_index:
            options += [rng.integers(-n, n, _draw_length(rng)), rng.random(n) < 0.7] * 2
        key.append(_choose_item(rng, options))
        if rng.random() < 0.15:
            key.append(None)
        has_array_index = has_array_index or any(isinstance(part, np.ndarray) for part in key)
    return lambda a, pool: a[tuple(key)]


def _draw_transpose_step(rng, pool, shape):
    axes = rng.permutation(len(shape))
    return _choose_item(rng, [lambda a, pool: np.transpose(a, axes), lambda a, pool: np.reshape(a, shape[::-1])])


def _draw_sum_step(rng, pool, shape):
    axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.5)
    keepdims = rng.random() < 0.5
    return lambda a, pool: np.sum(a, axes, keepdims=keepdims)


def _draw_normalise_step(rng, pool, shape):
    axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.5)
    return lambda a, pool: a / (1 + np.sum(expit(a), axes, keepdims=True))


def _draw_matmul_step(rng, pool, shape):
    n = _choose_item(rng, [_draw_length(rng), _draw_length(rng), rng.integers(100, 300)])
    if rng.random() < 0.5:
        b = _draw_operand(rng, pool, _choose_item(rng, [shape[-1:], (*shape[-1:], n), (*shape[:-2], *shape[-1:], n)]))
        return lambda a, pool: a @ b(pool) if shape else a
    inner = shape[-2:][:1]
    b = _draw_operand(rng, pool, _choose_item(rng, [inner, (n, *inner), (*shape[:-2], n, *inner)]))
    return lambda a, pool: b(pool) @ a if shape else a


def _draw_join_step(rng, pool, shape):
    axis = rng.integers(len(shape) + 1)
    if axis == len(shape):
        b = _draw_operand(rng, pool, shape)
        axis = rng.integers(len(shape) + 1)
        return lambda a, pool: np.stack([a, b(pool)], axis)
    b = _draw_operand(rng, pool, (*shape[:axis], _draw_length(rng), *shape[axis + 1 :]))
    return lambda a, pool: np.concatenate([b(pool), a], axis)


_STEPS = [
    _draw_unary_step,
    _draw_unary_step,
    _draw_binary_step,
    _draw_binary_step,
    _draw_in_place_step,
    _draw_index_step,
    _draw_index_step,
    _draw_transpose_step,
    _draw_sum_step,
    _draw_normalise_step,
    _draw_matmul_step,
    _draw_join_step,
]


def make_random_function(seed, length):
    """A scalar function of a vector of `DIM` elements, finite wherever they are."""
    rng = np.random.default_rng(seed)

    def make_initial_pool(x):
        return [x[0], x[7:], x[:6].reshape(2, 3), x.reshape(2, 3, 2), x.reshape(4, 3)]

    pool = make_initial_pool(rng.normal(size=DIM))
    steps = []
    while len(steps) < length:
        source = _choose_item(rng, [len(pool) - 1, rng.integers(len(pool))])
        step = _choose_item(rng, _STEPS)(rng, pool, np.shape(pool[source]))
        with np.errstate(all="ignore"):
            result = step(pool[source], pool)
        if np.size(result) <= _MAX_SIZE and np.ndim(result) <= _MAX_NDIM and np.all(np.abs(result) < _MAX_MAGNITUDE):
            pool.append(result)
            steps.append((source, step))
    used = [i for i in range(len(pool) - 1) if rng.random() < 0.25] + [-1]

    def function(x):
        pool = make_initial_pool(x)
        for source, step in steps:
            pool.append(step(pool[source], pool))
        return sum(compute_weighted_sum(pool[i]) for i in used)

    return function
