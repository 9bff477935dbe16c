"""Data in any container or dtype give the same density as 64-bit arrays."""

import collections
import functools
import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mcmc
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.selection import select_backend
from mcmc.execution.model_input import read_model

X = np.array([100, 120, 7, 90])
Y = np.array([3, 125, 64, 0])
POINTS = np.array([[0.0, 0.0], [0.3, -1.7], [1.1, 0.4]])
LABEL_COUNTER = itertools.count()


def compute_line_logp(theta, x, y):
    """A log density that overflows or rounds in a narrow dtype, and gives wrong values for labels or lists."""
    return -np.sum((y - x - theta[0] * (x * y + x) / 7) ** 2) / 1e6 - (theta[1] - y[0] - np.sum(y == 64)) ** 2


def make_rotated_series(array, dtype=None):
    """Return a Series whose index is rotated, by a different shift in consecutive calls."""
    return pd.Series(array, np.roll(np.arange(len(array)), next(LABEL_COUNTER) % 2 + 1), dtype)


CONTAINER_FACTORIES = {
    "list": np.ndarray.tolist,
    "tuple": lambda a: tuple(a.tolist()),
    "list of scalars": lambda a: list(a.astype(np.int8)),
    **{dtype: functools.partial(np.array, dtype=dtype) for dtype in ("i1", "u1", "u8", "f2", "f4", ">f8", "O")},
    "strided": lambda a: np.repeat(a, 2)[::2],
    "masked": lambda a: np.ma.masked_greater(a.astype(np.uint8), 200),
    "series": make_rotated_series,
    **{
        dtype: functools.partial(make_rotated_series, dtype=dtype)
        for dtype in ("UInt8", "Float32", "category", "object")
    },
    "dated": lambda a: pd.Series(a, pd.date_range("2020", periods=len(a))),
    "index": lambda a: pd.Index(a, "int8"),
    "categorical": pd.Categorical,
    "nullable": lambda a: pd.array(a, "Int8"),
    "xarray": lambda a: xr.DataArray(a.astype("f4"), {f"axis{next(LABEL_COUNTER)}": [5, 3, 1, 0]}),
}


def evaluate_logps(model, args=(), backend="python"):
    init = None if isinstance(model, mcmc.Model) else POINTS[0]
    model = read_model(model, init, args, None)[0]
    return select_backend(ReferenceDensity(model), backend, False, POINTS).target(POINTS)[0]


def assert_logps_match(actual, fn=compute_line_logp, args=(X, Y)):
    np.testing.assert_allclose(actual, [fn(theta, *args) for theta in POINTS], rtol=1e-13)


@pytest.mark.parametrize("backend", ["python", "traced"])
@pytest.mark.parametrize("make_container", CONTAINER_FACTORIES.values(), ids=CONTAINER_FACTORIES)
def test_vector_containers_give_the_same_density(make_container, backend):
    x = make_container(X)
    y = make_container(Y)
    params = {"theta": mcmc.real(2)}
    assert_logps_match(evaluate_logps(compute_line_logp, (x, y), backend))
    assert_logps_match(evaluate_logps(mcmc.Model(compute_line_logp, params, {"x": x, "y": y}), (), backend))
    assert_logps_match(evaluate_logps(lambda theta, d: compute_line_logp(theta, **d), ({"x": x, "y": y},), backend))
    assert_logps_match(
        evaluate_logps(
            mcmc.Model(lambda theta, d: compute_line_logp(theta, **d), params, {"d": {"x": x, "y": y}}), (), backend
        )
    )


Pair = collections.namedtuple("Pair", "x y")
TABLES = {
    **{dtype: pd.DataFrame({"x": X, "y": Y}, [9, 0, 4, 4], dtype=dtype) for dtype in ("u1", "f4", "Int8", "O")},
    "records": np.rec.fromarrays([X, Y], dtype=[("x", "u1"), ("y", "f4")]),
    "dataset": xr.Dataset({"x": ("i", X.astype("u1")), "y": ("i", Y.astype("i1"))}),
    "named tuple": Pair(X.tolist(), Y.astype("u1")),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_table_containers_give_the_same_density(table):
    def fn(theta, d):
        return compute_line_logp(theta, np.asarray(d.x), np.asarray(d.y))

    assert_logps_match(evaluate_logps(fn, (table,)))
    assert_logps_match(evaluate_logps(mcmc.Model(fn, {"theta": mcmc.real(2)}, {"d": table})))


@pytest.mark.parametrize("product", [lambda d, t: d @ t, lambda d, t: d.dot(t), lambda d, t: d[["x", "big"]] @ t])
def test_a_data_frame_as_a_design_matrix_traces(product):
    def fn(theta, d):
        return -np.sum(np.exp(product(d, theta) / 100) * Y)

    frame = pd.DataFrame({"x": X.astype("i1"), "big": Y > 5}, [9, 0, 4, 4])
    expected = [-np.exp(np.c_[X, Y > 5] @ point / 100) @ Y for point in POINTS]
    for backend in ("traced", "python"):
        np.testing.assert_allclose(evaluate_logps(fn, (frame,), backend), expected)
        np.testing.assert_allclose(
            evaluate_logps(mcmc.Model(fn, {"theta": mcmc.real(2)}, {"d": frame}), (), backend), expected
        )


def test_matrices_masks_and_tuples_of_arrays_are_converted():
    def fn(theta, matrix, mask, array_pair, scale):
        index, weights = array_pair
        return np.sum((matrix @ theta)[mask]) + np.sum(theta[index] * weights) + theta[0] * (scale * scale)

    matrix = np.c_[X, Y]
    mask = Y > 5
    array_pair = (np.array([1, 0]), np.array([0.5, 2.0]))
    for args in (
        (matrix.tolist(), mask.tolist(), array_pair, np.uint8(100)),
        (np.asfortranarray(matrix, "f4"), pd.Series(mask, dtype="boolean"), list(array_pair), np.float16(100)),
    ):
        assert_logps_match(evaluate_logps(fn, args), fn, (matrix, mask, array_pair, 100))


@pytest.mark.parametrize(
    "fn, args",
    [
        (
            lambda t, d: compute_line_logp(t, d.x.values, d["y"].to_numpy()),
            (pd.DataFrame({"x": X, "y": Y}, [3, 1, 2, 0]),),
        ),
        (
            lambda t, x, y: compute_line_logp(t, x.values, y.iloc[:].to_numpy()),
            (make_rotated_series(X), make_rotated_series(Y)),
        ),
        (lambda t, s: t[0] * s["b"] + t[1] * s.loc["a"], (pd.Series({"a": 1.0, "b": 5.0}),)),
        (lambda t, s: np.sum(t[0] * s.index.to_numpy() * s), (pd.Series([1.0, 2.0], [1990, 2000]),)),
        (lambda t, x: t[0] * x.std(), (pd.Series(X),)),
        (lambda t, g: t[g.codes].sum(), (pd.Categorical(list("abb")),)),
        (lambda t, x: t[0] * x.sel(i=7).item(), (xr.DataArray([1.0, 2.0], {"i": [8, 7]}),)),
        (lambda t, options: t[0] * options.index(4) + sum(range(options[0])), ([4, 0.5],)),
        (lambda t, y: sum(t[0] * v for v in y if v is not None), ([1.0, None, 2.0],)),
        (lambda t, limits: t[0] * sum(high is None for _, high in limits), ([(0, None), (0, 1)],)),
        (lambda t, name, options: t[0] * options[name], ("k", {"k": 2, "other": None})),
    ],
)
def test_functions_written_for_pandas_or_lists_keep_their_meaning(fn, args, caplog):
    assert_logps_match(evaluate_logps(fn, args), fn, args)
    assert not caplog.text


def test_positional_alignment_is_logged_if_it_changes_the_density(caplog):
    evaluate_logps(compute_line_logp, (make_rotated_series(X), make_rotated_series(Y)))
    assert "by position" in caplog.text


def test_mutated_arguments_are_not_copied():
    def fn(theta, count, log, state):
        count[0] += 1
        log.append(1)
        state["calls"] += 1
        return 0.0

    args = [0], [], {"calls": 0}
    evaluate_logps(fn, args)
    assert args[0][0] == len(args[1]) == args[2]["calls"] > 3


def test_masked_entries_are_skipped_as_numpy_skips_them():
    def fn(theta, y):
        return -np.sum((y * y - theta[0]) ** 2)

    assert_logps_match(evaluate_logps(fn, (np.ma.masked_equal(Y.astype("u1"), 64),), "auto"), fn, (Y[Y != 64],))


def test_args_of_a_vectorized_function_are_converted():
    @mcmc.vectorized
    def fn(thetas, x, y):
        return np.array([compute_line_logp(theta, x, y) for theta in thetas])

    assert_logps_match(evaluate_logps(fn, (list(X), make_rotated_series(Y))))


def test_converted_args_give_identical_draws():
    expected = mcmc.sample(compute_line_logp, init=[0, 0], args=(X, Y), seed=1)
    actual = mcmc.sample(compute_line_logp, init=[0, 0], args=(list(X), make_rotated_series(Y, "UInt8")), seed=1)
    np.testing.assert_array_equal(actual.posterior["x"], expected.posterior["x"])


INCOMPLETE_DATA = np.array([1.0, 2.0, np.nan, np.nan])
FRAME = pd.DataFrame({**{f"unused{k}": INCOMPLETE_DATA for k in range(6)}, "y": pd.array([1, None, 3, 4], "Int64")})


def compute_squares_logp(theta, y):
    return -np.sum((np.asarray(y) - theta[0]) ** 2)


def compute_guarded_logp(theta, y):
    logp = compute_squares_logp(theta, y)
    return np.where(np.isnan(logp), -np.inf, logp)


def compute_global_logp(theta):
    return compute_squares_logp(theta, INCOMPLETE_DATA)


def make_closure(y):
    return lambda theta: compute_squares_logp(theta, y)


class CallableDensity:
    def __init__(self):
        self.y = INCOMPLETE_DATA

    def __call__(self, theta):
        return self.compute_logp(theta)

    def compute_logp(self, theta):
        return compute_squares_logp(theta, self.y)


@pytest.mark.parametrize(
    "fn, args, message",
    [
        (
            compute_squares_logp,
            (INCOMPLETE_DATA,),
            r"NaN there.*args\[0\] \('y'\) has missing values \(2 of 4, the first at \[2\]\)",
        ),
        (compute_guarded_logp, (INCOMPLETE_DATA,), r"is -inf.*args\[0\] \('y'\) has missing"),
        (compute_squares_logp, ([1, None],), r"first at \[1\]"),
        (compute_squares_logp, (np.ma.masked_equal([[1, 2], [99, 3]], 99),), r"first at \[1, 0\]"),
        (lambda t, y: -np.sum((y - t[0]) ** 2), (pd.Series(INCOMPLETE_DATA),), r"first at \[2\]"),
        (
            lambda t, d: compute_squares_logp(t, d.y),
            (FRAME,),
            r"cause: args\[0\] \('d'\), column 'y', has .* first at \[1\]",
        ),
        (
            lambda t, d: compute_squares_logp(t, d["y"]),
            ({"x": X, "y": INCOMPLETE_DATA},),
            r"\('d'\)\['y'\] has missing",
        ),
        (lambda t: compute_global_logp(t), (), "the global 'INCOMPLETE_DATA' has missing"),
        (make_closure(INCOMPLETE_DATA), (), "the variable 'y' has missing"),
        (functools.partial(compute_squares_logp, y=INCOMPLETE_DATA), (), "argument 'y' has missing"),
        (CallableDensity(), (), "self.y has missing"),
        (CallableDensity().__call__, (), "self.y has missing"),
    ],
)
def test_missing_values_are_named(fn, args, message):
    with pytest.raises(ValueError, match=message):
        mcmc.sample(fn, init=[0.0], args=args)


def test_missing_values_are_not_reported_for_one_invalid_start():
    with pytest.raises(ValueError, match=r"-inf\)$"):
        mcmc.sample(lambda t, y: np.log(t[0]) + np.nansum(y), init=[[1.0], [0.0]], args=(INCOMPLETE_DATA,))
