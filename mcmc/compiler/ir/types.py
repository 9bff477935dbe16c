"""The types of a function's inputs and outputs."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mcmc.compiler.ir.index_map import Shape


class ArrayType(NamedTuple):
    """The shape and dtype of an array. Compiled code stores the elements of every dtype as doubles."""

    shape: Shape
    dtype: np.dtype = np.dtype(float)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def compute_slices(types: Iterable[ArrayType]) -> list[slice]:
    """The range of each array in a vector that holds all of them, flattened in C order."""
    offsets = itertools.accumulate((array_type.size for array_type in types), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(offsets)))
