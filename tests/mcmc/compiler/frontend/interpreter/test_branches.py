"""The compiled function agrees with the Python function on every path through its control flow."""

import math

import numba
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import mcmc
from mcmc.backends import draw_evaluation as mapping
from mcmc.compiler.frontend.interpreter.merging import Merger
from mcmc.compiler.frontend.tracer import TraceError
from mcmc.compiler.frontend.tracing import trace
from tests.support.compiler_checks import (
    assert_matches_reference,
    compile_density,
    compute_weighted_sum,
    evaluate_reference,
    make_points,
)
from tests.support.random_programs import DIM, generate_program

CASES = []


def register_case(function):
    CASES.append(function)
    return function


@register_case
def write_through_views(x):
    matrix = np.outer(x[:2], x[2:])
    column = matrix[:, 0]
    flat = matrix.reshape(-1)
    column += x[0]
    matrix.T[1] *= matrix[0, 0]
    flat[[0, 0]] = x[2:]
    return compute_weighted_sum(matrix) + compute_weighted_sum(column) + flat[3]


@register_case
def write_through_views_of_constant_array(x):
    table = np.ones((2, 3), order="F")
    row = table[1]
    alias = table
    table[1][2] = x[0]
    row[:2] += x[1:3]
    np.fill_diagonal(table, 7)
    np.multiply(table[0], x[3], out=table[0])
    return compute_weighted_sum(alias) + np.sum(row)


@register_case
def modify_constant_array_in_branch(x):
    weights = np.ones(3)
    counts = np.zeros(3, int)
    if x[0] > 0:
        weights[1] = 5
        counts += 1
    elif x[1] > 0:
        weights *= 2
    return weights @ x[1:] + x[counts].sum()


@register_case
def assign_unmergeable_values(x):
    if x[0] > 0:
        kind, function, part = "square", np.sin, x[:2]
    else:
        kind, function, part = "cube", np.cos, x[1:]
    count = 2 if x[1] > 0 else 3
    return function(part).sum() * {"square": 2, "cube": 3}[kind] + sum(x[i] for i in range(count))


@register_case
def grow_containers_in_branch(x):
    squares = []
    seen = {}
    for i in range(3):
        if x[i] > 0:
            squares.append(x[i] ** 2)
            seen[i] = True
    return sum(squares) * len(squares) + len(seen) * x[3]


@register_case
def exit_loop_early(x):
    total = 0.0
    for i in range(4):
        if x[i] > 1:
            break
        if x[i] < -1:
            continue
        total += x[i]
    else:
        total *= 2
    return total + i


@register_case
def call_nested_functions(x):
    scale = x[0] if x[1] > 0 else 2.0

    def shrink(value, threshold=0.5):
        if abs(value) < threshold:
            return 0.0, None
        return scale * value, None

    return sum(shrink(value)[0] for value in x) + (lambda t: t if t > 0 else -2 * t)(x[2])


@register_case
def update_nonlocal_counter(x):
    count = 0

    def add(value):
        nonlocal count
        if value > 0:
            count += value

    add(x[0])
    add(x[1])
    return count * x[2]


@register_case
def branch_by_exceptions(x):
    def check_range(value):
        if value < 0:
            raise ValueError("negative")
        assert value < 1.5
        return value

    try:
        total = check_range(x[0]) + math.sqrt(x[1])
    except ValueError:
        total = x[2]
    except KeyError, AssertionError:
        return x[3]
    else:
        total *= 2
    with np.errstate(all="ignore"):
        if (square := total**2) > 1:
            return square
    return total


@register_case
def convert_types(x):
    a, b = (float(value) for value in x[:2])
    array = np.asarray([[a, 1], [math.exp(b), max(x[2], x[3], 0)]], dtype=float)
    extra = np.r_[x[:2], 3.0] if isinstance(x, np.ndarray) and isinstance(a, float) else 0
    return (
        compute_weighted_sum(array)
        + compute_weighted_sum(extra)
        + np.full(2, a).sum()
        + np.ones(4).dot(x)
        + int(a)
        + np.log([2, b + 3])[1]
    )


@register_case
def index_lists_by_parameter(x):
    k = int(x[0])
    return [1.5, 2.5, 4.0][k] * x[1] + (np.sin, np.cos, np.tanh)[k](x[2])


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_compiled_function_matches_python(function):
    assert_matches_reference(function, make_points(4, count=64))


@pytest.mark.parametrize("with_source", [True, False])
@pytest.mark.parametrize("seed", range(18))
def test_random_program(seed, with_source, force_bytecode):
    function = generate_program(seed, with_source)
    x = make_points(DIM, count=100)
    assert_allclose(compile_density(function, DIM)(x)[0], evaluate_reference(function, x), atol=1e-11)
    assert_matches_reference(function, x[:3])


def test_random_programs_detect_unmerged_changes(monkeypatch):
    monkeypatch.setattr(Merger, "merge_changes", lambda self: self.first_changes | self.second_changes)
    with pytest.raises(AssertionError):
        for seed in range(6):
            test_random_program(seed, True, None)


def test_tracing_restores_user_objects():
    state = {"last": 1.0, "log": []}
    buffer = np.arange(2.0)

    def function(x):
        if x[0] > 0:
            state["last"], buffer[0] = x[0], x[1]
        state["log"].append(x[1])
        return state["last"] * buffer.sum()

    assert_allclose(compile_density(function, 2)(np.array([[2.0, 3.0], [-2.0, 3.0]]))[0], [8, 1])
    assert state == {"last": 1.0, "log": []}
    assert_array_equal(buffer, [0, 1])


def test_dependent_bound_may_branch(force_bytecode):
    params = {"a": mcmc.real(), "b": mcmc.interval(lambda a: math.exp(a) if a > 0 else 1.0, 10)}
    model = mcmc.Model(lambda a, b: 0.0, params)
    assert_matches_reference(lambda x: model.constrain(x)["b"], make_points(2))


def test_derived_quantity_may_branch(monkeypatch):
    monkeypatch.delattr(mapping, "_evaluate_in_loop")
    draws = make_points(mapping.MIN_COMPILED_DRAW_COUNT, count=1)
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset({"a": (("chain", "draw"), draws)})})
    derived = mcmc.derive(idata, lambda a: math.sqrt(a) if a > 0 else 0.0)
    assert_allclose(derived["posterior"]["derived"], np.sqrt(draws.clip(0)))


def test_iterator_used_on_two_paths_is_rejected():
    def function(x):
        values = iter([1.0, 2.0])
        return next(values) * x[1] if x[0] > 0 else next(values)

    with pytest.raises(TraceError, match="both sides"):
        trace(function, 2)


def test_seeded_generator_used_on_two_paths_is_rejected():
    def function(x):
        rng = np.random.Generator(np.random.PCG64(1))
        return rng.normal() * x[1] if x[0] > 0 else rng.normal()

    with pytest.raises(TraceError, match="both sides"):
        trace(function, 2)


def test_error_caused_by_tracing_is_not_zero_density():
    def function(x):
        try:
            return bytes.fromhex(x[1]) if x[0] > 5 else 0.0
        except Exception:
            return -np.inf

    with pytest.raises(TraceError, match="TypeError"):
        trace(function, 2)


def test_raising_path_returns_infinity():
    def function(x):
        if x[0] > 1:
            raise RuntimeError("too far")
        return np.arange(20.0)[int(x[1])]

    assert_array_equal(compile_density(function, 2)(np.array([[0, -1], [2, 0], [0, 20.0]]))[0], [19, np.inf, np.inf])


@pytest.mark.parametrize(
    "edit", ["0.0 if x[0] > 0 else x[0] - 1", "0.0 if not x[0] > 0 else x[0] + 1", "0.0 if x[0] > 0 else -x[0] + 1"]
)
def test_outdated_source_is_not_interpreted(tmp_path, edit):
    path = tmp_path / "model.py"
    namespace = {}
    exec(compile("def f(x):\n    return 0.0 if x[0] > 0 else x[0] + 1\n", str(path), "exec"), namespace)
    path.write_text(f"def f(x):\n    return {edit}\n")
    assert_matches_reference(namespace["f"], make_points(1))


def test_first_import_may_draw_random_numbers(tmp_path, monkeypatch):
    (tmp_path / "draws_on_import.py").write_text("import numpy\nnumpy.random.random()\nSLOPE = 3.0\n")
    monkeypatch.syspath_prepend(tmp_path)

    def function(x):
        import draws_on_import

        return draws_on_import.SLOPE * x[0]

    assert_matches_reference(function, make_points(1))


def compute_smoothing_loss(x, y, uses_scan):
    def step(carry, row):
        level, slopes = carry
        value, k = row
        residual = value - level - slopes[k]
        if abs(residual) > 1:
            residual = np.sign(residual) + 0.1 * residual
        return (level + np.tanh(x[0]) ** 2 * residual, 0.9 * slopes + 0.01 * x[1:] * residual), (residual**2, slopes)

    carry = x[1], np.zeros(3)
    rows = y, np.arange(len(y)) % 3
    outputs = []
    if uses_scan:
        carry, (squares, history) = mcmc.scan(step, carry, rows)
    else:
        for row in zip(*rows, strict=True):
            carry, output = step(carry, row)
            outputs.append(output)
        squares, history = map(np.array, zip(*outputs, strict=True))
    return compute_weighted_sum(squares) + compute_weighted_sum(history) + carry[0] * carry[1][2]


@pytest.mark.parametrize(("length", "uses_scan"), [(1, True), (30, True), (200, False)])
def test_recurrence(length, uses_scan):
    y = np.random.default_rng(0).normal(size=length)
    x = make_points(4, count=3)
    assert_matches_reference(lambda x: compute_smoothing_loss(x, y, uses_scan), x)
    assert compute_smoothing_loss(x[0], y, True) == compute_smoothing_loss(x[0], y, False)


def test_scan_in_numba_code():
    def step(carry, row):
        level, decay = carry
        return (decay * level + row[0] * row[1].sum(), decay), (level, row[1] * level)

    def function(step, x):
        (level, _), (levels, rows) = mcmc.scan(step, (0, x[0]), (x, np.outer(x, x)))
        last, _ = mcmc.scan(lambda total, _: (np.cos(total), None), level, length=3)
        return last + levels @ x + rows[1, 2]

    x = make_points(4)[0]
    assert_allclose(numba.njit(function)(numba.njit(step), x), function(step, x))


def test_nested_scan_without_xs():
    def function(x):
        def outer_step(total, _):
            return mcmc.scan(lambda inner, t: (np.sin(inner * t + total), None), x[0], x)[0], total

        return compute_weighted_sum(mcmc.scan(outer_step, 0.0, length=5)[1])

    assert_matches_reference(function, make_points(3))


def test_long_scan_is_not_unrolled():
    y = np.random.default_rng(0).normal(size=100_000)

    def function(x):
        return -(mcmc.scan(lambda level, value: (x[0] * level + value, level), 0.0, y)[1] ** 2).mean()

    assert len(trace(function, 1)[0].nodes) < 40
    assert_allclose(compile_density(function, 1)(np.array([[0.5]]))[0], function(np.array([0.5])), rtol=1e-11)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda c, x: (c, x), 0.0), "xs or a length"),
        ((lambda c, x: (c, x), 0.0, (np.ones(2), np.ones(3))), r"\[2, 3\]"),
        ((lambda c, x: c + x, 0.0, np.ones(2)), "must return"),
    ],
)
def test_scan_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        mcmc.scan(*arguments)


def test_scan_step_with_side_effect_is_rejected():
    def function(x):
        seen = np.zeros_like(x)

        def step(carry, value):
            seen[0] += value
            return carry, None

        mcmc.scan(step, 0.0, x)
        return seen[0]

    with pytest.raises(TraceError, match="outside"):
        trace(function, 2)
