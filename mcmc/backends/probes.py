"""The points at which set-up evaluates the user's function."""

import time
from typing import NamedTuple

import numpy as np

from mcmc.backends.reference import FATAL_ERRORS, ReferenceDensity
from mcmc.model.model import Model

REDRAW_COUNT = 100
"""The number of times that a random start is redrawn at the default radius."""
START_RADII = (1.0,) * (1 + REDRAW_COUNT) + tuple(0.5 ** np.arange(1, 13))
"""The radius of each successive random start. The last ones suit a support that is small in many dimensions."""
REDRAW_TIMEOUT = 20.0
"""Seconds of redrawing after which a slow function that has raised at every point is reported."""


class Probes(NamedTuple):
    x: np.ndarray
    logp: np.ndarray
    """The reference log density at each row of `x`."""


def fill_random_starts(model: Model, given: np.ndarray, rng: np.random.Generator, radius: float = 1) -> np.ndarray:
    """Replace the NaN entries of `given` with random starting values."""
    return model.fill_random_starts(given, rng.uniform(-radius, radius, given.shape))


def find_probes(density: ReferenceDensity, given: np.ndarray) -> Probes:
    """Complete the rows of `given`, redrawing their NaN entries while the user's function raises.

    The exception propagates if it is one of `FATAL_ERRORS`, if its row has no NaN, or if every random point raises.
    Equal rows are evaluated once.
    """
    rng = np.random.default_rng(0)
    deadline = time.monotonic() + REDRAW_TIMEOUT
    pending = list(given)
    points: list[np.ndarray] = []
    logp_by_point: dict[bytes, float] = {}
    first_error: Exception | None = None
    for radius in START_RADII:
        failed = []
        for row in pending:
            x = fill_random_starts(density.model, row[None], rng, radius)
            try:
                if x.tobytes() not in logp_by_point:
                    logp_by_point[x.tobytes()] = density(x)[0]
                points.append(x[0])
            except Exception as error:
                if isinstance(error, FATAL_ERRORS) or not np.isnan(row).any():
                    raise
                if first_error is None:
                    first_error = error
                failed.append(row)
        pending = failed
        if not pending or time.monotonic() > deadline:
            break
    if not points and first_error is not None:
        first_error.add_note("It raised at every random start. If it is defined only in some region, pass init.")
        raise first_error
    return Probes(np.array(points), np.array([logp_by_point[x.tobytes()] for x in points]))
