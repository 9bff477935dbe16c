"""A log density with named parameters, and its view as a function of one unconstrained vector.

*Coordinates* are indices into that vector. *Columns* are indices into the constrained values, flattened and
concatenated; a simplex or a Cholesky factor has more columns than coordinates.
"""

import copy
import math
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from diagnostics.core.draw_functions import get_signature
from diagnostics.core.draws import SAMPLE_DIMS
from mcmc.model.data import as_arrays
from mcmc.model.dependent_bounds import DependentBound, Shape
from mcmc.model.flat_function import FlatFunction
from mcmc.model.transforms import Constrained, Integer, Parameter
from mcmc.utils.names import check_name, read_labels

DISCARDED_DIM = "discarded_point"
_MAX_PRINTED_ELEMENTS = 12
"""Messages abbreviate larger arrays."""


class ConstrainedPoints(NamedTuple):
    """The constrained values of unconstrained vectors, with the terms that the log density needs."""

    values: dict[str, Any]
    log_jacobian: Any
    in_support: Any
    """Whether every value is strictly within its bounds."""


class ParameterSlot(NamedTuple):
    """A parameter whose bounds are bound to the data, with its ranges of coordinates and columns."""

    parameter: Parameter
    coordinates: slice
    columns: slice


class Model:
    """A log density, with the parameters and data that it takes by name.

    Parameters
    ----------
    fn
        Returns the log posterior density, up to a constant, of the constrained values. The library adds
        the Jacobians of its own transforms.
    params
        A declaration for each parameter, such as `real(3)` or `positive()`.
    data
        The other arguments of `fn`, and any data that bounds depend on. Every fit reads them again.
        Sequences of numbers, pandas Series and xarray DataArrays arrive as NumPy arrays, and numbers in 64 bits.
    coords
        Labels for the axes that the declarations name with `dims`.
    """

    is_translated = False
    """Whether `fn` was translated from another library's model, so that the user cannot correct a mismatch."""

    def __init__(
        self,
        fn: Callable[..., Any],
        params: Mapping[str, Parameter],
        data: Mapping[str, Any] | None = None,
        coords: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        if not isinstance(params, Mapping) or not params:
            raise TypeError(f"params must be a dict such as {{'mu': mcmc.real()}}, got {params!r}")
        if not callable(fn):
            raise TypeError(f"fn must be the log density function, got {type(fn).__name__}")
        _check_mapping("params", params)
        _check_mapping("data", data)
        _check_mapping("coords", coords)
        self.fn = fn
        self.params = dict(params)
        self.data = {} if data is None else dict(data)
        self.coords = {} if coords is None else {dim: read_labels(dim, labels) for dim, labels in coords.items()}
        for name, parameter in self.params.items():
            if not isinstance(parameter, Parameter):
                raise TypeError(f"parameter {name!r} must be declared with a call like mcmc.real(), got {parameter!r}")
            check_name(name, "parameter")
            if name in self.data:
                raise ValueError(f"{name!r} is both a parameter and data")
        self._check_dims()
        self._bind_bounds_to_data()
        try:
            get_signature(fn).bind(**self.params, **self.get_data_arguments())
        except TypeError as error:
            raise TypeError(f"fn must take {', '.join([*self.params, *self.data])} by name: {error}") from None
        if not self.dim:
            raise ValueError("the parameters can take only one value, so there is nothing to sample")

    def __repr__(self) -> str:
        shapes = {name: parameter.shape for name, parameter in self.params.items()}
        return f"<Model of {shapes}, with data {list(self.data)}>"

    def _check_dims(self) -> None:
        lengths = {dim: len(labels) for dim, labels in self.coords.items()}
        for name, parameter in self.params.items():
            for dim, length in zip(self.get_dims(name), parameter.shape, strict=True):
                if lengths.setdefault(dim, length) != length:
                    raise ValueError(f"{name!r} has {length} elements along {dim!r}, which has length {lengths[dim]}")
        for dim in lengths:
            check_name(dim, "dimension")
        for name in [*self.params, *lengths]:
            if name in (*SAMPLE_DIMS, DISCARDED_DIM) or (name in self.params and name in lengths):
                raise ValueError(f"the name {name!r} is taken by an axis of the result; choose another name")

    def _bind_bounds_to_data(self) -> None:
        """Evaluate the bounds that depend on the current data, and assign the slots."""
        resolved: dict[str, Parameter] = {}
        shapes: dict[str, Shape] = {}
        for name, parameter in self.params.items():
            if parameter.dependencies:
                data = {key: as_arrays(self.data[key]) for key in parameter.dependencies if key in self.data}
                bind_data = partial(
                    DependentBound.bind_data, data=data, parameter_names=self.params, earlier_shapes=shapes
                )
                try:
                    parameter = parameter.resolve_bounds(bind_data).validate()
                except ValueError as error:
                    raise ValueError(f"the bounds of {name!r} are invalid: {error}") from error
            resolved[name] = parameter
            shapes[name] = parameter.shape
        self._assign_slots(resolved)

    def _assign_slots(self, parameters: Mapping[str, Parameter]) -> None:
        self.slots: dict[str, ParameterSlot] = {}
        self.dim = 0  # the number of coordinates
        self.column_count = 0
        for name, parameter in parameters.items():
            coordinates = slice(self.dim, self.dim + parameter.coordinate_count)
            columns = slice(self.column_count, self.column_count + parameter.element_count)
            self.slots[name] = ParameterSlot(parameter, coordinates, columns)
            self.dim += parameter.coordinate_count
            self.column_count += parameter.element_count

    def copy_for_fit(self) -> Self:
        """Return a copy for one fit, whose bounds are computed from the current data."""
        model = copy.copy(self)
        model._bind_bounds_to_data()
        return model

    def extract_submodel(self, names: Iterable[str]) -> tuple[Self, np.ndarray]:
        """Return a copy with only the transforms of `names` and their dependencies, and its coordinates in `self`."""
        required_names = set(names)
        for name, slot in reversed(self.slots.items()):
            if name in required_names:
                required_names.update(slot.parameter.dependencies)
        slots = {name: slot for name, slot in self.slots.items() if name in required_names}
        submodel = copy.copy(self)
        submodel._assign_slots({name: slot.parameter for name, slot in slots.items()})
        return submodel, np.r_[tuple(slot.coordinates for slot in slots.values())].astype(int)

    @property
    def is_integer(self) -> np.ndarray:
        """A mask of the coordinates that hold integers."""
        parameters = [slot.parameter for slot in self.slots.values()]
        return np.concatenate(
            [np.full(parameter.coordinate_count, isinstance(parameter, Integer)) for parameter in parameters]
        )

    @property
    def coordinate_columns(self) -> np.ndarray:
        """For each coordinate, the column that labels it."""
        return np.concatenate([slot.columns.start + slot.parameter.coordinate_elements for slot in self.slots.values()])

    def select_coordinates(self, names: Sequence[str | int]) -> np.ndarray:
        """Return the sorted coordinates for a proposal's `on=`. `names` holds parameter names and column indices."""
        is_selected = np.zeros(self.dim, bool)
        for name in names:
            if isinstance(name, str) and name in self.slots:
                is_selected[self.slots[name].coordinates] = True
                continue
            if name not in range(self.column_count):
                raise ValueError(
                    f"on names {name!r}, but the parameters are {list(self.slots)}, or 0 to {self.column_count - 1}"
                )
            parameter_name = self.find_parameter(int(name))
            parameter, coordinates, columns = self.slots[parameter_name]
            if parameter.coordinate_count != parameter.element_count:
                raise ValueError(f"on names index {name}, which cannot change alone; name all of {parameter_name!r}")
            is_selected[coordinates.start + int(name) - columns.start] = True
        return np.flatnonzero(is_selected)

    def get_dims(self, name: str) -> tuple[str, ...]:
        """Return the dimension names of the parameter `name`."""
        parameter = self.params[name]
        return parameter.dims or tuple(f"{name}_dim_{axis}" for axis in range(len(parameter.shape)))

    def find_parameter(self, column: int) -> str:
        """Return the name of the parameter that contains `column`."""
        return next(name for name, slot in self.slots.items() if column < slot.columns.stop)

    def label_coordinate(self, coordinate: int) -> str:
        """Return the label of an unconstrained coordinate, such as `z[3]`."""
        return self.label_column(self.coordinate_columns[coordinate])

    def label_column(self, column: int) -> str:
        """Return the label of a constrained value, such as `z[3]`."""
        name = self.find_parameter(column)
        parameter, _, columns = self.slots[name]
        indices = np.unravel_index(column - columns.start, parameter.shape)
        labels = [
            str(self.coords[dim][index] if dim in self.coords else index)
            for dim, index in zip(self.get_dims(name), indices, strict=True)
        ]
        return f"{name}[{', '.join(labels)}]" if labels else name

    def apply_transforms(self, x: Any) -> tuple[dict[str, Any], dict[str, Constrained]]:
        """Return each parameter's values in its shape, and the full result of its transform. NumPy may warn."""
        values: dict[str, Any] = {}
        results: dict[str, Constrained] = {}
        batch_shape = x.shape[:-1]
        for name, (parameter, coordinates, _) in self.slots.items():
            if parameter.dependencies:
                is_valid = _is_in_support([results[key] for key in parameter.dependencies], len(batch_shape))
                parameter = _evaluate_bounds(parameter, values, batch_shape, is_valid)
            results[name] = parameter.constrain(x[..., coordinates])
            values[name] = results[name].value.reshape(batch_shape + parameter.shape)
        return values, results

    @np.errstate(all="ignore")
    def constrain(self, x: Any) -> dict[str, Any]:
        """Return the constrained values of the vectors along the last axis of `x`, which may be traced."""
        return self.apply_transforms(x)[0]

    @np.errstate(all="ignore")
    def constrain_with_jacobian(self, x: Any) -> ConstrainedPoints:
        """Return the result of `constrain(x)`, with the log Jacobian and the support mask."""
        values, results = self.apply_transforms(x)
        batch_ndim = x.ndim - 1
        log_jacobian = 0.0
        for result in results.values():
            if result.log_jacobian:
                terms = result.log_jacobian()
                log_jacobian = log_jacobian + terms.sum(axis=tuple(range(batch_ndim, terms.ndim)))
        return ConstrainedPoints(values, log_jacobian, _is_in_support(results.values(), batch_ndim))

    def constrain_flat(self, x: Any) -> np.ndarray:
        """Return the result of `constrain(x)` as doubles, flattened and concatenated along the last axis."""
        batch_shape = x.shape[:-1]
        flat_values = [
            value.reshape(*batch_shape, math.prod(value.shape[len(batch_shape) :]))
            for value in self.constrain(x).values()
        ]
        return np.concatenate(flat_values, axis=-1) * 1.0

    @np.errstate(all="ignore")
    def unconstrain_flat(self, columns: np.ndarray) -> np.ndarray:
        """Invert `constrain_flat`. The result is not finite for a parameter that violates its constraint."""
        batch_shape = columns.shape[:-1]
        values: dict[str, np.ndarray] = {}
        unconstrained: dict[str, np.ndarray] = {}
        for name, (parameter, _, column_range) in self.slots.items():
            if parameter.dependencies:
                dependencies = np.concatenate([unconstrained[key] for key in parameter.dependencies], axis=-1)
                parameter = _evaluate_bounds(parameter, values, batch_shape, np.isfinite(dependencies).all(axis=-1))
            value = columns[..., column_range]
            unconstrained[name] = parameter.unconstrain(value)
            if isinstance(parameter, Integer):
                value = parameter.constrain(value).value  # later bounds receive an integer dtype
            values[name] = value.reshape(batch_shape + parameter.shape)
        return np.concatenate(list(unconstrained.values()), axis=-1)

    def fill_random_starts(self, partial_starts: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """Return the rows of coordinates `given`, with each NaN replaced by a random start.

        `u` has the same shape, and holds uniforms on (-1, 1).
        """
        x = partial_starts.copy()
        for parameter, coordinates, _ in self.slots.values():
            if parameter.dependencies and isinstance(parameter, Integer):  # only integers have bounded coordinates
                submodel, submodel_coordinates = self.extract_submodel(parameter.dependencies)
                values, _, is_valid = submodel.constrain_with_jacobian(x[:, submodel_coordinates])
                parameter = _evaluate_bounds(parameter, values, (len(x),), is_valid)
            with np.errstate(all="ignore"):
                starts = parameter.make_random_starts(uniforms[:, coordinates])
            x[:, coordinates] = np.where(
                np.isnan(partial_starts[:, coordinates]), starts, partial_starts[:, coordinates]
            )
        return x

    def compute_derived(self, values: Mapping[str, np.ndarray]) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
        """Return the posterior's other variables as (dims, array), for constrained `values` with one leading axis."""
        return {}

    def make_data_groups(self) -> dict[str, Any]:
        """Return the data groups to include in a result, by name."""
        return {}

    def describe_invalid_terms(self, x: np.ndarray) -> str:
        """Name the terms of the log density that are not finite at `x`, or return "" if the terms are unknown."""
        return ""

    def format_point(self, x: np.ndarray) -> str:
        """Format the constrained values of the unconstrained point `x` for a message."""
        return ", ".join(
            f"{name}={np.array2string(value, threshold=_MAX_PRINTED_ELEMENTS, separator=', ')}"
            for name, value in self.constrain(x).items()
        )

    def get_data_arguments(self) -> dict[str, Any]:
        """Return the current data that `fn` takes, converted. `fn` need not take data that a bound uses."""
        arguments = get_signature(self.fn).parameters
        bound_only_names: set[str] = set()
        if not any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values()):
            dependencies = {name for parameter in self.params.values() for name in parameter.dependencies}
            bound_only_names = dependencies - arguments.keys()
        return {name: as_arrays(value) for name, value in self.data.items() if name not in bound_only_names}

    def bind_data(self) -> Callable[[Mapping[str, Any]], Any]:
        """Return `fn` as a function of the parameters' values alone, bound to the current data."""
        data = self.get_data_arguments()
        return lambda values: self.fn(**values, **data)


def _check_mapping(name: str, value: Mapping | None) -> None:
    """Raise unless `value` is None or has string keys. It may be anything with `keys`, such as a DataFrame."""
    if value is not None and not (hasattr(value, "keys") and all(isinstance(key, str) for key in dict(value))):
        raise TypeError(f"{name} must be a dict whose keys are names, got {reprlib.repr(value)}")


def _evaluate_bounds(parameter: Parameter, values: Mapping[str, Any], batch_shape: Shape, is_valid: Any) -> Parameter:
    """Return `parameter` with its dependent bounds evaluated at a batch of the earlier parameters' `values`."""
    evaluate = partial(DependentBound.evaluate_batch, values=values, batch_shape=batch_shape, is_valid=is_valid)
    return parameter.resolve_bounds(evaluate)


def _is_in_support(results: Iterable[Constrained], batch_ndim: int) -> Any:
    """Return a mask of the points whose values all lie within their bounds, or the constant True if none is bounded."""
    in_support = True
    for value, lower, upper, _ in results:
        if lower is not None:
            in_support = in_support & ((lower < value) & (value < upper)).all(axis=tuple(range(batch_ndim, value.ndim)))
    return in_support


def make_flat_model(fn: Callable[..., Any], shape: Shape, args: tuple) -> Model:
    """Return the model of `fn(x, *args)`, whose one parameter `x` is unconstrained and has `shape`."""
    return Model(FlatFunction(fn, args), {"x": Parameter(shape, None)})
