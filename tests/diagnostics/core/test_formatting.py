"""Printed digits and tables."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnostics.core.formatting import format_estimate, format_html_table, format_table


@pytest.mark.parametrize(
    "value, error, text",
    [
        (1.23456, 0.012, "1.235"),
        (1.23456, 0.0999, "1.23"),
        (1234.5, 120, "1230"),
        (-1e-5, 0.1, "0.00"),
        (1.23456e-200, 2e-202, "1.235e-200"),
        (1.23456e200, 2e199, "1.23e+200"),
        (1e-205, 1e-200, "0"),
        (1.23456, 0, "1.235"),
        (1.23456, np.nan, "1.235"),
        (np.nan, 1, "nan"),
    ],
)
def test_digits_follow_the_error(value, error, text):
    assert format_estimate(value, error) == text


@given(st.floats(-1e9, 1e9), st.floats(1, 10), st.integers(-290, 290))
def test_rounding_is_small_beside_the_error(value, error, power):
    value, error = value * 10.0**power, error * 10.0**power
    assert abs(float(format_estimate(value, error)) - value) <= 0.11 * error


def test_tables():
    assert format_table(["", "mean"], [["mu", "1"], ["z[0]", "10.25"]]) == "       mean\nmu        1\nz[0]  10.25"
    assert "<td>&lt;b&gt;<span>$</span></td>" in format_html_table(["name"], [["<b>$"]])
