"""Setting up a stored run again, after checking that it is given the same model and options."""

import logging

import numpy as np

from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.selection import NOISE_DESCRIPTION, PROBE_COUNT
from mcmc.execution.density_errors import FaultPolicy
from mcmc.execution.model_input import read_model
from mcmc.execution.options import SampleOptions
from mcmc.execution.setup import Setup
from mcmc.model.model import Model
from mcmc.monitoring.stopping import choose_first_draw_count
from mcmc.storage.draw_store import POSTERIOR, list_variables
from mcmc.storage.integrity import report_damage
from mcmc.storage.kernel_validation import validate_step_sizes
from mcmc.storage.records import StoppingRule
from mcmc.storage.run import Run
from mcmc.storage.sampler_state import check_density, restore_sampler
from mcmc.storage.schema.chains import join_fields
from mcmc.storage.schema.migrations import clear_recorded_faults
from mcmc.storage.schema.run_state import RUN_STATE
from samplers.proposals.metropolis import Sampler, get_proposal

logger = logging.getLogger("mcmc")


def set_up_resumed_run(run: Run, options: SampleOptions) -> tuple[Setup, Sampler]:
    """It raises ValueError for another model, other data, another sampler, other starts or other fixed options."""
    _check_options(run, options)
    _replace_rule(run, options.rule)
    model = _read_same_model(run, options)
    config = run.config
    sampler = restore_sampler(config.sampler, options.sampler, run.attrs.get("sampler", "another sampler"))
    proposal = get_proposal(sampler)
    assert proposal is not None
    starts = run.initial_state["x"]
    start_logp = run.initial_state["logp"]
    setup = Setup.rebuild(ReferenceDensity(model), config.backend, config.with_gradient, proposal, starts, start_logp)
    with report_damage(f"the {RUN_STATE!r} group is damaged, or belongs to another model"):
        chains = join_fields(run.chains, setup.builder.chain_dtype)
        if run.is_warmed_up:
            validate_step_sizes(chains["step"])
            chains = chains[:, 0]
    if run.warmup_state:
        chains = run.warmup_state.main_chains
    x = np.vstack([chains["x"], starts[:PROBE_COUNT]])
    if not check_density(setup.density, x, np.append(chains["logp"], start_logp[:PROBE_COUNT]), setup.target):
        logger.warning("mcmc: a change to the model would go unnoticed, as its log density is %s", NOISE_DESCRIPTION)
    if run.is_warmed_up:
        faults = FaultPolicy(setup.density, setup.target, setup.rejections)
        clear_recorded_faults(run.chains, setup.density, faults.raise_error)
    return setup, sampler


def _check_options(run: Run, options: SampleOptions) -> None:
    stored_names = sorted(variable.name for variable in run.store.variables if variable.group == POSTERIOR)
    for name, value, stored_value in [
        ("chains", options.chains, run.config.chain_count),
        ("tune", options.tune, run.config.tune),
        ("thin", options.thin, run.config.thin),
        ("seed", options.seed, run.config.seed),
        ("route", None if options.route == "auto" else options.route, run.config.backend),
        ("var_names", options.var_names, stored_names),
    ]:
        if value is not None and value != stored_value:
            raise ValueError(f"the run to resume has {name}={stored_value!r}, which cannot change to {value!r}")


def _replace_rule(run: Run, rule: StoppingRule) -> None:
    """A `rule` that sets any of its options replaces the run's own."""
    if rule.draws and rule.draws < run.store.length:
        raise ValueError(f"draws is the total, and the run to resume already has {run.store.length}; got {rule.draws}")
    if any(rule) and rule != run.rule:
        run.rule = rule
        run.target_draw_count = choose_first_draw_count(rule, run.store.length)


def _read_same_model(run: Run, options: SampleOptions) -> Model:
    starts = run.initial_state["x"]
    is_flat = callable(options.model) and not isinstance(options.model, Model)
    init = starts[0] if is_flat and options.init is None else options.init
    model, points = read_model(options.model, init, options.args, len(starts))
    _check_variables(run, model)
    if options.init is not None and not np.all(np.isnan(points) | (points == starts)):
        raise ValueError("the run to resume had another init; leave it out")
    return model


def _check_variables(run: Run, model: Model) -> None:
    summary = "this is not the model that made the draws"
    dim = run.initial_state["x"].shape[1]
    names = [variable.name for variable in run.store.parameters]
    if model.dim != dim or not set(names) <= set(model.params):
        raise ValueError(f"{summary}: they have {names}, of {dim} in all")
    parameters = list_variables(model, names, ())
    if parameters != run.store.parameters:
        actual = {variable.name: (variable.dims, variable.shape) for variable in parameters}
        expected = {variable.name: (variable.dims, variable.shape) for variable in run.store.parameters}
        raise ValueError(f"{summary}: it has {actual}, and they have {expected}")
    derived = [variable for variable in run.store.variables if variable.is_derived]
    variables = list_variables(model, None, ()) if derived else []
    for variable in derived:
        if variable not in variables:
            raise ValueError(f"{summary}: they have {variable.name!r}, of shape {variable.shape}")
