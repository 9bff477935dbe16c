"""Warm-up resumes exactly from its stored state at every stage, and an invalid state never reaches compiled code."""

import re

import numpy as np
import pytest

import mcmc
from mcmc.backends.proposal_space import make_parameter_space
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.selection import select_backend
from mcmc.storage.schema.warmup import RECORDS, decode_warmup_state, encode_warmup_state
from mcmc.storage.warmup_state import link_warmup_state
from samplers.proposals.kernel_builder import KernelBuilder
from samplers.runtime.engine import Engine
from samplers.warmup.context import WarmupContext
from samplers.warmup.schedule import complete_warmup, initialize_warmup, warm_up
from tests.support.long_runs import MINOR_MODE_MODEL, interrupt_after


class Pause(Exception):
    pass


def raise_pause(draw_count):
    raise Pause


@pytest.fixture(scope="module")
def builder():
    starts = np.array([[0.0], [0.5], [50.0], [-0.5], [49.0], [1.0], [-1.0], [0.2]])
    target = select_backend(ReferenceDensity(MINOR_MODE_MODEL), "traced", True, starts[:3]).target
    return KernelBuilder(mcmc.Hamiltonian(), make_parameter_space(MINOR_MODE_MODEL, target, starts))


@pytest.fixture
def engine(builder):
    with Engine(builder.space.target, cores=1) as engine:
        yield engine


@pytest.fixture
def chains(builder):
    starts = builder.space.starts
    return builder.make_chains(starts, *builder.space.target(starts), np.random.SeedSequence(1))


def run_until_pause(engine, builder, state):
    """Returns the result if warm-up finishes without another segment, and otherwise None."""
    try:
        return complete_warmup(WarmupContext(engine.with_hooks(None, raise_pause), builder, None, 2, state), state)
    except Pause:
        return None


def test_storing_the_state_after_every_segment_does_not_change_the_result(engine, builder, chains):
    expected = warm_up(engine, builder, chains, None, 2)
    context = WarmupContext(engine, builder)
    state = initialize_warmup(context, chains)
    stored_types = set()
    partial_window_count = 0
    with interrupt_after(10**9, iterations=13):
        while (result := run_until_pause(engine, builder, state)) is None:
            partial_window_count += state.window.buffer.length < state.window.buffer.values.shape[1]
            parts = encode_warmup_state(state)
            stored_types.update(re.findall(rb'"type": "(\w+)"', parts[0]))
            state = link_warmup_state(decode_warmup_state(parts), context)
    assert partial_window_count > 10 and len(result.discarded) == 2
    assert {name.decode() for name in stored_types} >= RECORDS.keys()
    assert result.chains.tobytes() == expected.chains.tobytes()
    np.testing.assert_equal(result[2:], expected[2:])
    np.testing.assert_equal(result.ladder, expected.ladder)


def replace_tuning(adaptation, **changes):
    return adaptation._replace(tuning=adaptation.tuning._replace(**changes))


def truncate_settings(adaptation):
    return replace_tuning(
        adaptation, moves=[move._replace(settings=move.settings[:3]) for move in adaptation.tuning.moves]
    )


@pytest.mark.parametrize("is_pilot", [False, True])
@pytest.mark.parametrize(
    "damage, message",
    [
        (truncate_settings, "settings end before"),
        (lambda adaptation: replace_tuning(adaptation, tempering=np.array([0.5])), "tempering values, expected 3"),
        (lambda adaptation: adaptation.set_field("stream", 0), "random stream is zero"),
        (lambda adaptation: adaptation._replace(chains=adaptation.chains[:, None]), "wrong shape"),
        (lambda adaptation: adaptation._replace(autocorrelation_time=0), "autocorrelation_time is 0"),
        (lambda adaptation: adaptation._replace(proposal_kind="other"), "not a valid ProposalKind"),
    ],
)
def test_invalid_state_is_rejected(damage, message, is_pilot, engine, builder, chains):
    context = WarmupContext(engine, builder)
    state = initialize_warmup(context, chains)
    while state.snapshot.stage.outlier_check is None:
        run_until_pause(engine, builder, state)
    snapshot = state.snapshot
    if is_pilot:
        check = snapshot.stage.outlier_check
        pilot_run = check.pilot_run._replace(adaptation=damage(check.pilot_run.adaptation))
        state.snapshot = snapshot._replace(
            stage=snapshot.stage._replace(outlier_check=check._replace(pilot_run=pilot_run))
        )
    else:
        state.snapshot = snapshot._replace(main=damage(snapshot.main))
    with pytest.raises(ValueError, match=message):
        link_warmup_state(decode_warmup_state(encode_warmup_state(state)), context)


def test_two_windows_in_one_update_are_rejected(engine, builder, chains):
    state = initialize_warmup(WarmupContext(engine, builder), chains)
    context = WarmupContext(engine, builder, holder=state)
    main, _ = state.snapshot.main.sample_window(context, 5, 0.1)
    with pytest.raises(RuntimeError, match="two windows"):
        main.sample_window(context, 5, 0.1)
