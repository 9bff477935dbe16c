"""Numba's disk cache never serves stale code, and Numba's settings do not break the library."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

JIT_MODULES = {"samplers": "samplers.simd.jit", "diagnostics": "diagnostics.core.jit"}
CALLEE = """
from {jit_module} import jit_helper

@jit_helper
def scale(x):
    return {factor} * x
"""
CALLER = """
import numpy as np
from {package}.callee import scale
from {jit_module} import jit_entry_point

@jit_entry_point
def sum_scaled(x):
    return scale(np.sum(x))
"""
RUN_CALLER = """
import numpy as np
from {package}.caller import sum_scaled
print(sum_scaled(np.ones(2)), sum(sum_scaled.stats.cache_hits.values()))
"""


def run_python(source, directory, **environment):
    command = [sys.executable, "-B", "-c", source]
    result = subprocess.run(command, cwd=directory, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def install_caller(directory, package, factor):
    """Copy `package`, add a cached function and its callee in another file, and return a script that calls it."""
    shutil.copytree(
        ROOT / package, directory / package, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
    )
    fields = {"package": package, "jit_module": JIT_MODULES[package], "factor": factor}
    (directory / package / "caller.py").write_text(CALLER.format(**fields))
    (directory / package / "callee.py").write_text(CALLEE.format(**fields))
    return RUN_CALLER.format(**fields)


@pytest.mark.parametrize("package", JIT_MODULES)
def test_a_change_to_a_callee_in_another_file_invalidates_the_cache(package, tmp_path):
    cache = str(tmp_path / "cache")
    source = install_caller(tmp_path, package, factor=2)
    assert run_python(source, tmp_path, NUMBA_CACHE_DIR=cache) == ["4.0", "0"]
    assert run_python(source, tmp_path, NUMBA_CACHE_DIR=cache) == ["4.0", "1"]
    install_caller(tmp_path, package, factor=3)
    assert run_python(source, tmp_path, NUMBA_CACHE_DIR=cache) == ["6.0", "0"]


def test_library_code_compiles_when_the_jit_is_disabled(tmp_path):
    source = install_caller(tmp_path, "samplers", factor=2)
    assert run_python(source, tmp_path, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DISABLE_JIT="1") == ["4.0", "0"]


SAMPLE_WITHOUT_JIT = """
import mcmc, numba

def compute_log_density(x):
    value = x[0]
    while value > 1e9:
        value /= 2
    return -0.5 * value**2

traced = mcmc.sample(lambda x: -0.5 * x @ x, init=[0.0], seed=1)
looped = mcmc.sample(compute_log_density, init=[0.0], seed=1)
print(traced.attrs["verdict"], looped.attrs["verdict"], looped.attrs["route"])
print("NUMBA_DISABLE_JIT" in looped.attrs["route_reason"], numba.config.DISABLE_JIT)
"""


def test_sampling_works_when_the_jit_is_disabled():
    assert run_python(SAMPLE_WITHOUT_JIT, ROOT, NUMBA_DISABLE_JIT="1") == ["passed", "passed", "python", "True", "1"]
