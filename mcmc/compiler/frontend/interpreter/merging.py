"""Merges the values and heap changes of two paths into `where` nodes, or into conflicts if that is impossible."""

import operator
from typing import Any, NamedTuple

import numpy as np

from mcmc.compiler.frontend.buffers import Buffer
from mcmc.compiler.frontend.dtypes import get_exact_dtype, has_narrow_dtype
from mcmc.compiler.frontend.heap import UNRESTORABLE, UNSET, Changes, Conflict, Variables, is_labelled_table
from mcmc.compiler.frontend.tracer import Tape, Traced, is_boolean, is_python_scalar

_MAX_EXACT_INTEGER = 2**53
"""Traced integers are held as doubles."""


class Merger(NamedTuple):
    """Merges the first path, on which `condition` is true, with the second, on which it is false."""

    tape: Tape
    condition: Traced
    first_changes: Changes
    second_changes: Changes

    def merge_values(self, first: Any, second: Any) -> Any:
        has_same_type = type(first) is type(second)
        if first is second or (has_same_type and isinstance(first, str | int | float | np.generic) and first == second):
            return first
        if has_same_type and isinstance(first, tuple) and len(first) == len(second):
            items = list(map(self.merge_values, first, second, strict=True))
            if not any(isinstance(item, Conflict) for item in items):
                return getattr(first, "_make", tuple)(items)
        if not (_is_selectable(first) and _is_selectable(second) and np.shape(first) == np.shape(second)):
            return Conflict(self.condition, first, second)
        if any(map(has_narrow_dtype, (first, second))) and get_exact_dtype(first) != get_exact_dtype(second):
            return Conflict(self.condition, first, second)  # later arithmetic overflows differently on each path
        if is_same_view(first, second):  # one array, before and after traced values were written into it
            return first
        result = self._select_numbers(first, second)
        result.choice = Conflict(self.condition, first, second)
        return result.as_python(is_python_scalar(first) or is_python_scalar(second))

    def merge_changes(self) -> Changes:
        merged = {}
        for key, (target, _) in (self.first_changes | self.second_changes).items():
            first, second = (
                changes[key][1] if key in changes else self.tape.heap.get_contents(target)
                for changes in (self.first_changes, self.second_changes)
            )
            merged[key] = target, self._merge_contents(target, first, second)
        return merged

    def _select_numbers(self, first: Any, second: Any) -> Traced:
        if is_boolean(first) and is_boolean(second) and not np.shape(first):
            return self.tape.lift(select_boolean(self.condition, first, second)).copy()
        first, first_buffer = self._read_final_value(first, self.first_changes)
        second, second_buffer = self._read_final_value(second, self.second_changes)
        node = self.tape.apply_elementwise("where", self.condition, first, second).node
        result = Traced(self.tape, node, first.is_boolean and second.is_boolean)
        if buffers := list(filter(None, (first_buffer, second_buffer))):
            result.buffer.mark_may_alias(*buffers)
        return result

    def _read_final_value(self, value: Any, changes: Changes) -> tuple[Traced, Buffer | None]:
        """`value` as it was at the end of the path that made `changes`, and its buffer if it is an array."""
        if isinstance(value, np.ndarray) and (buffer := self.tape.heap.get_buffer(value)):
            value = Traced.from_buffer(self.tape, buffer, value)
        if not isinstance(value, Traced) or not value.is_array:
            return self.tape.lift(value), None
        buffer = value.buffer
        if id(buffer) not in changes:
            return value, buffer
        _, contents = changes[id(buffer)]
        node = buffer.read_elements(buffer.get_flat_indices(value.view), contents)
        return Traced(self.tape, node, value.is_boolean), buffer

    def _merge_contents(self, target: Any, first: Any, second: Any) -> Any:
        """Merge two snapshots of the contents of `target`."""
        if first is second or _has_identical_items(first, second):
            return first
        if first is UNRESTORABLE or second is UNRESTORABLE:
            return UNRESTORABLE
        conflict = Conflict(self.condition, first, second)
        if isinstance(first, Conflict) or isinstance(second, Conflict) or isinstance(target, set):
            return conflict
        if is_labelled_table(target):
            return first if first.equals(second) else UNRESTORABLE
        if isinstance(target, Buffer):
            if not target.is_user_array or target.root.dtype == float:
                return target.merge_contents(self.condition.node, first, second)
            return first if np.array_equal(first, second) else conflict
        if isinstance(first, list):
            items = self.merge_values(tuple(first), tuple(second))
            return conflict if isinstance(items, Conflict) else list(items)
        entries = {key: self.merge_values(first.get(key, UNSET), second.get(key, UNSET)) for key in first | second}
        if isinstance(target, Variables):
            return entries
        if list(first) == list(second) and Conflict not in map(type, entries.values()):
            return entries
        if isinstance(target, type):  # reads through its instances would not resolve the conflict
            self.tape.raise_unsupported("changing a class on one side of a branch")
        return conflict


def select_boolean(condition: Traced, if_true: Any, if_false: Any) -> Any:
    """`if_true if condition else if_false` in logical operations, from which support bounds can be inferred."""
    condition = condition.copy() if condition.is_boolean else condition != 0
    if isinstance(if_true, Traced) and if_true.node == condition.node:
        if_true = True
    if isinstance(if_false, Traced) and if_false.node == condition.node:
        if_false = False
    if not isinstance(if_true, Traced) and not isinstance(if_false, Traced):
        if bool(if_true) == bool(if_false):
            return bool(if_true)
        return condition if if_true else ~condition
    if not isinstance(if_true, Traced):
        return condition | if_false if if_true else ~condition & if_false
    if not isinstance(if_false, Traced):
        return ~condition | if_true if if_false else condition & if_true
    return (condition & if_true) | (~condition & if_false)


def is_same_view(first: Any, second: Any) -> bool:
    """Whether two traced or NumPy arrays address the same elements of the same buffer."""
    key = _get_view_key(first)
    return key is not None and key == _get_view_key(second)


def _get_view_key(value: Any) -> tuple | None:
    view = vars(value).get("view") if isinstance(value, Traced) else value
    return (view.ctypes.data, view.shape, view.strides) if isinstance(view, np.ndarray) else None


def _has_identical_items(first: Any, second: Any) -> bool:
    if type(first) is not type(second) or type(first) not in (list, dict) or len(first) != len(second):
        return False
    if not all(map(operator.is_, first, second, strict=True)):
        return False
    return isinstance(first, list) or all(map(operator.is_, first.values(), second.values(), strict=True))


def _is_selectable(value: Any) -> bool:
    """Whether `where` may select `value`. Integer and boolean arrays stay constant, as they may be indices."""
    if type(value) is np.ndarray:
        return value.dtype == float
    if isinstance(value, int | np.integer):
        return abs(int(value)) <= _MAX_EXACT_INTEGER
    return type(value) is Traced or isinstance(value, float | np.floating | np.bool_)
