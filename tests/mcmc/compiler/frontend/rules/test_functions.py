"""Values and gradients of each NumPy function that has a tracing rule."""

import math
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, interpolate, linalg, special, stats

import mcmc
from mcmc.compiler.frontend.rules.overrides import OVERRIDES, find_override, get_original
from mcmc.compiler.frontend.tracer import TRACING_RULES
from tests.support.compiler_checks import (
    SPECIAL_VALUES,
    assert_matches_reference,
    compile_density,
    compute_weighted_sum,
    evaluate_reference,
    make_points,
)

DATA = np.random.default_rng(1).normal(size=(2, 3))

CALLS = {  # of an array of shape (2, 3)
    np.median: [np.median, lambda a: np.median(a, axis=1)],
    np.nanmean: [lambda a: np.nanmean(a)],
    np.nanmax: [lambda a: np.nanmax(a)],
    np.nanmin: [lambda a: np.nanmin(a)],
    np.reshape: [
        lambda a: np.reshape(a.T, (1, -1)),
        lambda a: a.reshape(3, 2, order="F"),
        lambda a: a.reshape([6]),
        lambda a: a[:1, :1].reshape(()),
    ],
    np.ravel: [lambda a: np.ravel(a[:, ::-1]), lambda a: a.flatten("F")],
    np.squeeze: [lambda a: np.squeeze(a[:1, None], axis=1), lambda a: a[:1].squeeze()],
    np.expand_dims: [lambda a: np.expand_dims(a, (0, -1))],
    np.atleast_1d: [lambda a: np.atleast_1d(a[1, 1])],
    np.atleast_2d: [lambda a: np.atleast_2d(a[1])],
    np.broadcast_to: [lambda a: np.broadcast_to(a[:, None], (2, 4, 3))],
    np.transpose: [lambda a: np.transpose(a[None], (2, 0, 1))],
    np.swapaxes: [lambda a: np.swapaxes(a, 0, 1)],
    np.moveaxis: [lambda a: np.moveaxis(a[None], 0, -1)],
    np.flip: [lambda a: np.flip(a, 1)],
    np.roll: [lambda a: np.roll(a, 2, axis=1)],
    np.take: [lambda a: np.take(a, [2, 2, -1, 0], axis=1), lambda a: np.take(a, [7, 1], mode="wrap")],
    np.repeat: [lambda a: np.repeat(a, [2, 0, 3], axis=1)],
    np.tile: [lambda a: np.tile(a, (2, 2))],
    np.diagonal: [lambda a: np.diagonal(a, 1)],
    np.shape: [lambda a: a * np.shape(a)[1]],
    np.ndim: [lambda a: a * np.ndim(a)],
    np.size: [lambda a: a * np.size(a)],
    np.copy: [lambda a: np.copy(a)],
    np.outer: [lambda a: np.outer(a, a[0]), lambda a: np.outer([1, 2], a)],
    np.divide: [lambda a: np.divide(a, DATA), lambda a: a / a[0], lambda a: DATA / a[0, 0], lambda a: (a > 0) / a],
    np.power: [lambda a: np.power(abs(a), DATA), lambda a: 2**a, lambda a: a**3 + a**2 + a**1 + a**0 + a**-2],
    np.float_power: [lambda a: np.float_power(np.fabs(a), 0.5)],
    np.where: [
        lambda a: np.where(a > 0, a[0], DATA),
        lambda a: np.where(DATA > 0, 1, a),
        lambda a: np.where(DATA > 0, -np.logaddexp(0, -a), -np.logaddexp(0, a)),
        lambda a: np.where(DATA > 0, np.logaddexp(1, a), np.logaddexp(0, -a)),
    ],
    np.clip: [lambda a: np.clip(a, -1, 1), lambda a: a.clip(None, 0.5), lambda a: np.clip(DATA, a, None)],
    np.sum: [lambda a: np.sum(a, -1, keepdims=True), lambda a: a.sum(()), lambda a: (a > 0).sum(0)],
    np.mean: [lambda a: np.mean(a, 0), lambda a: a.mean(keepdims=True)],
    np.any: [lambda a: np.any(a > 1, 1), lambda a: np.floor(a).any(0), lambda a: (a[:0] > 0).any()],
    np.all: [lambda a: np.all(a > -1, 0, keepdims=True), lambda a: np.floor(a).all(1), lambda a: a[:0].all()],
    np.matmul: [lambda a: np.matmul(a, a.T), lambda a: DATA.T @ a, lambda a: (a > 0) @ (a.T < 1)],
    np.dot: [lambda a: np.dot(a, DATA[0]), lambda a: a[0].dot(a[1]), lambda a: np.dot(2, a)],
    np.concatenate: [lambda a: np.concatenate([a, DATA[:, :1], a[:, :0], a], -1), lambda a: np.concatenate(a)],
    np.stack: [lambda a: np.stack([a, DATA, a * a], 1), lambda a: np.stack([a[0, 0], 2.0, a[1, 1]])],
}


def make_square(a):
    return a[:, :2] + np.array([[0.3, 3], [-3, 0.2]])


def make_definite(a):
    return a.T @ a + np.eye(3)


def make_index(a, n):
    return (np.floor(np.abs(a) * 7.3) % (2 * n) - n).astype(int)


def assign_copy(a, key, value):
    a = a.copy()
    a[key] = value
    return a


def mutate_copy(function, a, *args):
    a = a.copy()
    function(a, *args)
    return a


LONG = np.sin(np.arange(40.0))
KNOTS = np.linspace(-1.5, 1.5, 50) ** 3

STEPS = np.array([0.0, 0.3, 1.0, 1.2, 2.5, 3.0])


def multiply_if_greater(a, b):
    return a * b if a > b else b


def subtract_at_nonzero(a, find):
    values = np.ones(6)
    selected = find(a.ravel() > 0)
    values[selected] -= STEPS[selected] * a[0, 0]
    return values + STEPS[selected].sum()


FINITE_CALLS = {  # which are compared at ordinary values only
    np.nonzero: [
        lambda a: subtract_at_nonzero(a, np.nonzero),
        lambda a: subtract_at_nonzero(a, lambda mask: np.where(mask)[0]),
    ],
    np.flatnonzero: [lambda a: subtract_at_nonzero(a, np.flatnonzero)],
    np.piecewise: [lambda a: np.piecewise(a, [a < -1, a < 0], [np.sin, lambda t: a[0, 0] * t, 2.0])],
    np.diag_indices_from: [lambda a: a[np.diag_indices_from(a[:, :2])]],
    np.tril_indices_from: [lambda a: a[np.tril_indices_from(a, -1)]],
    np.triu_indices_from: [lambda a: a[np.triu_indices_from(a)]],
    np.meshgrid: [lambda a: np.subtract(*np.meshgrid(a[0], STEPS)), lambda a: np.meshgrid(*a, indexing="ij")[0]],
    np.gradient: [lambda a: np.gradient(a.ravel(), STEPS, edge_order=2), lambda a: np.gradient(a[0], 0.5)],
    np.linalg.cholesky: [
        lambda a: np.linalg.cholesky(make_definite(a) + np.triu(np.ones((3, 3)), 1)),
        lambda a: np.linalg.cholesky(np.stack([make_definite(a), make_definite(a * a)]), upper=True),
        lambda a: linalg.cholesky(make_definite(a)) + linalg.cholesky(make_definite(a), lower=True),
    ],
    np.linalg.solve: [
        lambda a: np.linalg.solve(make_square(a), a) + np.linalg.solve(make_square(DATA), a),
        lambda a: np.linalg.solve(make_definite(a)[::-1], a[0]) + linalg.solve(make_definite(a), DATA[0]),
        lambda a: linalg.cho_solve(linalg.cho_factor(make_definite(a)), a.T),
        lambda a: linalg.cho_solve((np.linalg.cholesky(make_definite(DATA)), True), a[0]),
        *(
            lambda a, trans=trans, lower=lower: linalg.solve_triangular(make_definite(a), a.T, trans, lower)
            for trans in (0, "T")
            for lower in (False, True)
        ),
    ],
    np.linalg.inv: [lambda a: np.linalg.inv(make_square(a)) + linalg.inv(make_square(a))],
    np.linalg.slogdet: [lambda a: np.stack(np.linalg.slogdet(make_definite(a)[[1, 0, 2]]))],
    np.linalg.det: [lambda a: np.linalg.det(np.stack([make_square(a), a[:, 1:]])) + linalg.det(make_square(a))],
    np.linalg.norm: [lambda a: np.linalg.norm(a) + np.linalg.norm(a, 1, 0) + np.linalg.norm(a[0], np.inf)],
    operator.getitem: [
        lambda a: a[0][make_index(a, 3)] + LONG[make_index(a, 40)] + np.tile(a.ravel(), 4)[make_index(a, 24)],
        lambda a: a[make_index(a[0, 0], 2)] + a[make_index(a[0], 2), make_index(a[1], 3)] + a[:, make_index(a[0], 3)],
        lambda a: np.sum(a[a > 0] ** 2 * DATA[a > 0]) + len(a[a < 1]) + np.mean(np.exp(a)[a > a.min()]),
        lambda a: np.sum(LONG[: make_index(a[0, 0], 50)] * a[1, 1]) + a[0][make_index(a[0, 1], 4) :].prod(),
    ],
    operator.setitem: [
        lambda a: assign_copy(a, a > 0, a[0, 0]) + assign_copy(a, a < 0.5, 2 * a[a < 0.5]),
        lambda a: assign_copy(a, (1, make_index(a[0, 0], 3)), a[1, 1] ** 2),
    ],
    np.interp: [
        lambda a: np.interp(a, KNOTS, np.sin(KNOTS)) + np.interp(a, [-1, 0, 1], a[0], -1, a[1, 1]),
        lambda a: np.interp(LONG, [-0.5, 0, 0.5], a[0]) + np.interp(LONG, np.cumsum(np.exp(a)) - 1, a.ravel()),
        lambda a: interpolate.CubicSpline(KNOTS, np.sin(KNOTS))(a),
        lambda a: interpolate.interp1d(KNOTS / 3, np.sin(KNOTS), fill_value="extrapolate")(a),
        lambda a: interpolate.interp1d(KNOTS / 3, np.sin(KNOTS), bounds_error=False, fill_value=(1, 2))(a),
    ],
    np.einsum: [
        lambda a: np.einsum("ij,kj,k->i", a, DATA, a[:, 0]) + np.einsum("ii", make_square(a)),
        lambda a: np.einsum("...j,jk", a, make_definite(a)) + np.einsum("ba", a.T),
        lambda a: np.einsum("ij,kl,jk,l...->i...", a, a.T, make_definite(a), DATA),
    ],
    np.var: [lambda a: np.var(a, 1, ddof=1) + a.var()],
    np.std: [lambda a: np.std(a, 0)],
    np.average: [lambda a: np.average(a, 1, np.exp(a[0])) + np.average(a, weights=DATA**2) + np.average(a)],
    np.trapezoid: [
        lambda a: np.trapezoid(a, DATA[0]) + integrate.trapezoid(DATA, a) + np.trapezoid(a.T, dx=0.5, axis=0),
        lambda a: integrate.cumulative_trapezoid(a, DATA[0], initial=0),
    ],
    np.convolve: [lambda a, mode=mode: np.convolve(a[:, 0], a.ravel(), mode) for mode in ("full", "same", "valid")],
    np.polyval: [lambda a: np.polyval(a[0], DATA) + np.polyval([1, a[0, 0], 2], a)],
    np.linspace: [lambda a: np.linspace(a[0], a[1], 4) + np.linspace(0, a[0, 0], 3, endpoint=False)],
    np.sinc: [np.sinc],
    np.inner: [lambda a: np.inner(a, DATA) + np.inner(a[0], a[1])],
    np.vdot: [lambda a: np.vdot(a, DATA)],
    "reduce": [
        lambda a: np.logaddexp.reduce(a) + np.add.reduce(a) + np.logaddexp.reduce(a, axis=None),
        lambda a: special.logsumexp(a, 0, b=DATA**2) + special.softmax(a, 1) + special.log_softmax(a),
    ],
}

CALLS |= {
    np.real: [lambda a: np.real(a) + a.real],
    np.round: [lambda a: np.round(a) + a.round(1)],
    np.around: [np.around],
    np.isneginf: [np.isneginf],
    np.isposinf: [np.isposinf],
    np.select: [lambda a: np.select([a > 1, a < 0], [a, DATA], 2)],
    np.nan_to_num: [lambda a: np.nan_to_num(a, neginf=-3)],
    np.isclose: [lambda a: np.isclose(a, a[::-1], atol=0.6)],
    np.allclose: [lambda a: np.allclose(a[0], a[1], 2)],
    np.delete: [lambda a: np.delete(a, 1, 1)],
    np.take_along_axis: [lambda a: np.take_along_axis(a, np.array([[2], [0]]), 1)],
    np.split: [lambda a: np.split(a, [1], 1)[1]],
    np.diag: [lambda a: np.diag(a[0], 1), np.diag],
    np.tril: [np.tril],
    np.triu: [lambda a: np.triu(a, k=1)],
    np.hstack: [lambda a: np.hstack([a[0], 1.5, a[1, 1]])],
    np.vstack: [lambda a: np.vstack([a, DATA[0]])],
    np.column_stack: [lambda a: np.column_stack([a[:, 0], a, [1, 2]])],
    np.append: [lambda a: np.append(DATA, a[0, 0])],
    np.insert: [lambda a: np.insert(a, 1, a[0], 0)],
    np.pad: [lambda a: np.pad(a, 1)],
    np.full_like: [lambda a: np.full_like(a, a[0, 0])],
    np.zeros_like: [lambda a: assign_copy(np.zeros_like(a), 0, a[1])],
    np.empty_like: [lambda a: assign_copy(np.empty_like(a), ..., a[1])],
    np.ones_like: [lambda a: np.ones_like(a, bool) & (a > 0)],
    np.fill_diagonal: [lambda a: mutate_copy(np.fill_diagonal, a, a[1, 2])],
    np.searchsorted: [lambda a: np.searchsorted(np.arange(-20, 20), a), lambda a: np.searchsorted([0, 1], a, "right")],
    np.prod: [lambda a: np.prod(a, 0), lambda a: a[:0].prod()],
    np.max: [lambda a: np.max(a, 1, keepdims=True), lambda a: (a[..., None] + LONG[:19]).max()],
    np.min: [lambda a: a.min(0)],
    np.amax: [np.amax],
    np.amin: [np.amin],
    np.ptp: [np.ptp],
    np.argmax: [np.argmax, lambda a: a.argmax(0)],
    np.argmin: [lambda a: np.argmin(a, 1)],
    np.nansum: [lambda a: np.nansum(a, 0)],
    np.count_nonzero: [lambda a: np.count_nonzero(a > 0, axis=1)],
    np.trace: [np.trace],
    np.cumsum: [np.cumsum, lambda a: a.cumsum(-1), lambda a: (a[:1] > 0).cumsum(0)],
    np.cumprod: [lambda a: np.cumprod(a, 0)],
    np.diff: [np.diff, lambda a: np.diff(a, 2, 0, prepend=1, append=a[:1])],
    np.sort: [np.sort, lambda a: np.sort(a, 0)],
    np.bincount: [lambda a: np.bincount([0, 2, 0], a[0], minlength=4)],
    "accumulate": [lambda a: np.maximum.accumulate(a, 1)],
    "at": [lambda a: mutate_copy(np.add.at, a, (0, [1, 1, 2]), a[1])],
    "outer": [lambda a: np.subtract.outer(a, DATA[0])],
}


def test_every_function_has_a_test_case():
    assert CALLS.keys() | FINITE_CALLS.keys() == TRACING_RULES.keys()


def get_name(function):
    return getattr(function, "__name__", function)


@pytest.mark.parametrize("function", FINITE_CALLS, ids=get_name)
def test_function_at_ordinary_values(function):
    for call in FINITE_CALLS[function]:
        assert_matches_reference(lambda x, call=call: compute_weighted_sum(call(x.reshape(2, 3))), make_points(6))


def test_primitives_as_bytecode(force_bytecode):
    for function in (np.linalg.cholesky, np.linalg.slogdet, operator.getitem):
        test_function_at_ordinary_values(function)
    test_function(np.cumsum)


def evaluate_elements(call, x):
    """Evaluate each element of the compiled result separately, so that one NaN does not hide the others."""
    shape = np.shape(call(np.ones((2, 3))))
    indices = np.arange(np.prod(shape)).reshape(shape)
    target = compile_density(lambda x: np.where(x[6] == indices, call(x[:6].reshape(2, 3)), 0.0).sum(), 7, False)
    return np.transpose([target(np.insert(x, 6, i, axis=1))[0] for i in indices.flat]).reshape(len(x), *shape)


@pytest.mark.parametrize("function", CALLS, ids=get_name)
def test_function(function):
    x = np.random.default_rng(2).choice([np.nan, np.inf, -np.inf, 0, -0.0, 1e-300, 1, -2, 0.5, 3], (200, 6))
    for call in CALLS[function]:
        assert_matches_reference(lambda x, call=call: compute_weighted_sum(call(x.reshape(2, 3))), make_points(6))
        expected = evaluate_reference(lambda x, call=call: call(x.reshape(2, 3)), x)
        assert_allclose(evaluate_elements(call, x), expected, rtol=1e-13)


@pytest.mark.parametrize("exponent", [-9, -8, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 8, 9, 2.5, np.inf, np.nan])
def test_constant_power_at_special_values(exponent):
    x = SPECIAL_VALUES[:, None]
    expected = evaluate_reference(lambda x: (x**exponent)[0], x)
    assert_allclose(compile_density(lambda x: x[0] ** exponent, 1)(x)[0], expected, rtol=2e-15)


def test_division_by_special_data():
    x = SPECIAL_VALUES[:, None]
    for divisor in SPECIAL_VALUES:

        def function(x, divisor=divisor):
            return x[0] / divisor

        assert_allclose(compile_density(function, 1)(x)[0], evaluate_reference(function, x), rtol=2.0**-52, atol=5e-324)


@pytest.mark.parametrize("compute_fraction", [np.mean, lambda positive: positive.sum() / 49])
def test_counts_are_divided_exactly(compute_fraction):
    assert compile_density(lambda x: compute_fraction(x > 0) == 1, 49)(np.ones((1, 49)))[0] == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a + b) * 2.0 + (a * b) * 4.0 + (a ^ b) * 8.0 + ~a,
        lambda a, b: np.maximum(a, b) + 2.0 * np.minimum(a, b) + 4.0 * (a | b) + 8.0 * (a & b),
        lambda a, b: (a + True) * 1.0 + (a + 1),
        lambda a, b: np.sum(np.add(a, [True, False])),
        lambda a, b: np.where(a, b, True) + b,
    ],
)
def test_arithmetic_on_booleans(function):
    x = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    assert_array_equal(
        compile_density(lambda x: function(*(x > 0)), 2)(x)[0], evaluate_reference(lambda x: function(*(x > 0)), x)
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda x: integrate.simpson(np.exp(x), x=STEPS) + integrate.simpson(x[:5], dx=x[5]),
        lambda x: np.poly1d(x)(STEPS / 3) + np.poly1d([1.0, 2.0])(x),
        lambda x: np.polynomial.polynomial.polyval(STEPS / 3, x),
        lambda x: np.polynomial.chebyshev.chebval(STEPS / 3, x) + np.polynomial.legendre.legval(x / 2, x[:4]),
        lambda x: interpolate.interp1d(STEPS[::-1], x)([0.1, 2.9]),
        lambda x: interpolate.interp1d(STEPS, x, bounds_error=False, fill_value=(1, 2))(2 * x),
        lambda x: stats.multivariate_normal(x[:2], np.diag(np.exp(x[2:4]))).logpdf(x[4:]),
        lambda x: linalg.solve(x[:4].reshape(2, 2) + 5 * np.eye(2), x[4:], assume_a="sym"),
        lambda x: np.vectorize(multiply_if_greater)(STEPS, x[0]),
    ],
)
def test_curves_and_series(call, force_bytecode):
    assert_matches_reference(lambda x: compute_weighted_sum(call(x)), make_points(6))


def assign_through_diagonal_view(x):
    matrix = np.outer(x, x)
    diagonal = np.diag(matrix)
    np.einsum("ii->i", matrix)[:] += 1
    return matrix.sum() + diagonal.sum()


def take_remainder_after_branch(x):
    count = 0
    if x[0] > 0:
        count += 2
    return np.int64(7) % count + np.multiply([1.0, 2.0], count).sum()


def take_maximum_of_selection(x):
    try:
        return x[x > 0].max()
    except ValueError:
        return 5.0


def raise_to_integer_power(x):
    try:
        return 3 ** x.astype(int)[0]
    except ValueError:
        return -5.0


def factorize_with_finite_check(x):
    try:
        return linalg.cholesky(np.diag(np.log(x + 1)))[0, 0]
    except np.linalg.LinAlgError:
        return 1.0
    except ValueError:
        return 2.0


LOG_TABLE = interpolate.interp1d([-3, -1, 0, 3], [-np.inf, -np.inf, 1, 2])
SEMANTIC_CASES = {
    "views": assign_through_diagonal_view,
    "merged integer": take_remainder_after_branch,
    "empty selection": take_maximum_of_selection,
    "negative integer power": raise_to_integer_power,
    "check_finite": factorize_with_finite_check,
    "Python integer power": lambda x: 2 ** int(x[0]) + int(x[1] + 4) ** -1,
    "repeated list": lambda x: len([1.0, 2.0] * (3 if x[0] > 0 else 1)) + x[1],
    "Python booleans": lambda x: (x[0] > 0).item() - (x[1] > 0).item(),
    "integer zero has no sign": lambda x: np.tanh(1 / -x.astype(int)).sum(),
    "integer carry": lambda x: mcmc.scan(lambda carry, k: (7 % (carry + k), None), 0, x.astype(int))[0],
    "promoted carry": lambda x: mcmc.scan(lambda carry, value: (carry + value, None), 0, x)[0],
    "piecewise with an array": lambda x: np.piecewise(x[:1], [x[:1] < 0], [-np.inf, -x[:1]])[0] + math.sin(x[1]),
    "interp1d with -inf": lambda x: LOG_TABLE(x[0]),
    "softmax with an offset": lambda x: special.softmax(np.floor(x) + 1e15)[0],
    "logsumexp with a zero weight": lambda x: special.logsumexp(x + np.array([np.inf, 0]), b=[0, 2]),
    "frozen distribution": lambda x: stats.vonmises(2.0, x[0]).logpdf(4 * x[1]) + stats.reciprocal.pdf(2, 1, 5 + x[0]),
}


@pytest.mark.parametrize("name", SEMANTIC_CASES)
def test_semantics_match_plain_python(name, force_bytecode):
    x = 1.4 * make_points(2, count=40)
    assert_allclose(
        compile_density(SEMANTIC_CASES[name], 2, False)(x)[0], evaluate_reference(SEMANTIC_CASES[name], x), rtol=1e-12
    )


@pytest.mark.parametrize("name", [name for name in OVERRIDES if name.startswith("math.") and name != "math.fsum"])
def test_math_function_raises_inside_try(name, force_bytecode):
    original = get_original(name)
    arity = 2 if original in (math.pow, math.fmod, math.atan2, math.copysign, math.hypot) else 1

    def classify_error(x):
        try:
            original(*x)
        except OverflowError:
            return 1.0
        except ValueError:
            return 2.0
        return 0.0

    values = [np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0, -2.5, 0.5, 2000.0, 1.7e308]
    x = np.stack(np.meshgrid(*[values] * arity), -1).reshape(-1, arity)
    assert_array_equal(compile_density(classify_error, arity, False)(x)[0], evaluate_reference(classify_error, x))


def test_only_standard_distributions_are_overridden():
    families = {name: value for name, value in vars(stats).items() if isinstance(value, stats.rv_continuous)}
    overridden = {name for name, family in families.items() if find_override(family.logpdf)}
    assert overridden == families.keys() & {*mcmc.stats.__all__, "reciprocal"}

    normal_class = type(stats.norm)
    subclass = type("norm_gen", (normal_class,), {"_logpdf": lambda self, x: -abs(x)})
    patched = normal_class(name="norm")
    patched._logpdf = np.negative
    for family in (subclass(name="norm"), normal_class(a=0.0), normal_class(badvalue=0.0)):
        assert find_override(family.logpdf) is None
        assert find_override(family().logpdf) is None
    assert find_override(patched.logpdf) is None
    assert find_override(stats.vonmises_line(1.0).logpdf) is None
    assert find_override(type(stats.poisson)(a=1, name="poisson")(2.0).logpmf) is None


@pytest.mark.parametrize("name", [name for name in mcmc.stats.__all__ if hasattr(stats, name)])
def test_standard_distribution_is_overridden(name):
    family = getattr(stats, name)
    method = "logpdf" if hasattr(mcmc.stats.__dict__[name], "logpdf") else "logpmf"
    assert find_override(getattr(family, method))
    if hasattr(family, "numargs"):
        assert find_override(getattr(family(*range(1, family.numargs + 1)), method))
