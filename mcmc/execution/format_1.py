"""The migration of a result of format 1, which has no `run_state`. It needs the model, so it runs on resuming.

The chains continue from their last draws with the stored kernel and new random streams. Hotter temperature levels
continue from the end of warm-up.
"""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from diagnostics.core.draws import SAMPLE_DIMS
from mcmc.execution.model_input import read_model
from mcmc.execution.options import SampleOptions
from mcmc.execution.restored_kernel import RestoredKernel
from mcmc.model.model import Model
from mcmc.monitoring.messages import read_bias_warnings
from mcmc.monitoring.running_statistics import initialize_running_statistics, update_running_statistics
from mcmc.monitoring.stopping import choose_first_draw_count
from mcmc.storage.draw_store import POSTERIOR, SAMPLE_STATS, DrawStore, list_variables
from mcmc.storage.integrity import report_damage
from mcmc.storage.records import StoppingRule
from mcmc.storage.run import Run
from mcmc.storage.sampler_state import SAMPLER_STATE, SamplerState, check_density
from mcmc.storage.schema.chains import split_fields
from mcmc.storage.schema.run_state import RUN_STATE, RunConfig
from samplers.kernel.layout import STATISTICS
from samplers.kernel.validation import require
from samplers.simd.random import seed_streams

_SPAWN_KEY = (2,)
"""It separates the new streams from those of the original run and of `convergence`."""


def add_run_state(groups: Mapping[str, xr.Dataset], options: SampleOptions) -> dict[str, xr.Dataset]:
    """The `groups` of a result, with a reconstructed `run_state` if it is of format 1."""
    if RUN_STATE in groups or SAMPLER_STATE not in groups or groups[SAMPLER_STATE].attrs.get("format_version") != 1:
        return dict(groups)
    # The counters behind such warnings were not stored, so the resumed run could not repeat them.
    if warnings := read_bias_warnings(groups[POSTERIOR].attrs):
        raise ValueError(f"this result of format 1 cannot be resumed, as more draws would not fix it: {warnings[0]}")
    return {**groups, RUN_STATE: _reconstruct_run(groups, options).serialize_state()}


def _reconstruct_run(groups: Mapping[str, xr.Dataset], options: SampleOptions) -> Run:
    state = SamplerState(xr.DataTree.from_dict(dict(groups)), options.sampler)
    model, _ = read_model(options.model, state.starts[0] if callable(options.model) else None, options.args, None)
    restored = RestoredKernel(model, state, seed=0, cores=1, progress=False)
    target = restored.engine.target
    attrs = groups[POSTERIOR].attrs
    with report_damage("this result of format 1 has been changed, or belongs to another model"):
        store, x = _read_draws(groups, model, len(state.starts))
        config = RunConfig(
            chain_count=store.chain_count,
            tune=int(attrs["tuning_steps"]),
            thin=state.thin,
            seed=int(attrs["seed"]),
            backend=state.backend,
            with_gradient=restored.builder.proposal.needs_gradient,
            sampler=state.stored.attrs["sampler"],
        )
        last_logp = groups[SAMPLE_STATS]["lp"].transpose(*SAMPLE_DIMS).to_numpy()[:, -1]
    check_density(restored.density, x[-1], last_logp, target)

    chains = restored.starts.copy()
    chains["x"][:, 0] = x[-1]
    chains["logp"][:, 0], chains["gradient"][:, 0] = target(x[-1])
    streams = seed_streams(np.random.SeedSequence(config.seed, spawn_key=_SPAWN_KEY), chains.size)
    chains["stream"] = streams.reshape(chains["stream"].shape)
    statistics = initialize_running_statistics(model, store, state.starts)
    with np.errstate(all="ignore"):
        statistics = update_running_statistics(
            statistics, model, x, model.apply_transforms(x.reshape(-1, model.dim))[1]
        )
    initial_state = {name: restored.starts[name][:, 0].copy() for name in ("x", "logp", "gradient")}
    rule = StoppingRule(None, None, None)
    draw_count = choose_first_draw_count(rule, store.length)
    return Run(config, rule, store, {}, initial_state, split_fields(chains), statistics, target_draw_count=draw_count)


def _read_draws(groups: Mapping[str, xr.Dataset], model: Model, chain_count: int) -> tuple[DrawStore, np.ndarray]:
    """The store, and the draws as unconstrained (draw, chain, coordinate) points."""
    statistic_names = [name for name in STATISTICS if name in groups[SAMPLE_STATS]]
    variables = list_variables(model, list(model.params), statistic_names)
    arrays = {v: groups[v.group][v.name].transpose("draw", "chain", *v.dims).to_numpy() for v in variables}
    store = DrawStore(chain_count, variables, {})
    store.append(list(arrays.values()), 0)
    columns = {v.name: arrays[v].reshape(store.length, chain_count, v.size) for v in store.parameters}
    x = model.unconstrain_flat(np.concatenate([columns[name] for name in model.slots], axis=2, dtype=float))
    require(np.isfinite(x), "a draw is outside its parameter's bounds")
    return store, x
