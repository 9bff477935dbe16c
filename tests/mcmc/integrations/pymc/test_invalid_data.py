"""The error for a PyMC model whose data make every start invalid."""

import numpy as np
import pytest

import mcmc

pm = pytest.importorskip("pymc")


@pytest.mark.parametrize(
    "sigma, observed, expected",
    [([1.0, 0.0], [1.0, 2.0], "a sigma of 0"), ([1.0, 1.0], [1.0, np.inf], r"data 'y' has infinite values \(1 of 2")],
)
def test_the_error_names_the_variable(sigma, observed, expected):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), np.array(sigma), observed=observed)
    with pytest.raises(ValueError, match=f"the log density of 'y' is not finite.*{expected}"):
        mcmc.sample(model, seed=1, cores=1)
