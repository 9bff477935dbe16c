"""Lagged pairs (Biswas, Jacob and Vanetti 2019): one chain runs ahead, and then the two are coupled until they meet."""

import math
from typing import NamedTuple

import numpy as np

from samplers.kernel.draw_buffer import DrawBuffer
from samplers.kernel.table import Kernel
from samplers.runtime.engine import Engine
from samplers.simd.random import seed_streams

PILOT_PAIR_COUNT = 48
MIN_LAG = 8
MIN_LAG_FRACTION = 0.65
"""A lag is accepted if it is at least this fraction of the one that its own pairs require."""
MAX_PATH_BYTES = 4 * 2**30
MIN_CHUNK_LENGTH = 2
CHUNK_DIVISOR = 10
"""Pairs advance in chunks of the steps so far divided by this, which bounds the work wasted after they meet."""


class LaggedPairs(NamedTuple):
    """Independent pairs of chains (X, Y), with time counted in stored draws."""

    leading_path: np.ndarray
    """(pair, t, coordinate): X at times 0 to the lag."""
    meeting_times: np.ndarray
    """For each pair, the first u at which X at lag + u equals Y at u; infinite if they had not met by the end."""
    pair_indices: np.ndarray
    steps: np.ndarray
    x: np.ndarray
    y: np.ndarray
    """These four have a row for each pair and each u at which it was apart: X at lag + u, and Y at u."""

    @property
    def lag(self) -> int:
        return self.leading_path.shape[1] - 1


def _choose_lag(meeting_times: np.ndarray) -> int:
    """Return a lag over which the tail of `meeting_times` falls twentyfold, and in which 75% of the pairs meet."""
    median, upper_quartile, tail_quantile = np.quantile(meeting_times, [0.5, 0.75, 0.95])
    # The tail is nearly exponential, and falls tenfold from the median to the 95% quantile.
    decay_time = (tail_quantile - median) * math.log(20) / math.log(10)
    return math.ceil(max(decay_time, upper_quartile))


class LaggedCoupling(NamedTuple):
    """A coupled kernel, and its initial distribution: one of `starts`, chosen uniformly."""

    engine: Engine
    kernel: Kernel
    starts: np.ndarray
    """(chain, level)."""
    thin: int
    max_steps: int

    def run_pairs(self, count: int, lag: int, seed: np.random.SeedSequence) -> LaggedPairs:
        dim = self.engine.target.dim
        byte_count = 8 * count * (lag + 1) * dim
        if byte_count > MAX_PATH_BYTES:
            raise MemoryError(f"{count} pairs at lag {lag} need {byte_count / 2**30:.0f} GiB; try a larger tolerance")
        start_seed, stream_seed = seed.spawn(2)
        start_indices = np.random.default_rng(start_seed).integers(len(self.starts), size=(2, count))
        leaders, followers = self.starts[start_indices]
        leaders["stream"] = seed_streams(stream_seed, leaders.size).reshape(leaders["stream"].shape)
        buffer = DrawBuffer.allocate(count, lag + 1, dim)
        buffer.values[:, 0] = leaders["x"][:, 0]
        buffer.length = 1
        self.engine.advance(buffer, leaders, self.kernel, thin=self.thin)
        return self._couple_until_met(buffer.values, leaders, followers)

    def _couple_until_met(self, leading_path: np.ndarray, leaders: np.ndarray, followers: np.ndarray) -> LaggedPairs:
        dim = self.engine.target.dim
        chains = np.stack([leaders, followers], axis=1)
        unmet_indices = np.arange(len(chains))
        meeting_times = np.full(len(chains), math.inf)
        is_apart = (leaders["x"] != followers["x"]).any(axis=(1, 2))
        paths = np.column_stack([leaders["x"][:, 0], followers["x"][:, 0], is_apart])[:, None]
        chunks = []
        step = 0
        while True:
            is_apart = paths[..., -1] > 0
            rows, offsets = np.nonzero(is_apart)
            chunks.append((unmet_indices[rows], step + offsets, paths[is_apart]))
            has_met = ~is_apart[:, -1]
            meeting_times[unmet_indices[has_met]] = step + is_apart[has_met].sum(axis=1)
            step += paths.shape[1]
            # Removing the pairs that have met keeps few lanes idle.
            unmet_indices = unmet_indices[~has_met]
            chains = chains[~has_met]
            if not len(chains) or step > self.max_steps:
                break
            chunk_length = min(MIN_CHUNK_LENGTH + step // CHUNK_DIVISOR, self.max_steps + 1 - step)
            buffer = DrawBuffer.allocate(len(chains), chunk_length, 2 * dim + 1)  # x, y, and whether they differ
            paths = self.engine.advance(buffer, chains, self.kernel, thin=self.thin).values
        pair_indices, steps, points = map(np.concatenate, zip(*chunks, strict=True))
        return LaggedPairs(leading_path, meeting_times, pair_indices, steps, points[:, :dim], points[:, dim:-1])

    def run_with_adaptive_lag(self, count: int, min_lag: int, seed: np.random.SeedSequence) -> LaggedPairs:
        """Run `count` pairs at a lag that suits their meeting times. If some pair does not meet, return that run.

        A shorter lag makes the bound depend on rare, long pairs, which a sample misses. Meeting times grow with the
        lag until it spans the chains' transient, so runs are repeated until the lag converges.
        """
        pairs = self.run_pairs(PILOT_PAIR_COUNT, max(min_lag, MIN_LAG), *seed.spawn(1))
        while np.isfinite(pairs.meeting_times).all():
            required_lag = _choose_lag(pairs.meeting_times)
            if len(pairs.meeting_times) == count and pairs.lag >= MIN_LAG_FRACTION * required_lag:
                break
            pairs = self.run_pairs(count, max(pairs.lag, required_lag), *seed.spawn(1))
        return pairs
