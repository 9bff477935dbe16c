"""Infer parameter declarations for a proposal that `check_proposal` was given without `params`."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from mcmc.model.parameters import integer, interval, positive, real
from mcmc.model.transforms import Parameter
from samplers.proposals.base import BaseProposal
from samplers.proposals.composite import Cycle
from samplers.proposals.custom import Proposal
from samplers.proposals.independence import Independence
from samplers.proposals.integer_walk import IntegerWalk

type Declaration = Callable[[tuple[int, ...]], Parameter]

VECTOR_SIZES = (3, 2, 1)
_PROBE_COUNT = 20
"""A user-defined proposal is for integers if it maps this many integer points to integers."""


def list_supports(is_bounded: bool) -> list[tuple[Declaration, Declaration]]:
    """Return pairs of a continuous and an integer declaration, from the widest support to the narrowest."""
    continuous: list[Declaration] = [partial(interval, 0, 4)] if is_bounded else [real, positive]
    continuous.append(partial(interval, 0, 1))
    declare_integer = partial(integer, 0, 6 if is_bounded else np.inf)
    return [(declare_continuous, declare_integer) for declare_continuous in continuous]


def infer_params(
    proposal: BaseProposal, size: int, declare_continuous: Declaration, declare_integer: Declaration
) -> dict[str, Parameter]:
    """Declare a vector of `size` for each name in the proposal's `on`, and a scalar for each index."""
    declarations: dict[str | int, Declaration] = {}
    for leaf in _iter_leaves(proposal):
        on = getattr(leaf, "on", None)
        selectors = [] if on is None else np.array(on, object, ndmin=1).tolist()
        dim = sum(size if isinstance(selector, str) else 1 for selector in selectors) or size
        if _is_for_integers(leaf, dim):
            declarations |= dict.fromkeys(selectors or ["k"], declare_integer)
        else:
            declarations |= dict.fromkeys(selectors or ["x"], declare_continuous)
    scalar_count = 1 + max((selector for selector in declarations if isinstance(selector, int)), default=-1)
    scalars = {f"x[{index}]": declarations.get(index, declare_continuous)(()) for index in range(scalar_count)}
    return scalars | {name: declare((size,)) for name, declare in declarations.items() if isinstance(name, str)}


def _iter_leaves(proposal: BaseProposal) -> Iterator[BaseProposal]:
    if isinstance(proposal, Cycle):
        for child in proposal.proposals:
            yield from _iter_leaves(child)
    else:
        yield proposal


def _is_for_integers(proposal: BaseProposal, dim: int) -> bool:
    if isinstance(proposal, Proposal):
        rng = np.random.default_rng(0)
        points = rng.integers(1, 5, (_PROBE_COUNT, dim)).astype(float)
        extra_args = (np.array(proposal.learn(points.copy()), float, ndmin=1),) if proposal.learn else ()
        with np.errstate(all="ignore"):
            return all(np.all(np.asarray(proposal.draw(x, rng, *extra_args)) % 1 == 0) for x in points)
    if isinstance(proposal, Independence):
        return hasattr(proposal.distribution, "logpmf")
    return isinstance(proposal, IntegerWalk)
