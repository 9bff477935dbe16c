"""Changes to Python objects, recorded so that each side of a branch can start from the same state."""

import copy
import random
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from types import CellType, MemberDescriptorType
from typing import Any

import numpy as np

from mcmc.compiler.frontend.buffers import Buffer
from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.nodes import Input
from mcmc.utils.introspection import is_user_class
from mcmc.utils.object_graph import get_attributes

Changes = dict[int, tuple[Any, Any]]
"""Objects and snapshots of their contents, by `id`."""
UNRESTORABLE = object()
"""The snapshot of an object that cannot be restored, such as an iterator."""
UNSET = object()
"""The value of a variable that only the other side of a branch has set."""
AMBIGUOUS = -1
"""The pointer of an `Input` node that is a placeholder for unknown contents. A result must not depend on it."""


class Variables(dict):
    """A dict in which each entry may be a `Conflict` of its own."""


@dataclass(eq=False)
class Conflict:
    """Two values that cannot be merged: `first` if `condition` is true, and else `second`. Using it forks the path."""

    condition: Any
    first: Any
    second: Any


def is_labelled_table(target: Any) -> bool:
    return str(type(target).__module__).startswith(("pandas", "xarray")) and hasattr(type(target), "equals")


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    """Replace the attributes of `target` with `attributes`, bypassing properties and `__setattr__`."""
    base_class: Any = type if isinstance(target, type) else object
    has_instance_dict = type(target).__dictoffset__ and base_class is object
    current = get_attributes(target)
    for name in current.keys() | attributes.keys():
        value = attributes.get(name, UNSET)
        if value is current.get(name, UNSET):
            continue
        is_slot = isinstance(getattr(type(target), name, None), MemberDescriptorType)
        if has_instance_dict and not is_slot:
            if value is UNSET:
                del vars(target)[name]
            else:
                vars(target)[name] = value
        elif value is UNSET:
            base_class.__delattr__(target, name)
        else:
            base_class.__setattr__(target, name, value)


def _set_items(mapping: dict, items: dict) -> None:
    """Replace the items of `mapping` with `items`. It may be a module's globals, so only reordering clears it."""
    for key in mapping.keys() - items.keys():
        del mapping[key]
    if list(mapping) != list(items)[: len(mapping)]:
        mapping.clear()
    if isinstance(mapping, Variables):
        mapping.update(items)
    else:
        for key, value in items.items():
            mapping[key] = value


class Heap:
    """A stack of journals. Each holds the snapshots of the objects that were modified while it was innermost."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.unresolved: Changes = {}
        """The objects whose contents are a `Conflict`, or `UNRESTORABLE`."""
        self._journals: list[Changes] = [{}]
        self._buffers: dict[int, Buffer] = {}
        self.has_placeholders = False
        """Whether traced values may have been written into one of the user's own arrays."""

    @staticmethod
    def is_container(target: Any) -> bool:
        return isinstance(target, np.ndarray | list | dict | set | deque | CellType) or is_labelled_table(target)

    def get_buffer(self, array: np.ndarray, create: bool = True) -> Buffer | None:
        """The buffer behind one of the user's arrays."""
        while isinstance(array.base, np.ndarray):
            array = array.base
        if create and id(array) not in self._buffers and (array.flags.c_contiguous or array.flags.f_contiguous):
            self._buffers[id(array)] = Buffer(self.graph, array.ravel("K"), None)
        return self._buffers.get(id(array))

    def get_contents(self, target: Any) -> Any:
        if id(target) in self.unresolved:
            return self.unresolved[id(target)][1]
        if isinstance(target, Buffer):
            return target.contents
        if isinstance(target, dict):
            return dict(target.items())
        if isinstance(target, list | set | deque):
            return list(target)
        if is_labelled_table(target):
            return copy.deepcopy(target)
        is_user_object = isinstance(target, CellType | type) or is_user_class(type(target))
        is_namespace = hasattr(target, "__dict__") and not hasattr(target, "__setitem__")
        has_hidden_state = isinstance(target, Iterator | np.ndarray | random.Random)
        return get_attributes(target) if (is_user_object or is_namespace) and not has_hidden_state else UNRESTORABLE

    def _restore_contents(self, target: Any, contents: Any) -> None:
        self.unresolved.pop(id(target), None)
        if is_labelled_table(target):  # changes to it are detected, but not undone
            if contents is not UNRESTORABLE and target.equals(contents):
                return
            contents = UNRESTORABLE
        if contents is UNRESTORABLE or isinstance(contents, Conflict):
            self.unresolved[id(target)] = target, contents
            if isinstance(target, list):
                target[:] = [contents]  # so that any use of its items fails
        elif isinstance(target, Buffer):
            target.contents = contents
        elif isinstance(target, dict):
            _set_items(target, contents)
        elif isinstance(target, set):
            target.clear()
            target.update(contents)
        elif isinstance(target, list | deque):
            target.clear()
            target.extend(contents)
        else:
            _set_attributes(target, contents)

    def record_object(self, target: Any) -> None:
        """Journal the contents of `target`, which is about to be modified."""
        if isinstance(target, np.ndarray):
            target = self.get_buffer(target) or target
        if id(target) not in self._journals[-1]:
            self._journals[-1][id(target)] = target, self.get_contents(target)

    def record_write(self, buffer: Buffer) -> None:
        """Journal `buffer`, which is about to be modified, and invalidate the buffers that may alias it."""
        self.record_object(buffer)
        self.has_placeholders |= buffer.is_user_array
        for alias in buffer.possible_aliases:
            self.record_object(alias)
            self.has_placeholders |= alias.is_user_array
            alias.contents = self.graph.add(Input(alias.root.shape, pointer=AMBIGUOUS))

    def get_used_iterators(self) -> list[Iterator]:
        """The iterators that have been used since the innermost journal was opened."""
        return [target for target, _ in self._journals[-1].values() if isinstance(target, Iterator)]

    def forget_object(self, target: Any) -> None:
        """Remove `target` from the innermost journal. It must have been created after every open journal."""
        self._journals[-1].pop(id(target), None)

    def apply_changes(self, changes: Changes) -> None:
        for target, contents in changes.values():
            self.record_object(target)
            self._restore_contents(target, contents)

    def open_journal(self) -> None:
        """Begin a journal, which `commit_journal` or `roll_back_journal` ends."""
        self._journals.append({})

    def commit_journal(self) -> None:
        for key, entry in self._journals.pop().items():
            self._journals[-1].setdefault(key, entry)

    def roll_back_journal(self) -> Changes:
        """Restore the objects in the innermost journal, and return their contents from before the rollback."""
        journal = self._journals.pop()
        changes = {key: (target, self.get_contents(target)) for key, (target, _) in journal.items()}
        for target, contents in journal.values():
            self._restore_contents(target, contents)
        return changes

    def roll_back_all(self) -> None:
        while self._journals:
            self.roll_back_journal()
