"""Detection of random number generation during tracing, which would freeze the numbers in the graph."""

import random
from typing import Any

import numpy as np

from mcmc.utils.code_objects import get_names
from mcmc.utils.introspection import is_user_function
from mcmc.utils.random_sources import get_generator_state, is_random_source


class RandomnessDetector:
    """Records the states of NumPy's global generator and of the generators among the `reachable` objects."""

    def __init__(self, reachable: list[Any]) -> None:
        self._sources = [np.random.random, *filter(is_random_source, reachable)]
        # Other threads, such as Dask's, use Python's global generator, so it is monitored only if the code may use it.
        if any(is_user_function(value) and get_names(value.__code__) & set(random.__all__) for value in reachable):
            self._sources.append(random.random)
        self._initial_states = self._get_states()

    def has_state_changed(self) -> bool:
        return self._get_states() != self._initial_states

    def _get_states(self) -> list[Any]:
        return [get_generator_state(source) for source in self._sources]
