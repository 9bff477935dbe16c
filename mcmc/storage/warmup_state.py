"""Validating a stored warm-up state, and linking its tunings to this process's compiled code.

Compiled code reads chains and tunings with no bounds checks, so each must first be shown to fit its proposal.
"""

from typing import Any

import numpy as np

from mcmc.storage.kernel_validation import validate_ladder
from samplers.kernel.validation import require
from samplers.proposals.kernel_builder import KernelBuilder, Tuning
from samplers.warmup.adaptation import Adaptation
from samplers.warmup.context import ProposalKind, WarmupContext
from samplers.warmup.schedule import STAGES
from samplers.warmup.state import WarmupState


def link_warmup_state(state: WarmupState, context: WarmupContext) -> WarmupState:
    """A copy of the decoded `state` that can run in `context`. It raises if `state` is invalid there."""
    snapshot = _link_adaptations(state.snapshot, context)
    main = snapshot.main
    require(snapshot.stage is None or type(snapshot.stage) in STAGES, "the stage of warm-up is unknown")
    require(len(main.chains) == len(context.space.starts), "warm-up has the wrong number of chains")
    require(main.history.x.shape == (len(main.chains), len(main.history.iterations), main.dim), "the history is wrong")
    for level in snapshot.levels:
        require(level.proposal_kind == ProposalKind.MAIN, "a temperature level has the wrong proposal")
        require(len(level.chains) == len(main.chains), "a temperature level has the wrong number of chains")
    builder = context.get_builder(ProposalKind.MAIN)
    validate_ladder([level.tuning for level in snapshot.levels], builder.initialize_tuning(main.chains.copy()), builder)
    if state.window is not None:  # `fill_window` ignores one that does not have the expected shapes
        require(state.window.chains["stream"].any(axis=-1), "a random stream is zero")
    return WarmupState(snapshot, state.window)


def _link_adaptations(value: Any, context: WarmupContext) -> Any:
    """Link every `Adaptation` in a tree of tuples."""
    if isinstance(value, Adaptation):
        return _link_adaptation(value, context)
    if not isinstance(value, tuple):
        return value
    items = tuple(_link_adaptations(item, context) for item in value)
    return items if type(value) is tuple else type(value)(*items)


def _link_adaptation(adaptation: Adaptation, context: WarmupContext) -> Adaptation:
    kind = ProposalKind(adaptation.proposal_kind)
    builder = context.get_builder(kind)
    chains = adaptation.chains
    require(chains.dtype == builder.chain_dtype and chains.ndim == 1 and chains.size, "the chains have the wrong shape")
    require(chains["stream"].any(axis=-1), "a random stream is zero")
    require((adaptation.is_pooled.shape, adaptation.is_pooled.dtype) == (chains.shape, bool), "is_pooled is wrong")
    for name, count, minimum in [
        ("autocorrelation_time", adaptation.autocorrelation_time, 1),
        ("iterations", adaptation.iterations, 0),
    ]:
        require(type(count) is int and count >= minimum, f"{name} is {count!r}, not an integer from {minimum}")
    tuning = _link_tuning(adaptation.tuning, builder.initialize_tuning(chains.copy()), builder)
    return adaptation._replace(proposal_kind=kind, tuning=tuning)


def _link_tuning(stored: Tuning, initial: Tuning, builder: KernelBuilder) -> Tuning:
    moves = []
    for move, initial_move in zip(stored.moves, initial.moves, strict=True):
        require(0 <= move.target_acceptance <= 1, f"a target acceptance rate is {move.target_acceptance}")
        moves.append(initial_move._replace(settings=move.settings, target_acceptance=move.target_acceptance))
    require(
        stored.acceptance_rates.shape == initial.acceptance_rates.shape, "the acceptance rates have the wrong shape"
    )
    tuning = stored._replace(moves=moves, weights=list(stored.weights))
    # A hotter level is valid if it can follow a cold one with the same reference.
    cold = tuning._replace(tempering=np.r_[1.0, tuning.tempering[1:]])
    validate_ladder([tuning] if tuning.tempering[0] == 1 else [cold, tuning], initial, builder)
    return tuning
