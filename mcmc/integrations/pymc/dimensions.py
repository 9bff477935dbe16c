"""Dimension names that xarray accepts. PyMC does not check a variable's `dims` against its shape."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from diagnostics.core.draws import SAMPLE_DIMS


class Dimensions:
    """Assigns dimension names to variables. A name has one length, and occurs once in a variable.

    Attributes
    ----------
    coords
        The model's labels, and a copy of them for each repetition of a dimension within a variable.
    """

    def __init__(
        self, declared: Mapping[str, Sequence[str | None]], coords: Mapping[str, np.ndarray], names: Collection[str]
    ) -> None:
        self.coords = dict(coords)
        self._reserved = {*names, *SAMPLE_DIMS}
        self._declared = {name: self._rename_repeats(dims) for name, dims in declared.items()}
        self._lengths = {dim: len(labels) for dim, labels in self.coords.items()}

    def _rename_repeats(self, dims: Sequence[str | None]) -> list[str | None]:
        unique_dims: list[str | None] = []
        for axis, dim in enumerate(dims):
            alias = dim
            if dim and dim in unique_dims:
                alias = f"{dim}_{axis}"
                if dim in self.coords:
                    labels = self.coords[dim]
                    while not np.array_equal(self.coords.setdefault(alias, labels), labels):
                        alias += "_"
            unique_dims.append(alias)
        return unique_dims

    def assign_dims(self, name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
        """Return the declared dims of `name`, with `{name}_dim_{axis}` for each that does not fit `shape`."""
        declared = self._declared.get(name, [])
        dims: list[str] = []
        for axis, length in enumerate(shape):
            dim = declared[axis] if len(declared) == len(shape) else None
            default = f"{name}_dim_{axis}"
            while not dim or dim in dims or dim in self._reserved or self._lengths.setdefault(dim, length) != length:
                dim = default
                default += "_"
            dims.append(dim)
        return tuple(dims)
