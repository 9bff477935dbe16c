"""Each rule, and the reference evaluator, against PyTensor's Python linker without rewrites."""

import itertools

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from pymc.distributions import dist_math
from pytensor import scalar, sparse
from pytensor.compile.ops import deep_copy_op
from pytensor.gradient import zero_grad
from pytensor.graph.traversal import toposort
from pytensor.raise_op import Assert
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.math import Argmax, Max, Sum
from pytensor.tensor.shape import Shape_i, SpecifyShape
from scipy.interpolate import InterpolatedUnivariateSpline

from mcmc.compiler.frontend.tracer import TraceError
from mcmc.compiler.frontend.tracing import trace_function
from mcmc.compiler.ir.types import ArrayType
from mcmc.compiler.pipeline import compile_function
from mcmc.integrations.pymc import operations
from mcmc.integrations.pymc.formula import Formula

rng = np.random.default_rng(0)
EDGE_VALUES = [-np.inf, -300.0, -2.5, -1.0, -0.5, 0.0, 1e-9, 0.3, 0.5, 1.0, 2.0, 130.0, np.inf, np.nan]
INTEGERS = [-70_000, -300, -129, -7, -1, 0, 1, 2, 3, 127, 128, 256, 40_000, 3_000_000_000]
PAIRS = list(itertools.product(range(len(EDGE_VALUES)), repeat=2))
# A row has three edge values, two integers, and 12 values in general position.
POINTS = np.array(
    [
        [EDGE_VALUES[i], EDGE_VALUES[j], rng.choice(EDGE_VALUES), INTEGERS[i], INTEGERS[j], *rng.uniform(-1, 1, 12)]
        for i, j in PAIRS
    ]
)
point = pt.vector("point", shape=(POINTS.shape[1],))
a, b, c = (point[i] for i in range(3))
m, n = (point[i].astype("int64") for i in (3, 4))
matrix = point[5:14].reshape((3, 3))
vector = point[14:]
cube = point[5:].reshape((2, 3, 2))
dominant = matrix + 4 * np.eye(3)  # asymmetric, and positive definite from either triangle
index = m % 3
SPARSE_MATRIX = sparse.as_sparse_variable(scipy.sparse.csr_matrix([[0, 2.0, 0], [1, 0, -3]]))
SPLINE = InterpolatedUnivariateSpline([-1, 0, 2], [1, 3, 2], k=1, ext="zeros")
BOOLEANS = (False, True)
SCALAR_NAMESPACE = vars(dist_math) | vars(scalar.basic) | vars(scalar.math)


def make_recurrence():
    def advance_state(x, previous, last):
        return 0.5 * last - previous + x, last > 0

    start = {"initial": vector[:2], "taps": [-2, -1]}
    return pt.concatenate(pytensor.scan(advance_state, [matrix.ravel()], [start, None], return_updates=False))


UNARY_OPS = """abs arccos arccosh arcsin arcsinh arctan arctanh ceil cos cosh erf erfc erfcinv erfcx erfinv exp exp2
expm1 floor gamma gammaln i0 identity isinf isnan log log10 log1mexp log1p log2 neg psi reciprocal
round_half_away_from_zero round_half_to_even sigmoid sign sin sinh softplus sqr sqrt tan tanh trunc"""
BINARY_OPS = "add arctan2 eq ge gt int_div le lt maximum minimum mod mul neq second sub true_div"
INTEGER_OPS = "add int_div maximum mod mul sub true_div"


def apply_scalar_op(name, *inputs):
    return Elemwise(SCALAR_NAMESPACE[name])(*inputs)


CASES = {
    **{name: apply_scalar_op(name, a) for name in UNARY_OPS.split()},
    **{name: apply_scalar_op(name, a, b) for name in BINARY_OPS.split()},
    **{f"int64 {name}": apply_scalar_op(name, m, n) for name in INTEGER_OPS.split()},
    **{f"int8 {name}": apply_scalar_op(name, m.astype("int8"), n.astype("int8")) for name in ("add", "mul", "sub")},
    **{f"bool {name}": apply_scalar_op(name, a > 0, b > 0) for name in ("and_", "or_", "xor", "add", "mul", "maximum")},
    **{
        f"cast to {dtype}": m.astype(dtype) for dtype in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "bool")
    },
    **{name: apply_scalar_op(name, 1 + abs(vector), abs(matrix[0])) for name in ("gammainc", "gammaincc")},
    "i0e": dist_math.i0e(a),
    "i1e": dist_math.i1e(a),
    "betainc": pt.betainc(1 + abs(vector), 2.0, abs(matrix[0])),
    "ive": pt.ive(np.arange(4), 3 * vector[0]),
    "pow": pt.maximum(a, -300) ** b,  # NumPy gives both NaN and inf for (-inf) ** 0.5, depending on the shapes
    "real and conj": Elemwise(scalar.basic.Real())(a) + Elemwise(scalar.basic.Conj())(b),
    "invert": ~(a > 0),
    "integer power": index**index,
    "cast of a fraction": (100 * vector).astype("int8"),
    "cast to bool": a.astype("bool"),
    "clip": pt.clip(a, b, c),
    "clip with constant bounds": pt.clip(a, 1.0, -1.0),
    "switch": pt.switch(a, b, c),
    "comparison of NaN": pt.stack([pt.exp(a) >= 0, pt.sigmoid(a) <= 1]),
    "scalar op": pt.tensor_from_scalar(scalar.exp(pt.scalar_from_tensor(a))),
    "assert": Assert()(a, vector[0] < 2),
    "ifelse": pytensor.ifelse(a > 0, vector, matrix[0]),
    "ifelse with a skipped index": pytensor.ifelse(pt.eq(m, 1), vector[m], a),
    "identities": deep_copy_op(zero_grad(SpecifyShape()(vector, 3))),
    "dimshuffle": cube[:1].dimshuffle(2, "x", 1),
    **{
        f"{function.__name__} {axis}": function(cube, axis)
        for function in (pt.sum, pt.prod, pt.max, pt.min, pt.special.logsumexp, pt.special.softmax)
        for axis in (None, 1, (0, 2))
    },
    **{f"argmax {axes}": Argmax(axes)(cube) for axes in (None, (1,), (0, 2))},
    **{f"{function.__name__} of edge values": function(point[:3]) for function in (pt.max, pt.min, pt.all, pt.any)},
    "argmax with ties": pt.argmax(pt.stack([m, n])),
    "max of nothing": Max(None, initial=True)(vector[:0]),
    "sum of booleans": (cube > 0).sum(0),
    "sum in int8": Sum(dtype="int8")(pt.stack([m, n]).astype("int8")),
    "log_softmax": pt.special.log_softmax(matrix, axis=0),
    "logaddexp": pt.logaddexp(vector, matrix[0], matrix[1]),
    "slice": cube[::-1, 1:, -1],
    "index": matrix[index],
    "negative index": vector[pt.stack([index, -1 - index])],
    "mask": matrix[np.eye(3, dtype=bool)],
    "set": matrix[1:, 0].set(a),
    "increment": vector[index].inc(a),
    "increment of duplicates": pt.inc_subtensor(vector[[0, 0, 2]], matrix[0]),
    "ignore_duplicates": pt.inc_subtensor(vector[[0, 0, 2]], matrix[0], ignore_duplicates=True),
    "dot": pt.dot(matrix, cube[0]),
    "dot of booleans": pt.dot(matrix > 0, vector > 0),
    "batched dot": matrix @ cube,
    "sparse dot": sparse.dot(SPARSE_MATRIX, vector),
    "structured dot": sparse.structured_dot(SPARSE_MATRIX, matrix),
    "spline": dist_math.SplineWrapper(SPLINE)(3 * vector),
    "interp": pt.interp(3 * vector, np.array([-1.0, 0, 2]), matrix[0]),
    "shape": cube.shape + Shape_i(1)(cube),
    "alloc": pt.alloc(vector, 2, 3),
    "join": pt.concatenate([matrix, matrix > 0], axis=1),
    "split": pt.split(matrix, [1, 2], n_splits=2, axis=1)[1],
    "repeat": pt.repeat(matrix, np.array([2, 0, 1]), axis=1),
    "diagonal": pt.diagonal(cube, -1, 1, 2),
    "cumsum": pt.cumsum(cube, 1),
    "cumprod": pt.cumprod(cube, 0),
    "sort": pt.sort(matrix, axis=0, kind="stable"),
    **{f"searchsorted {side}": pt.searchsorted(np.array([-1.0, 0, 0, 2]), a, side) for side in ("left", "right")},
    **{f"convolve {mode}": pt.signal.convolve1d(vector[:2], matrix[0], mode) for mode in ("full", "valid")},
    **{f"cholesky {lower}": pt.linalg.cholesky(dominant, lower=lower) for lower in BOOLEANS},
    "cholesky that fails": pt.linalg.cholesky(matrix + np.eye(3)),
    **{f"cho_solve {lower}": pt.linalg.cho_solve((dominant, lower), vector) for lower in BOOLEANS},
    **{
        f"solve_triangular {lower} {unit}": pt.linalg.solve_triangular(
            dominant, vector, lower=lower, unit_diagonal=unit
        )
        for lower, unit in itertools.product(BOOLEANS, BOOLEANS)
    },
    **{
        f"solve {assume_a} {lower}": pt.linalg.solve(dominant, vector, assume_a=assume_a, lower=lower)
        for assume_a, lower in itertools.product(("gen", "sym", "her", "pos"), BOOLEANS)
    },
    "solve with a constant matrix": pt.linalg.solve(np.triu(np.ones((3, 3))) + np.eye(3), vector, assume_a="pos"),
    "batched solve": pt.linalg.solve(dominant, cube[..., 0], assume_a="sym", lower=True, b_ndim=1),
    "inverse": pt.linalg.inv(dominant),
    "det": pt.linalg.det(matrix),
    "slogdet": pt.stack(pt.linalg.SLogDet()(matrix)),
    "scan": make_recurrence(),
}
UNTRACEABLE_CASES = {
    "tridiagonal solve": Solve(assume_a="tridiagonal", b_ndim=1)(dominant, vector),
    "sum that truncates": Sum(dtype="int64", acc_dtype="float64")(5 * vector),
    "bitwise reduction": CAReduce(scalar.and_)(pt.stack([m, n])),
    "sorter": pt.searchsorted(np.array([2.0, 0, 1]), a, sorter=np.array([1, 2, 0])),
    "ifelse of two shapes": pytensor.ifelse(a > 0, point[:1][: point.shape[0] - 1], point[point.shape[0] - 3 :]),
    "complex value": abs(a * 1j),
}


def trace_outputs(outputs):
    formula = Formula([point], outputs)
    return trace_function(lambda x: formula(x, raise_index_errors=False), [ArrayType(POINTS.shape[1:])])


@pytest.fixture(scope="module")
def results():
    """The compiled, reference and expected values of each case, from one compiled graph."""
    outputs = list(CASES.values())
    compiled = compile_function(trace_outputs(outputs)).evaluate_as_doubles(POINTS)
    linker = pytensor.link.vm.VMLinker(use_cloop=False, c_thunks=False, lazy=True)
    with pytensor.config.change_flags(cxx=""), np.errstate(all="ignore"):
        function = pytensor.function([point], outputs, mode=pytensor.compile.Mode(linker, None))
        expected = zip(*map(function, POINTS), strict=True)
    reference = zip(*map(Formula([point], outputs), POINTS[::13]), strict=True)
    return dict(zip(CASES, zip(compiled, reference, expected, strict=True), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_rule_matches_pytensor(name, results):
    compiled, reference, expected = results[name]
    expected = np.array(expected, float)
    assert_allclose(np.array(reference, float), expected[::13], rtol=1e-12)
    assert_allclose(compiled, expected, rtol=1e-8, atol=1e-14, strict=True)


@pytest.mark.parametrize("name", UNTRACEABLE_CASES)
def test_unimplemented_property_does_not_trace(name):
    with pytest.raises(TraceError, match="PyTensor"):
        trace_outputs([UNTRACEABLE_CASES[name]])


def test_unknown_property_does_not_trace(monkeypatch):
    monkeypatch.setattr(Solve, "__props__", (*Solve.__props__, "transposed"))
    with pytest.raises(TraceError, match="Solve"):
        trace_outputs([CASES["solve gen False"]])


def find_case_ops():
    ops = [node.op for node in toposort(CASES.values())]
    return [getattr(op, "core_op", op) for op in ops] + [op.scalar_op for op in ops if isinstance(op, Elemwise)]


def test_every_rule_has_a_case():
    names = {cls.__name__ for op in find_case_ops() for cls in type(op).__mro__}
    for rules in operations.RULES, operations._SCALAR_RULES, operations._BOOLEAN_RULES, operations._INTEGER_RULES:
        assert rules.keys() <= names


def test_every_scalar_op_has_a_case_or_does_not_trace():
    """Most scalar ops have no entry in our tables, and trace through the NumPy function in their `nfunc_spec`."""
    tested = set(map(type, find_case_ops()))
    classes = {cls for cls in SCALAR_NAMESPACE.values() if isinstance(cls, type) and hasattr(cls, "nfunc_spec")}
    assert len(classes) > len(UNARY_OPS.split())
    traced = []
    for cls in classes - tested:
        inputs = [index, a] if cls is scalar.math.PolyGamma else [a] * cls.nfunc_spec[1]
        output = Elemwise(cls())(*inputs)
        try:
            trace_outputs([output])
        except TraceError:
            continue
        traced.append(cls.__name__)
    assert not traced
