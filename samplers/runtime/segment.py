"""The unit of work of an engine, and how it is divided among workers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from samplers.kernel.draw_buffer import DrawBuffer
from samplers.kernel.table import Kernel
from samplers.runtime.guard import FaultHandler

type ChainRange = tuple[int, int]


class Segment(NamedTuple):
    """Iterations from `start` up to `stop`, counted from the beginning of `buffer`."""

    kernel: Kernel
    columns: np.ndarray
    """The chains as (chain, side and level, column). This copy is discarded unless all reach the same iteration."""
    gain: float
    thin: int
    buffer: DrawBuffer
    start: int
    stop: int
    fault_handler: FaultHandler | None


class RemoteExecutor(Protocol):
    """Workers outside an engine's own thread pool."""

    def count_workers(self, kernel: Kernel, seconds: float) -> int:
        """The number that are ready for `seconds` of processor time, or 0 if the engine should do the work."""

    def run_segment(self, segment: Segment, chain_ranges: Sequence[ChainRange]) -> float:
        """Run all of `segment` or raise. Returns the total of the workers' seconds."""

    def cancel(self) -> None:
        """Stop the workers that are threads of this process."""

    def close(self) -> None: ...


def split_chains(chain_count: int, worker_count: int, block_size: int) -> list[ChainRange]:
    """At most `worker_count` ranges of nearly equal size, each of which starts at a multiple of `block_size`."""
    block_count = -(-chain_count // block_size)
    worker_count = min(worker_count, block_count)
    edges = [min(chain_count, block_size * -(-k * block_count // worker_count)) for k in range(worker_count + 1)]
    return [(edges[k], edges[k + 1]) for k in range(worker_count)]
