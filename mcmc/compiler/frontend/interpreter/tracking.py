"""Journals the objects that code is about to read or modify, so that a path's changes can be undone."""

from collections.abc import Iterator
from types import GeneratorType
from typing import Any

import numpy as np

from mcmc.compiler.frontend.heap import is_labelled_table
from mcmc.compiler.frontend.interpreter.paths import PathExplorer
from mcmc.compiler.frontend.interpreter.reachability import find_reachable, has_implicit_calls, has_user_state
from mcmc.utils.object_graph import CONTAINERS


class ObjectTracker:
    def __init__(self, paths: PathExplorer) -> None:
        self.paths = paths
        self._heap = paths.heap
        self._random_generators: dict[int, Any] = {}

    def add_random_generator(self, generator: Any) -> None:
        """Track a generator that the traced code has created. Like an iterator, it can be used on only one path."""
        self._random_generators[id(generator)] = generator

    def load(self, value: Any) -> Any:
        """Return `value` on the current path, and journal what merely using it can modify."""
        value = self.paths.resolve_value(value)
        if id(value) in self._random_generators:
            self._heap.record_object(value)
        elif type(value) is GeneratorType or has_implicit_calls(type(value)):  # type: ignore[arg-type]
            self.track_reachable(value)
        return value

    def track_reachable(self, *roots: Any) -> None:
        """Prepare for code without hooks, which may read or modify anything that is reachable from `roots`."""
        self.paths.resolve_all_objects()
        for value in find_reachable(*roots):
            is_consumable = isinstance(value, Iterator) or id(value) in self._random_generators
            if is_consumable or self._heap.is_container(value) or has_user_state(value):
                self.paths.resolve_value(value)  # raises if another path's changes could not be undone
                self._heap.record_object(value)

    def prepare_mutation(self, value: Any) -> Any:
        """Journal `value` if an in-place operation can modify it, and return it."""
        if isinstance(value, np.ndarray) and (buffer := self._heap.get_buffer(value)):
            self._heap.record_write(buffer)
        elif isinstance(value, (np.ndarray, *CONTAINERS)) or is_labelled_table(value):
            self._heap.record_object(value)
        return value
