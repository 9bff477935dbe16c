"""Annotations are evaluated on demand, so working code may have some that name nothing at run time."""

import functools
from typing import TYPE_CHECKING

import numpy as np
import pytest

import mcmc
from tests.support.helpers import MAX_Z_SCORE, compute_z_score

if TYPE_CHECKING:
    from numpy.typing import NDArray


def compute_energy(x: NDArray, centre: NDArray) -> NDArray:
    def compute_square(z: NDArray) -> NDArray:
        return z * z

    return compute_square(x - centre) / 2


compute_shifted_energy = functools.partial(compute_energy, centre=3.0)


def log_density(a: NDArray, b: NDArray) -> NDArray:
    return -compute_shifted_energy(a) if b > a else -np.inf


def add_one(a: NDArray) -> NDArray:
    return a + 1


@pytest.mark.parametrize("backend", ["traced", "numba", "python"])
def test_functions_are_read_without_their_annotations(backend):
    model = mcmc.Model(log_density, {"a": mcmc.real(), "b": mcmc.interval("a", add_one)})
    idata = mcmc.sample(model, route=backend, seed=1)
    assert compute_z_score(mcmc.derive(idata, add_one).posterior["add_one"], 4) < MAX_Z_SCORE
    assert compute_z_score(idata.posterior["b"], 3.5) < MAX_Z_SCORE
    assert mcmc.ergodic_average(idata, add_one).mean == pytest.approx(float(idata.posterior["a"].mean()) + 1)


def test_annotated_closure_is_sent_to_worker_processes():
    def local_log_density(x: NDArray) -> NDArray:
        return -compute_energy(x[0], 3.0)

    idata = mcmc.sample(local_log_density, init=[0.0], route="python", cores=2, seed=1)
    assert compute_z_score(idata.posterior["x"][..., 0], 3) < MAX_Z_SCORE
