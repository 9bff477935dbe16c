"""The stored format. These literals are in users' files, so a rename in the source must not change them."""

import dataclasses
import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import xarray as xr

import mcmc
from mcmc.execution.run_lookup import read_result, select_groups
from mcmc.storage.draw_store import Variable
from mcmc.storage.records import RunningStatistics, StoppingRule
from mcmc.storage.schema import FORMAT_VERSION, migrations, run_state
from mcmc.storage.schema import sampler as sampler_schema
from mcmc.storage.schema.chains import CHAIN_FIELDS
from mcmc.storage.schema.warmup import RECORDS, decode_warmup_state, encode_warmup_state
from mcmc.storage.serialization import unpack
from samplers.kernel.layout import make_chain_dtype
from samplers.proposals.base import BaseProposal
from samplers.warmup.schedule import STAGES
from tests.conftest import ROOT
from tests.support.long_runs import MODEL, assert_same_result, ignore_convergence_warnings, interrupt_after

pytestmark = ignore_convergence_warnings
CHAIN_KEYS = [
    "x",
    "gradient",
    "logp",
    "stream",
    "divergences",
    "faults",
    "fault_logp",
    "fault_x",
    "step",
    "tried",
    "succeeded",
    "is_climbing",
    "excluded_logp",
]
SAMPLERS = {
    '{"class": "Tempering", "sampler": {"class": "Metropolis", "proposal": {"class": "Cycle", "proposals": ['
    '{"class": "RandomWalk", "on": "a", "scale": [1, 2], "cov": null, "steps": "uniform"}, '
    '{"class": "IntegerWalk", "on": ["k"]}, '
    '{"class": "DifferentialEvolution", "on": 3}]}}, "reach": 5}': mcmc.Tempering(
        mcmc.Metropolis(
            mcmc.Cycle(
                [
                    mcmc.RandomWalk([1, 2], steps="uniform", on="a"),
                    mcmc.IntegerWalk(on=["k"]),
                    mcmc.DifferentialEvolution(on=3),
                ]
            )
        ),
        reach=5,
    ),
    '{"class": "MetropolisHastings", "proposal": {"class": "Mixture", "proposals": ['
    '{"class": "Hamiltonian", "on": "a", "target_accept": 0.9}, '
    '{"class": "Langevin", "on": "b", "target_accept": 0.5}, '
    '{"class": "Barker", "on": "c"}, {"class": "Independence", "on": "d", "distribution": null, "with_walk": true}], '
    '"weights": [1, 2, 3, 4]}}': mcmc.MetropolisHastings(
        mcmc.Mixture(
            [
                mcmc.Hamiltonian(0.9, on="a"),
                mcmc.Langevin(0.5, on="b"),
                mcmc.Barker(on="c"),
                mcmc.Independence(with_walk=True, on="d"),
            ],
            [1, 2, 3, 4],
        )
    ),
}


def list_part_names(path):
    with closing(sqlite3.connect(path)) as connection:
        return [name for (name,) in connection.execute("SELECT DISTINCT name FROM parts ORDER BY name")]


def test_keys_written_after_warmup(tmp_path):
    result = mcmc.sample(MODEL, tune=20, draws=2, chains=2, seed=1, checkpoint=tmp_path / "run")
    assert list_part_names(tmp_path / "run") == ["draws", "labels", "run_state", "sampler_state", "warmup_posterior"]
    kernel = result["sampler_state"]
    assert list(kernel.attrs) == ["format_version", "sampler", "thin", "route"]
    assert {name: array.dims for name, array in kernel.data_vars.items()} == {
        "x": ("chain", "rung", "coordinate"),
        "gradient": ("chain", "rung", "coordinate"),
        "logp": ("chain", "rung"),
        "step": ("rung", "move"),
        "numbers": ("number",),
        "lengths": ("array",),
        "discarded": ("discarded_point", "coordinate"),
        "checksum": ("chain",),
    }
    assert list(result["run_state"].attrs) == ["format_version", "notes", "checksum"]
    notes = json.loads(result["run_state"].attrs["notes"])
    assert list(notes) == ["fixed", "rule", "variables", "arrays", "goal", "begun", "draws", "last_draw"]
    assert list(notes["fixed"]) == ["chains", "tune", "thin", "seed", "route", "with_gradient", "sampler"]
    assert notes["rule"] == {"draws": 2, "target_ess": None, "target_mcse": None}
    assert notes["variables"][0] == ["posterior", "mu", ["side"], [2], "float64", False]
    assert [entry[:2] for entry in notes["arrays"]] == [
        *(["origin", key] for key in ("x", "logp", "gradient")),
        *(["chains", key] for key in CHAIN_KEYS),
        *(["tallies", key] for key in ("walls", "hidden", "shift", "sums")),
    ]


def test_keys_written_during_warmup(tmp_path):
    with interrupt_after(1):
        result = mcmc.sample(MODEL, seed=1, checkpoint=tmp_path / "run")
    assert list_part_names(tmp_path / "run") == ["labels", "run_state", "warmup_state"]
    dims = {name: array.dims for name, array in result["run_state"].data_vars.items()}
    assert dims == {
        "words": ("word",),
        "warmup_state": ("warmup_state_byte",),
        "warmup_state_lengths": ("warmup_state_part",),
    }


@pytest.mark.parametrize("expected", SAMPLERS, ids=["symmetric", "asymmetric"])
def test_sampler_round_trip(expected):
    assert sampler_schema.encode_sampler(SAMPLERS[expected]) == expected
    assert repr(sampler_schema.decode_sampler(expected)) == repr(SAMPLERS[expected])


def test_user_code_is_not_stored():
    assert sampler_schema.encode_sampler(mcmc.Metropolis(mcmc.Proposal(print, symmetric=True))) == (
        '{"class": "Metropolis", "proposal": {"class": "Proposal", "on": null, "draw": "user code", "log_q": null, '
        '"symmetric": true, "learn": null, "compile": true}}'
    )


def test_schema_covers_every_field():
    """A field that is added to one of these classes would otherwise be lost on resume."""
    assert set(CHAIN_FIELDS.values()) == set(make_chain_dtype(1, 1).names)
    assert [len(cls._fields) for cls in (run_state.RunConfig, StoppingRule, Variable, RunningStatistics)] == [
        7,
        3,
        6,
        4,
    ]
    assert set(STAGES) <= {record_type for record_type, _ in RECORDS.values()}
    assert all(len(keys.split()) == len(record_type._fields) for record_type, keys in RECORDS.values())
    public_objects = [getattr(mcmc, name) for name in mcmc.__all__]
    bases = (BaseProposal, mcmc.MetropolisHastings, mcmc.Tempering)
    classes = {value for value in public_objects if isinstance(value, type) and issubclass(value, bases)}
    assert classes == {entry.cls for entry in sampler_schema._SAMPLER_CLASSES.values()}
    for entry in sampler_schema._SAMPLER_CLASSES.values():
        names = [field.name for field in dataclasses.fields(entry.cls)]
        instance = object.__new__(entry.cls)
        vars(instance).update({name: name for name in names})
        assert sorted(entry.encode(instance).values()) == sorted(names)


@pytest.mark.parametrize("name", ["sampling", "warm_up"])
def test_released_run_state_is_encoded_to_the_same_values(name):
    with xr.open_datatree(ROOT / "tests" / "data" / f"format_2_{name}.nc") as tree:
        expected = tree["run_state"].to_dataset().load()
    actual = run_state.encode_run_state(run_state.decode_run_state(expected))
    assert actual["words"].equals(expected["words"])
    assert actual.attrs["notes"].replace(", false]", "]") == expected.attrs["notes"]  # it predates derived variables


def test_stored_warmup_state_is_encoded_to_the_same_values():
    with xr.open_datatree(ROOT / "tests" / "data" / "format_3_warm_up.nc") as tree:
        parts = run_state.read_attached_parts(tree["run_state"].to_dataset(), "warmup_state")
    assert len(parts) == 3
    for actual, expected in zip(encode_warmup_state(decode_warmup_state(parts)), parts, strict=True):
        np.testing.assert_equal(unpack(actual), unpack(expected))


def test_format_2_warmup_restarts_from_the_last_positions():
    with xr.open_datatree(ROOT / "tests" / "data" / "format_2_warm_up.nc") as tree:
        last_entry = run_state.read_attached_parts(tree["run_state"].to_dataset(), "journal")[-2]
        run = read_result(select_groups(tree)).load_draws()
    _, (_, x, logp) = unpack(last_entry)
    assert run.warmup_state is None and not np.array_equal(x, run.initial_state["x"])
    np.testing.assert_equal((run.chains["x"], run.chains["logp"]), (x, logp))


def test_resumed_format_2_checkpoint_is_saved_in_the_current_format(tmp_path):
    path = shutil.copy(ROOT / "tests" / "data" / "format_2_warm_up.sqlite", tmp_path)
    expected = mcmc.sample(MODEL, resume=mcmc.read_checkpoint(path), draws=5)
    with interrupt_after(1):
        mcmc.sample(MODEL, resume=path, draws=5)
    assert list_part_names(path) == ["labels", "run_state", "warmup_state"]
    assert_same_result(mcmc.sample(MODEL, resume=path), expected)


def test_every_earlier_format_is_migrated():
    assert list(migrations.MIGRATIONS) == list(range(1, FORMAT_VERSION))
    assert migrations.migrate_group(xr.Dataset(attrs={"format_version": 1})).attrs == {"format_version": FORMAT_VERSION}
    with pytest.raises(ValueError, match="upgrade mcmc"):
        migrations.migrate_group(xr.Dataset(attrs={"format_version": FORMAT_VERSION + 1}))
