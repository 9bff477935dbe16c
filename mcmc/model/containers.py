"""Traversal of the dicts, lists and tuples in which users nest their data."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

type Converter = Callable[[Any], Any]


def is_nested(value: object) -> bool:
    """Return whether `value` is a dict, or a list, tuple or named tuple that holds more than built-in numbers."""
    if isinstance(value, dict):
        return True
    if not isinstance(value, list | tuple):
        return False
    is_plain_sequence = type(value) in (list, tuple) or _is_named_tuple(value)
    return is_plain_sequence and not set(map(type, value)) <= {float, int, bool}


def _is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_make")


def iterate_nested(value: Any) -> Iterator[Any]:
    """Yield `value` and every item nested in it, in pre-order."""
    yield value
    if is_nested(value):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_nested(item)


def map_nested(value: Any, *converters: Converter) -> Any:
    """Apply `converters` in order to `value`, then to its items. A container is copied only if an item changes."""
    for convert in converters:
        value = convert(value)
    if not is_nested(value):
        return value
    items = dict(value if isinstance(value, dict) else enumerate(value))
    converted = {key: map_nested(item, *converters) for key, item in items.items()}
    changed = {key: item for key, item in converted.items() if item is not items[key]}
    if not changed:
        return value
    if isinstance(value, dict):
        mapping = copy.copy(value)
        mapping.update(changed)
        return mapping
    make_sequence = value._make if _is_named_tuple(value) else type(value)
    return make_sequence(converted.values())
