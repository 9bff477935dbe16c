"""Data of an unknown type keep their own meaning, and are never stale in compiled code."""

import array
import sys
import types

import numba
import numpy as np
import polars as pl
import pytest

import mcmc
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.selection import select_backend
from mcmc.execution.model_input import read_model
from samplers.proposals.callbacks import compile_user_callback
from samplers.proposals.constants import refresh_constants
from tests.support.backends import POINTS, assert_target_matches, make_backend

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")
Column = type("Column", (np.ndarray,), {"__module__": "numpy.thirdparty"})
CONTAINERS = {
    "subclass": lambda: np.ones(1).view(Column),
    "array": lambda: array.array("d", [1.0]),
    "bytearray": lambda: bytearray([1]),
    "memoryview": lambda: memoryview(bytearray([1])),
}


@pytest.fixture
def installed_module(monkeypatch):
    module = types.ModuleType("installed_module")
    module.__file__ = "/site-packages/installed_module.py"
    module.table = np.ones(1)
    module.scale = 1.0
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


@pytest.mark.parametrize(
    "create_data",
    [*CONTAINERS.values(), lambda: np.matrix([[1.0]]), lambda: {1.0}, lambda: np.polynomial.Polynomial([1])],
)
def test_numba_backend_rejects_unknown_types(create_data):
    data = create_data()
    with pytest.raises(ValueError, match="numba route: it uses"):
        make_backend(lambda x: x[0] * len(data), "numba")


def test_numba_backend_rejects_unknown_types_in_attributes_and_tuples():
    holder = types.SimpleNamespace(pair=(CONTAINERS["subclass"](), 1))
    with pytest.raises(ValueError, match="cannot be used in compiled code"):
        make_backend(lambda x, holder: x[0] * holder.pair[0][0], "numba", args=(holder,))


def test_installed_module_attributes_are_reread(installed_module):
    def log_density(x):
        return x[0] * installed_module.table[0] * installed_module.scale if x[0] > 5 else 0.0

    for table_value, scale in (1, 1.0), (2, 1.0), (2, 3.0):
        installed_module.table[0] = table_value
        installed_module.scale = scale
        assert make_backend(log_density, "numba", dim=1).target(np.array([[6.0]]))[0] == 6 * table_value * scale


def test_users_njit_function_rereads_subclasses_and_installed_modules(installed_module):
    column = CONTAINERS["subclass"]()
    for data, function in [
        (column, numba.njit(lambda x: x[0] * column[0])),
        (installed_module.table, numba.njit(lambda x: x[0] * installed_module.table[0])),
    ]:
        for data[0] in (2.0, 3.0):
            assert_target_matches(make_backend(function, "python").target, lambda x, data=data: x[0] * data[0])


def test_proposal_with_matrix_is_not_compiled():
    factor = np.matrix([[1.0, 0.5], [0.0, 1.0]])
    with pytest.raises(TypeError, match="factor is a matrix"):
        compile_user_callback(lambda x, rng: x + (factor * factor)[0, 1] * rng.normal(), None, False, (0,))


def test_njit_helper_of_proposal_is_recompiled():
    scale = np.ones(1)
    get_scale = numba.njit(lambda: scale[0])
    assert get_scale() == 1
    scale[0] = 2
    refresh_constants(lambda x, rng: x + get_scale() * rng.normal(), set())
    assert get_scale() == 2


@pytest.mark.parametrize("is_flat", [True, False])
@pytest.mark.parametrize(
    "log_density, reference, values",
    [
        (lambda x, y: x[0] * y.std(), lambda x, y: x[0] * y.std(ddof=1), [4.1, 5.3, 6.2]),
        (lambda x, y: x[0] * y.sum(), lambda x, y: x[0] * np.nansum(y), [1.0, None, 2.0]),
        (lambda x, y: x[0] * y.len(), lambda x, y: x[0] * len(y), [1.0, 2.0]),
        (lambda x, y: x[0] * y.size, lambda x, y: x[0] * y.size, [1.0, 2.0]),
        (lambda x, y: -((y - x[0]) ** 2).sum(), lambda x, y: -((y - x[0]) ** 2).sum(), [1.0, 2.0]),
    ],
)
def test_polars_series_keeps_its_meaning_and_traces(log_density, reference, values, is_flat):
    series = pl.Series(values)
    if is_flat:
        model, _ = read_model(log_density, [0.5], (series,), None)
    else:
        model, _ = read_model(mcmc.Model(log_density, {"x": mcmc.real(1)}, {"y": series}), None, (), None)
    target = select_backend(ReferenceDensity(model), "traced", False, POINTS[:3, :1]).target
    assert_target_matches(target, lambda x: reference(x, np.array(values, float)))


@pytest.mark.parametrize("wrap", [lambda fn: fn, lambda fn: mcmc.with_gradient(fn, lambda x, y: x)])
@pytest.mark.parametrize(
    "compute_center, values, expected_type",
    [
        (lambda y: y.std(), [4.1, 5.3], pl.Series),
        (lambda y: y.median(), [4.1, 5.3], pl.Series),
        (lambda y: y.sum(), [4.1, None], pl.Series),
        (lambda y: np.log(y).sum(), [4.1, 5.3], np.ndarray),
    ],
)
def test_polars_series_keeps_its_meaning_in_a_branch_that_probes_miss(compute_center, values, expected_type, wrap):
    log_density = wrap(lambda x, y: x[0] if x[0] < 50 else compute_center(y))
    model, _ = read_model(log_density, [0.5], (pl.Series(values),), None)
    assert type(model.fn.args[0]) is expected_type
    model, _ = read_model(mcmc.Model(log_density, {"x": mcmc.real(1)}, {"y": pl.Series(values)}), None, (), None)
    assert type(model.data["y"]) is expected_type
