"""The value and the derivatives of each elementwise operation."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from mcmc.compiler.codegen.elementwise import LOWERINGS
from mcmc.compiler.frontend.composites import COMPOSITES
from mcmc.compiler.ir.ops import OPERATIONS
from mcmc.compiler.pipeline import build_executable
from tests.support.compiler_checks import (
    SPECIAL_VALUES,
    assert_matches_reference,
    compile_density,
    evaluate_reference,
    make_points,
)


class OperationCase(NamedTuple):
    reference: Callable
    arity: int
    ulps: int = 0
    low: float = -2.0
    """The lower end of the range in which derivatives are checked."""
    high: float = 2.0
    atol: float = 5e-324
    """The absolute tolerance. It applies only if `ulps` is nonzero."""


def make_ufunc_cases(names, **options):
    ufuncs_by_name = {name: getattr(np, name, None) or getattr(special, name) for name in names.split()}
    return {name: OperationCase(ufunc, ufunc.nin, **options) for name, ufunc in ufuncs_by_name.items()}


ELEMENTWISE = {
    **make_ufunc_cases("add subtract multiply divide negative positive reciprocal square absolute sign floor ceil"),
    **make_ufunc_cases("maximum minimum less less_equal greater greater_equal equal not_equal isnan isinf isfinite"),
    **make_ufunc_cases("logical_and logical_or logical_xor logical_not"),
    **make_ufunc_cases("sqrt", low=0.1),
    **make_ufunc_cases("trunc rint floor_divide remainder fmod copysign heaviside fmax fmin conjugate"),
    **make_ufunc_cases("deg2rad rad2deg radians degrees i0e i1e"),
    **make_ufunc_cases("tan", ulps=4, low=-1.4, high=1.4),
    **make_ufunc_cases("arctan arctan2 sinh cosh arcsinh hypot exp2 cbrt log_expit erf", ulps=4),
    **make_ufunc_cases("logaddexp2", ulps=4, atol=1e-15),
    **make_ufunc_cases("arcsin arccos arctanh erfinv", ulps=4, low=-0.9, high=0.9),
    **make_ufunc_cases("arccosh", ulps=4, low=1.1),
    **make_ufunc_cases("logit ndtri", ulps=4, low=0.1, high=0.9),
    **make_ufunc_cases("erfcx", ulps=8),
    **make_ufunc_cases("erfc ndtr log_ndtr", ulps=16),
    **make_ufunc_cases("xlogy xlog1py psi digamma", ulps=8, low=0.1),
    **make_ufunc_cases("gamma beta binom gammainc gammaincc", low=0.1),
    **make_ufunc_cases("betainc", low=0.1, high=0.9),
    "i0": OperationCase(special.i0, 1),
    **make_ufunc_cases("exp expm1 expit tanh sin cos logaddexp", ulps=4),
    **make_ufunc_cases("log log2 log10 log1p power", ulps=4, low=0.1),
    "where": OperationCase(np.where, 3),
    "restrict": OperationCase(lambda a, c: np.where(c, a, -np.inf), 2),
    "scale": OperationCase(lambda a, b: np.where(a == 0, 0.0, a * b), 2),
    "gap": OperationCase(lambda a, b: np.where(a == b, 0.0, a - b), 2),
    "scipy_betaln": OperationCase(special.betaln, 2),
}
# SciPy's expit flushes to zero where the true value is subnormal.
ELEMENTWISE["expit"] = OperationCase(lambda a: np.exp(a) if a < -700 else special.expit(a), 1, ulps=4)
# Its gammaln overflows at subnormal arguments.
ELEMENTWISE["gammaln"] = OperationCase(
    lambda a: -np.log(a) if 0 < a < 1e-300 else special.gammaln(a), 1, ulps=8, low=0.1
)
# Given a scalar exponent of 0.5, NumPy takes a square root, which differs from its general power at -inf.
ELEMENTWISE["power"] = ELEMENTWISE["power"]._replace(reference=lambda a, b: np.power([a, a], [b, b])[0])
ONLY_IN_DERIVATIVES = {"scale", "gap", "scipy_betaln"}
IN_SPECIAL_FUNCTION_TESTS = {"betaln", "trigamma", "log_ndtr_derivative"} | {
    name for name in OPERATIONS if "_tail" in name
}


def make_vector_function(name):
    """Return a function that applies operation `name` to the elements of a vector, through its ufunc if it has one."""
    reference = ELEMENTWISE[name].reference

    def function(x):
        if getattr(x, "tape", None) is None:  # a traced value passes isinstance(x, np.ndarray)
            return reference(*x)
        ufunc = special.i0 if name == "i0" else getattr(np, name, None) or getattr(special, name, None)
        return ufunc(*x) if ufunc and name not in ONLY_IN_DERIVATIVES else x.tape.apply_elementwise(name, *x)

    return function


def test_every_operation_has_a_test_case():
    assert ELEMENTWISE.keys() | IN_SPECIAL_FUNCTION_TESTS == OPERATIONS.keys() | COMPOSITES.keys()
    assert LOWERINGS.keys() == OPERATIONS.keys()


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_operation_at_special_values(name):
    case = ELEMENTWISE[name]
    x = np.array(list(itertools.product(SPECIAL_VALUES[:: 1 if case.arity < 3 else 3], repeat=case.arity)))
    if name == "where":
        x = np.vstack([x, np.where([True, False, False], 0.0, x)])
    actual = compile_density(make_vector_function(name), case.arity, with_gradient=False)(x)[0]
    expected = evaluate_reference(make_vector_function(name), x)
    assert_allclose(actual, expected, rtol=case.ulps * 2.0**-52, atol=case.atol if case.ulps else 0)


@pytest.mark.parametrize("name", sorted(ELEMENTWISE.keys() - ONLY_IN_DERIVATIVES))
def test_operation_derivative(name):
    case = ELEMENTWISE[name]
    assert_matches_reference(make_vector_function(name), make_points(case.arity, case.low, case.high, count=32))


@np.errstate(invalid="ignore")
def test_boolean_operations_match_numpy():
    for name, case in ELEMENTWISE.items():
        is_boolean = name in OPERATIONS and OPERATIONS[name].is_boolean
        assert is_boolean == (np.asarray(case.reference(*[0.5] * case.arity)).dtype == bool), name


@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_derivative_check_detects_a_small_error(name, monkeypatch, request):
    original = OPERATIONS[name]
    perturbed = original._replace(partials=lambda y, a: (original.partials(y, a)[0] * (1 + 1e-6),))
    monkeypatch.setitem(OPERATIONS, name, perturbed)
    build_executable.cache_clear()
    request.addfinalizer(build_executable.cache_clear)
    with pytest.raises(AssertionError, match="gradient"):
        test_operation_derivative(name)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (np.logaddexp, [-np.inf, 1], [0, 1]),
        (np.logaddexp, [np.inf, 1], [1, 0]),
        (np.logaddexp, [-np.inf, -np.inf], [0.5, 0.5]),
        (np.power, [0, 2], [0, 0]),
        (np.maximum, [1, 1], [1, 0]),
        (np.minimum, [np.inf, 1], [0, 1]),
        (np.tanh, [30], [4 * np.exp(-60)]),
        (np.tanh, [-np.inf], [0]),
        (special.expit, [50], [np.exp(-50)]),
        (special.expit, [-np.inf], [0]),
        (np.expm1, [-50], [np.exp(-50)]),
        (np.exp, [-np.inf], [0]),
        (np.log, [0], [np.inf]),
        (np.sqrt, [0], [0]),
        (np.sqrt, [-1], [0]),
        (np.absolute, [0], [0]),
        (np.absolute, [np.nan], [np.nan]),
    ],
)
def test_derivative_at_a_limit(function, x, expected):
    assert_allclose(compile_density(lambda x: function(*x), len(x))(np.array([x], float))[1][0], expected, rtol=1e-14)
