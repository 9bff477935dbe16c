"""ESS and R-hat, against ArviZ."""

import arviz as az
import numpy as np
import pytest

from diagnostics.core.ess_rhat import compute_ess_rhat
from mcmc.monitoring.checks import ESS_MARGIN
from tests.support.series import simulate_ar1


@pytest.mark.parametrize(
    "transform", [lambda x: x, np.exp, lambda x: np.sinh(3 * x), lambda x: 1e-200 * x, lambda x: 1e9 + x]
)
@pytest.mark.parametrize("rho, chain_count", [(-0.5, 16), (0, 1), (0.5, 4), (0.9, 16), (0.98, 16)])
def test_ess_and_rhat_agree_with_arviz(rho, chain_count, transform):
    x = simulate_ar1(0, (chain_count, 80_000 // chain_count), rho)
    result = compute_ess_rhat(transform(x)[..., None])
    expected_ess = min(az.ess(x, method="bulk"), az.ess(x, method="tail", prob=(0.05, 0.95)))
    # The margin by which a default run overshoots must cover any excess over ArviZ's estimate.
    assert 0.75 < result.ess[0] / expected_ess < ESS_MARGIN
    assert result.outlier_chain[0] == -1
    if chain_count > 1:
        assert result.rhat[0] == pytest.approx(float(az.rhat(x)), abs=0.005)


def test_one_outlier_among_hundreds_of_chains_is_identified():
    x = simulate_ar1(0, (256, 200), 0.3)
    x[77] += 20
    assert compute_ess_rhat(x[..., None]).outlier_chain[0] == 77
