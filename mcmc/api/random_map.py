"""A result's frozen kernel as a random map, for finding the constants of a theorem."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcmc.execution.model_input import read_model
from mcmc.execution.restored_kernel import RestoredKernel
from mcmc.model.model import Model
from mcmc.storage.sampler_state import SamplerState
from samplers.kernel.draw_buffer import DrawBuffer
from samplers.proposals.metropolis import Sampler, Tempering


def random_map(
    idata: Any, model: Model | Callable[..., Any], *, args: tuple = (), sampler: Sampler | None = None
) -> Callable[[Any, np.random.Generator], np.ndarray]:
    """The kernel that made a result's draws, as `step(x, rng)` for `estimate_drift` and `estimate_contraction`.

    `x` is one flat array of constrained values. The arguments are as for `convergence`.
    """
    state = SamplerState(idata, sampler)
    if isinstance(state.sampler, Tempering):
        raise ValueError("under Tempering a step moves a whole ladder, so it is not a map of one point")
    model, _ = read_model(model, state.starts[0] if callable(model) else None, args, None)
    restored = RestoredKernel(model, state, seed=0, cores=1, progress=False)
    kernel = restored.builder.build_kernel(restored.ladder)

    def step(x: Any, rng: np.random.Generator) -> np.ndarray:
        point = model.unconstrain_flat(np.reshape(np.asarray(x, float), (1, model.column_count)))
        chain = restored.starts[0].copy()
        chain["x"] = point
        chain["logp"], chain["gradient"] = restored.engine.target(point)
        if not (np.isfinite(point).all() and np.isfinite(chain["logp"]).all()):
            raise ValueError(f"the density is not positive at {x}")
        chain["stream"] = rng.integers(2**64, size=chain["stream"].shape, dtype=np.uint64)
        with restored.faults.translate_faults():
            buffer = restored.engine.advance(DrawBuffer.allocate(1, 1, model.dim), chain, kernel, thin=state.thin)
        return model.constrain_flat(buffer.values[0, 0]).reshape(np.shape(x))

    return step
