"""A damaged stored run raises ValueError. It never crashes the process or gives a wrong kernel."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import xarray as xr

import mcmc
from mcmc.execution.restored_kernel import RestoredKernel
from mcmc.storage.sampler_state import SamplerState, deserialize_sampler_state, validate_sampler_state
from tests.conftest import ROOT
from tests.support.long_runs import MODEL, assert_same_result, ignore_convergence_warnings

pytestmark = ignore_convergence_warnings
DATA = ROOT / "tests" / "data"
PROPOSALS = [mcmc.Hamiltonian(), mcmc.Independence(with_walk=True), mcmc.Barker(), mcmc.DifferentialEvolution()]


def load_result(name, version=2):
    with xr.open_datatree(DATA / f"format_{version}_{name}.nc") as tree:
        return tree.load()


@pytest.fixture(scope="module")
def result():
    return mcmc.sample(MODEL, tune=100, draws=10, chains=4, seed=1)


def assert_rejected_everywhere(damaged):
    for action in (
        lambda: mcmc.sample(MODEL, resume=damaged, draws=20),
        lambda: mcmc.convergence(damaged, MODEL),
        lambda: mcmc.random_map(damaged, MODEL),
    ):
        with pytest.raises(ValueError, match="damaged"):
            action()


@pytest.mark.parametrize("name", ["numbers", "lengths", "step", "x", "gradient", "logp"])
def test_checksum_detects_one_changed_bit_in_the_kernel(result, name):
    damaged = result.copy(deep=True)
    damaged["sampler_state"][name].to_numpy().view(np.uint64).flat[-1] ^= 1
    assert_rejected_everywhere(damaged)


def test_checksum_detects_changed_run_state(result):
    damaged = result.copy(deep=True)
    damaged["run_state"]["words"].to_numpy()[20] ^= 1
    with pytest.raises(ValueError, match="checksum does not match"):
        mcmc.sample(MODEL, resume=damaged)
    damaged = result.copy(deep=True)
    damaged["run_state"].attrs["notes"] = result["run_state"].attrs["notes"].replace('"seed": 1', '"seed": 2')
    with pytest.raises(ValueError, match="checksum does not match"):
        mcmc.sample(MODEL, resume=damaged)


@pytest.mark.parametrize("chain", [2, [3, 1]], ids=str)
def test_checksum_allows_a_selection_of_chains(result, chain):
    step = mcmc.random_map(result.sel(chain=chain), MODEL)
    expected = mcmc.random_map(result, MODEL)([0, 0, 1], np.random.default_rng(0))
    np.testing.assert_array_equal(step([0, 0, 1], np.random.default_rng(0)), expected)


@pytest.mark.parametrize(
    "name, index, value",
    [
        *(("numbers", index, value) for index in (0, 2, 3, 7) for value in (1e9, -1, np.nan)),
        *(("numbers", 4, 0), ("numbers", 8, 5), ("numbers", 20, 5)),
        *(("lengths", 0, 2), ("lengths", 1, -1), ("lengths", 1, 2**62), ("step", 0, np.nan)),
    ],
)
def test_damaged_kernel_without_a_checksum_is_rejected(name, index, value):
    damaged = load_result("sampling")
    damaged["sampler_state"][name].to_numpy().flat[index] = value
    assert_rejected_everywhere(damaged)


def test_settings_of_every_proposal_are_validated():
    sampler = mcmc.Tempering(mcmc.MetropolisHastings(mcmc.Mixture(PROPOSALS)), reach=1)
    state = SamplerState(mcmc.sample(MODEL, sampler=sampler, tune=100, draws=1, chains=4, seed=1), None)
    restored = RestoredKernel(MODEL, state, seed=0, cores=1, progress=False)
    stored = state.stored.drop_vars("checksum")
    numbers = stored["numbers"].to_numpy()
    lengths = stored["lengths"].to_numpy()

    def assert_rejected(**changes):
        damaged = stored.drop_vars(list(changes)).assign({k: (stored[k].dims, v) for k, v in changes.items()})
        with pytest.raises(ValueError, match="damaged"):
            validate_sampler_state(damaged)
            deserialize_sampler_state(damaged, restored.engine, restored.builder)

    for index, stop in enumerate(np.cumsum(lengths)[: len(lengths) // stored.sizes["rung"]]):
        change = np.arange(len(lengths)) == index
        assert_rejected(numbers=np.delete(numbers, stop - 1), lengths=lengths - change)
        assert_rejected(numbers=np.insert(numbers, stop, 1e9), lengths=lengths + change)
        assert_rejected(numbers=np.where(np.arange(len(numbers)) == stop - 1, np.nan, numbers))


@pytest.mark.parametrize(
    "funnel, is_valid",
    [([1, 0, 2, 0, 2], True), ([1, 0, 3, 0, 2], False), ([1, 0, 2, 0, 9], False), ([2, 0, 2, 0, 2], False)],
)
def test_funnel_indices_are_validated(funnel, is_valid):
    result = load_result("sampling")
    stored = result["sampler_state"].to_dataset()
    numbers = np.r_[stored["numbers"], funnel, 1, 1]
    lengths = stored["lengths"] + np.array([0, 7])
    result["sampler_state"] = stored.drop_vars("numbers").assign(numbers=("number", numbers), lengths=lengths)
    if is_valid:
        assert mcmc.sample(MODEL, resume=result, draws=20).posterior.sizes["draw"] == 20
    else:
        assert_rejected_everywhere(result)


@pytest.mark.parametrize(
    "old, new",
    [
        ('"fixed": {', '"fixed": '),
        ('"chains": 4', '"chains": 5'),
        ('"thin": 2', '"thin": 0'),
        ('"thin": 2', '"thin": 3'),
        ('"begun": 1', '"begun": -9'),
        ('"begun": 1', '"begun": 9'),
        ('"goal": 1000', '"goal": "many"'),
        ('"route": "traced"', '"route": "tracer"'),
        ("Hamiltonian", "Hamiltonion"),
        ('"stream", [4, 1, 4], "uint64"', '"stream", [4, 1, 4], "float64"'),
        ('"logp", [4, 1]', '"logp", [1, 4]'),
        ('"fault_x", [4, 1, 3]', '"fault_x", [4, 3, 1]'),
        ('"tried"', '"tries"'),
    ],
)
def test_damaged_metadata_without_a_checksum_is_rejected(old, new):
    damaged = load_result("sampling")
    attrs = damaged["run_state"].attrs
    assert old in attrs["notes"]
    attrs["notes"] = attrs["notes"].replace(old, new)
    with pytest.raises(ValueError, match="damaged"):
        mcmc.sample(MODEL, resume=damaged)


def test_zeroed_raw_state_without_a_checksum_is_rejected():
    damaged = load_result("sampling")
    sizes = [np.prod(shape) for _, _, shape, _ in json.loads(damaged["run_state"].attrs["notes"])["arrays"]]
    damaged["run_state"]["words"].to_numpy()[sum(sizes[:6]) :] = 0
    with pytest.raises(ValueError, match="random stream is zero"):
        mcmc.sample(MODEL, resume=damaged)


@pytest.mark.parametrize(
    "version, name, index",
    [(2, "journal", 70), (2, "journal_lengths", 0), (3, "warmup_state", 300), (3, "warmup_state_lengths", 0)],
)
def test_damaged_warmup_state_is_rejected(version, name, index):
    damaged = load_result("warm_up", version)
    damaged["run_state"][name].to_numpy()[index] ^= 1
    with pytest.raises(ValueError, match="damaged"):
        mcmc.sample(MODEL, resume=damaged)


@pytest.mark.parametrize("name", ["sampling.nc", "warm_up.nc", "sampling.sqlite", "warm_up.sqlite"])
@pytest.mark.parametrize("fraction", [0.001, 0.5, 0.95])
def test_truncated_file_is_rejected_and_preserved(name, fraction, tmp_path):
    content = (DATA / f"format_2_{name}").read_bytes()
    content = content[: int(fraction * len(content))]
    path = tmp_path / name
    path.write_bytes(content)
    for action in (lambda: mcmc.sample(MODEL, resume=path), lambda: mcmc.read_checkpoint(path)):
        with pytest.raises(ValueError, match=r"damaged|cannot be read as a checkpoint"):
            action()
    assert path.read_bytes() == content


@pytest.mark.parametrize("name, part", [("sampling", "sampler_state"), ("sampling", "draws"), ("warm_up", "fill")])
def test_checkpoint_with_a_missing_part_is_rejected(name, part, tmp_path):
    path = shutil.copy(DATA / f"format_2_{name}.sqlite", tmp_path)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM parts WHERE name = ?", [part])
    with pytest.raises(ValueError, match=r"cannot be read as a checkpoint|not the draws"):
        mcmc.read_checkpoint(path)


@pytest.mark.parametrize("name", ["2_sampling", "3_warm_up"])
def test_changed_checkpoint_byte_is_rejected_or_harmless(name, tmp_path):
    content = (DATA / f"format_{name}.sqlite").read_bytes()
    path = tmp_path / "run.sqlite"
    path.write_bytes(content)
    expected = mcmc.read_checkpoint(path)
    rejected_count = 0
    for index in np.random.default_rng(0).integers(len(content), size=50):
        damaged = bytearray(content)
        damaged[index] ^= 0x55
        path.write_bytes(damaged)
        try:
            actual = mcmc.read_checkpoint(path)
        except ValueError:
            rejected_count += 1
        else:
            assert_same_result(actual, expected)
    assert rejected_count > 10
