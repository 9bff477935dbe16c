"""`convergence` on a run that ended before its checks."""

import numpy as np
import pytest

import mcmc


def compute_funnel_logp(x):
    return -(x[0] ** 2) / 18 - 0.5 * x[0] - 0.5 * x[1] ** 2 * np.exp(-x[0])


@pytest.mark.filterwarnings("ignore::mcmc.ConvergenceWarning")
def test_an_unchecked_run_with_divergences_has_no_bound(monkeypatch):
    def raise_interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr("mcmc.execution.driver.run_checks", raise_interrupt)
    sampler = mcmc.MetropolisHastings(mcmc.Hamiltonian(target_accept=0.5))
    idata = mcmc.sample(compute_funnel_logp, init=[0.0, 0.1], sampler=sampler, draws=200, seed=1, cores=1)
    assert not idata.attrs["complete"] and not idata.attrs["flaws"]
    assert "trajectories diverged" in str(mcmc.convergence(idata, compute_funnel_logp, max_steps=20, seed=1, cores=1))
