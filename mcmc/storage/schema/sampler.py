"""The stored description of a sampler: JSON with a literal key for each class and field."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from samplers.proposals.barker import Barker
from samplers.proposals.composite import Cycle, Mixture
from samplers.proposals.custom import Proposal
from samplers.proposals.differential_evolution import DifferentialEvolution
from samplers.proposals.hamiltonian import Hamiltonian
from samplers.proposals.independence import Independence
from samplers.proposals.integer_walk import IntegerWalk
from samplers.proposals.langevin import Langevin
from samplers.proposals.metropolis import Metropolis, MetropolisHastings, Sampler, Tempering
from samplers.proposals.random_walk import RandomWalk

USER_CODE = "user code"
"""Stored in place of any object that is not one of the library's samplers or proposals."""


class _ClassSchema[T](NamedTuple):
    cls: type[T]
    encode: Callable[[T], dict[str, Any]]
    """The order of its keys is part of the format, since samplers are compared by their JSON."""
    decode: Callable[[dict[str, Any]], T] | None
    """None for a class that always holds user code."""


_SAMPLER_CLASSES: dict[str, _ClassSchema[Any]] = {
    "MetropolisHastings": _ClassSchema[MetropolisHastings](
        MetropolisHastings,
        lambda sampler: {"proposal": sampler.proposal},
        lambda stored: MetropolisHastings(proposal=stored["proposal"]),
    ),
    "Metropolis": _ClassSchema[Metropolis](
        Metropolis,
        lambda sampler: {"proposal": sampler.proposal},
        lambda stored: Metropolis(proposal=stored["proposal"]),
    ),
    "Tempering": _ClassSchema[Tempering](
        Tempering,
        lambda tempering: {"sampler": tempering.sampler, "reach": tempering.reach},
        lambda stored: Tempering(sampler=stored["sampler"], reach=stored["reach"]),
    ),
    "Cycle": _ClassSchema[Cycle](
        Cycle,
        lambda cycle: {"proposals": cycle.proposals},
        lambda stored: Cycle(proposals=stored["proposals"]),
    ),
    "Mixture": _ClassSchema[Mixture](
        Mixture,
        lambda mixture: {"proposals": mixture.proposals, "weights": mixture.weights},
        lambda stored: Mixture(proposals=stored["proposals"], weights=stored["weights"]),
    ),
    "Hamiltonian": _ClassSchema[Hamiltonian](
        Hamiltonian,
        lambda proposal: {"on": proposal.on, "target_accept": proposal.target_accept},
        lambda stored: Hamiltonian(on=stored["on"], target_accept=stored["target_accept"]),
    ),
    "Langevin": _ClassSchema[Langevin](
        Langevin,
        lambda proposal: {"on": proposal.on, "target_accept": proposal.target_accept},
        lambda stored: Langevin(on=stored["on"], target_accept=stored["target_accept"]),
    ),
    "Barker": _ClassSchema[Barker](
        Barker,
        lambda proposal: {"on": proposal.on},
        lambda stored: Barker(on=stored["on"]),
    ),
    "RandomWalk": _ClassSchema[RandomWalk](
        RandomWalk,
        lambda proposal: {"on": proposal.on, "scale": proposal.scale, "cov": proposal.cov, "steps": proposal.steps},
        lambda stored: RandomWalk(on=stored["on"], scale=stored["scale"], cov=stored["cov"], steps=stored["steps"]),
    ),
    "IntegerWalk": _ClassSchema[IntegerWalk](
        IntegerWalk,
        lambda proposal: {"on": proposal.on},
        lambda stored: IntegerWalk(on=stored["on"]),
    ),
    "DifferentialEvolution": _ClassSchema[DifferentialEvolution](
        DifferentialEvolution,
        lambda proposal: {"on": proposal.on},
        lambda stored: DifferentialEvolution(on=stored["on"]),
    ),
    "Independence": _ClassSchema[Independence](
        Independence,
        lambda proposal: {"on": proposal.on, "distribution": proposal.distribution, "with_walk": proposal.with_walk},
        lambda stored: Independence(
            on=stored["on"], distribution=stored["distribution"], with_walk=stored["with_walk"]
        ),
    ),
    "Proposal": _ClassSchema[Proposal](
        Proposal,
        lambda proposal: {
            "on": proposal.on,
            "draw": proposal.draw,
            "log_q": proposal.log_q,
            "symmetric": proposal.symmetric,
            "learn": proposal.learn,
            "compile": proposal.compile,
        },
        None,
    ),
}


def encode_sampler(sampler: Sampler) -> str:
    def encode_object(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        for key, schema in _SAMPLER_CLASSES.items():
            if type(value) is schema.cls:
                return {"class": key, **schema.encode(value)}
        return USER_CODE

    return json.dumps(sampler, default=encode_object)


def decode_sampler(description: str) -> Sampler:
    """The inverse of `encode_sampler`, for a `description` without `USER_CODE`."""

    def decode_object(stored: dict[str, Any]) -> Any:
        decode = _SAMPLER_CLASSES[stored["class"]].decode
        if decode is None:
            raise ValueError(f"a {stored['class']} cannot be rebuilt without its functions")
        return decode(stored)

    return json.loads(description, object_hook=decode_object)
