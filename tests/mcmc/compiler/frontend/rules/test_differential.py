"""Differential tests of every entry of the tracer's tables against the original function.

The cases are generated from the tables and from the originals' signatures. Each must match the original in value,
shape and dtype kind, or fail to trace. An entry for which no case traces fails its test.
"""

import inspect
import math
import operator
import warnings
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from scipy import integrate, interpolate, linalg, special  # noqa: F401 (get_original needs them imported)

from mcmc.compiler.frontend.composites import COMPOSITES
from mcmc.compiler.frontend.rules.overrides import OVERRIDES, find_override, get_original
from mcmc.compiler.frontend.tracer import TRACING_RULES, Tape, Traced
from mcmc.compiler.frontend.tracing import TracedFunction
from mcmc.compiler.ir.ops import OPERATIONS
from mcmc.compiler.ir.types import ArrayType
from mcmc.compiler.pipeline import compile_function

INPUT_SIZE = 36
EDGE_VALUES = [0.0, -0.0, np.inf, -np.inf, np.nan, -2.0, 1e100, 0.5, 1.0, 3.0, -0.7]
_rng = np.random.default_rng(0)
ORDINARY_ROWS = _rng.uniform(-3, 3, (6, INPUT_SIZE))
EDGE_ROWS = _rng.choice(EDGE_VALUES, (10, INPUT_SIZE))


class Operand(NamedTuple):
    """An argument that depends on the parameters."""

    shape: tuple
    dtype: type = float
    prepare: object = None

    def build_value(self, x, position):
        start = 12 * (position % 3)
        value = x[start : start + math.prod(self.shape)].reshape(self.shape)[()]
        if self.dtype is int:
            value = np.where(abs(value) < 4, value, 0).astype(int)[()]
        value = value > 0 if self.dtype is bool else value.copy()
        return self.prepare(value) if self.prepare else value


class Case(NamedTuple):
    args: tuple
    kwargs: dict

    def call(self, function, x):
        def build_value(value, position):
            if isinstance(value, Operand):
                return value.build_value(x, position)
            if type(value) in (list, tuple):
                return type(value)(build_value(item, position + k) for k, item in enumerate(value))
            return value.copy() if isinstance(value, np.ndarray) else value

        args = build_value(self.args, 0)
        result = function(*args, **{key: build_value(value, 2) for key, value in self.kwargs.items()})
        return flatten_result(args[0] if result is None else result)


def flatten_result(result):
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in flatten_result(item)]
    return [result]


def make_positive_definite(a):
    return a @ a.T + np.eye(3) + np.triu(np.full((3, 3), 0.1), 1)  # asymmetric, to show which triangle is read


SCALAR = Operand(())
VECTOR = Operand((3,))
MATRIX = Operand((2, 3))
DEFINITE = Operand((3, 3), prepare=make_positive_definite)
OPERANDS = [
    *(Operand(shape) for shape in [(2, 3), (3,), (), (0,), (2, 2, 3)]),
    *(Operand(shape, dtype) for shape in [(3,), ()] for dtype in (int, bool)),
    Operand((2, 2), int),
]
GRID = np.array([-2.0, 0.5, 3.0])
SELF = object()
"""In `ARGUMENTS`, each of `OPERANDS` in turn."""

UNARY = [(SELF,)]
BINARY = [(SELF, SELF), (SELF, VECTOR), (np.array([2, 0, -1]), SELF), (SELF, 2), (SELF, -1)]
ARGUMENTS = {  # the required arguments by function name, for those that do not take one array
    "expand_dims": [(SELF, 0)],
    "broadcast_to": [(SELF, (2, 2, 3))],
    "swapaxes moveaxis": [(SELF, 0, -1)],
    "roll repeat tile": [(SELF, 2)],
    "delete take": [(SELF, [1, 0]), (SELF, 4)],
    "take_along_axis": [(SELF, np.array([[1], [0]]))],
    "reshape": [(SELF, (3, -1))],
    "split": [(SELF, [1])],
    "pad": [(SELF, 1)],
    "concatenate stack hstack vstack column_stack": [([SELF, SELF],), ([SELF, [1, 2, 3]],)],
    "append meshgrid isclose allclose dot outer inner vdot convolve polyval": BINARY,
    "linspace": [(SELF, SELF, 3), (2, SELF, 3)],
    "chebval legval": [(SELF, VECTOR), (GRID, SELF)],
    "insert": [(SELF, 1, SCALAR), (np.array([1, 2]), 1, SELF)],
    "full_like fill_diagonal": [(SELF, SCALAR), (SELF, 2.5), (SELF, VECTOR)],
    "full": [((2, 3), SELF)],
    "where": [(SELF, SELF, 2), (SELF, SELF, SELF), (GRID > 0, SELF, 0.5)],
    "clip": [(SELF, -1, 2), (SELF, SELF, SELF), (SELF, None, 0.5)],
    "select": [([Operand((3,), bool), GRID > 0], [SELF, 2]), ([SELF], [1.0])],
    "piecewise": [(SELF, [Operand((3,), bool)], [1.5, np.abs]), (SELF, Operand((3,), bool), [np.ones(1)])],
    "searchsorted": [(GRID, SELF), ([0, 1, np.nan], SELF), (GRID[::-1], SELF), (np.arange(-20, 20), SELF)],
    "interp": [
        (SELF, GRID, [1, 4, 2]),
        (SELF, [-2, 0, 0.5, 1, 2, 3], [-np.inf, -np.inf, 1, -np.inf, np.inf, 2]),
        (SELF, GRID, VECTOR),
        ([-2, 0, 0.5, 1, 3], GRID, SELF),
        (SELF, GRID[::-1], GRID),
    ],
    "bincount": [([0, 2, 0], SELF)],
    "einsum": [("...i,...i", SELF, SELF), ("...i->i", SELF), ("i->ij", SELF), ("ii->i", SELF)],
    "gradient": [(SELF,), (SELF, GRID)],
    "cholesky cho_factor inv det slogdet": [(DEFINITE,), (Operand((2, 3)),)],
    "solve solve_triangular": [(DEFINITE, SELF), (make_positive_definite(np.eye(3)), SELF)],
    "cho_solve": [((DEFINITE, True), SELF), ((DEFINITE, False), VECTOR)],
    "interp1d": [(GRID[::-1], SELF)],
    "isinstance": [(SELF, np.ndarray), (SELF, np.integer), (SELF, float)],
    "hasattr": [(SELF, "__len__")],
    "pow atan2 copysign fmod": [(SELF, SELF), (SELF, 3), (SCALAR, SCALAR, SCALAR)],
    "log hypot builtins.max builtins.min": [(SELF,), (SCALAR, SCALAR), (SELF, 0.5), (SCALAR, SCALAR, SCALAR)],
    "trunc": [(SCALAR,)],
    "getitem": [(MATRIX, Operand((2,), int, abs)), (SELF, 0), (SELF, [Operand((), bool)] * 3)],
    "setitem": [(SELF, 0, SCALAR), (SELF, Operand((3,), bool), 2.5)],
}
ARGUMENTS = {name: patterns for names, patterns in ARGUMENTS.items() for name in names.split()}

OPTIONS = {  # values other than the default, for every optional parameter of an original
    "axis": [0, -1, (0, 1), None],
    "axes": [(1, 0)],
    "axis1 axis2 k offset edge_order ndmin ndmax num n minlength decimals": [2, 1, 0, -1],
    "ddof correction": [1, 7],
    "dtype": [int, bool, np.float32],
    "order": ["F"],
    "mode": ["wrap", "same", "valid"],
    "side": ["right", "middle"],
    "indexing": ["ij"],
    "kind": ["nearest"],
    "casting": ["no"],
    "ord": [1, 2, np.inf, "fro", -1],
    "trans": [1, "C", "X"],
    "assume_a": ["pos", "sym", "diagonal"],
    "out mean": [np.zeros(3)],
    "where": [GRID > 0],
    "shape": [(4,)],
    "sorter": [[2, 1, 0]],
    "x weights": [GRID, VECTOR, [1.0], [1, -1, 0]],
    "b": [GRID, Operand((3,), int, lambda k: abs(k) + 1)],
    "dx": [0.5, [[1.0], [2.0]]],
    "initial start default left right period prepend append nan posinf neginf rtol atol fill_value": [0, 1.5],
    "min max a_min a_max": [1.5],
    "keepdims subok copy wrap sparse equal_nan endpoint retstep upper lower returned stable descending": [True, False],
    "overwrite_input overwrite_a overwrite_b check_finite unit_diagonal transposed optimize tensor r": [True, False],
    "return_sign bounds_error assume_sorted": [True, False],
    "device like variable signature": [],  # none of these changes a result on the CPU
}
OPTIONS = {name: values for names, values in OPTIONS.items() for name in names.split()}
# BLAS, LAPACK and the recurrences of series combine infinities in an order that is not part of their specification.
ORDINARY_ONLY = {"cholesky", "cho_factor", "inv", "det", "slogdet", "solve", "solve_triangular", "cho_solve"}
ORDINARY_ONLY |= {"dot", "inner", "chebval", "legval", "simpson", "fsum"}
# How to turn a result that is not an array, or that has unspecified elements, into one that can be compared.
OBSERVERS = {
    "empty_like": np.zeros_like,
    "cho_factor": lambda result: (np.tril if result[1] else np.triu)(result[0]),
    "poly1d": lambda curve: curve(GRID),
    "interp1d": lambda curve: curve(GRID / 2),
    "nonzero": lambda result: result[0].sum(),
    "flatnonzero": lambda result: result.sum(),
    "type": lambda kind: kind is np.ndarray,
}


def substitute_operand(value, operand):
    if type(value) in (list, tuple):
        return type(value)(substitute_operand(item, operand) for item in value)
    return operand if value is SELF else value


def generate_cases(name, original, patterns):
    for pattern in patterns:
        operands = OPERANDS if repr(SELF) in repr(pattern) else OPERANDS[:1]
        yield from (Case(substitute_operand(pattern, operand), {}) for operand in operands)
    try:
        parameters = list(inspect.signature(original).parameters.values())
    except ValueError:
        return
    for operand in (MATRIX, VECTOR) if repr(SELF) in repr(patterns[0]) else (MATRIX,):
        args = substitute_operand(patterns[0], operand)
        for position, parameter in enumerate(parameters):
            is_given = position < len(args) and parameter.kind is not parameter.KEYWORD_ONLY
            if is_given or parameter.default is parameter.empty or isinstance(original, np.ufunc):
                continue
            for value in OPTIONS[parameter.name]:
                yield Case(args, {parameter.name: value})
                if operand is MATRIX and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                    yield Case((*args, *(p.default for p in parameters[len(args) : position]), value), {})


def evaluate_original(case, function, rows):
    """By row index, the results at the rows where the original does not raise."""
    results = {}
    for index, row in enumerate(rows):
        with suppress(Exception):
            results[index] = [np.asarray(leaf) for leaf in case.call(function, row)]
    return results


@np.errstate(all="ignore")
def find_mismatches(original, traced_function, cases, rows):
    """Compile all the cases that trace into one graph, and describe those that differ from the original."""
    tape = Tape(INPUT_SIZE)
    mismatches = []
    recorded = []
    outputs = []
    trace_errors = set()
    for case in cases:
        tape.unsupported_error = None
        try:
            leaves = [tape.lift(leaf) for leaf in case.call(partial(traced_function, tape), Traced(tape, 0))]
            flat = [leaf.copy().reshape(leaf.size) for leaf in leaves]
        except Exception as error:
            trace_errors.add(repr(error))
            continue
        expected = evaluate_original(case, original, rows)
        if not expected:
            mismatches.append(f"{case}: traces, but the original raises")
            continue
        layout = [(leaf.shape, leaf.dtype.kind) for leaf in leaves]
        expected_layouts = [[(leaf.shape, leaf.dtype.kind) for leaf in row] for row in expected.values()]
        if layout not in expected_layouts:
            mismatches.append(f"{case}: {layout}, expected {expected_layouts[0]}")
        elif flat:
            recorded.append((case, expected, sum(leaf.size for leaf in flat)))
            outputs += flat
    assert recorded, f"no case traces: {mismatches or sorted(trace_errors)}"
    output = np.concatenate(outputs)
    function = TracedFunction(tape.graph, (output.node,), (ArrayType((INPUT_SIZE,)),), (ArrayType(output.shape),))
    (values,) = compile_function(function)(rows)
    start = 0
    for case, expected, size in recorded:
        for index, leaves in expected.items():
            actual = values[index, start : start + size]
            reference = np.concatenate([leaf.ravel() for leaf in leaves]).astype(float)
            # Casting NaN or a huge value to an integer is undefined.
            is_defined = (np.abs(reference) < 2**62) | all(leaf.dtype.kind != "i" for leaf in leaves)
            rtol = 1e-6 if any(leaf.dtype == np.float32 for leaf in leaves) else 1e-11
            if not np.isclose(actual, reference, rtol, rtol / 100, equal_nan=True)[is_defined].all():
                mismatches.append(f"{case}, row {index}: {actual}, expected {reference}")
                break
        start += size
    return mismatches


def check_entry(name, original, traced_function, patterns=None):
    observe = OBSERVERS.get(name, lambda result: result)
    cases = generate_cases(name, original, patterns or ARGUMENTS.get(name, UNARY))
    rows = ORDINARY_ROWS if name in ORDINARY_ONLY else np.vstack([ORDINARY_ROWS, EDGE_ROWS])
    with warnings.catch_warnings(action="ignore"):
        mismatches = find_mismatches(
            lambda *args, **kwargs: observe(original(*args, **kwargs)),
            lambda *args, **kwargs: observe(traced_function(*args, **kwargs)),
            cases,
            rows,
        )
    assert not mismatches, "\n".join(mismatches)


def ignore_tape(function):
    return lambda tape, *args, **kwargs: function(*args, **kwargs)


NUMPY_FUNCTIONS = [key for key in TRACING_RULES if not isinstance(key, str | np.ufunc)]
UFUNC_METHODS = [key for key in TRACING_RULES if isinstance(key, str)]
_CANDIDATES = [*vars(np).values(), *vars(special).values()]
_UFUNC_NAMES = {*OPERATIONS, *COMPOSITES, "fabs", *(key.__name__ for key in TRACING_RULES if isinstance(key, np.ufunc))}
UFUNCS = list(dict.fromkeys(f for f in _CANDIDATES if isinstance(f, np.ufunc) and f.__name__ in _UFUNC_NAMES))


@pytest.mark.parametrize("function", NUMPY_FUNCTIONS, ids=operator.attrgetter("__name__"))
def test_numpy_function(function, force_bytecode):
    check_entry(function.__name__, function, ignore_tape(function))


@pytest.mark.parametrize("name", OVERRIDES)
def test_override(name, force_bytecode):
    original = get_original(name)
    check_entry(name.partition(".")[2], original, find_override(original), ARGUMENTS.get(name))


def test_ufuncs_of_integers_and_booleans(force_bytecode):
    """`test_ops` compares them at floating-point edge values."""
    integers = Operand((3,), int)
    booleans = Operand((3,), bool)
    others = [(integers, 0), (integers, 3), (integers, -1), (-7, integers), (booleans, np.ones(3, np.uint8))]
    cases = [
        Case((ufunc, *operands), {})
        for ufunc in UFUNCS
        for operands in [(integers,) * ufunc.nin, (booleans,) * ufunc.nin, *(others if ufunc.nin == 2 else [])]
    ]
    mismatches = find_mismatches(operator.call, ignore_tape(operator.call), cases, ORDINARY_ROWS)
    assert not mismatches, "\n".join(mismatches)


@pytest.mark.parametrize("method", UFUNC_METHODS)
def test_ufunc_method(method, force_bytecode):
    patterns = {"outer": [(SELF, Operand((2,), int))], "at": [(SELF, [0, 0], 2), (SELF, 0, SCALAR)]}.get(method, UNARY)
    for ufunc in (np.add, np.maximum, np.logical_or)[: 1 if method == "at" else None]:
        function = getattr(ufunc, method)
        check_entry(method, function, ignore_tape(function), patterns)


METHOD_ARGUMENTS = {
    "dot": [(VECTOR, SELF)],
    "astype": [(SELF, int), (SELF, bool), (SELF, float)],
    "fill": [(SELF, SCALAR), (SELF, VECTOR)],
}
METHODS = [name for name in vars(Traced) if name[0] != "_" and callable(getattr(np.ndarray, name, None))]


@pytest.mark.parametrize("name", METHODS)
def test_array_method(name, force_bytecode):
    def call_method(a, *args, **kwargs):
        return getattr(a, name)(*args, **kwargs)

    call_method.__signature__ = inspect.signature(getattr(np.ndarray, name))
    check_entry(name, call_method, ignore_tape(call_method), METHOD_ARGUMENTS.get(name))


def test_ignored_argument_is_detected(force_bytecode, monkeypatch):
    rule = TRACING_RULES[np.sum]
    monkeypatch.setitem(TRACING_RULES, np.sum, lambda *args, initial=0, **kwargs: rule(*args, **kwargs))
    with pytest.raises(AssertionError, match="initial"):
        check_entry("sum", np.sum, ignore_tape(np.sum))
