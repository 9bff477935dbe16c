"""`convergence`: how far a trace is from the posterior."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from diagnostics.convergence.assessment import Assessment
from diagnostics.convergence.report import ConvergenceReport
from diagnostics.core.draws import SAMPLE_DIMS, Draws, get_group, read_trace
from mcmc.execution.executors import check_executor
from mcmc.execution.model_input import read_model
from mcmc.execution.restored_kernel import RestoredKernel
from mcmc.model.model import Model
from mcmc.monitoring.checks import ChainState, run_bias_checks
from mcmc.monitoring.messages import format_failures, read_bias_warnings
from mcmc.storage.sampler_state import SamplerState
from mcmc.storage.schema.migrations import migrate_group
from mcmc.storage.schema.run_state import RUN_STATE, decode_run_state
from mcmc.utils.validation import check_args, check_choice, check_count
from samplers.proposals.metropolis import Sampler

MIN_TOLERANCE = 1e-4
"""It needs 30,000 coupled pairs."""
MIN_STEPS = 1000
"""The default `max_steps` is at least this."""


def convergence(
    trace: Any,
    model: Model | Callable[..., Any] | None = None,
    *,
    args: tuple = (),
    sampler: Sampler | None = None,
    tolerance: float = 0.01,
    seed: int | None = None,
    max_steps: int | None = None,
    cores: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    axes: Sequence[str] = SAMPLE_DIMS,
) -> ConvergenceReport:
    """Measure how far draws are from the posterior, in total variation and Wasserstein distance.

    From a trace alone this gives empirical curves and a heuristic burn-in. With the model it also couples the kernel
    that made the draws, for upper bounds, and searches for modes that the run missed.

    Parameters
    ----------
    trace
        An ArviZ result or a (chain, draw, ...) array from any sampler. With `model`, a result of `sample`.
    model, args
        As they were given to `sample`. Another model, or other data, is rejected.
    sampler
        Needed only if it holds your own functions or a SciPy distribution, which a result cannot store. It must be
        the one that made the draws.
    tolerance
        The total variation distance that the burn-in must reach, from 0.0001 to below 1. It takes 3 / `tolerance`
        coupled pairs, and at least 300.
    seed
        The same seed gives the same report.
    max_steps
        How long a pair may take to meet. By default twice the run's draws, and at least 1,000.
    cores, executor, progress
        As for `sample`.
    axes
        The leading axes of an array: ("draw", "chain") for emcee's order.

    Returns
    -------
    ConvergenceReport
    """
    if not isinstance(tolerance, float | np.floating) or not MIN_TOLERANCE <= tolerance < 1:
        raise ValueError(f"tolerance must be at least {MIN_TOLERANCE} and below 1, got {tolerance!r}")
    check_count("seed", seed, 0)
    check_count("max_steps", max_steps, 1)
    check_count("cores", cores, 1)
    check_choice("progress", progress, (None, True, False))
    check_executor(executor)
    check_args(args)
    draws = read_trace(trace, axes)
    if model is None:
        if args or sampler:
            raise TypeError("args and sampler are for bounds, which need the model too")
        return Assessment(draws, *_read_warm_up(trace, draws), tolerance).build_report()

    state = SamplerState(trace, sampler)
    model = read_model(model, state.starts[0] if callable(model) else None, args, None)[0]
    draws = _select_parameters(trace, draws, model, state)
    assessment = Assessment(draws, *_read_warm_up(trace, draws), tolerance)
    with RestoredKernel(model, state, seed, cores, progress, executor) as kernel:
        step_limit = max_steps or max(2 * assessment.draw_count, MIN_STEPS)
        pairs = kernel.run_coupled_pairs(draws, tolerance, assessment.heuristic_burn_in or 0, step_limit)
        modes = kernel.search_modes(pairs)
        bias_warnings = [*_list_bias_warnings(trace, model), *kernel.list_proposal_problems(pairs)]
    if len(np.unique(state.starts, axis=0)) == 1:
        initial_distribution = f"the point {model.format_point(state.starts[0])}"
    else:
        initial_distribution = f"a random one of the {len(state.starts)} states in which warm-up left the chains"
    report = assessment.build_coupled_report(pairs, modes, initial_distribution, bias_warnings)
    if not np.array_equal(trace["posterior"]["draw"], np.arange(assessment.draw_count)):
        report.notes.append("Draws were dropped from this trace; the bounds count them as the whole run did.")
    return report


def _list_bias_warnings(trace: Any, model: Model) -> list[str]:
    """Return the run's failures that rule out a bound. An incomplete run may be unchecked, so it is checked here."""
    attrs = trace["posterior"].attrs
    if attrs.get("complete", 1):
        return read_bias_warnings(attrs)
    group = get_group(trace, RUN_STATE)
    state = None if group is None else decode_run_state(migrate_group(group))
    if state is None or state.running_statistics is None:
        return [f"The run is incomplete, and without its {RUN_STATE!r} group it cannot be checked for divergences."]
    chains = {name: field[:, 0] for name, field in state.chains.items()}
    return format_failures(run_bias_checks(ChainState(model, state.running_statistics, chains)))


def _select_parameters(trace: Any, draws: Draws, model: Model, state: SamplerState) -> Draws:
    """Return the draws of the model's parameters, in its order, without variables that the user has added."""
    if omitted_names := state.stored.attrs.get("left_out"):
        raise ValueError(
            f"bounds need every parameter, and var_names left out {omitted_names}. Omit the model to get the "
            "empirical curves"
        )
    shapes = {name: variable.shape for name, variable in draws.layout.items()}
    declared = {name: parameter.shape for name, parameter in model.params.items()}
    if not declared.items() <= shapes.items() or model.dim != state.starts.shape[1]:
        raise ValueError(f"this is not the model that made the draws: it has {declared}, and they have {shapes}")
    if list(shapes) == list(declared):
        return draws
    return replace(read_trace({name: trace["posterior"][name] for name in declared}), logp=draws.logp)


def _read_warm_up(trace: Any, draws: Draws) -> tuple[Draws | None, np.ndarray]:
    """Return the warm-up draws of the same variables, if there are any, and their iterations counted back from -1."""
    warmup = get_group(trace, "warmup_posterior")
    names = list(draws.layout)
    if warmup is None or not warmup.sizes.get("draw") or not set(names) <= set(warmup):
        return None, np.empty(0, int)
    warmup_draws = read_trace(warmup[names])
    if warmup_draws.values.shape[2] != draws.values.shape[2]:
        return None, np.empty(0, int)
    iterations = warmup["draw"].to_numpy()
    return warmup_draws, iterations - max(iterations[-1] + 1, trace["posterior"].attrs.get("tuning_steps", 0))
