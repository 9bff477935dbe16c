"""The compiler's entry points."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammaln

import mcmc
from mcmc.compiler.frontend.tracing import trace, trace_function
from mcmc.compiler.ir.types import ArrayType
from mcmc.compiler.pipeline import PASSES, Pass, compile_function, compile_target, print_passes
from tests.support.compiler_checks import compute_finite_differences, evaluate_reference, make_points

INPUT_TYPES = [ArrayType((2, 3)), ArrayType(()), ArrayType((3,), np.dtype(int))]


def compute_without_branch(matrix, scale, counts):
    return np.outer(matrix, matrix) * scale, counts // 2, scale > 0, matrix[:0], 1.5, matrix


def compute_with_branch(matrix, scale, counts):
    if scale > 0:
        return [matrix @ counts, counts.sum(), 1]
    return [matrix[:, 0], counts[0], 0.5]


@pytest.mark.parametrize("function", [compute_without_branch, compute_with_branch])
def test_function_of_several_arrays_matches_numpy(function):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(19, 2, 3)), rng.normal(size=19), rng.integers(-9, 9, size=(19, 3))
    outputs = compile_function(trace_function(function, INPUT_TYPES))(*inputs)
    expected_outputs = map(np.array, zip(*map(function, *inputs, strict=True), strict=True))
    for actual, expected in zip(outputs, expected_outputs, strict=True):
        assert_allclose(actual, expected, rtol=1e-13, strict=True)
        assert actual.dtype == expected.dtype


def test_invalid_inputs_and_inexact_integers_raise():
    compiled = compile_function(trace_function(lambda x: [x.astype(int)], [ArrayType((2,))]))
    with pytest.raises(ValueError, match=r"shapes \[\(4, 3\)\], expected \[\(4, 2\)\]"):
        compiled(np.zeros((4, 3)))
    with pytest.raises(ValueError, match="output 0 has dtype int64, which cannot represent nan"):
        compiled([[1, np.nan]])


COUNTS = np.random.default_rng(0).poisson(3, 160)
PREDICTOR = np.linspace(-1, 1, 160)


def compute_log_density(x):
    """Every pass changes this function's compilation unit."""
    linear = x[0] + x[1] * PREDICTOR
    total = np.sum(gammaln(COUNTS + np.exp(x[2]))) - np.sum((COUNTS - linear) ** 2)
    total -= np.where(COUNTS > 2, np.logaddexp(0, -linear), np.logaddexp(0, linear)).sum()
    total += mcmc.scan(lambda carry, y: (carry / 2 - np.sum((COUNTS - carry / 999 - y) ** 2), None), 0.0, x)[0]
    return np.where(x[0] > -3, total, -np.inf) + np.where(x[1] > 1, -1e3, 0)


@pytest.mark.parametrize("name", [entry.name for entry in PASSES if entry.is_optional])
def test_results_agree_with_one_pass_disabled(name):
    x = make_points(3, count=3)
    value, gradient = compile_target(*trace(compute_log_density, 3), True, disabled_passes=[name])(x)
    assert_allclose(value, evaluate_reference(compute_log_density, x), rtol=1e-12)
    assert_allclose(gradient, compute_finite_differences(compute_log_density, x), rtol=1e-7)


def test_required_pass_cannot_be_disabled():
    with pytest.raises(ValueError, match=r"disabled_passes must be among .*, got \['autodiff'\]"):
        compile_target(*trace(np.sum, 3), True, disabled_passes=["autodiff"])


def test_print_passes_shows_the_effect_of_each_pass(capsys):
    print_passes(*trace(compute_log_density, 3), with_gradient=True)
    sections = dict(section.split("\n", 1) for section in capsys.readouterr().out.split("== ")[1:])
    assert list(sections) == ["traced", *(f"after {entry.name}" for entry in PASSES)]
    unchanged = [name for name, text in sections.items() if text == "unchanged\n"]
    assert not unchanged, "extend compute_log_density so that every pass changes it"
    assert "[160] = gammaln(" in sections["traced"]
    assert "[20] = gammaln(" in sections["after deduplicate"]
    assert "input[0] >= slot" in sections["after support_bounds"]
    assert "for i0 in range(160)" in sections["after fusion"]


def test_a_pass_that_adds_a_slot_must_declare_it(monkeypatch):
    undeclared = Pass("undeclared", lambda unit: replace(unit, slots=(*unit.slots, np.ones(1))))
    monkeypatch.setattr("mcmc.compiler.pipeline.PASSES", (*PASSES, undeclared))
    with pytest.raises(RuntimeError, match="uses_slots=True"):
        compile_target(*trace(np.sum, 2), False)


def test_passes_that_use_slots_precede_the_others():
    uses_slots = [entry.uses_slots for entry in PASSES]
    assert uses_slots == sorted(uses_slots, reverse=True)
