"""Tracing either preserves a function's meaning on every path or raises `TraceError`."""

import functools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mcmc.compiler.frontend.tracer import TraceError
from mcmc.compiler.frontend.tracing import trace
from tests.support import tracing_hazards
from tests.support.compiler_checks import compile_density, evaluate_reference, make_points


@functools.cache
def load_hazards_without_source():
    namespace = {}
    exec(Path(tracing_hazards.__file__).read_text(), namespace)
    return namespace["HAZARDS"]


@pytest.mark.parametrize("with_source", [True, False])
@pytest.mark.parametrize("name", tracing_hazards.HAZARDS)
def test_hazard(name, with_source, force_bytecode):
    function, traceable_modes = (tracing_hazards.HAZARDS if with_source else load_hazards_without_source())[name]
    if with_source not in traceable_modes:
        with pytest.raises(TraceError):
            trace(function, 4)
        return
    x = make_points(4, count=100)
    value, gradient = compile_density(function, 4)(x)
    assert_allclose(value, evaluate_reference(function, x), atol=1e-10)
    assert np.isfinite(gradient).all()
