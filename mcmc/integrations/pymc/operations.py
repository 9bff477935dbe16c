"""PyTensor's operations in terms of NumPy, so that they trace.

A rule takes its node, then the values of its inputs, of which at least one is traced. It returns `NotImplemented` for
a property value or an input that it does not implement.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Apply, Constant
from pytensor.tensor.subtensor import unflatten_index_variables
from scipy import sparse, special

from mcmc.compiler.frontend.rules.overrides import OVERRIDES
from mcmc.compiler.frontend.tracer import Traced, find_traced
from mcmc.integrations.pymc.reference import is_builtin, promote_dtype

_MEMORY_PROPS = frozenset(
    "inplace inplace_pattern overwrite_a overwrite_b view as_view destroyhandler_tolerate_aliased".split()  # noqa: SIM905
)
"""These say where an op stores its result, and do not affect its value."""
_BESSEL_EXTRA_ORDERS = 100
"""The backward recurrence starts this far above the highest order, which reduces its initial error below 1e-8."""


class Rule(NamedTuple):
    function: Callable
    props: frozenset[str]
    """The `__props__` that `function` implements, or that cannot affect the op's value."""


RULES: dict[str, Rule] = {}
"""By the name of the op's class."""


def _register_rule(*names: str, props: str = "") -> Callable[[Callable], Callable]:
    """Register a rule for the classes `names`. `props` is separated by spaces."""

    def register_function(function: Callable) -> Callable:
        RULES.update(dict.fromkeys(names, Rule(function, _MEMORY_PROPS.union(props.split()))))
        return function

    return register_function


def find_rule(op: Any) -> Rule | None:
    """Return the rule of the nearest base class, unless `op` is a user's or has a property that the rule lacks."""
    classes = type(op).__mro__ if is_builtin(op) else ()
    rule = next((RULES[cls.__name__] for cls in classes if cls.__name__ in RULES), None)
    return rule if rule and rule.props.issuperset(getattr(op, "__props__", ())) else None


def cast_traced(value: Traced, dtype: str) -> Any:
    """Give a rule's result the range of `dtype`. Traced numbers are doubles, so integer overflow is explicit."""
    target = np.dtype(promote_dtype(dtype))
    if 0 in value.shape:
        return np.empty(value.shape, target)
    if target.kind == "b":
        return value if value.is_boolean else value != 0
    if value.is_boolean:
        return value.astype(float)
    if target in (np.float64, np.int64):
        return value.astype(float, copy=False)
    if target.kind not in "iu":
        value.tape.raise_unsupported(f"a PyTensor variable of dtype {dtype}")
    limits = np.iinfo(target)
    return (value - float(limits.min)) % 2.0**limits.bits + float(limits.min)


def _lift_first(*values: Any) -> Traced:
    """Return the first of `values` as a traced value. At least one of them must be traced."""
    traced = find_traced(values)
    assert traced is not None
    return traced.tape.lift(values[0])


def _call_scipy(name: str, *values: Any, **options: Any) -> Any:
    """Trace the SciPy function `name`. Where it would raise, the result is NaN, as in PyTensor."""
    tape = _lift_first(0.0, *values).tape
    with tape.suppress_errors():
        return OVERRIDES[f"scipy.{name}"](tape, *values, **options)


def _select_elements(condition: Any, a: Any, b: Any) -> Any:
    if isinstance(condition, Traced) or (condition.any() and not condition.all()):
        return np.where(condition, a, b)
    return np.broadcast_to(a if condition.all() else b, np.broadcast_shapes(*map(np.shape, (condition, a, b))))


def _fold_terms(ufunc: np.ufunc, *terms: Any) -> Any:
    """Combine small terms before large, and data before traced values, to minimise the work per observation."""
    return reduce(ufunc, sorted(terms, key=lambda term: (np.size(term), isinstance(term, Traced))))


def _fold_conditions(ufunc: np.ufunc, *terms: Any) -> Any:
    """Combine boolean `terms`. Those that are data are folded, so a condition that they decide adds no nodes."""
    folded: Any = reduce(ufunc, [term for term in terms if not isinstance(term, Traced)], np.bool_(ufunc.identity))
    traced_terms = [term for term in terms if isinstance(term, Traced)]
    if traced_terms and np.any(folded == ufunc.identity):
        folded = reduce(ufunc, traced_terms if np.all(folded == ufunc.identity) else [*traced_terms, folded])
    return np.broadcast_to(folded, np.broadcast_shapes(*map(np.shape, terms)))


def _compute_scaled_bessel(orders: Any, a: Any) -> Any:
    """Compute `ive` of one value for integer `orders`, by the stable backward recurrence for consecutive ratios."""
    if not isinstance(a, Traced):
        return NotImplemented if isinstance(orders, Traced) else special.ive(orders, a)
    if isinstance(orders, Traced) or a.size != 1 or np.any(orders % 1) or np.any(orders < 0):
        return NotImplemented
    a = a.item()
    start_order = int(orders.max()) + _BESSEL_EXTRA_ORDERS
    ratios = [a / (start_order - 0.5 + np.sqrt(a**2 + start_order**2 - 0.25))]
    for order in range(start_order - 1, 0, -1):
        ratios.append(a / (2 * order + a * ratios[-1]))
    ascending_ratios = ratios[_BESSEL_EXTRA_ORDERS - 1 :][::-1]
    return np.cumprod(np.stack([special.i0e(a), *ascending_ratios]))[orders.astype(int)]


_SCALAR_RULES: dict[str, Callable] = {
    "Add": partial(_fold_terms, np.add),
    "Mul": partial(_fold_terms, np.multiply),
    "Switch": _select_elements,
    "Second": lambda a, b: np.broadcast_to(b, np.broadcast_shapes(np.shape(a), np.shape(b))),
    "Identity": lambda a: a,
    "Cast": lambda a: a,
    "Clip": lambda a, low, high: np.where(a < low, low, np.where(a > high, high, a)),  # unlike np.clip if low > high
    "Softplus": lambda a: np.logaddexp(0, a),
    "Log1mexp": lambda a: np.where(a < -math.log(2), np.log1p(-np.exp(a)), np.log(-np.expm1(a))),
    "RoundHalfAwayFromZero": lambda a: np.sign(a) * np.floor(abs(a) + 0.5),
    "Ive": _compute_scaled_bessel,
    "Erfcinv": lambda a: -special.ndtri(a / 2) / math.sqrt(2),
}
_BOOLEAN_RULES = {"AND": partial(_fold_conditions, np.logical_and), "OR": partial(_fold_conditions, np.logical_or)}
_INTEGER_RULES = {
    "IntDiv": lambda a, b: np.where(b == 0, 0.0, a // b),
    "Mod": lambda a, b: np.where(b == 0, 0.0, a % b),
    "Pow": lambda a, b: np.trunc(a**b),
    "Cast": lambda a: np.trunc(a.astype(float)),
}
_RULES_BY_DTYPE_KIND: dict[str, dict] = {"b": _BOOLEAN_RULES, "i": _INTEGER_RULES, "u": _INTEGER_RULES}
_OUTPUT_RANGES = {"Sigmoid": (0, 1), "Exp": (0, math.inf), "Softplus": (0, math.inf), "Sqr": (0, math.inf)}


def _get_scalar_op_name(node: Apply | None) -> str:
    return type(getattr(node.op, "scalar_op", node.op)).__name__ if node else ""


def is_redundant_check(node: Apply) -> bool:
    """Whether this is a check such as sigmoid(x) <= 1, which would cost as much as the likelihood that it guards."""
    name = _get_scalar_op_name(node)
    if name not in ("GE", "LE") or not isinstance(node.inputs[1], Constant):
        return False
    low, high = _OUTPUT_RANGES.get(_get_scalar_op_name(node.inputs[0].owner), (-math.inf, math.inf))
    return bool(np.all(node.inputs[1].data <= low if name == "GE" else node.inputs[1].data >= high))


@_register_rule("Elemwise", "ScalarOp", props="scalar_op")
def _apply_elementwise(node: Apply, *values: Any) -> Any:
    op = getattr(node.op, "scalar_op", node.op)
    name = _get_scalar_op_name(node)
    kind = np.dtype(node.outputs[0].dtype).kind
    shape = np.broadcast_shapes(*map(np.shape, values))
    module, _, attribute = (getattr(op, "nfunc_spec", None) or [""])[0].rpartition(".")
    function = _RULES_BY_DTYPE_KIND.get(kind, {}).get(name) or _SCALAR_RULES.get(name)
    function = function or getattr(special if module else np, attribute, None)
    if not function or not is_builtin(op) or any(np.dtype(variable.dtype).kind == "c" for variable in node.inputs):
        return NotImplemented
    values = tuple(value if isinstance(value, Traced) or value.size != 1 else value.ravel()[0] for value in values)
    if kind != "b":  # PyTensor stores small constants in few bits, and does arithmetic on booleans
        uncast_count = 1 if name in ("Switch", "Cast") else 0
        values = (*values[:uncast_count], *(value.astype(float, copy=False) for value in values[uncast_count:]))
    result = function(*values)
    if result is NotImplemented:
        return result
    return result if np.shape(result) == shape else np.broadcast_to(result, shape)


@_register_rule("CheckAndRaise", props="msg exc_type can_be_replaced_by_ninf")
def _apply_check(node: Apply, value: Any, *conditions: Any) -> Any:
    """An invalid parameter gives zero density, as in PyMC's own compiled functions."""
    if getattr(node.op, "can_be_replaced_by_ninf", False):
        return _select_elements(_fold_conditions(np.logical_and, *conditions), value, np.float64(-np.inf))
    if not all(condition for condition in conditions if not isinstance(condition, Traced)):
        raise node.op.exc_type(node.op.msg)
    return _select_elements(_fold_conditions(np.logical_and, *conditions), value, np.float64(np.nan))


@_register_rule("IfElse", props="n_outs")
def _select_branch(node: Apply, condition: Any, *values: Any) -> Any:
    if_true = values[: node.op.n_outs]
    if_false = values[node.op.n_outs :]
    if not isinstance(condition, Traced):
        return list(if_true if condition else if_false)
    if list(map(np.shape, if_true)) != list(map(np.shape, if_false)):
        return NotImplemented
    return [np.where(condition, a, b) for a, b in zip(if_true, if_false, strict=True)]


@_register_rule("SpecifyShape")
def _specify_shape(node: Apply, value: Any, *lengths: Any) -> Any:
    if find_traced(lengths) is not None:
        return NotImplemented
    matches = all(length is None or length == actual for length, actual in zip(lengths, value.shape, strict=True))
    return value if matches else NotImplemented


@_register_rule(
    "TypeCastingOp", "DeepCopyOp", "TensorFromScalar", "ScalarFromTensor", props="dims new_dims assumptions"
)
def _return_input(node: Apply, value: Any) -> Any:
    return value


@_register_rule("DimShuffle", props="input_ndim new_order")
def _shuffle_axes(node: Apply, value: Any) -> Any:
    transposed = value.transpose(*node.op.shuffle, *node.op.drop) if value.ndim else value
    return np.expand_dims(transposed.reshape(transposed.shape[: len(node.op.shuffle)]), tuple(node.op.augment))


@_register_rule("CAReduce", props="scalar_op axis dtype acc_dtype upcast_discrete_output initial no_zeros_in_input")
def _reduce_axes(node: Apply, value: Any) -> Any:
    """`initial` affects only an empty input, which is never traced, and `no_zeros_in_input` only a gradient."""
    output_dtype = node.outputs[0].dtype
    dtypes = [promote_dtype(dtype) for dtype in (node.inputs[0].dtype, node.op.acc_dtype or output_dtype, output_dtype)]
    is_bitwise = _get_scalar_op_name(node) in _BOOLEAN_RULES and not value.is_boolean
    is_narrowing = not (np.can_cast(dtypes[0], dtypes[2]) and np.can_cast(dtypes[2], dtypes[1]))
    if is_bitwise or is_narrowing or not is_builtin(node.op.scalar_op):
        return NotImplemented
    reductions: dict[str, Callable] = {
        "Add": np.sum,
        "Mul": np.prod,
        "Maximum": np.max,
        "Minimum": np.min,
        "AND": np.all,
        "OR": np.any,
    }
    function = reductions.get(_get_scalar_op_name(node))
    if function is np.all and value.is_boolean and value.shape in ((1,), (2,), (3,)):  # a distribution's few checks
        return reduce(np.logical_and, value) if node.op.axis != () else value
    return function(value, node.op.axis) if function else NotImplemented


def _make_index_key(node: Apply, indices: tuple) -> Any:
    flat_indices = [index if isinstance(index, Traced) else index[()] for index in indices]
    key = tuple(unflatten_index_variables(flat_indices, node.op.idx_list))
    return key[0] if len(key) == 1 else key


@_register_rule("Subtensor", "AdvancedSubtensor", props="idx_list")
def _get_subtensor(node: Apply, array: Any, *indices: Any) -> Traced:
    return _lift_first(array, *indices)[_make_index_key(node, indices)]


@_register_rule("IncSubtensor", "AdvancedIncSubtensor", props="idx_list set_instead_of_inc ignore_duplicates")
def _update_subtensor(node: Apply, array: Any, value: Any, *indices: Any) -> Any:
    if not np.can_cast(node.inputs[1].dtype, node.outputs[0].dtype, "same_kind"):
        return NotImplemented
    array = _lift_first(array, value, *indices).copy().as_array()
    key = _make_index_key(node, indices)
    if node.op.set_instead_of_inc:
        array[key] = value
    elif getattr(node.op, "ignore_duplicates", True):
        array[key] = array[key] + value
    else:
        np.add.at(array, key, value)
    return array


@_register_rule("Dot", "StructuredDot")
def _multiply_matrices(node: Apply, a: Any, b: Any) -> Any:
    if sparse.issparse(b):
        return _multiply_matrices(node, b.T, a.T).T
    if not sparse.issparse(a):
        return (a @ b[:, 0])[:, None] if np.shape(b)[1:] == (1,) else a @ b
    entries = a.tocoo()
    product = _lift_first(np.zeros((a.shape[0], *b.shape[1:])), b).copy().as_array()
    np.add.at(product, entries.row, (entries.data * b[entries.col].T).T)
    return product


@_register_rule("SplineWrapper", props="spline")
def _evaluate_spline(node: Apply, x: Traced) -> Any:
    """Only the spline of `pm.Interpolated` is supported, which is linear between its knots and zero outside them."""
    spline = node.op.spline
    knots = spline.get_knots()
    heights = spline.get_coeffs()
    if len(knots) != len(heights) or spline.ext != 1:
        return NotImplemented
    return np.interp(x, knots, heights, left=0.0, right=0.0)


@_register_rule("Cholesky", props="lower")
def _factor_cholesky(node: Apply, a: Any) -> Any:
    """If it fails, all of PyTensor's factor is NaN. Ours has NaN only from the failed pivot to the last."""
    factor = _call_scipy("cholesky", a, lower=node.op.lower)
    return np.where(factor[-1, -1] > 0, factor, np.nan)


@_register_rule("SolveTriangular", props="lower unit_diagonal b_ndim")
def _solve_triangular(node: Apply, a: Any, b: Any) -> Any:
    if node.op.unit_diagonal:
        a = np.where(np.eye(len(a), dtype=bool), 1.0, a)
    return _call_scipy("solve_triangular", a, b, lower=node.op.lower)


@_register_rule("Solve", props="assume_a lower b_ndim")
def _solve_system(node: Apply, a: Any, b: Any) -> Any:
    """A symmetric solve reads only the triangle of `a` that `lower` names. SciPy's default is the upper one."""
    assume_a = {"gen": "gen", "sym": "sym", "her": "sym", "pos": "pos"}.get(node.op.assume_a)
    if assume_a is None:
        return NotImplemented
    return _call_scipy("solve", a.T if node.op.lower and assume_a != "gen" else a, b, assume_a=assume_a)


@_register_rule("Argmax", props="axis")
def _compute_argmax(node: Apply, value: Traced) -> Any:
    axes = range(value.ndim) if node.op.axis is None else node.op.axis
    kept_axes = [axis for axis in range(value.ndim) if axis not in axes]
    return value.transpose(*kept_axes, *axes).reshape(*(value.shape[axis] for axis in kept_axes), -1).argmax(-1)


@_register_rule("SearchsortedOp", props="side")
def _search_sorted(node: Apply, knots: Any, value: Any, sorter: Any = None) -> Any:
    return np.searchsorted(knots, value, node.op.side) if sorter is None else NotImplemented


_register_rule("Shape")(lambda node, value: np.array(value.shape, int))
_register_rule("Shape_i", props="i")(lambda node, value: value.shape[node.op.i])
_register_rule("Reshape", props="ndim")(lambda node, value, shape: np.reshape(value, tuple(map(int, shape))))
_register_rule("Alloc")(lambda node, value, *shape: np.broadcast_to(value, tuple(map(int, shape))))
_register_rule("MakeVector", props="dtype")(lambda node, *values: np.stack(values))
_register_rule("Join", props="axis")(lambda node, *values: np.concatenate(values, node.op.axis))
_register_rule("Split", props="axis len_splits")(
    lambda node, value, sizes: np.split(value, np.cumsum(sizes[:-1]), node.op.axis)
)
_register_rule("Repeat", props="axis")(lambda node, value, counts: np.repeat(value, counts, node.op.axis))
_register_rule("ExtractDiag", props="offset axis1 axis2")(
    lambda node, value: value.diagonal(node.op.offset, node.op.axis1, node.op.axis2)
)
_register_rule("CumOp", props="axis mode")(
    lambda node, value: (np.cumsum if node.op.mode == "add" else np.cumprod)(value, node.op.axis)
)
_register_rule("SortOp", props="axis kind")(lambda node, value: np.sort(value, node.op.axis))
_register_rule("Convolve1d")(lambda node, a, v, full: np.convolve(a, v, "full" if full else "valid"))
_register_rule("LogSumExp", props="axis")(lambda node, value: _call_scipy("logsumexp", value, axis=node.op.axis))
_register_rule("Softmax", props="axis")(lambda node, value: _call_scipy("softmax", value, axis=node.op.axis))
_register_rule("LogSoftmax", props="axis")(lambda node, value: _call_scipy("log_softmax", value, axis=node.op.axis))
_register_rule("LogAddExp")(lambda node, *values: reduce(np.logaddexp, values))
_register_rule("CholeskySolve", props="lower b_ndim")(
    lambda node, c, b: _call_scipy("cho_solve", (c, node.op.lower), b)
)
_register_rule("MatrixInverse")(lambda node, a: _call_scipy("inv", a))
_register_rule("Det")(lambda node, a: np.linalg.det(a))
_register_rule("SLogDet")(lambda node, a: list(np.linalg.slogdet(a)))
