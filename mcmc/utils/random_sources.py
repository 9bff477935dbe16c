"""Detection of sources of random numbers, which compiled code would freeze or replace with another stream."""

import random
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

_GENERATOR_TYPES = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
_EXPORTS = [getattr(module, name) for module in (np.random, random) for name in module.__all__]
_EXPORT_IDS = frozenset(map(id, _EXPORTS))

GENERATOR_CONSTRUCTOR_NAMES = frozenset(
    {"default_rng", "SeedSequence", "RandomState", "Random"}
    | {cls.__name__ for cls in _EXPORTS if isinstance(cls, type) and np.random.BitGenerator in cls.__bases__}
)
"""Each of these takes entropy from the operating system if it is called without a seed."""


def _get_generator(value: Any) -> Any:
    """`value` if it is a random number generator, the generator if it is a method of one, and otherwise None."""
    owner = value.__self__ if isinstance(value, BuiltinMethodType | MethodType) else value
    return owner if isinstance(owner, _GENERATOR_TYPES) else None


def is_random_source(value: Any) -> bool:
    """Whether `value` is a generator, a method of one, or a function or class of `numpy.random` or `random`."""
    return id(value) in _EXPORT_IDS or _get_generator(value) is not None


def get_generator_state(value: Any) -> Any:
    """The state of the generator that `value` is or is a method of, in a form that supports `==`; otherwise None."""
    match generator := _get_generator(value):
        case np.random.Generator():
            return _make_comparable(generator.bit_generator.state)
        case np.random.BitGenerator():
            return _make_comparable(generator.state)
        case np.random.RandomState():
            return _make_comparable(generator.get_state(legacy=False))
        case random.Random():
            return random.Random.getstate(generator)  # `SystemRandom` overrides the method to raise
    return None


def _make_comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return [_make_comparable(item) for item in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state
