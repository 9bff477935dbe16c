"""Memory layouts that are declared once, and from which Python and compiled code derive every offset and type.

The accessors emit LLVM directly, so they cost no more to compile or to run than literal pointer arithmetic.
"""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import Any, get_type_hints

from numba import types

from samplers.simd.numba_types import Doubles, Rows, define_primitive, doubles_type, rows_type
from samplers.simd.vector import DOUBLE, INT, Vector

type Fields = dict[str, Length]
"""Consecutive fields of rows, by name."""
type Length = int | str | Fields
"""A row count: a constant, the name of a size that is known at run time, or nested fields."""

_NUMBA_TYPES = {int: types.int64, float: types.float64, Doubles: doubles_type, Rows: rows_type}


def get_numba_type(annotation: Any) -> types.Type:
    """Return the Numba type of `int`, `float`, `Doubles`, `Rows`, or a `NamedTuple` class with such fields."""
    if annotation in _NUMBA_TYPES:
        return _NUMBA_TYPES[annotation]
    field_types = [get_numba_type(field) for field in get_type_hints(annotation).values()]
    return types.BaseTuple.from_types(field_types, annotation)


def count_rows(length: Length, sizes: Mapping[str, Any]) -> Any:
    """Evaluate `length`. The `sizes` are integers, or `Vector`s of a scalar integer while code is emitted."""
    if isinstance(length, dict):
        return sum(count_rows(field, sizes) for field in length.values())
    return sizes[length] if isinstance(length, str) else length


def _unpack_sizes(sizes: Vector, sizes_class: Any) -> dict[str, Vector]:
    if sizes_class is int:
        return {"size": sizes}
    names = sizes_class._fields
    return {name: sizes.wrap(sizes.builder.extract_value(sizes.value, index)) for index, name in enumerate(names)}


def define_row_counter(fields: Fields, sizes_class: Any = int) -> Callable[[Any], int]:
    """Return a function, for Python and compiled code, from the sizes to the total row count of `fields`.

    The sizes are a `NamedTuple` of `sizes_class`, or one integer that `fields` calls "size".
    """

    @functools.lru_cache
    def count_cached_rows(sizes: Any) -> int:
        return count_rows(fields, {"size": sizes} if sizes_class is int else sizes._asdict())

    def count_record_rows(sizes: Any) -> int:  # Numba can type a plain function only
        return count_cached_rows(sizes)

    @define_primitive(types.int64, get_numba_type(sizes_class), key=count_record_rows)
    def emit_row_count(sizes: Vector) -> Vector:
        return count_rows(fields, _unpack_sizes(sizes, sizes_class))

    return count_record_rows


def define_locator(name: str, fields: Fields, sizes_class: Any = int) -> Callable[[Rows, Any], Any]:
    """Return a function, for compiled code, from the first row and the sizes to a named tuple of `Rows`."""
    tuple_class = collections.namedtuple(name, fields)  # type: ignore[misc]
    tuple_type = types.NamedUniTuple(rows_type, len(fields), tuple_class)

    @define_primitive(tuple_type, rows_type, get_numba_type(sizes_class))
    def locate_fields(start: Vector, sizes: Vector) -> list[Vector]:
        named_sizes = _unpack_sizes(sizes, sizes_class)
        offset = start.wrap(INT(0))
        pointers = []
        for length in fields.values():
            pointers.append(start.wrap(start.builder.gep(start.value, [offset.value])))
            offset = offset + count_rows(length, named_sizes)
        return pointers

    return locate_fields


def define_loader(tuple_class: Any) -> Callable[[Doubles], Any]:
    """Return a function, for compiled code, that reads a `tuple_class` from one double for each field.

    A field is a `float`, an `int`, or the address of `Doubles`.
    """

    @define_primitive(get_numba_type(tuple_class), doubles_type)
    def load_fields(source: Vector) -> list[Vector]:
        builder = source.builder
        values = []
        for index, annotation in enumerate(get_type_hints(tuple_class).values()):
            value = builder.load(builder.gep(source.value, [INT(index)]))
            if annotation is not float:
                value = builder.fptosi(value, INT)
            if annotation is Doubles:
                value = builder.inttoptr(value, DOUBLE.as_pointer())
            values.append(source.wrap(value))
        return values

    return load_fields
