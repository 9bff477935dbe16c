"""Sources of random numbers are recognised, and drawing from a generator changes its recorded state."""

import random

import numpy as np
import pytest

from mcmc.utils.random_sources import get_generator_state, is_random_source


@pytest.mark.parametrize(
    "draw",
    [
        np.random.default_rng(0).normal,
        np.random.RandomState(0).normal,
        np.random.Philox(0).random_raw,
        random.Random(0).random,
    ],
)
def test_drawing_changes_the_state(draw):
    assert is_random_source(draw)
    initial_state = get_generator_state(draw)
    assert get_generator_state(draw.__self__) == initial_state
    draw()
    assert get_generator_state(draw) != initial_state


def test_sources_are_recognised_by_identity():
    def draw_nothing():
        return 0.0

    draw_nothing.__module__ = "random_effects"
    assert all(map(is_random_source, [np.random.normal, np.random.seed, np.random.default_rng, random.gauss]))
    assert not any(map(is_random_source, [draw_nothing, np.exp, np.ones(2).sum]))
