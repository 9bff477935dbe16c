"""The traced backend: the user's function, traced to a graph and compiled together with the model's transforms."""

from collections.abc import Callable, Mapping
from typing import Any

from mcmc.compiler.frontend.tracer import Traced
from mcmc.compiler.frontend.tracing import trace, trace_all_paths
from mcmc.compiler.pipeline import compile_target
from mcmc.model.model import Model
from samplers.kernel.target import Target


def compile_traced_target(model: Model, function: Callable[[Mapping[str, Any]], Any], with_gradient: bool) -> Target:
    """Compile `function`, a log density of constrained values by name, as a target on the unconstrained space."""

    def compute_log_density(x: Traced) -> Traced:
        values, log_jacobian, in_support = model.constrain_with_jacobian(x)
        copies = {name: value.copy() if value.shape else value.item() for name, value in values.items()}  # not views
        logp = trace_all_paths(x.tape, lambda: function(copies))
        return x.tape.apply_elementwise("restrict", logp + log_jacobian, in_support)

    return compile_target(*trace(compute_log_density, model.dim), with_gradient)
