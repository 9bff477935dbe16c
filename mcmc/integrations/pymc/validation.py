"""Rejection of models whose chains would agree with each other but not with the posterior."""

from collections.abc import Sequence

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

_POINT_MASSES = {"CensoredRV", "DimCensoredRV", "_HurdleRV", "DiracDeltaRV"}
_FIXED_TOTALS = {"MultinomialRV", "DirichletMultinomialRV"}
_SIMPLEXES = {"DirichletRV", "StickBreakingWeightsRV"}


def is_random(graphs: Sequence[Variable]) -> bool:
    return any(isinstance(variable.type, RandomType) for variable in ancestors(graphs))


def check_free_variables(model: pm.Model) -> None:
    if not model.free_RVs:
        raise ValueError("the PyMC model has no free variables, so there is nothing to sample")
    named = set(model.basic_RVs)
    for rv in model.free_RVs:
        components = [
            variable for variable in ancestors(rv.owner.inputs, named) if variable not in named
        ]  # as in a mixture
        ops = [variable.owner.op for variable in [rv, *components] if variable.owner]
        op_names = {type(getattr(op, "core_op", op)).__name__ for op in ops}  # `pymc.dims` wraps the distribution's op
        if op_names & _POINT_MASSES and rv.type.dtype.startswith("float"):
            raise ValueError(
                f"{rv.name!r} is continuous but has mass on single values, which no chain would reach. Write it as a "
                "Deterministic of other variables, such as a clipped one or a product with a Bernoulli; or if it "
                "represents missing data, omit those observations"
            )
        if op_names & _FIXED_TOTALS:
            raise ValueError(
                f"{rv.name!r} has a fixed total, and integers change one at a time, so it would never move. Write "
                "it as a sequence of Binomial variables, each with what the earlier ones leave"
            )
        if op_names & _SIMPLEXES and model.rvs_to_transforms[rv] is None:
            raise ValueError(f"{rv.name!r} has no transform, so nothing would keep its sum at 1")
