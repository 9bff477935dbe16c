"""All of a run except the user's code: what a result or a checkpoint holds, and `resume` reads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from mcmc.backends.selection import BACKENDS
from mcmc.storage.datatree import make_datatree
from mcmc.storage.draw_store import DrawStore
from mcmc.storage.integrity import report_damage
from mcmc.storage.memory_limit import check_capacity
from mcmc.storage.records import RunningStatistics, StoppingRule, make_stopping_rule
from mcmc.storage.sampler_state import SAMPLER_STATE, validate_sampler_state
from mcmc.storage.schema.migrations import migrate_group
from mcmc.storage.schema.run_state import (
    RUN_STATE,
    RunConfig,
    RunState,
    attach_parts,
    decode_run_state,
    encode_run_state,
    read_attached_parts,
)
from mcmc.storage.schema.warmup import WARMUP_STATE, decode_warmup_state, encode_warmup_state
from samplers.kernel.validation import require
from samplers.warmup.state import WarmupState

WARMUP_GROUPS = (SAMPLER_STATE, "warmup_posterior", "discarded", "observed_data", "constant_data")
"""The groups that do not change after warm-up."""


@dataclass
class Run:
    config: RunConfig
    rule: StoppingRule
    store: DrawStore
    attrs: dict[str, Any]
    """Those of the result."""
    initial_state: dict[str, np.ndarray]
    """The starts, and the values that show a model and a proposal to be unchanged."""
    chains: dict[str, np.ndarray]
    """Their state by field: at the start of warm-up or, once that is over, now."""
    running_statistics: RunningStatistics | None = None
    """None until warm-up is over."""
    warmup_state: WarmupState | None = None
    """None before and after warm-up."""
    warmup_groups: dict[str, xr.Dataset] = field(default_factory=dict)
    """Empty until warm-up is over."""
    target_draw_count: int = 0
    """The draw count at which the stopping rule decides next."""
    pending_iterations: int = 0
    """The iterations that have been made towards the next draw."""

    @property
    def is_warmed_up(self) -> bool:
        return bool(self.warmup_groups)

    def serialize_state(self) -> xr.Dataset:
        """Everything but the draws, the attributes, the warm-up state and the warm-up groups."""
        state = RunState(
            config=self.config,
            rule=self.rule,
            variables=self.store.variables,
            initial_state=self.initial_state,
            chains=self.chains,
            running_statistics=self.running_statistics,
            target_draw_count=self.target_draw_count,
            pending_iterations=self.pending_iterations,
            draw_count=self.store.length,
            last_draw_checksum=self.store.hash_last_draw(),
        )
        return encode_run_state(state)

    def to_datatree(self) -> xr.DataTree:
        """ArviZ's container. It takes ownership of the draws, so the run ends here."""
        state = attach_parts(self.serialize_state(), WARMUP_STATE, encode_warmup_state(self.warmup_state))
        groups = {**self.store.to_groups(), **self.warmup_groups, RUN_STATE: state}
        return make_datatree(groups, {**self.attrs, "created_at": datetime.now(UTC).isoformat()})


class SavedRun(NamedTuple):
    """A run whose draws have not been read yet."""

    run: Run
    draw_count: int
    last_draw_checksum: int
    chunks: Iterable[Sequence[np.ndarray]] = ()

    @classmethod
    def from_groups(cls, state: xr.Dataset, labels: xr.Dataset, warmup_groups: Mapping[str, xr.Dataset]) -> Self:
        """`labels` has the posterior's coordinates and attributes."""
        state = migrate_group(state)
        with report_damage(f"the {RUN_STATE!r} group is damaged"):
            saved = cls._decode_state(state, labels)
            _validate_run(saved.run, saved.draw_count)
        run = saved.run
        with report_damage("a group of the stored run is damaged"):
            run.warmup_groups = {name: dataset.copy(deep=True).load() for name, dataset in warmup_groups.items()}
        if SAMPLER_STATE in run.warmup_groups:
            run.warmup_groups[SAMPLER_STATE] = migrate_group(run.warmup_groups[SAMPLER_STATE])
            validate_sampler_state(run.warmup_groups[SAMPLER_STATE])
            with report_damage(f"the groups {RUN_STATE!r} and {SAMPLER_STATE!r} disagree, so one is damaged"):
                _compare_with_kernel(run, run.warmup_groups[SAMPLER_STATE])
        elif run.running_statistics or run.warmup_groups:
            raise ValueError(f"this result cannot be resumed, as it has no {SAMPLER_STATE!r} group")
        return saved

    @classmethod
    def _decode_state(cls, group: xr.Dataset, labels: xr.Dataset) -> Self:
        state = decode_run_state(group)
        dims = (dim for variable in state.variables for dim in variable.dims)
        coords = {dim: labels[dim].to_numpy() for dim in dims if dim in labels}
        run = Run(
            config=state.config,
            rule=state.rule,
            store=DrawStore(state.config.chain_count, state.variables, coords),
            attrs={name: value for name, value in labels.attrs.items() if not name.startswith("inference_library")},
            initial_state=state.initial_state,
            chains=state.chains,
            running_statistics=state.running_statistics,
            warmup_state=decode_warmup_state(read_attached_parts(group, WARMUP_STATE)),
            target_draw_count=state.target_draw_count,
            pending_iterations=state.pending_iterations,
        )
        return cls(run, state.draw_count, state.last_draw_checksum)

    @property
    def progress(self) -> tuple[int, ...]:
        """It orders the saved states of one run."""
        warmup_progress = self.run.warmup_state.progress if self.run.warmup_state else ()
        return self.run.is_warmed_up, self.draw_count, self.run.pending_iterations, *warmup_progress

    def is_same_run(self, other: Self) -> bool:
        return (
            self.run.config == other.run.config
            and self.run.store.variables == other.run.store.variables
            and all(
                np.array_equal(array, other.run.initial_state.get(name, ()))
                for name, array in self.run.initial_state.items()
            )
        )

    def load_draws(self) -> Run:
        store = self.run.store
        check_capacity(store, self.draw_count)
        for chunk in self.chunks:
            store.append(chunk, self.draw_count)
        if (store.length, store.hash_last_draw()) != (self.draw_count, self.last_draw_checksum):
            raise ValueError("these are not the draws that the run made: they have been changed since")
        return self.run


def _validate_run(run: Run, draw_count: int) -> None:
    """The checks that need no model. A file without a checksum has only these."""
    config = run.config
    for name, count, minimum in [
        ("chains", config.chain_count, 1),
        ("thin", config.thin, 1),
        ("tune", 0 if config.tune is None else config.tune, 0),
        ("seed", config.seed, 0),
        ("the draw count", draw_count, 0),
        ("the target draw count", run.target_draw_count, 1),
        ("the iteration count", run.pending_iterations, 0),
    ]:
        require(type(count) is int and count >= minimum, f"{name} is {count!r}, not an integer from {minimum}")
    require(run.pending_iterations < config.thin, f"{run.pending_iterations} iterations exceed thin={config.thin}")
    require(config.backend in BACKENDS, f"the route is {config.backend!r}")
    make_stopping_rule(*run.rule)

    chain_count, dim = run.initial_state["x"].shape
    leading_shape = run.chains["logp"].shape
    statistics = run.running_statistics
    require(chain_count == leading_shape[0] == config.chain_count, "the chain counts disagree")
    require(len(leading_shape) == (2 if statistics else 1), "the chains have the wrong shape")
    require(run.initial_state["logp"].shape == (chain_count,), "the starts have the wrong shape")
    require(run.chains["x"].shape == (*leading_shape, dim), "the positions have the wrong shape")
    require(run.chains["stream"].any(axis=-1), "a random stream is zero")
    if run.warmup_state:
        require(statistics is None, "it has a warm-up state, but warm-up is over")
        require(run.warmup_state.main_chains["x"].shape == (chain_count, dim), "warm-up's chains have the wrong shape")
    if statistics:
        coordinates = statistics.unstored_coordinates
        require((coordinates >= 0) & (coordinates < dim), "a coordinate index is out of range")
        shape = (chain_count, len(coordinates))
        require(
            (statistics.shift.shape, statistics.sums.shape) == (shape, (2, *shape)), "the sums have the wrong shape"
        )


def _compare_with_kernel(run: Run, stored: xr.Dataset) -> None:
    require(
        run.chains["logp"].shape[1:] == (stored.sizes["rung"],), "they have different numbers of temperature levels"
    )
    for name, value in {"sampler": run.config.sampler, "thin": run.config.thin, "route": run.config.backend}.items():
        require(stored.attrs[name] == value, f"{name} is {value!r} and {stored.attrs[name]!r}")
