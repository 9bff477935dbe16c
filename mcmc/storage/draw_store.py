"""Storage for the draws, whose arrays become those of the result without a copy."""

import functools
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from diagnostics.core.draws import SAMPLE_DIMS
from mcmc.model.model import Model
from mcmc.utils.datasets import make_dataset
from mcmc.utils.names import check_name
from samplers.kernel.deadline import check_deadline
from samplers.kernel.layout import STATISTICS

POSTERIOR = "posterior"
SAMPLE_STATS = "sample_stats"
CHUNK_SIZE = 2**20
"""Draws are made, copied, saved and checked in chunks of about this many doubles, so that there is no full copy."""
_GROWTH_FACTOR = 1.25
"""Capacity grows geometrically, and slowly enough that little memory is unused."""
_DOUBLE_BYTES = 8


class Variable(NamedTuple):
    group: str
    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str
    is_derived: bool = False
    """Whether it is only a function of the parameters, which the checks can skip."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def list_variables(model: Model, names: Sequence[str] | None, statistics: Sequence[str]) -> list[Variable]:
    """Return the posterior variables in `names`, or all of them if it is None, followed by `statistics`."""
    jitter = np.random.default_rng(0).uniform(-1, 1, (1, model.dim))  # a Deterministic may raise at the origin
    values = model.constrain(model.fill_random_starts(np.full(jitter.shape, np.nan), jitter))
    outputs = {name: (model.get_dims(name), value) for name, value in values.items()}
    if names is None or not values.keys() >= set(names):
        outputs |= model.compute_derived(values)
    unknown_names = [name for name in names or () if name not in outputs]
    if unknown_names:
        raise ValueError(f"var_names has {unknown_names}, but the parameters are {list(outputs)}")
    if names and not values.keys() & names:
        raise ValueError(f"var_names must have one of the free variables {list(values)}, on which to check the run")
    variables = [
        Variable(POSTERIOR, name, dims, value.shape[1:], value.dtype.name, name not in values)
        for name, (dims, value) in outputs.items()
        if names is None or name in names
    ]
    for variable in variables:
        check_name(variable.name, "variable")
        for dim in variable.dims:
            check_name(dim, "dimension")
    return variables + [Variable(SAMPLE_STATS, name, (), (), np.dtype(STATISTICS[name]).name) for name in statistics]


class DrawStore:
    """A (draw, chain, ...) array for each variable. The draw axis is outermost, so it can be resized in place.

    No view of an array may outlive a call to `append` or `to_groups`.
    """

    def __init__(self, chain_count: int, variables: Sequence[Variable], coords: dict[str, np.ndarray]) -> None:
        self.chain_count = chain_count
        self.variables = list(variables)
        self.coords = coords
        self.length = 0
        self.parameters = [
            variable for variable in variables if variable.group == POSTERIOR and not variable.is_derived
        ]
        self._arrays = {variable: np.empty((0, chain_count, *variable.shape), variable.dtype) for variable in variables}
        self.bytes_per_draw = chain_count * sum(
            variable.size * array.itemsize for variable, array in self._arrays.items()
        )

    def _resize(self, capacity: int) -> None:
        for array in self._arrays.values():
            array.resize((capacity, *array.shape[1:]), refcheck=False)

    def reserve(self, capacity: int) -> None:
        """If the store is empty, allocate `capacity` draws at once. Huge pages make that faster than growing."""
        if not self.length:
            self._arrays = {
                variable: np.empty((capacity, *array.shape[1:]), variable.dtype)
                for variable, array in self._arrays.items()
            }

    def append(self, chunk: Sequence[np.ndarray], max_length: int) -> None:
        """Append `chunk`, which has one array for each of `variables`. Spare capacity never exceeds `max_length`."""
        stop = self.length + len(chunk[0])
        if stop > min(map(len, self._arrays.values())):
            self._resize(max(stop, min(max_length, int(_GROWTH_FACTOR * stop))))
        for array, new_draws in zip(self._arrays.values(), chunk, strict=True):
            array[self.length : stop] = new_draws
        self.length = stop

    def iter_spans(self, start: int, stop: int) -> Iterator[slice]:
        """Yield one slice for each chunk of the draws from index `start` up to `stop`."""
        step = max(1, _DOUBLE_BYTES * CHUNK_SIZE // self.bytes_per_draw)
        return (slice(offset, min(offset + step, stop)) for offset in range(start, stop, step))

    def get_chunk(self, span: slice) -> list[np.ndarray]:
        return [array[span] for array in self._arrays.values()]

    def hash_last_draw(self) -> int:
        last_draw = self.get_chunk(slice(max(self.length - 1, 0), self.length))
        return functools.reduce(lambda checksum, array: zlib.crc32(array.tobytes(), checksum), last_draw, 0)

    def iter_column_blocks(self, variable: Variable, stride: int = 1) -> Iterator[np.ndarray]:
        """Yield copies of every `stride`-th draw, as (chain, draw, column) doubles, a few columns at a time."""
        draws = self._arrays[variable][: self.length : stride]
        rows = draws.reshape(len(draws), self.chain_count, variable.size)
        column_count = max(1, CHUNK_SIZE // (len(rows) * self.chain_count))
        for offset in range(0, variable.size, column_count):
            check_deadline()
            yield np.array(rows[..., offset : offset + column_count].swapaxes(0, 1), float, order="C")

    def to_groups(self) -> dict[str, xr.Dataset]:
        """Return the draws by group. They are not copied, so nothing may be appended afterwards."""
        self._resize(self.length)
        groups: dict[str, dict] = {POSTERIOR: {}, SAMPLE_STATS: {}}
        for variable, array in self._arrays.items():
            groups[variable.group][variable.name] = SAMPLE_DIMS + variable.dims, array.swapaxes(0, 1)
        return {name: make_dataset(arrays, self.coords) for name, arrays in groups.items()}
