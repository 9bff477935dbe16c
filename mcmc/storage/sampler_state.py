"""The frozen kernel and the chains' starting points, as a result stores them. Points are unconstrained."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from diagnostics.core.draws import get_group
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.selection import BACKENDS
from mcmc.backends.validation import find_mismatches
from mcmc.storage.integrity import compute_checksum, report_damage
from mcmc.storage.kernel_validation import validate_ladder, validate_step_sizes
from mcmc.storage.schema import FORMAT_VERSION
from mcmc.storage.schema.chains import CHAIN_FIELDS
from mcmc.storage.schema.migrations import migrate_group
from mcmc.storage.schema.sampler import USER_CODE, decode_sampler, encode_sampler
from samplers.kernel.draw_buffer import DrawBuffer
from samplers.kernel.target import Target
from samplers.kernel.validation import require
from samplers.proposals.kernel_builder import KernelBuilder, Tuning, list_kernel_parameters
from samplers.proposals.metropolis import Sampler, get_proposal, with_proposal
from samplers.runtime.engine import Engine

SAMPLER_STATE = "sampler_state"
FINGERPRINT_ITERATIONS = 10
_START_DIMS = {"x": ("coordinate",), "gradient": ("coordinate",), "logp": ()}
"""The stored keys of the chains' starts, and their trailing dimensions."""
_DAMAGE_MESSAGE = f"the {SAMPLER_STATE!r} group is damaged"


def serialize_sampler_state(
    sampler: Sampler,
    engine: Engine,
    builder: KernelBuilder,
    ladder: list[Tuning],
    chains: np.ndarray,
    discarded: np.ndarray,
    thin: int,
    backend: str,
) -> xr.Dataset:
    """Build the group. Its key `numbers` holds each level's tempering, settings and weights, split by `lengths`."""
    arrays = list_kernel_parameters(ladder)
    description = encode_sampler(sampler)
    variables = {
        **{
            field: (("chain", "rung", *dims), chains[CHAIN_FIELDS[field]].copy()) for field, dims in _START_DIMS.items()
        },
        "step": (("rung", "move"), chains["step"][0].copy()),
        "numbers": (("number",), np.concatenate(arrays)),
        "lengths": (("array",), [len(array) for array in arrays]),
        "discarded": (("discarded_point", "coordinate"), discarded),
    }
    if USER_CODE in description:
        variables["fingerprint"] = (("chain", "coordinate"), compute_fingerprint(engine, builder, ladder, chains))
    attrs = {"format_version": FORMAT_VERSION, "sampler": description, "thin": thin, "route": backend}
    checksums = _compute_checksums({name: np.asarray(array) for name, (_, array) in variables.items()}, attrs)
    variables["checksum"] = (("chain",), checksums)
    return xr.Dataset(variables, {"chain": np.arange(len(chains))}, attrs)


def _compute_checksums(arrays: Mapping[str, np.ndarray], attrs: Mapping[str, Any]) -> np.ndarray:
    """Return a checksum of the kernel and the start for each chain, so that a selection of chains stays valid."""
    shared_arrays = (arrays[name] for name in ("step", "numbers", "lengths", "discarded"))
    shared_checksum = compute_checksum(attrs["sampler"], attrs["route"], str(attrs["thin"]), *shared_arrays)
    starts = np.concatenate([np.atleast_3d(arrays[field]) for field in _START_DIMS], axis=2)
    return np.array([compute_checksum(start, initial=shared_checksum) for start in starts], np.int64)


def _restore_chain_axis(stored: xr.Dataset) -> xr.Dataset:
    """Add the `chain` axis again, which xarray drops when a single chain is selected."""
    if "chain" in stored.dims:
        return stored
    stored = stored.drop_vars("chain", errors="ignore")
    names = [name for name in (*_START_DIMS, "fingerprint", "checksum") if name in stored]
    return stored.assign({name: stored[name].expand_dims("chain") for name in names})


def validate_sampler_state(stored: xr.Dataset) -> None:
    """Run the checks that need no model. `deserialize_sampler_state` checks each move's settings."""
    with report_damage(_DAMAGE_MESSAGE):
        stored = _restore_chain_axis(stored)
        arrays = {str(name): array.to_numpy() for name, array in stored.data_vars.items()}
        for field, dims in _START_DIMS.items():
            require(stored[field].dims == ("chain", "rung", *dims), f"{field} has dimensions {stored[field].dims}")
        if "checksum" in arrays:
            require(_compute_checksums(arrays, stored.attrs) == arrays["checksum"], "its checksum does not match")
        lengths = arrays["lengths"]
        require(lengths.ndim == 1 and lengths.dtype.kind == "i", "lengths is not a vector of integers")
        require((lengths >= 0) & (lengths <= arrays["numbers"].size), "a length is out of range")
        require(arrays["numbers"].shape == (lengths.sum(),), "lengths does not add up to the size of numbers")
        require(arrays["numbers"].dtype == float, "numbers is not in double precision")
        require(stored["step"].dims == ("rung", "move"), f"step has dimensions {stored['step'].dims}")
        require(stored.attrs["thin"] >= 1, f"thin is {stored.attrs['thin']}, expected at least 1")
        require(stored.attrs["route"] in BACKENDS, f"route is {stored.attrs['route']!r}, expected one of {BACKENDS}")
        require(isinstance(stored.attrs["sampler"], str), "the sampler is not a string")


def compute_fingerprint(engine: Engine, builder: KernelBuilder, ladder: list[Tuning], chains: np.ndarray) -> np.ndarray:
    """Return the positions after a few iterations with a fixed random stream, which identify a user's proposal."""
    copies = chains.copy()
    copies["stream"] = np.random.SeedSequence(0).generate_state(4, np.uint64)
    buffer = DrawBuffer.allocate(len(copies), 1, engine.target.dim)
    return engine.advance(buffer, copies, builder.build_kernel(ladder), thin=FINGERPRINT_ITERATIONS).values[:, 0]


def check_fingerprint(actual: np.ndarray, expected: Any) -> None:
    if not np.allclose(actual, expected):
        raise ValueError(
            "this is not the proposal that made the draws: with the same random numbers it moves elsewhere. "
            "It must take all of them from its rng argument"
        )


def check_density(density: ReferenceDensity, x: np.ndarray, expected: np.ndarray, target: Target | None = None) -> bool:
    """Raise unless the log densities at the rows of `x` are `expected`. Return False if `density` is noisy.

    Far from the posterior the plain function may round differently from the `target` that gave them, so pass that.
    """
    logp = target(x)[0] if target else density(x)
    for row in np.flatnonzero(find_mismatches(logp, expected)):
        if not density.is_repeatable(x[[row]]):
            return False
        raise ValueError(
            f"this is not the model, or not the data, that made the draws: at {density.model.format_point(x[row])} "
            f"the log density was {expected[row]:.10g} and is now {logp[row]:.10g}"
        )
    return True


def restore_sampler(description: str, given: Sampler | None, name: str) -> Sampler:
    """Decode `description`, or return `given` if it holds user code. Raise, citing `name`, if the two differ."""
    if USER_CODE not in description:
        with report_damage("the stored sampler is damaged"):
            sampler = decode_sampler(description)
            require(get_proposal(sampler) is not None, "it has no proposal")
        given = given and with_proposal(given, get_proposal(sampler))  # type: ignore[arg-type]
    elif given is not None:
        sampler = given
    else:
        raise ValueError("these draws were made with your own code, which a result cannot store: pass sampler= again")
    if given is not None and encode_sampler(given) != description:
        raise ValueError(f"the draws were made by {name}, not by {given!r}")
    return sampler


class SamplerState:
    """The validated `sampler_state` group of `result`, and its sampler, which is `given` if it holds user code."""

    def __init__(self, result: Any, given: Sampler | None) -> None:
        stored = get_group(result, SAMPLER_STATE)
        if stored is None:
            raise ValueError(
                f"bounds need the kernel that made the draws, and this trace has no {SAMPLER_STATE!r} group. Pass "
                "the whole result of mcmc.sample, or leave out the model to get the empirical curves"
            )
        stored = migrate_group(stored)
        validate_sampler_state(stored)
        self.stored = _restore_chain_axis(stored)
        self.thin = int(stored.attrs["thin"])
        self.backend = str(stored.attrs["route"])
        self.starts = self.stored["x"].to_numpy()[:, 0]
        self.start_logp = self.stored["logp"].to_numpy()[:, 0]
        self.discarded = stored["discarded"].to_numpy()
        self.sampler = restore_sampler(stored.attrs["sampler"], given, result["posterior"].attrs.get("sampler"))


def deserialize_sampler_state(
    stored: xr.Dataset, engine: Engine, builder: KernelBuilder
) -> tuple[list[Tuning], np.ndarray]:
    """Return the ladder, and the (chain, level) states at the end of warm-up."""
    x, gradient, logp = (stored[field].to_numpy() for field in _START_DIMS)
    levels = [
        builder.make_chains(x[:, level], logp[:, level], gradient[:, level], np.random.SeedSequence(0))
        for level in range(x.shape[1])
    ]
    template = builder.initialize_tuning(levels[0])
    chains = np.stack(levels, axis=1)
    with report_damage(f"{_DAMAGE_MESSAGE}, or belongs to another model"):
        move_count = stored.sizes["move"]
        require(move_count == len(template.moves), f"it has {move_count} moves, expected {len(template.moves)}")
        array_count = len(levels) * len(list_kernel_parameters([template]))
        require(
            stored["lengths"].size == array_count, f"it has {stored['lengths'].size} arrays, expected {array_count}"
        )
        chains["step"] = stored["step"].to_numpy()
        validate_step_sizes(chains["step"])
        arrays = iter(np.split(stored["numbers"].to_numpy(), np.cumsum(stored["lengths"].to_numpy())))
        ladder = [
            template._replace(
                tempering=next(arrays),
                moves=[move._replace(settings=next(arrays)) for move in template.moves],
                weights=[next(arrays) for _ in template.weights],
            )
            for _ in levels
        ]
        validate_ladder(ladder, template, builder)
    if "fingerprint" in stored:
        check_fingerprint(compute_fingerprint(engine, builder, ladder, chains), stored["fingerprint"])
    return ladder, chains
