"""Time `FiniteChain` against QuantEcon, and on large sparse chains: `python -m benchmarks.finite`.

Every time includes constructing the chain. Each sparse chain runs in its own process, whose peak memory is reported.
"""

import multiprocessing
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from benchmarks.measurement import get_peak_memory, time_call
from benchmarks.report import format_report, format_table
from mcmc import FiniteChain


def make_rare_state_chain(state_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a dense, irreversible matrix and its stationary distribution, which spans 200 orders of magnitude."""
    rng = np.random.default_rng(1)
    pi = 10 ** rng.uniform(-200, 0, state_count)
    flow = rng.random((state_count, state_count))
    flow = (flow + flow.T) * np.minimum.outer(pi, pi)
    states = np.arange(state_count)
    flow[states, (states + 1) % state_count] += pi.min()  # A circulation keeps stationarity but not detailed balance.
    return flow / flow.sum(axis=1, keepdims=True), flow.sum(axis=1) / flow.sum()


def format_times(mcmc_seconds: float, quantecon_seconds: float) -> list[str]:
    return [f"{mcmc_seconds:.3f}", f"{quantecon_seconds:.3f}", f"{quantecon_seconds / mcmc_seconds:.1f}"]


def compare_with_quantecon() -> Iterator[list[str]]:
    from quantecon import MarkovChain

    P = np.random.default_rng(1).dirichlet(np.ones(100), 100)
    mcmc_seconds = time_call(lambda: FiniteChain(P).simulate(10**7, 0, seed=1), repeats=3).seconds
    quantecon_seconds = time_call(lambda: MarkovChain(P).simulate(10**7, 0, random_state=1), repeats=3).seconds
    yield ["Simulation, 100 states, 10 million steps", *format_times(mcmc_seconds, quantecon_seconds), ""]

    _ = MarkovChain(P).stationary_distributions  # Compile before timing.
    Q, expected = make_rare_state_chain(2000)
    mcmc_seconds, mcmc_pi = time_call(lambda: FiniteChain(Q).stationary(), repeats=3)
    quantecon_seconds, quantecon_pi = time_call(lambda: MarkovChain(Q).stationary_distributions[0], repeats=2)
    errors = " / ".join(f"{np.abs(actual / expected - 1).max():.0e}" for actual in (mcmc_pi, quantecon_pi))
    yield ["Stationary distribution, 2,000 dense states", *format_times(mcmc_seconds, quantecon_seconds), errors]


def measure_sparse_chain(shape: tuple[int, ...], down: float, up: float) -> list[str]:
    """Measure a walk on a grid of `shape`, which steps along one axis at a time with probabilities `down` and `up`."""
    P = sparse.csr_array((1, 1))
    for size in shape:
        moves = down * sparse.eye_array(size, k=-1) + up * sparse.eye_array(size, k=1)
        P = sparse.kronsum(P, (moves + sparse.diags_array(1 - moves.sum(axis=1))) / len(shape))
    construction_seconds, chain = time_call(lambda: FiniteChain(P))
    classes_seconds = construction_seconds + time_call(chain.classes).seconds
    stationary_seconds = time_call(chain.stationary).seconds
    gap_seconds, gap = time_call(chain.spectral_gap)
    longest_axis_gap = (down**0.5 - up**0.5) ** 2 + 4 * (down * up) ** 0.5 * np.sin(np.pi / 2 / max(shape)) ** 2
    expected_gap = longest_axis_gap / len(shape)
    return [
        f"{' x '.join(f'{size:,}' for size in shape)} states, down {down}, up {up}",
        *(f"{seconds:.2f}" for seconds in (classes_seconds, stationary_seconds, gap_seconds)),
        f"{gap:.4g}",
        f"{abs(gap - expected_gap):.0e}",
        f"{get_peak_memory() / 1e6:.0f}",
    ]


def generate_reports() -> Iterator[str]:
    cases = [(shape, *moves) for shape in ((100_000,), (250, 400)) for moves in ((0.3, 0.3), (0.4, 0.1))]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        sparse_rows = pool.starmap(measure_sparse_chain, cases, chunksize=1)
    sparse_header = ["Sparse chain", "Classes, s", "Stationary, s", "Gap, s", "Gap", "Gap error", "Peak MB"]
    dense_header = ["Task", "mcmc, s", "QuantEcon, s", "Speed-up", "Maximum relative error, mcmc / QuantEcon"]
    tables = format_table(dense_header, compare_with_quantecon()), format_table(sparse_header, sparse_rows)
    yield format_report(*tables, packages=["quantecon"])


if __name__ == "__main__":
    print(*generate_reports())
