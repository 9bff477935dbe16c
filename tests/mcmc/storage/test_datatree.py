"""Results: the names and labels that they can store, and selecting draws from them."""

import pickle
import re
from fractions import Fraction

import arviz as az
import numpy as np
import pytest
import xarray as xr

import mcmc
from mcmc.utils.names import MAX_NAME_BYTES, USES_NETCDF4, check_name, read_labels
from tests.support.long_runs import MODEL, ignore_convergence_warnings

pytestmark = ignore_convergence_warnings
INVALID_NAMES = ["", ".", "..", "M/Msun", "a\0b", "a\ud800", "_nc4_non_coord_x"]
H5NETCDF_ONLY_NAMES = ["[Fe]", "$x$", "(Intercept)", " x", "x ", "x\n", "a\x7fb", "e\u0301", "x" * 256, "é" * 128]
VALID_NAMES = ["1|group", "C(x)[a b]", "x.y", "_x", "µ", "°C", "a::b", "a\\b", "posterior", "x" * MAX_NAME_BYTES]
if not USES_NETCDF4:
    VALID_NAMES += H5NETCDF_ONLY_NAMES


@pytest.fixture(scope="module")
def idata():
    return mcmc.sample(MODEL, tune=30, draws=60, seed=1)


@pytest.mark.parametrize("name", INVALID_NAMES, ids=lambda name: ascii(name[:20]))
def test_unstorable_name_is_rejected_before_any_work(name, idata):
    calls = []

    def record_call(sigma):
        calls.append(sigma)
        return np.zeros(2)

    for action in (
        lambda: mcmc.Model(lambda **values: 0.0, {name: mcmc.real()}),
        lambda: mcmc.Model(lambda x: 0.0, {"x": mcmc.real(2, dims=name)}),
        lambda: mcmc.Model(lambda x: 0.0, {"x": mcmc.real()}, coords={name: [1]}),
        lambda: mcmc.derive(idata, record_call, name=name),
        lambda: mcmc.derive(idata, record_call, dims=[name]),
        lambda: mcmc.derive(idata, lambda sigma: {name: record_call(sigma)}),
        lambda: mcmc.derive(idata, record_call, observed={name: [1.0]}),
    ):
        calls.clear()
        with pytest.raises(ValueError, match=re.escape(f"name {name!r} cannot be stored")):
            action()
        assert len(calls) <= 1


@pytest.mark.parametrize("name", H5NETCDF_ONLY_NAMES, ids=lambda name: ascii(name[:20]))
def test_netcdf4_has_stricter_rules_for_names(name, monkeypatch):
    monkeypatch.setattr("mcmc.utils.names.USES_NETCDF4", True)
    with pytest.raises(ValueError, match="cannot be stored"):
        mcmc.Model(lambda **values: 0.0, {name: mcmc.real()})


def test_reserved_and_non_string_names_are_rejected():
    with pytest.raises(ValueError, match="taken by an axis"):
        mcmc.Model(lambda discarded_point: 0.0, {"discarded_point": mcmc.real()})
    with pytest.raises(TypeError, match="dimension name must be a string"):
        mcmc.Model(lambda x: 0.0, {"x": mcmc.real(2, dims=[3])})


@pytest.mark.parametrize("label", ["a\0b", "a\0", "\ud800"], ids=ascii)
def test_unstorable_label_is_rejected(label):
    with pytest.raises(ValueError, match="netCDF cannot store"):
        mcmc.Model(lambda x: 0.0, {"x": mcmc.real(2, dims="side")}, coords={"side": ["b", label]})


def test_accepted_names_and_labels_survive_netcdf(tmp_path):
    label_lists = [
        *(["", "a/b"], ["é", "a\nb"], [2**70, 1], [Fraction(1, 3), 1], [True, False], [None, (1, 2)], [1j, 2]),
        *(np.arange(2).astype(dtype) for dtype in (np.float16, np.longdouble, np.uint64, "M8[D]", "m8[s]")),
        [np.datetime64("2020-01-01"), 1.5],
    ]
    for name in VALID_NAMES:
        check_name(name, "parameter")
    groups = {
        "variables": xr.Dataset(dict.fromkeys(VALID_NAMES, ("index", [1.0]))),
        "dims": xr.Dataset(coords={name: [1] for name in VALID_NAMES}),
        "labels": xr.Dataset(coords={f"d{index}": read_labels("d", items) for index, items in enumerate(label_lists)}),
    }
    expected = xr.DataTree.from_dict(groups)
    expected.to_netcdf(tmp_path / "names.nc")
    with xr.open_datatree(tmp_path / "names.nc") as actual:
        xr.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("method_name", ["sel", "isel"])
@pytest.mark.parametrize("draw", [50, [5, 50], slice(40, None)], ids=str)
def test_selecting_draws_leaves_the_warmup_axis_alone(idata, method_name, draw):
    for tree in (idata, idata.copy(), mcmc.derive(idata, lambda sigma: 2 * sigma).sel(side="left")):
        selected = getattr(tree, method_name)(draw=draw, chain=[0, 2])
        assert selected.posterior["sigma"].equals(tree.posterior["sigma"].sel(draw=draw, chain=[0, 2]))
        assert selected.warmup_posterior["sigma"].equals(tree.warmup_posterior["sigma"].sel(chain=[0, 2]))
        assert selected.attrs == tree.attrs
        assert selected.children.keys() == tree.children.keys()


def test_warmup_group_keeps_its_draw_axis(idata):
    expected = idata.warmup_posterior["sigma"].to_numpy()
    np.testing.assert_array_equal(idata.warmup_posterior.sel(draw=3)["sigma"], expected[:, 3])
    assert az.extract(idata, group="warmup_posterior", var_names="sigma").size == expected.size


def test_pickled_result_does_not_name_this_package(idata):
    for tree in (idata, idata.posterior):
        content = pickle.dumps(tree)
        assert b"ResultTree" not in content
        assert pickle.loads(content).to_dataset().identical(tree.to_dataset())
    assert pickle.loads(pickle.dumps(idata)).posterior["mu"].equals(idata.posterior["mu"])


def test_log_prior_group_supports_sensitivity_analysis(idata):
    result = mcmc.derive(idata, lambda mu, sigma: {"mu": -0.5 * mu**2, "sigma": -sigma}, group="log_prior")
    assert result.log_prior["mu"].equals(-0.5 * idata.posterior["mu"] ** 2)
    result = mcmc.derive(result, lambda mu: -0.5 * (mu - 1) ** 2, group="log_likelihood")
    assert (az.psense_summary(result)["prior"] > 0).all()
    assert list(mcmc.derive(idata, lambda sigma: -sigma, group="log_prior").log_prior.data_vars) == ["derived"]
