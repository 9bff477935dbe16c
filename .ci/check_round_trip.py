"""Save a result as netCDF and resume it, with whichever netCDF engine is installed."""

import numpy as np

import mcmc

model = mcmc.Model(lambda x: -0.5 * np.sum(x**2), {"x": mcmc.real(2, dims="axis")}, coords={"axis": ["a", "b"]})
mcmc.sample(model, draws=500, seed=1).to_netcdf("result.nc")
resumed = mcmc.sample(model, draws=1000, resume="result.nc")
uninterrupted = mcmc.sample(model, draws=1000, seed=1)
np.testing.assert_array_equal(resumed.posterior["x"], uninterrupted.posterior["x"])
print("A saved result resumes exactly")
