"""The log density of a PyMC model: a traceable formula, or PyTensor's own compiled function as the fallback."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.pytensorf import compile as compile_graph
from pytensor.gradient import DisconnectedInputError, NullTypeGradError
from pytensor.graph.basic import Variable

from mcmc.backends.generated_density import GeneratedDensity
from mcmc.integrations.pymc.formula import Formula
from mcmc.model.wrappers import with_gradient


@dataclass(frozen=True, eq=False)
class TraceableDensity(GeneratedDensity):
    formula: Formula

    def __call__(self, /, **values: Any) -> Any:
        return self.formula(*(values[variable.name] for variable in self.formula.inputs))[0]


@dataclass(frozen=True, eq=False)
class _FallbackDensity(GeneratedDensity):
    formula: Formula

    def __call__(self, /, **values: Any) -> Any:
        arguments = [np.asarray(values[variable.name], variable.dtype) for variable in self.formula.inputs]
        logp, *gradients = _compile_with_pytensor(self.formula)(*arguments)
        names = (variable.name for variable in _list_continuous_inputs(self.formula))
        return (logp, dict(zip(names, gradients, strict=True))) if gradients else logp


def make_fallback_density(formula: Formula, reason: str) -> Callable[..., Any]:
    """Return PyTensor's density, with its gradient if it has one. `reason` says why tracing failed."""
    density = _FallbackDensity(formula, untraceable_reason=f"{reason}, so PyTensor compiles the density")
    return with_gradient(density) if len(_compile_with_pytensor(formula).output_storage) > 1 else density


def _list_continuous_inputs(formula: Formula) -> list[Variable]:
    return [variable for variable in formula.inputs if variable.dtype.startswith("float")]


@functools.lru_cache(maxsize=8)
def _compile_with_pytensor(formula: Formula) -> Any:
    """The function returns the log density, then its gradient for each continuous input if PyTensor has them all."""
    try:
        gradients = pytensor.grad(formula.outputs[0], _list_continuous_inputs(formula), disconnected_inputs="ignore")
    except NotImplementedError, NullTypeGradError, DisconnectedInputError:
        gradients = []
    with pm.Model(check_bounds=formula.check_bounds, model=None):  # `compile` reads it from the context
        return compile_graph(formula.inputs, [*formula.outputs, *gradients], on_unused_input="ignore", trust_input=True)
