"""The view of a model that proposals receive."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mcmc.backends.nonfinite_gradients import mask_nonfinite_gradients
from mcmc.compiler.frontend.tracing import trace_function
from mcmc.compiler.ir.types import ArrayType
from mcmc.compiler.pipeline import compile_function
from mcmc.model.model import Model
from samplers.kernel.target import Target
from samplers.proposals.base import ParameterSpace, order_coordinates

_CUSTOM_PROPOSAL = "a proposal of constrained values (a Proposal, or Independence with a distribution)"


def make_parameter_space(model: Model, target: Target, starts: np.ndarray) -> ParameterSpace:
    """Give engines the `target` of the result, which has a finite gradient wherever the log density is finite."""
    sizes = [slot.parameter.coordinate_count for slot in model.slots.values()]
    parameter_indices = np.repeat(np.arange(len(sizes)), sizes)
    return ParameterSpace(
        mask_nonfinite_gradients(target),
        model.is_integer,
        parameter_indices,
        model.select_coordinates,
        model.label_coordinate,
        partial(_compile_transforms, model),
        starts,
    )


def _compile_transforms(model: Model, selected: np.ndarray) -> tuple[Target, Target]:
    """Compile the maps of the coordinates `selected` to and from their constrained values.

    The other coordinates are unchanged, so a value whose bounds depend on the selected ones moves with them.
    """
    submodel, coordinates = _extract_selected_submodel(model, selected)
    # A partly selected parameter is elementwise, and the Jacobian of its other elements cancels.
    input_indices = np.argsort(order_coordinates(selected, model.dim))[coordinates]
    output_indices = np.searchsorted(coordinates, selected)

    def constrain_point(x: Any) -> tuple[Any, Any, Any]:
        values = submodel.constrain_flat(x[input_indices])
        return (
            values[output_indices],
            x[len(selected) :],
            submodel.constrain_with_jacobian(x[input_indices]).log_jacobian,
        )

    def unconstrain_point(values: Any) -> tuple[Any, Any, Any]:
        x = submodel.unconstrain_flat(values[input_indices])
        return x[output_indices], values[len(selected) :], 0.0

    return _compile_as_target(constrain_point, model.dim), _compile_as_target(unconstrain_point, model.dim)


def _compile_as_target(function: Callable, dim: int) -> Target:
    """A function of `dim` inputs and `dim + 1` outputs has the calling convention of a target."""
    compiled = compile_function(trace_function(function, [ArrayType((dim,))]))
    return Target(compiled.entry_point, compiled, has_gradient=False, threadsafe=True)


def _extract_selected_submodel(model: Model, selected: np.ndarray) -> tuple[Model, np.ndarray]:
    """Return the submodel that has the coordinates `selected`. Raise unless they map one to one to their values."""
    is_selected = np.isin(np.arange(model.dim), selected)
    names = [name for name, slot in model.slots.items() if is_selected[slot.coordinates].any()]
    for name in names:
        parameter = model.slots[name].parameter
        if parameter.coordinate_count != parameter.element_count:
            raise ValueError(
                f"{_CUSTOM_PROPOSAL} cannot change {name!r}, whose elements are tied together. Name other parameters "
                f"with on=, and give {name!r} a built-in proposal in a Cycle"
            )
        if parameter.is_elementwise:
            continue
        submodel, coordinates = model.extract_submodel([name])
        if not is_selected[coordinates].all():
            raise ValueError(
                f"{_CUSTOM_PROPOSAL} that changes {name!r} must see all of {list(submodel.slots)}, which bound it. "
                "Name them with on=; the proposal may leave some values as they are"
            )
    return model.extract_submodel(names)
