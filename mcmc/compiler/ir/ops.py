"""The elementwise operations: their names, result types and partial derivatives.

An operation that is named after a NumPy or SciPy ufunc is what that ufunc traces to. Booleans are the doubles 0 and 1.
In the derivative rules, `y` is the result. `codegen.elementwise` has the lowering of each operation.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from mcmc.compiler.ir.nodes import Elementwise, Input, Node
from mcmc.compiler.ir.term import Term

_ROOT_PI = math.sqrt(math.pi)
_ROOT_2PI = math.sqrt(2 * math.pi)
_LOG_2 = math.log(2)


class Mask(NamedTuple):
    """A partial derivative that is 1 where `condition` holds. Elsewhere the argument is unused, even if it is NaN."""

    condition: Term


type _PartialsRule = Callable[..., tuple[Term | Mask | float | None, ...]]


class Operation(NamedTuple):
    partials: _PartialsRule | None = None
    """Maps the result and the arguments to a derivative for each argument: a term, a mask, 1, -1, or None for zero.
    An operation without this rule is piecewise constant."""
    is_boolean: bool = False
    saturating: tuple[int, ...] = ()
    """The indices of the arguments that can be infinite while the result is finite."""
    is_singular: bool = False
    """Whether a partial derivative can be infinite or NaN while the result is finite, as for sqrt(0)."""


def _make_unimplemented_partials(name: str) -> _PartialsRule:
    def raise_error(*terms: Term) -> NoReturn:
        raise NotImplementedError(f"the derivative of {name} is not implemented")

    return raise_error


def _make_extremum_partials(comparison: str, ignores_nan: bool) -> _PartialsRule:
    def compute_partials(y: Term, a: Term, b: Term) -> tuple[Mask, Mask]:
        # Not y == a: if another loop recomputes `a`, it may fuse other multiplications and round differently.
        selects_a = a.apply(comparison, b)
        if ignores_nan:
            selects_a = selects_a.apply("logical_or", b.apply("isnan"))
        return Mask(selects_a), Mask(selects_a.apply("logical_not"))

    return compute_partials


def _differentiate_logaddexp(y: Term, a: Term, b: Term) -> tuple[Term, Term]:
    return a.apply("gap", b).apply("expit"), (-a.apply("gap", b)).apply("expit")


def _differentiate_power(y: Term, a: Term, b: Term) -> tuple[Term, Term]:
    return b.apply("scale", a.apply("power", b - 1)), y.apply("scale", a.apply("log"))


def _differentiate_arcsin(a: Term) -> Term:
    return ((1 - a) * (a + 1)).apply("sqrt").reciprocal()


def _compute_gaussian(a: Term, factor: float) -> Term:
    return (a * a * factor).apply("exp")


def _differentiate_erfcx(y: Term, a: Term) -> tuple[Term]:
    r = (a * a).reciprocal()  # for large `a` the exact form cancels
    series = r * (r * (r * (r * 13.125 - 3.75) + 1.5) - 1) / _ROOT_PI
    return (a.apply("greater", 100).apply("where", series, (a + a) * y - 2 / _ROOT_PI),)


def _subtract_digammas(a: Term, b: Term) -> Term:
    return a.apply("digamma") - b.apply("digamma")


def _differentiate_i1e(y: Term, a: Term) -> tuple[Term]:
    return (a.apply("i0e") - a.apply("sign") * y - a.apply("where", y / a, 0.5),)


def _compute_log_gamma_density(a: Term, x: Term) -> Term:
    return (a - 1).apply("scale", x.apply("log")) - x - a.apply("gammaln")


def _make_gamma_tail_partials(is_upper: bool) -> _PartialsRule:
    def compute_partials(y: Term, a: Term, x: Term) -> tuple[Term, Term]:
        density = _compute_log_gamma_density(a, x).apply("exp")
        return y * a.apply("log_gamma_tail_derivative", x, is_upper, y.apply("log")), -density if is_upper else density

    return compute_partials


def _differentiate_log_gamma_tail(y: Term, a: Term, x: Term, upper: Term) -> tuple[Term, Term, None]:
    ratio = (_compute_log_gamma_density(a, x) - y).apply("exp")
    return a.apply("log_gamma_tail_derivative", x, upper, y), upper.apply("where", -ratio, ratio), None


def _differentiate_betainc(y: Term, a: Term, b: Term, x: Term) -> tuple[Term, ...]:
    shapes = (y * a.apply("log_beta_tail_derivative", b, x.apply("logit"), wrt_b, y.apply("log")) for wrt_b in (0, 1))
    powers = (a - 1).apply("scale", x.apply("log")) + (b - 1).apply("scale", (-x).apply("log1p"))
    return *shapes, (powers - a.apply("scipy_betaln", b)).apply("exp")


def _differentiate_log_beta_tail(y: Term, a: Term, b: Term, logit: Term) -> tuple[Term, ...]:
    powers = -(a * (-logit).apply("logaddexp", 0) + b * logit.apply("logaddexp", 0))
    shapes = (a.apply("log_beta_tail_derivative", b, logit, wrt_b, y) for wrt_b in (0, 1))
    return *shapes, (powers - a.apply("scipy_betaln", b) - y).apply("exp")


OPERATIONS: dict[str, Operation] = {
    "add": Operation(lambda y, a, b: (1, 1)),
    "subtract": Operation(lambda y, a, b: (1, -1)),
    "multiply": Operation(lambda y, a, b: (b, a)),
    "divide": Operation(lambda y, a, b: (b.reciprocal(), -(y * b.reciprocal())), saturating=(1,)),
    "power": Operation(_differentiate_power, saturating=(0, 1), is_singular=True),
    "negative": Operation(lambda y, a: (-1,)),
    "positive": Operation(lambda y, a: (1,)),
    "reciprocal": Operation(lambda y, a: (-(y * y),), saturating=(0,)),
    "square": Operation(lambda y, a: (a + a,)),
    "sqrt": Operation(lambda y, a: ((y + y).reciprocal(),), is_singular=True),
    "absolute": Operation(lambda y, a: (a.apply("sign"),)),
    "sign": Operation(),
    "floor": Operation(),
    "ceil": Operation(),
    "trunc": Operation(),
    "rint": Operation(),
    "floor_divide": Operation(),
    "remainder": Operation(lambda y, a, b: (1, -a.apply("floor_divide", b)), saturating=(1,)),
    "fmod": Operation(lambda y, a, b: (1, ((y - a) / b).apply("rint")), saturating=(1,), is_singular=True),
    "copysign": Operation(lambda y, a, b: (a.apply("sign") * y.apply("sign"), None)),
    "heaviside": Operation(lambda y, a, b: (None, Mask(a.apply("logical_not")))),
    "fmax": Operation(_make_extremum_partials("greater_equal", ignores_nan=True)),
    "fmin": Operation(_make_extremum_partials("less_equal", ignores_nan=True)),
    "maximum": Operation(_make_extremum_partials("greater_equal", ignores_nan=False)),
    "minimum": Operation(_make_extremum_partials("less_equal", ignores_nan=False)),
    "exp": Operation(lambda y, a: (y,), saturating=(0,)),
    "expm1": Operation(lambda y, a: (a.apply("exp"),), saturating=(0,)),
    "log": Operation(lambda y, a: (a.reciprocal(),)),
    "log2": Operation(lambda y, a: ((a * math.log(2)).reciprocal(),)),
    "log10": Operation(lambda y, a: ((a * math.log(10)).reciprocal(),)),
    "log1p": Operation(lambda y, a: ((a + 1).reciprocal(),)),
    "logaddexp": Operation(_differentiate_logaddexp, saturating=(0, 1)),
    "expit": Operation(lambda y, a: (y * (-a).apply("expit"),), saturating=(0,)),
    "tanh": Operation(lambda y, a: ((a + a).apply("expit") * (a * -2).apply("expit") * 4,), saturating=(0,)),
    "exp2": Operation(lambda y, a: (y * _LOG_2,), saturating=(0,)),
    "cbrt": Operation(lambda y, a: ((y * y * 3).reciprocal(),), is_singular=True),
    "hypot": Operation(lambda y, *sides: tuple(a.apply("scale", y.reciprocal()) for a in sides)),
    "sin": Operation(lambda y, a: (a.apply("cos"),)),
    "cos": Operation(lambda y, a: (-a.apply("sin"),)),
    "tan": Operation(lambda y, a: (y * y + 1,)),
    "arcsin": Operation(lambda y, a: (_differentiate_arcsin(a),), is_singular=True),
    "arccos": Operation(lambda y, a: (-_differentiate_arcsin(a),), is_singular=True),
    "arctan": Operation(lambda y, a: ((a * a + 1).reciprocal(),), saturating=(0,)),
    "arctan2": Operation(
        lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)), saturating=(0, 1), is_singular=True
    ),
    "sinh": Operation(lambda y, a: (a.apply("cosh"),)),
    "cosh": Operation(lambda y, a: (a.apply("sinh"),)),
    "arcsinh": Operation(lambda y, a: (a.apply("where", y.apply("tanh") / a, 1),)),
    "arccosh": Operation(
        lambda y, a: (((a - 1).apply("sqrt") * (a + 1).apply("sqrt")).reciprocal(),), is_singular=True
    ),
    "arctanh": Operation(lambda y, a: (((1 - a) * (a + 1)).reciprocal(),)),
    "logit": Operation(lambda y, a: ((a * (1 - a)).reciprocal(),)),
    "erf": Operation(lambda y, a: (_compute_gaussian(a, -1) * (2 / _ROOT_PI),), saturating=(0,)),
    "erfc": Operation(lambda y, a: (_compute_gaussian(a, -1) * (-2 / _ROOT_PI),), saturating=(0,)),
    "erfcx": Operation(_differentiate_erfcx, saturating=(0,)),
    "erfinv": Operation(lambda y, a: (_compute_gaussian(y, 1) * (_ROOT_PI / 2),)),
    "ndtr": Operation(lambda y, a: (_compute_gaussian(a, -0.5) * (1 / _ROOT_2PI),), saturating=(0,)),
    "log_ndtr": Operation(lambda y, a: (a.apply("log_ndtr_derivative"),), saturating=(0,)),
    "ndtri": Operation(lambda y, a: (_compute_gaussian(y, 0.5) * _ROOT_2PI,)),
    "gammaln": Operation(lambda y, a: (a.apply("digamma"),)),
    "digamma": Operation(lambda y, a: (a.apply("trigamma"),)),
    "gamma": Operation(lambda y, a: (y * a.apply("digamma"),)),
    "beta": Operation(lambda y, a, b: (y * _subtract_digammas(a, a + b), y * _subtract_digammas(b, a + b))),
    "binom": Operation(
        lambda y, n, k: (y * _subtract_digammas(n + 1, n - k + 1), y * _subtract_digammas(n - k + 1, k + 1))
    ),
    "i0": Operation(lambda y, a: (y * (a.apply("i1e") / a.apply("i0e")),)),
    "i0e": Operation(lambda y, a: (a.apply("i1e") - a.apply("sign") * y,), saturating=(0,)),
    "i1e": Operation(_differentiate_i1e, saturating=(0,)),
    "gammainc": Operation(_make_gamma_tail_partials(is_upper=False), saturating=(1,), is_singular=True),
    "gammaincc": Operation(_make_gamma_tail_partials(is_upper=True), saturating=(1,), is_singular=True),
    "betainc": Operation(_differentiate_betainc, is_singular=True),
    "log_gamma_tail": Operation(_differentiate_log_gamma_tail, saturating=(1,), is_singular=True),
    "log_beta_tail": Operation(_differentiate_log_beta_tail, saturating=(2,), is_singular=True),
    "less": Operation(is_boolean=True),
    "less_equal": Operation(is_boolean=True),
    "greater": Operation(is_boolean=True),
    "greater_equal": Operation(is_boolean=True),
    "equal": Operation(is_boolean=True),
    "not_equal": Operation(is_boolean=True),
    "logical_and": Operation(is_boolean=True),
    "logical_or": Operation(is_boolean=True),
    "logical_xor": Operation(is_boolean=True),
    "logical_not": Operation(is_boolean=True),
    "isnan": Operation(is_boolean=True),
    "isinf": Operation(is_boolean=True),
    "isfinite": Operation(is_boolean=True),
    # The rest are not ufuncs.
    "where": Operation(lambda y, c, a, b: (None, Mask(c), Mask(c.apply("logical_not")))),
    # -inf unless the condition holds, and then the gradient does not matter.
    "restrict": Operation(lambda y, a, c: (1, None)),
    # Only derivatives use the rest. This is a product in which a zero first factor overrides NaN.
    "scale": Operation(lambda y, a, b: (b, a), saturating=(1,), is_singular=True),
    # A difference in which equal infinities cancel.
    "gap": Operation(lambda y, a, b: (1, -1), saturating=(0, 1)),
    "trigamma": Operation(_make_unimplemented_partials("trigamma")),
    "log_ndtr_derivative": Operation(lambda y, a: (-(y * (a + y)),)),
    "scipy_betaln": Operation(lambda y, a, b: (_subtract_digammas(a, a + b), _subtract_digammas(b, a + b))),
    "log_gamma_tail_derivative": Operation(_make_unimplemented_partials("log_gamma_tail_derivative")),
    "log_beta_tail_derivative": Operation(_make_unimplemented_partials("log_beta_tail_derivative")),
}


def extend_differentiable(is_differentiable: list[bool], nodes: Sequence[Node]) -> list[bool]:
    """Complete `is_differentiable`, which says for each node whether its derivative can be other than zero."""
    for node in nodes[len(is_differentiable) :]:
        if isinstance(node, Elementwise) and OPERATIONS[node.op].partials is None:
            is_differentiable.append(False)
        else:
            is_differentiable.append(isinstance(node, Input) or any(map(is_differentiable.__getitem__, node.arguments)))
    return is_differentiable
