"""Warm-up as a state machine: initialize a `WarmupState`, update it through the stages, and finalize a kernel.

To add a stage, write a `Stage`, list it in `STAGES`, and give it stored keys in `mcmc.storage.schema.warmup`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samplers.proposals.kernel_builder import KernelBuilder, Tuning
from samplers.runtime.engine import Engine
from samplers.warmup.adaptation import Adaptation, History
from samplers.warmup.context import ProposalKind, WarmupContext
from samplers.warmup.stages import ApproachStage, CalibrationStage, FittingStage
from samplers.warmup.state import Snapshot, Stage, WarmupState
from samplers.warmup.tempering import LadderStage, MixingStage, ReferenceStage

STAGES: tuple[type[Stage], ...] = (
    ApproachStage,
    FittingStage,
    CalibrationStage,
    # Only with tempering:
    ReferenceStage,
    LadderStage,
    MixingStage,
)
MAX_APPROACH = 1000
"""In multiples of `Adaptation.unit`. With a given `tune`, the limit is two thirds of `tune`."""
_COUNTER_FIELDS = ("divergences", "nonfinite_count", "nonfinite_logp", "proposal_count", "acceptance_sum")


class WarmupResult(NamedTuple):
    ladder: list[Tuning]
    """One frozen tuning for each temperature level, coldest first."""
    chains: np.ndarray
    """(chain, level), with the final step sizes."""
    iterations: int
    history: History
    discarded: np.ndarray
    """The last position of each chain that was replaced."""


def warm_up(
    engine: Engine, builder: KernelBuilder, chains: np.ndarray, tune: int | None, reference_scale: float | None
) -> WarmupResult:
    """Bring `chains` to the posterior, in `tune` iterations or as many as they need, and freeze a kernel for them.

    With a `reference_scale`, also build a ladder for tempering.
    """
    context = WarmupContext(engine, builder, tune, reference_scale)
    state = initialize_warmup(context, chains)
    return complete_warmup(context, state)


def initialize_warmup(context: WarmupContext, chains: np.ndarray) -> WarmupState:
    main = Adaptation.initialize(context, ProposalKind.MAIN, chains)
    history = History(np.empty(0, np.int64), np.empty((len(chains), 0, main.dim)))
    approach_limit = MAX_APPROACH * main.unit if context.tune is None else context.tune * 2 // 3
    snapshot = Snapshot(main._replace(history=history), approach_limit)
    return WarmupState(_enter_first_stage(context, snapshot, STAGES))


def complete_warmup(context: WarmupContext, state: WarmupState) -> WarmupResult:
    """Update `state` in place through its remaining stages. If this raises, a call with a new context resumes it.

    The window in progress is resumed too if `state` is the holder of `context`, and otherwise repeated.
    """
    while state.snapshot.stage is not None:
        stage = state.snapshot.stage
        snapshot = stage.update(context, state.snapshot)
        if snapshot.stage is None:
            snapshot = _enter_first_stage(context, snapshot, STAGES[STAGES.index(type(stage)) + 1 :])
        state.commit_snapshot(snapshot._replace(update_count=snapshot.update_count + 1))
    return _finalize_warmup(context, state.snapshot)


def _enter_first_stage(context: WarmupContext, snapshot: Snapshot, stage_types: Sequence[type[Stage]]) -> Snapshot:
    for stage_type in stage_types:
        stage = stage_type.initialize(context, snapshot)
        if stage is not None:
            return snapshot._replace(stage=stage)
    return snapshot


def _finalize_warmup(context: WarmupContext, snapshot: Snapshot) -> WarmupResult:
    main = snapshot.main
    chains = np.stack([level.chains for level in snapshot.levels], axis=1)
    ladder = []
    for index, level in enumerate(snapshot.levels):
        if context.reference_scale:  # swaps have mixed the chains, so none is behind
            level = level._replace(is_pooled=np.ones(len(chains), bool))
        tuning, step_sizes = context.get_builder(ProposalKind.MAIN).freeze_tuning(level.tuning, level.step_sizes)
        chains["step"][:, index] = step_sizes
        ladder.append(tuning)
    for field in _COUNTER_FIELDS:
        chains[field] = 0
    assert main.history is not None
    discarded = np.reshape(snapshot.discarded_points, (-1, main.dim))
    return WarmupResult(ladder, chains, main.iterations, main.history, discarded)
