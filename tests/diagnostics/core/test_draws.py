"""Reading traces."""

import arviz as az
import numpy as np
import pytest
import xarray as xr

from diagnostics.core.draws import read_trace

X = np.arange(2 * 5 * 3.0).reshape(2, 5, 3)
NAMED = {"mu": X[..., 0], "z": X[..., 1:]}
DATASET = xr.Dataset({"mu": (("chain", "draw"), X[..., 0]), "z": (("chain", "draw", "town"), X[..., 1:])})
DATASET = DATASET.assign_coords(town=["a", "b"])


def make_result():
    return az.from_dict({"posterior": NAMED, "sample_stats": {"lp": -X[..., 0]}})


def test_every_form_gives_the_same_values():
    forms = X, X.tolist(), X.astype(int), NAMED, DATASET, DATASET.transpose(), xr.DataTree(DATASET), make_result()
    for trace in (*forms, xr.DataArray(X, dims=("chain", "draw", "k")).T):
        np.testing.assert_array_equal(read_trace(trace).values, X)
    np.testing.assert_array_equal(read_trace(X.swapaxes(0, 1), ("draw", "chain")).values, X)
    np.testing.assert_array_equal(list(read_trace(np.tile(X, 7)).iter_columns()), np.moveaxis(np.tile(X, 7), 2, 0))


def test_one_chain():
    for draws in (read_trace(X[0], ("draw",)), read_trace(DATASET.isel(chain=0))):
        np.testing.assert_array_equal(draws.values, X[:1])
    assert read_trace(X[0, :, 0]).values.shape == (1, 5, 1)


def test_labels_and_values_come_back_in_the_form_given():
    draws = read_trace(DATASET)
    assert [draws.get_label(j) for j in range(3)] == ["mu", "z[a]", "z[b]"]
    xr.testing.assert_equal(draws.restore_structure(X[0, 0]), DATASET.isel(chain=0, draw=0))
    xr.testing.assert_equal(draws.restore_structure(X[0], ("draw",)), DATASET.isel(chain=0))
    assert isinstance(read_trace(X[..., 0]).restore_structure(np.ones(1)), float)
    assert read_trace(np.ones((2, 5, 3, 4))).get_label(6) == "x[1, 2]"


@pytest.mark.parametrize("selection", [{}, {"chain": [1, 0]}, {"draw": slice(2, None)}, {"chain": 1}])
def test_the_log_density_follows_a_selection_of_the_posterior(selection):
    full_result = make_result()
    groups = {"posterior": full_result.posterior.isel(selection), "sample_stats": full_result.sample_stats}
    draws = read_trace(xr.DataTree.from_dict(groups))
    np.testing.assert_array_equal(draws.logp, -draws.values[..., 0])


def test_masked_values_are_not_taken_for_draws():
    assert np.isnan(read_trace(np.ma.masked_equal(X, 4)).values).sum() == 1


@pytest.mark.parametrize(
    "trace",
    [None, "trace.nc", {}, [], X[:, :0], X + 1j, X.astype(str), {"a": X, "b": X[0, :, 0]}, {"a": X, "b": X[:1]}],
)
def test_an_invalid_trace_is_rejected(trace):
    with pytest.raises((TypeError, ValueError)):
        read_trace(trace)
