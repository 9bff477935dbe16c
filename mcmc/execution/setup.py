"""A model made ready to run: for a new run, and again after a pause or in another process."""

from typing import NamedTuple, Self

import numpy as np

from mcmc.backends.initialization import find_starts
from mcmc.backends.proposal_space import make_parameter_space
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.rejections import RejectionLog
from mcmc.backends.selection import PROBE_COUNT, select_backend
from mcmc.execution.model_input import read_model
from mcmc.execution.options import SampleOptions
from mcmc.execution.recovery import check_labels
from mcmc.monitoring.stopping import choose_first_draw_count, resolve_mcse_targets
from mcmc.storage.draw_store import DrawStore, list_variables
from mcmc.storage.memory_limit import check_capacity
from mcmc.storage.records import StoppingRule
from mcmc.storage.run import Run
from mcmc.storage.schema.chains import split_fields
from mcmc.storage.schema.run_state import RunConfig
from mcmc.storage.schema.sampler import encode_sampler
from samplers.kernel.target import Target
from samplers.proposals.base import BaseProposal
from samplers.proposals.default import choose_default_proposal
from samplers.proposals.kernel_builder import KernelBuilder
from samplers.proposals.metropolis import Sampler, Tempering, get_proposal, with_proposal


class Setup(NamedTuple):
    density: ReferenceDensity
    backend: str
    with_gradient: bool
    """Whether the backend was asked for one."""
    builder: KernelBuilder
    start_logp: np.ndarray
    rejections: RejectionLog

    @classmethod
    def rebuild(
        cls,
        density: ReferenceDensity,
        backend: str,
        with_gradient: bool,
        proposal: BaseProposal,
        starts: np.ndarray,
        start_logp: np.ndarray,
    ) -> Self:
        # The stored proposal records whether the original set-up kept the gradient.
        needs_gradient = with_gradient and proposal.needs_gradient
        target = select_backend(density, backend, needs_gradient, starts[:PROBE_COUNT], keep_gradient=True).target
        builder = KernelBuilder(proposal, make_parameter_space(density.model, target, starts))
        return cls(density, backend, with_gradient, builder, start_logp, RejectionLog())

    @property
    def target(self) -> Target:
        return self.builder.space.target


def check_rule(store: DrawStore, rule: StoppingRule, max_time: float | None) -> None:
    """Raise if `rule` names a parameter that `store` lacks, or asks for more draws than memory holds."""
    resolve_mcse_targets(rule, store)
    if max_time is None:
        check_capacity(store, choose_first_draw_count(rule, store.length))


def set_up_new_run(options: SampleOptions) -> tuple[Run, Setup, Sampler]:
    """Compile the model, find the starts, and choose the defaults."""
    model, init = read_model(options.model, options.init, options.args, options.chains)
    # Before compiling, with the least that the run could store.
    minimal_store = DrawStore(len(init), list_variables(model, options.var_names, ["lp"]), {})
    check_rule(minimal_store, options.rule, options.max_time)

    density = ReferenceDensity(model)
    proposal = get_proposal(options.sampler)
    with_gradient = proposal is None or proposal.needs_gradient
    target, backend, reason = select_backend(density, options.route, with_gradient, init[:PROBE_COUNT])
    if proposal is not None and with_gradient and not target.has_gradient:
        cause = reason or "give one with with_gradient"
        raise ValueError(f"{proposal!r} needs a gradient, and this density has none on the {backend} route: {cause}")
    seeds = np.random.SeedSequence(None if options.seed is None else int(options.seed))
    rejections = RejectionLog()
    x, logp, gradient = find_starts(density, target, init, np.random.default_rng(seeds.spawn(1)[0]), rejections)
    space = make_parameter_space(model, target, x)
    builder = KernelBuilder(proposal or choose_default_proposal(space), space)
    sampler = with_proposal(options.sampler, builder.proposal)

    config = RunConfig(
        chain_count=len(x),
        tune=None if options.tune is None else int(options.tune),
        thin=int(options.thin or 1),
        seed=int(str(seeds.entropy)),
        backend=backend,
        with_gradient=with_gradient,
        sampler=encode_sampler(sampler),
    )
    statistics = ("lp",) if isinstance(sampler, Tempering) else builder.statistics
    run = Run(
        config=config,
        rule=options.rule,
        store=DrawStore(len(x), list_variables(model, options.var_names, statistics), model.coords),
        attrs={
            "sampler": repr(sampler),
            "route": backend,
            "route_reason": reason,
            "seed": str(config.seed),
            "thin": config.thin,
        },
        initial_state={"x": x, "logp": logp, "gradient": gradient},
        chains=split_fields(builder.make_chains(x, logp, gradient, seeds)),
        target_draw_count=choose_first_draw_count(options.rule, 0),
    )
    check_labels(model, run.store)
    return run, Setup(density, backend, with_gradient, builder, logp, rejections), sampler
