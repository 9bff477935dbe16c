"""Time `wasserstein_distance` against POT, on the same draws and directions: `python -m benchmarks.distances`.

mcmc's times include reading and validating the samples, and the noise floor, which POT does not compute.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, SupportsFloat

import numpy as np

import mcmc
from benchmarks.measurement import measure_peak_allocation, time_call
from benchmarks.report import format_report, format_table

SLICED_DIM = 20
DIRECTION_COUNT = 100
RELATIVE_TOLERANCE = 1e-8
"""Both libraries compute the same quantity exactly, so they may differ only by rounding."""

DistanceCall = Callable[[], SupportsFloat]


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    distance: float


def generate_cases(scale: int) -> Iterator[tuple[str, DistanceCall, list[DistanceCall]]]:
    """Yield each case's label, the mcmc call, and the POT calls that compute the same distance."""
    import ot

    rng = np.random.default_rng(1)
    a = rng.normal(size=10**6 * scale)
    b = rng.normal(0.1, 1.2, size=10**6 * scale)
    for other in (b, b[: 7 * len(b) // 10]):
        yield (
            f"W1, {len(a):,} and {len(other):,} draws",
            partial(mcmc.wasserstein_distance, a, other),
            [partial(ot.wasserstein_1d, a, other), partial(ot.emd2_1d, a, other, metric="cityblock")],
        )
    x = rng.normal(size=(10**4 * scale, SLICED_DIM))
    y = rng.normal(0.1, 1.2, size=x.shape)
    directions = rng.normal(size=(SLICED_DIM, DIRECTION_COUNT))
    directions /= np.linalg.norm(directions, axis=0)
    yield (
        f"Sliced W2, {len(x):,} x {SLICED_DIM}, {DIRECTION_COUNT} directions",
        lambda: mcmc.wasserstein_distance(x, y, 2, projections=directions, axes=("draw",)),
        [lambda: ot.sliced_wasserstein_distance(x, y, p=2, projections=directions)],
    )


def measure_call(call: DistanceCall, repeats: int) -> Measurement:
    peak_bytes, distance = measure_peak_allocation(call)
    return Measurement(time_call(call, repeats).seconds, peak_bytes / 1e6, float(distance))


def generate_reports(scale: int = 1, repeats: int = 3) -> Iterator[str]:
    mcmc.wasserstein_distance(np.arange(10.0), np.arange(10.0))  # Compile before measuring.
    rows = []
    for label, mcmc_call, pot_calls in generate_cases(scale):
        actual = measure_call(mcmc_call, repeats)
        reference = min(measure_call(call, repeats) for call in pot_calls)
        difference = abs(actual.distance / reference.distance - 1)
        if not difference < RELATIVE_TOLERANCE:
            raise RuntimeError(f"{label}: mcmc returned {actual.distance}, expected POT's {reference.distance}")
        milliseconds = f"{1e3 * actual.seconds:,.0f}", f"{1e3 * reference.seconds:,.0f}"
        megabytes = f"{actual.megabytes:,.0f}", f"{reference.megabytes:,.0f}"
        speedup = reference.seconds / actual.seconds
        rows.append([label, *milliseconds, f"{speedup:.1f}", *megabytes, f"{difference:.0e}"])
    header = ["Case", "mcmc, ms", "POT, ms", "Speed-up", "mcmc, MB", "POT, MB", "Relative difference"]
    yield format_report(format_table(header, rows), packages=["pot"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="multiply the numbers of draws by this")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(*generate_reports(args.scale, args.repeats))


if __name__ == "__main__":
    main()
