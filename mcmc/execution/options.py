"""The options of one call of `sample`."""

from typing import Any, NamedTuple

from mcmc.storage.records import StoppingRule
from samplers.proposals.metropolis import Sampler


class SampleOptions(NamedTuple):
    """`sample` documents them. `rule` has `draws` and the targets, and `var_names` is sorted."""

    model: Any
    init: Any
    args: tuple
    sampler: Sampler | None
    rule: StoppingRule
    tune: int | None
    chains: int | None
    thin: int | None
    seed: int | None
    var_names: list[str] | None
    route: str
    max_time: float | None
    checkpoint: Any
    resume: Any
    cores: int | None
    executor: Any
    progress: bool | None
