"""Complete programs match NumPy, however their loops are fused, unrolled and chunked."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mcmc
from mcmc import stats
from mcmc.compiler.codegen import loops
from mcmc.compiler.codegen.elementwise import COSTS
from mcmc.compiler.frontend.tracing import trace
from mcmc.compiler.passes.fusion import schedule_body
from mcmc.compiler.passes.schedule import Loop
from mcmc.compiler.pipeline import build_executable, create_unit
from samplers.kernel.target import PROTOTYPE, allocate_rows
from samplers.simd.vector import LANES
from tests.support.compiler_checks import (
    assert_matches_reference,
    compile_density,
    compute_weighted_sum,
    evaluate_reference,
    make_points,
)
from tests.support.random_expressions import DIM, make_random_function

GUARD_VALUE = 1e100


def evaluate_with_guarded_memory(target, x):
    """Call the target with NaN in its outputs and scratch, and check the guard rows on both sides of each."""
    dim = target.dim
    guard_rows = 4
    point, scratch = (
        allocate_rows(row_count + 2 * guard_rows) for row_count in (2 * dim + 1, target.entry_point.scratch_rows)
    )
    for memory in (point, scratch):
        memory[:] = GUARD_VALUE
        memory[guard_rows:-guard_rows] = np.nan
    point[guard_rows : guard_rows + dim] = x.T
    addresses = point[guard_rows:].ctypes.data, scratch[guard_rows:].ctypes.data
    PROTOTYPE(target.entry_point.function)(
        target.entry_point.data, *addresses, 2**LANES - 1, ctypes.byref(ctypes.c_double())
    )
    for memory in (point, scratch):
        assert (memory[:guard_rows] == GUARD_VALUE).all()
        assert (memory[-guard_rows:] == GUARD_VALUE).all()
    assert_array_equal(point[guard_rows : guard_rows + dim], x.T)
    return point[guard_rows + 2 * dim], point[guard_rows + dim : guard_rows + 2 * dim].T


@pytest.mark.parametrize("seed", range(80))
def test_random_program(seed):
    function = make_random_function(seed, length=3 + seed % 12)
    x = make_points(DIM, count=LANES)
    assert_matches_reference(function, x[:2])

    target = compile_density(function, DIM)
    value, gradient = target(x)
    perturbed_x = x.copy()
    perturbed_x[1::2, seed % DIM] = np.nan, np.inf, -np.inf, 0
    guarded_value, guarded_gradient = evaluate_with_guarded_memory(target, perturbed_x)
    assert_array_equal(guarded_value[::2], value[::2])
    assert_array_equal(guarded_gradient[::2], gradient[::2])
    assert_allclose(guarded_value, evaluate_reference(function, perturbed_x), rtol=1e-11, atol=1e-11)
    if seed % 4 == 0:
        assert_allclose(compile_density(function, DIM, with_gradient=False)(x)[0], value, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("traced_operand", ["left", "right", "both"])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        *[((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 4)), ((2, 3), (3, 4)), ((1, 1), (1, 1)), ((2, 0), (0, 3))],
        *[((2, 2, 3), (3,)), ((3,), (2, 3, 2)), ((2, 1, 2, 3), (3, 3, 2))],
        *[((203, 6), (6,)), ((6,), (6, 201)), ((3, 400), (400,)), ((202,), (202, 6)), ((42, 5), (5, 7))],
    ],
    ids=str,
)
def test_matrix_product(left, right, traced_operand):
    rng = np.random.default_rng(0)
    data = [rng.normal(size=shape) / 4 for shape in (left, right)]
    index = [rng.integers(5, size=shape) for shape in (left, right)]

    def function(x):
        a = data[0] if traced_operand == "right" else data[0] * x[index[0]]
        b = data[1] if traced_operand == "left" else data[1] * x[index[1]]
        return compute_weighted_sum((a @ b) ** 2)

    assert_matches_reference(function, make_points(5, count=2))


def make_regression(row_count, product=np.matmul):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(row_count, 5))
    y = rng.normal(size=row_count)
    group = rng.integers(3, size=row_count)
    return lambda x: stats.cauchy.logpdf(y, product(design, x[:5]) + np.tanh(x[5:8])[group], np.exp(x[8])).sum()


@pytest.mark.parametrize("row_count", [400, 401, 402, 403])
def test_unrolled_loop_covers_the_remainder(row_count):
    graph, output = trace(make_regression(row_count), 9)
    schedule = schedule_body(create_unit(graph, [output]).body, COSTS)
    assert any(isinstance(item, Loop) and item.unroll_factor > 1 for item in schedule.items)
    assert_matches_reference(make_regression(row_count), make_points(9, count=2))


@pytest.mark.parametrize("product", [np.matmul, np.dot, lambda a, b: b @ a.T, lambda a, b: (a * b).sum(axis=1)])
def test_scratch_does_not_grow_with_the_observations(product):
    small_scratch, large_scratch = (
        compile_density(make_regression(row_count, product), 9).entry_point.scratch_rows for row_count in (1000, 5000)
    )
    assert small_scratch == large_scratch < 100


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.where(x > 0, np.sqrt(x), x).sum(),
        lambda x: np.where(x <= 0, x * x, np.exp(np.log(x) * x[0])).sum(),
        lambda x: np.where(x[1] > 0, np.sqrt(x[1] * np.exp(x)).sum(), 0),
        lambda x: np.where([True, False, True], x * np.array([1, np.nan, 2]), 0).sum(),
        lambda x: np.maximum(x, np.array([-np.inf, 0, -np.inf]) * np.exp(x)).sum(),
        lambda x: np.sqrt(np.exp(x) * [1, -1, 1])[::2].sum(),
        lambda x: np.sqrt(np.exp(x) * [1, -1, 1])[[2, 0, 0]].sum(),
        lambda x: np.sqrt(np.exp(x) * [1, -1, 1])[0],
        lambda x: np.sqrt(np.exp(x) * -1)[:0].sum() + x[0],
        lambda x: (np.array([[1, 2, 3], [np.nan, np.inf, 0]]) @ x)[np.array([True, False])].sum(),
        lambda x: np.concatenate([np.sqrt(-np.exp(x)), x])[3:].sum(),
    ],
)
def test_unused_nan_adds_nothing_to_the_gradient(function):
    assert_matches_reference(function, make_points(3))


def test_maximum_of_a_value_that_two_loops_compute():
    """One loop may fuse the multiply with the add and the other not, so the two need not be equal."""

    def function(x):
        product = x[:6] * x[6:]
        larger = np.maximum(product + 0.3, 0.0)
        return compute_weighted_sum(larger[::-1]) * compute_weighted_sum(product * larger.sum() * product)

    assert_matches_reference(function, make_points(12, count=32))


@pytest.mark.parametrize("seed", range(20))
def test_random_program_as_bytecode(seed, force_bytecode):
    function = make_random_function(seed, length=12)
    x = make_points(DIM, count=LANES)
    assert_matches_reference(function, x[:2])
    assert_allclose(
        evaluate_with_guarded_memory(compile_density(function, DIM), x)[0],
        evaluate_reference(function, x),
        rtol=1e-11,
        atol=1e-11,
    )


def test_unrolled_recursion():
    def function(x):
        state = x[0]
        total = 0.0
        for t in range(40):
            state = 0.4 * x[1] * state + x[t % 3]
            total -= state**2
        return total

    assert_matches_reference(function, make_points(3))


@pytest.mark.parametrize("special_value", [1.0, 0.0, -1.0, 1e-320, 1e300, np.inf, np.nan])
def test_sum_of_logarithms_accumulated_as_a_product(special_value):
    data = np.r_[np.geomspace(1e-90, 1e60, 300), special_value, special_value, 2]

    def function(x):
        return np.sum(x[1] * np.log(data * np.exp(x[0])) - np.logaddexp(x[1], np.sin(np.arange(303) * x[0])) + x[0])

    assert_allclose(
        compile_density(function, 2)(make_points(2))[0], evaluate_reference(function, make_points(2)), rtol=1e-13
    )


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(loops, "MIN_CHUNK_COST", 100)
    build_executable.cache_clear()
    yield
    build_executable.cache_clear()


@pytest.mark.parametrize("row_count", [1000, 1003])
def test_chunked_loops_match_numpy(row_count, small_chunks):
    def sum_centered_wave(x):
        wave = np.sin(np.arange(row_count) * x[0] / row_count + x[1])
        return np.tanh(wave - wave.mean()).sum()

    for function, dim in ((make_regression(row_count), 9), (sum_centered_wave, 2)):
        assert compile_density(function, dim).work_sharing
        assert_matches_reference(function, make_points(dim, count=2))
        x = make_points(dim, count=LANES)
        value, _ = evaluate_with_guarded_memory(compile_density(function, dim), x)
        assert_allclose(value, evaluate_reference(function, x), rtol=1e-11, atol=1e-11)


@pytest.mark.filterwarnings("ignore::mcmc.ConvergenceWarning")
def test_chunked_draws_do_not_depend_on_the_core_count(small_chunks):
    density = make_regression(1003)
    runs = [
        mcmc.sample(lambda x: density(x) - x @ x, init=np.zeros(9), chains=8, seed=1, cores=cores, tune=10, draws=10)
        for cores in (1, 2, 3)
    ]
    for run in runs[1:]:
        assert_array_equal(run.posterior["x"], runs[0].posterior["x"])
