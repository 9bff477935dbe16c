"""Unsupported operations, in-place operators, and the reuse of compiled code."""

import contextlib
import copy
import operator
import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from mcmc.compiler.frontend.tracer import MAX_NODES, TraceError
from mcmc.compiler.frontend.tracing import trace
from mcmc.compiler.pipeline import build_executable
from tests.support.compiler_checks import (
    assert_matches_reference,
    compile_density,
    compute_weighted_sum,
    evaluate_reference,
    make_points,
)


def logit(x):
    return x + 1


UNSUPPORTED = {
    "format": lambda x: f"{x[0]:.2f}",
    "scalar method": lambda x: x[0].is_integer(),
    "pickle": pickle.dumps,
    "key": lambda x: {x[0]: 1},
    "count": lambda x: range(x[0]),
    "assignment into integers": lambda x: operator.iadd(np.zeros(4, int), x),
    "numbers into booleans": lambda x: operator.iadd(x > 0, x),
    "element of a selection": lambda x: x[x > 0][0],
    "two selections": lambda x: x[x > 0] * x[x > 1],
    "selection with data": lambda x: x[x > 0] * np.ones(4),
    "slice with a step": lambda x: x[: x[0] : 2],
    "eigenvalues": lambda x: np.linalg.eigh(x.reshape(2, 2)),
    "ufunc": special.spence,
    "ufunc method": np.subtract.reduce,
    "ufunc keyword": lambda x: np.exp(x, dtype=np.float32),
    "single precision": lambda x: x.astype(np.float32),
    "sum keyword": lambda x: x.sum(where=np.arange(4) > 1),
    "take into an output": lambda x: np.take(x, [0, 1], out=np.zeros(2, int)),
    "several arrays": lambda x: np.atleast_1d(x, np.arange(4)),
    "memory order": lambda x: np.ravel(x.reshape(2, 2).T * 2, order="K"),
    "where without values": lambda x: np.where(x.reshape(2, 2) > 0),
    "dot of stacks": lambda x: np.dot(x.reshape(2, 2), np.ones((2, 2, 2))),
    "complex data": lambda x: x * 1j,
    "masked data": lambda x: x * np.ma.masked_equal([1, 2, 3, 4], 2),
    "scipy.stats": lambda x: stats.levy.logpdf(x),
    "distribution with another support": lambda x: stats.vonmises_line.logpdf(x, 1.0),
    "extra argument to a frozen distribution": lambda x: stats.norm(1.0).logpdf(x, 2.0),
    "function with the name of an override": lambda x: np.ma.array(x),
    "ufunc with the name of an operation": lambda x: numba.vectorize(["f8(f8)"])(logit)(x),
    "floats into integers in place": lambda x: operator.iadd(x.astype(int), x),
    "list of booleans as an index": lambda x: x[[value > 0 for value in x]],
}


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_trace_error_propagates_even_if_the_function_catches_it(name):
    def suppress_error(x):
        with contextlib.suppress(Exception):
            UNSUPPORTED[name](x)
        return -np.inf

    def replace_error(x):
        suppress_error(x)
        raise RuntimeError("the model failed")

    for function in (UNSUPPORTED[name], suppress_error, replace_error):
        with pytest.raises(TraceError, match="cannot be traced"):
            trace(function, 4)


@pytest.mark.parametrize("order", [1, -1])
def test_parameter_from_an_earlier_trace_is_rejected(order):
    stored = []
    trace(lambda x: stored.append(x) or 0.0, 2)

    def function(x):
        with contextlib.suppress(Exception):
            return np.add(*(x, stored[0])[::order]).sum()
        return -np.inf

    with pytest.raises(TraceError, match="earlier call"):
        trace(function, 2)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x[4], IndexError),
        (lambda x: x[[0, -5]], IndexError),
        (lambda x: x.reshape(3), ValueError),
        (lambda x: x + np.ones(3), ValueError),
        (lambda x: x @ np.ones((1, 5)), ValueError),
        (lambda x: x.sum(1), ValueError),
        (lambda x: np.concatenate([x.reshape(2, 2), x.reshape(1, 4)]), ValueError),
        (lambda x: np.concatenate([x, x.reshape(4, 1)]), ValueError),
        (lambda x: np.stack([x[:2], x]), ValueError),
        (lambda x: operator.iadd(x[:1], x), ValueError),
        (lambda x: operator.setitem(x, ..., x[:3]) or x, ValueError),
        (lambda x: len(x[0]), TypeError),
    ],
)
def test_invalid_operations_raise_the_same_errors_as_numpy(function, error):
    with pytest.raises(error):
        function(np.ones(4))
    with pytest.raises(error):
        trace(lambda x: np.sum(function(x)), 4)


def test_result_must_be_a_scalar():
    assert compile_density(lambda x: x[None, 1:], 2)(np.array([[1.0, 2.0]]))[0] == 2
    assert_matches_reference(lambda x: 3, make_points(2))
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        trace(lambda x: x, 2)
    with pytest.raises(TraceError, match="NoneType"):
        trace(lambda x: None, 2)


@pytest.mark.parametrize(
    "make_array",
    [
        lambda x: x * 2,
        lambda x: x[0],
        lambda x: x.sum(),
        lambda x: x[[0, 0, 2]],
        lambda x: x.flatten(),
        lambda x: np.clip(x, None, 1),
        lambda x: np.where(x[0] > 0, x[1], x[2]),
        lambda x: np.copy(x[0]),
        lambda x: x[0].copy(),
        copy.copy,
        copy.deepcopy,
    ],
)
def test_in_place_operators_modify_the_same_aliases_as_in_numpy(make_array):
    def function(x):
        first = second = make_array(x)
        before = np.exp(first)
        second += x[1]
        second *= second
        second /= 3
        return (
            compute_weighted_sum(first)
            + 2 * compute_weighted_sum(second)
            + compute_weighted_sum(before)
            + compute_weighted_sum(x)
        )

    assert_matches_reference(function, make_points(3))


def test_data_is_read_when_it_is_used():
    def function(x):
        buffer = np.zeros(2)
        index = np.array([2, 0])
        total = 0.0
        for step in range(3):
            buffer += step
            index[1] = step
            total += compute_weighted_sum(buffer * x[index])
        return total

    assert_matches_reference(function, make_points(3))


def test_new_data_reuses_the_code_but_not_the_values():
    def make_density(seed):
        rng = np.random.default_rng(seed)
        design = rng.normal(size=(20, 3))
        group = rng.integers(3, size=20)
        scale = rng.uniform(1, 2)
        return lambda x: -(((design @ x - x[group]) / scale) ** 2).sum()

    first = compile_density(make_density(0), 3)
    x = make_points(3)
    before = build_executable.cache_info()
    second = compile_density(make_density(1), 3)
    after = build_executable.cache_info()
    assert after.hits == before.hits + 1
    assert after.misses == before.misses
    build_executable.cache_clear()  # targets keep their code alive
    assert_allclose(first(x)[0], evaluate_reference(make_density(0), x), rtol=1e-13)
    assert_allclose(second(x)[0], evaluate_reference(make_density(1), x), rtol=1e-13)


def make_iteration(step, count):
    def function(x):
        for _ in range(count):
            x = step(x)
        return x.sum()

    return function


@pytest.mark.parametrize(
    "function",
    [
        make_iteration(np.negative, MAX_NODES),
        lambda x: make_iteration(lambda y: y * y.sum(), 2000)(x[0] * np.ones(900)),
    ],
)
def test_function_too_long_to_compile_is_rejected(function):
    with pytest.raises(TraceError, match="loop"):
        compile_density(function, 3)
