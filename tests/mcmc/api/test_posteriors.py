"""Real posteriors on default settings, against reference draws."""

import os
import warnings

import pytest

import mcmc
from benchmarks.accuracy import compute_error_limit, compute_errors, count_comparisons
from benchmarks.posteriors import POSTERIORS
from tests.support.recurrent_models import make_looped_model

pytestmark = pytest.mark.skipif("POSTERIORDB" not in os.environ, reason="POSTERIORDB is not set")

NAMES = ["schools", "kidiq", "wells", "diamonds", "radon", "irt", "earnings", "ar", "garch", "mixture", "gp", "hmm"]
SEEDS = range(5)


@pytest.fixture(scope="module")
def max_error():
    return compute_error_limit(len(SEEDS) * sum(map(count_comparisons, NAMES)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", NAMES)
def test_accurate_without_a_warning(name, seed, max_error):
    idata = mcmc.sample(POSTERIORS[name](), seed=seed)
    assert idata.attrs["route"] == "traced"
    assert max(compute_errors(name, idata).values()) <= max_error


@pytest.mark.parametrize("name", ["ar", "garch", "hmm"])
def test_accurate_when_written_with_loops(name, max_error):
    idata = mcmc.sample(make_looped_model(name), seed=0)
    assert idata.attrs["route"] == "traced"
    assert max(compute_errors(name, idata).values()) <= max_error


@pytest.mark.parametrize("name", ["schools", "kidiq", "earnings"])
def test_random_walk_is_accurate(name, max_error):
    idata = mcmc.sample(POSTERIORS[name](), sampler=mcmc.Metropolis(mcmc.RandomWalk()), seed=0)
    assert max(compute_errors(name, idata).values()) <= max_error


def test_funnel_is_accurate_unless_it_warns_and_usually_passes(max_error):
    with warnings.catch_warnings(action="ignore", category=mcmc.ConvergenceWarning):
        results = [mcmc.sample(POSTERIORS["funnel"](), seed=seed) for seed in SEEDS]
    passed = [idata for idata in results if idata.attrs["verdict"] == "passed"]
    assert len(passed) > len(results) / 2
    assert all(max(compute_errors("funnel", idata).values()) <= max_error for idata in passed)


def test_the_accuracy_test_detects_a_perturbed_prior(max_error):
    correct = POSTERIORS["schools"]()
    perturbed = mcmc.Model(lambda **values: correct.fn(**values) - 0.05 * values["tau"], correct.params, correct.data)
    assert max(compute_errors("schools", mcmc.sample(perturbed, seed=0)).values()) > max_error
