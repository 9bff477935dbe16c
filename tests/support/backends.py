import numpy as np

import mcmc
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.selection import select_backend
from mcmc.model.model import make_flat_model

POINTS = np.random.default_rng(0).uniform(0.1, 1, (11, 12))


def make_backend(model, requested, dim=2, args=(), with_gradient=False):
    """Return the backend that `sample` would select, without sampling."""
    model = model if isinstance(model, mcmc.Model) else make_flat_model(model, (dim,), args)
    return select_backend(ReferenceDensity(model), requested, with_gradient, POINTS[:3, : model.dim])


def assert_target_matches(target, function):
    x = POINTS[:, : target.dim]
    np.testing.assert_allclose(target(x)[0], [function(point.copy()) for point in x], rtol=1e-12)
