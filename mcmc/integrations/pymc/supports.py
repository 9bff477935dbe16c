"""The bounds of a free variable, for both `pymc` and `pymc.dims` distributions."""

from collections.abc import Callable
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from mcmc.integrations.pymc.reference import is_builtin

_DISCRETE_SUPPORTS: dict[str, Callable] = {
    "bernoulli": lambda p: (0, 1),
    "categorical": lambda p: (0, p.shape[-1] - 1),
    "binomial": lambda n, p: (0, n),
    "beta_binomial": lambda n, a, b: (0, n),
    "betabinom": lambda n, a, b: (0, n),
    "discrete_uniform": lambda lower, upper: (lower, upper),
    "poisson": lambda mu: (0, None),
    "negative_binomial": lambda n, p: (0, None),
    "geometric": lambda p: (1, None),
}
"""The bounds of discrete distributions, from their parameters. Others are unbounded, and rely on their density."""
_TRANSFORM_BOUNDS = {"log": (0, None), "logodds": (0, 1)}


def is_discrete(rv: Variable) -> bool:
    return rv.type.dtype.startswith(("int", "uint", "bool"))


def get_transform_name(transform: Any) -> str | None:
    """`pymc` and `pymc.dims` have different classes with the same names. A user's subclass gives None."""
    return transform.name if is_builtin(transform) else None


def find_bounds(rv: Variable, transform: Any) -> list[Variable] | None:
    """Return the lower and upper bound, which broadcast to `rv`, or None if `transform` is more than bounds."""
    name = get_transform_name(transform)
    if is_discrete(rv):
        bounds = _find_discrete_support(rv)
    elif transform is None:
        bounds = (None, None)
    elif name == "interval" and hasattr(transform, "args_fn"):
        bounds = transform.args_fn(*rv.owner.inputs)
    elif name == "interval":
        bounds = (transform.lower, transform.upper)
    elif name in _TRANSFORM_BOUNDS:
        bounds = _TRANSFORM_BOUNDS[name]
    else:
        return None
    pairs = zip(bounds, (-float("inf"), float("inf")), strict=True)
    return [_align_axes(default if bound is None else bound, rv) for bound, default in pairs]


def _find_discrete_support(rv: Variable) -> tuple[Any, Any]:
    node = rv.owner
    while type(node.op).__name__ == "Transpose":  # `pymc.dims` reorders the axes to match `dims=`
        node = node.inputs[0].owner
    op = node.op
    core_op = getattr(op, "core_op", op)
    support = _DISCRETE_SUPPORTS.get(getattr(core_op, "name", ""))
    if support is None:
        return None, None
    if core_op is op:
        return support(*op.dist_params(node))
    parameters = node.inputs[1 + len(op.extra_dims) :]  # after the generator and the lengths of the extra dims
    pairs = zip(parameters, op.core_dims[0], strict=True)
    return support(*(parameter.transpose(..., *core_dims) for parameter, core_dims in pairs))


def _align_axes(bound: Any, rv: Variable) -> Variable:
    if not hasattr(bound, "dims"):
        return pt.as_tensor(bound)
    return bound.values.dimshuffle([bound.dims.index(dim) if dim in bound.dims else "x" for dim in rv.dims])
