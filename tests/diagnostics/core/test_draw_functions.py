"""Evaluating a function on every draw of a trace."""

import numpy as np
import pytest

from diagnostics.core.draw_functions import map_draws
from diagnostics.core.draws import read_trace

X = np.arange(2 * 5 * 3.0).reshape(2, 5, 3)
NAMED = {"mu": X[..., 0], "z": X[..., 1:]}


@pytest.mark.parametrize(
    "trace, f",
    [
        (X, lambda x: x[0] * x[1:]),
        (NAMED, lambda z, mu: mu * z),
        (NAMED, lambda mu, /, *, z, scale=1: scale * mu * z),
        (NAMED, lambda draw: draw["mu"] * draw["z"]),
        (NAMED, lambda mu, **others: mu * others["z"]),
        (NAMED, lambda mu, z: {"a": mu * z[0], "b": mu * z[1]}),
    ],
)
def test_a_function_sees_one_draw(trace, f):
    np.testing.assert_array_equal(map_draws(f, read_trace(trace)).values, X[..., :1] * X[..., 1:])


def test_a_function_may_index_with_integers_change_its_argument_and_reuse_its_result():
    assert map_draws(lambda k: [5, 7][k], read_trace({"k": [[0, 1]], "x": [[0.5, 1]]})).values.ravel().tolist() == [
        5,
        7,
    ]
    trace, buffer = X.copy(), np.empty(3)
    doubled = map_draws(lambda x: np.positive(np.multiply(x, 2, out=x), out=buffer), read_trace(trace))
    np.testing.assert_array_equal([trace, doubled.values], [X, 2 * X])


@pytest.mark.parametrize(
    "f, message",
    [
        (100, "burn_in=100"),
        (lambda mu: None, "real numbers"),
        (lambda mu: 1j, "real numbers"),
        (lambda mu: np.ones(int(mu) + 1), "same shape"),
        (lambda mu, tau: 0, "needs .'tau'"),
        (lambda muu: muu + 1, "got a dict"),
    ],
)
def test_an_invalid_function_is_explained(f, message):
    with pytest.raises((TypeError, ValueError), match=message):
        map_draws(f, read_trace(NAMED))
