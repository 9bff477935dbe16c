"""Sanity checks of a trace."""

import numpy as np
import pytest

from diagnostics.core.draws import read_trace
from diagnostics.core.sanity_checks import run_sanity_checks
from tests.support.series import make_broken_traces, simulate_autoregressive


@pytest.mark.parametrize("message", make_broken_traces())
def test_a_broken_chain_is_named(message):
    (problem,) = run_sanity_checks(read_trace(make_broken_traces()[message])).problems
    assert message in problem


def test_valid_traces_have_no_problems():
    x = simulate_autoregressive(19, 256, 200, 2)
    sticky = np.take_along_axis(x[..., 0], np.maximum.accumulate(np.arange(200) * (x[..., 1] > -0.5), axis=1), axis=1)
    transient = simulate_autoregressive(19, 256, 30, start=np.linspace(-50, 50, 256))
    for trace in (x, x > 2.5, np.maximum(x, 1), x * [1, 0], sticky[:, :20], transient, 1e-200 * x, 1e200 * x):
        assert run_sanity_checks(read_trace(trace)).problems == []
    assert run_sanity_checks(read_trace(x)).notes == []


@pytest.mark.parametrize("shape, note", [((1, 99), "one chain"), ((4, 5), "very few"), ((1000, 32), "swapped")])
def test_limits_are_noted(shape, note):
    problems, (found,) = run_sanity_checks(read_trace(simulate_autoregressive(1, *shape)))
    assert note in found and not problems
