"""Maps from the points of a loop nest to indices in a flat array."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]


def compute_contiguous_strides(shape: Shape) -> Shape:
    """The strides of an array in C order. An axis of length 1 has stride 0, as it would when broadcast."""
    return tuple(math.prod(shape[axis + 1 :]) if length > 1 else 0 for axis, length in enumerate(shape))


class IndexMap(NamedTuple):
    """Maps point i of `shape` to `offset + strides . i`, or with a `table`, to the table's entry at that index."""

    shape: Shape
    strides: Shape
    offset: int = 0
    table: int | None = None
    """The data slot that holds the table."""

    @classmethod
    def identity(cls, shape: Shape, offset: int = 0) -> IndexMap:
        return cls(shape, compute_contiguous_strides(shape) if shape else (), offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def broadcast(self, shape: Shape) -> IndexMap:
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + self.strides)

    def is_surjective(self, array_shape: Shape) -> bool:
        """Whether the map is known to reach every element of an array of shape `array_shape`."""
        reached = 1
        for stride, length in sorted((abs(s), n) for s, n in zip(self.strides, self.shape, strict=True) if s):
            reached = reached * length if stride == reached else 0
        return self.table is None and self.size > 0 and reached == math.prod(array_shape)

    def count_aligned_axes(self, array_shape: Shape) -> int:
        """The number of leading axes of the nest that iterate over the leading axes of an array of `array_shape`.

        Inside that many loops, only the array's current row is accessed.
        """
        if self.table is not None:
            return 0
        array_strides = compute_contiguous_strides(array_shape)
        for count in range(min(len(array_shape), len(self.shape)), 0, -1):
            extents = [stride * (n - 1) for stride, n in zip(self.strides[count:], self.shape[count:], strict=True)]
            lowest = self.offset + sum(min(extent, 0) for extent in extents)
            highest = self.offset + sum(max(extent, 0) for extent in extents)
            is_aligned = self.shape[:count] == array_shape[:count] and self.strides[:count] == array_strides[:count]
            if is_aligned and lowest >= 0 and highest < math.prod(array_shape[count:]):
                return count
        return 0

    def compute_indices(self, array_size: int, slots: Sequence[np.ndarray]) -> np.ndarray:
        """The index of each point in a flat array of `array_size` elements."""
        return make_strided_view(np.arange(array_size) if self.table is None else slots[self.table].ravel(), self)


def make_strided_view(flat: np.ndarray, index: IndexMap) -> np.ndarray:
    """View `flat` through the offset and strides of `index`, ignoring its table."""
    if not index.size:
        return np.empty(index.shape, flat.dtype)
    byte_strides = tuple(flat.itemsize * stride for stride in index.strides)
    return np.ndarray(index.shape, flat.dtype, flat, flat.itemsize * index.offset, byte_strides)
