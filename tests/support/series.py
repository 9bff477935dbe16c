"""Traces with known distributions."""

import numpy as np
import xarray as xr
from scipy.signal import lfilter


def simulate_autoregressive(autocorrelation_time, *shape, start=None, seed=0):
    """Simulate (chain, draw, ...) values of an AR(1) chain with limit N(0, 1). `seed` may be a Generator."""
    rho = (autocorrelation_time - 1) / (autocorrelation_time + 1)
    noise = np.random.default_rng(seed).normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    if start is not None:
        noise[:, 0] = start
    return lfilter([1], [1, -rho], noise, axis=1)


def simulate_ar1(rng, shape, rho, start=None):
    """Like `simulate_autoregressive`, with the lag-one autocorrelation `rho`."""
    return simulate_autoregressive((1 + rho) / (1 - rho), *shape, start=start, seed=rng)


def attach_logp(x, logp):
    dims = ("chain", "draw")
    return xr.DataTree.from_dict(
        {"posterior": xr.Dataset({"x": (dims, x)}), "sample_stats": xr.Dataset({"lp": (dims, logp)})}
    )


def make_broken_traces():
    """Return traces that must fail the sanity checks, keyed by the expected message."""
    stuck, stuck_late, stuck_column, nan, infinite = (simulate_autoregressive(3, 4, 500, 3) for _ in range(5))
    stuck[2], stuck_late[1, 200:], stuck_column[3, :, 1], nan[1, 7, 2], infinite[0, 9, 0] = 0, 0.1, 0.2, np.nan, np.inf
    x = simulate_autoregressive(3, 4, 500)
    return {
        "Chain 2 got stuck": stuck,
        "Chain 1 got stuck": stuck_late,
        "Chain 3 got stuck: x[1] did": stuck_column,
        "Chains 0, 1 got stuck": np.ones((2, 100)),
        "Chain 1 had NaN or infinity in x[2]": nan,
        "Chain 0 had NaN or infinity in x[0]": infinite,
        "Chain 3 stayed far below": attach_logp(x, -(x**2) / 2 - np.array([[0], [0], [0], [30]])),
        "Chains 0, 1 stayed far below": attach_logp(x, -(x**2) / 2 - np.array([[30], [30], [0], [0]])),
        "Chain 0 had a log density that is NaN": attach_logp(x, x + np.array([[np.nan], [0], [0], [0]])),
        "axes may be swapped": simulate_autoregressive(19, 32, 1000, 2).swapaxes(0, 1),
    }
