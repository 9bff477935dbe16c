"""A posterior that needs an ODE solver, on default settings, against its reference draws."""

import os

import pytest

import mcmc
from benchmarks.accuracy import compute_error_limit, compute_errors, count_comparisons
from benchmarks.lynx import build_runge_kutta_model, build_solve_ivp_model
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.selection import select_backend

pytestmark = pytest.mark.skipif("POSTERIORDB" not in os.environ, reason="POSTERIORDB is not set")

SEEDS = range(4)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_hand_written_solver_compiles_and_is_accurate(seed):
    idata = mcmc.sample(build_runge_kutta_model(), route="numba", seed=seed)
    assert max(compute_errors("lynx", idata).values()) <= compute_error_limit(len(SEEDS) * count_comparisons("lynx"))


def test_scipys_solver_gives_the_same_density():
    idata = mcmc.sample(build_runge_kutta_model(), route="numba", seed=0)
    start, logp = (idata["sampler_state"][name].to_numpy()[:, 0] for name in ("x", "logp"))
    backend = select_backend(ReferenceDensity(build_solve_ivp_model()), "auto", True, start[:3])
    assert backend.name == "python"
    assert backend.target(start)[0] == pytest.approx(logp, abs=0.02)
