"""Memory, threads, forks and a read-only install."""

import gc
import json
import multiprocessing
import shutil
import sys
import threading
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import mcmc
from mcmc.storage.memory_limit import get_free_bytes
from tests.conftest import ROOT
from tests.support.long_runs import (
    INTEGER_MODEL,
    MODEL,
    assert_same_result,
    ignore_convergence_warnings,
    make_model,
    run_script,
)

pytestmark = ignore_convergence_warnings
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it forks, or reads /proc")
OVERHEAD_BYTES = 50e6

PEAK_MEMORY_SCRIPT = """
    import json, re
    from pathlib import Path
    import numpy as np
    import mcmc

    def read_status_bytes(field):
        return 1024 * int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

    def measure_memory(name, function):
        Path("/proc/self/clear_refs").write_text("5")
        initial_bytes = read_status_bytes("VmRSS")
        result = function()
        arrays = [*result.posterior.data_vars.values(), *result.sample_stats.data_vars.values()]
        stored_bytes = sum(array.nbytes for array in arrays)
        peak_bytes = read_status_bytes("VmHWM") - initial_bytes
        print(json.dumps([name, peak_bytes, stored_bytes, result.posterior.sizes["draw"]]))

    def log_density(a, b):
        return -a.sum() - 0.5 * b**2

    model = mcmc.Model(log_density, {"a": mcmc.positive(199), "b": mcmc.real()})
    scalar_model = mcmc.Model(lambda b: -0.5 * b**2, {"b": mcmc.real()})
    options = {"sampler": mcmc.Metropolis(mcmc.RandomWalk(0.1)), "tune": 0, "seed": 1}
    mcmc.sample(model, draws=10, target_mcse=1, **options)
    mcmc.monitoring.stopping.MAX_DEFAULT_BYTES = 250e6
    mcmc.monitoring.stopping.DEFAULT_DRAWS = 4000
    measure_memory("extended", lambda: mcmc.sample(model, checkpoint="run", **options))
    measure_memory("resumed", lambda: mcmc.sample(model, resume="run", draws=8100))
    measure_memory("var_names", lambda: mcmc.sample(model, draws=5000, var_names="b", **options))
    measure_memory("thinned", lambda: mcmc.sample(model, draws=50, thin=100, **options))
    options["sampler"] = mcmc.Metropolis(mcmc.RandomWalk(1e-4))
    measure_memory("checked", lambda: mcmc.sample(scalar_model, draws=300_000, **options))
"""


@linux_only
def test_peak_memory_is_close_to_the_size_of_the_draws(tmp_path):
    peaks = {
        name: measurements
        for name, *measurements in map(json.loads, run_script(PEAK_MEMORY_SCRIPT, tmp_path).splitlines())
    }
    assert peaks["extended"][2] == 8000 and all(peaks[name][1] > 150e6 for name in ("extended", "resumed", "checked"))
    for name, (peak_bytes, stored_bytes, _) in peaks.items():
        assert peak_bytes < 1.5 * stored_bytes + OVERHEAD_BYTES, (name, peaks)


def test_request_that_exceeds_memory_is_rejected_before_any_work():
    with pytest.raises(MemoryError, match=r"need 476,837\.2 GiB.*thin="):
        mcmc.sample(make_model(lambda mu, sigma, y: 1 / 0), draws=10**12)


def test_unbounded_run_stops_when_memory_is_full(monkeypatch):
    monkeypatch.setattr("mcmc.storage.memory_limit.get_free_bytes", lambda: 10**6)
    with pytest.warns(mcmc.ConvergenceWarning, match="memory cannot hold"):
        idata = mcmc.sample(MODEL, draws=10**9, max_time=10**6, seed=1)
    assert idata.attrs["stopped_by"] == "memory" and 500 < idata.posterior.sizes["draw"] < 10**6 / (16 * 8 * 8)


def test_only_the_result_holds_the_draws():
    gc.disable()
    try:
        result = mcmc.sample(MODEL, seed=1)
        draws = weakref.ref(result.posterior["mu"].to_numpy().base)
        del result.posterior["mu"]
        assert draws() is None
    finally:
        gc.enable()


@linux_only
def test_repeated_fits_neither_compile_nor_leak(tmp_path):
    source = """
    import gc
    import numpy as np, psutil
    from numba.core.event import install_recorder
    import mcmc
    from mcmc.compiler.pipeline import build_executable

    def refit_model(count):
        for centre in np.linspace(0, 50, count):
            y = centre + np.zeros(2000)
            model = mcmc.Model(lambda mu, y: -0.5 * np.sum((y - mu) ** 2), {"mu": mcmc.real()}, {"y": y})
            idata = mcmc.sample(model, draws=1, tune=0, chains=1, init={"mu": centre}, seed=1)
            assert idata.sample_stats["lp"] > -20
        gc.collect()
        return build_executable.cache_info().misses, psutil.Process().num_threads(), psutil.Process().memory_info().rss

    before = refit_model(50)
    with install_recorder("numba:run_pass") as recorder:
        print(*np.subtract(refit_model(1000), before), len(recorder.buffer))
    """
    compilation_count, new_thread_count, growth_bytes, numba_pass_count = map(int, run_script(source, tmp_path).split())
    assert (
        compilation_count == new_thread_count == numba_pass_count == 0 and growth_bytes < 4e6
    )  # the data alone would be 16 MB


def test_two_threads_sample_concurrently(tmp_path):
    jobs = [
        (MODEL, {}),
        (INTEGER_MODEL, {}),
        (MODEL, {"route": "python", "tune": 30}),
        (make_model(y=np.arange(5.0)), {}),
    ]
    barrier = threading.Barrier(2)

    def run_job(index):
        barrier.wait(60)
        return mcmc.sample(jobs[index][0], draws=100, seed=index, checkpoint=tmp_path / str(index), **jobs[index][1])

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run_job, range(len(jobs))))
    for index, (model, options) in enumerate(jobs):
        assert_same_result(results[index], mcmc.sample(model, draws=100, seed=index, **options))


def sample_sigma(options):
    return mcmc.sample(MODEL, draws=50, tune=20, cores=2, seed=1, **options).posterior["sigma"].to_numpy()


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_samples_and_serves_as_a_worker(monkeypatch):
    monkeypatch.setattr("samplers.runtime.engine.THREAD_SECONDS", 0)
    fork = multiprocessing.get_context("fork")
    expected = sample_sigma({})
    with fork.Pool(1) as pool:  # whose workers may have no children
        np.testing.assert_array_equal(pool.apply_async(sample_sigma, [{}]).get(120), expected)
        assert pool.apply_async(sample_sigma, [{"route": "python", "chains": 2}]).get(120).shape == (2, 50)
    with ProcessPoolExecutor(2, fork) as pool:
        for _ in range(2):  # the first run's model is inherited, and the second's is sent
            np.testing.assert_array_equal(sample_sigma({"executor": pool}), expected)


def test_install_without_a_writable_cache_runs(tmp_path):
    regular_file = tmp_path / "a file"
    regular_file.touch()  # not even root can create a directory below a file
    for package in ("mcmc", "samplers", "diagnostics"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    for directory in [path for path in tmp_path.rglob("*") if path.is_dir()]:
        (directory / "__pycache__").touch()
    source = """
    import os
    import mcmc
    os.environ["NUMBA_DEBUG"] = "0"  # makes Numba reload its configuration
    idata = mcmc.sample(lambda x: -x[0] ** 2, init=[0.0], draws=3, tune=0, sampler=mcmc.Metropolis(mcmc.RandomWalk()))
    print(mcmc.__file__, idata.posterior["x"].shape)
    """
    cache_variables = dict.fromkeys(("NUMBA_CACHE_DIR", "HOME", "XDG_CACHE_HOME"), str(regular_file / "cache"))
    output = run_script(source, tmp_path, NUMBA_OPT="0", **cache_variables)
    assert output == f"{tmp_path / 'mcmc' / '__init__.py'} (16, 3, 1)\n"


V1_FILES = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
V2_FILES = ("memory.max", "memory.current", "inactive_file")


@pytest.mark.parametrize(
    "membership, file_names, cgroups, expected",
    [
        ("0::/", V2_FILES, {".": (9000, 1000)}, 8100),
        ("0::/job/step", V2_FILES, {"job": (5000, 3000), "job/step": ("max", 1000)}, 2100),
        ("0::/job/step", V2_FILES, {"job": (9000, 3000), "job/step": (2000, 1000), "other": (10, 0)}, 1100),
        (
            "5:cpu:/a\n4:memory:/job/step\n0::/",
            V1_FILES,
            {"memory/job": (5000, 10), "memory/job/step": (2**63, 5)},
            5090,
        ),
        ("4:cpu,memory:/docker/id", V1_FILES, {"memory": (7000, 1000)}, 6100),
        ("4:memory:/docker/id/job", V1_FILES, {"memory": (7000, 1000), "memory/job": (700, 100)}, 700),
        ("0::/job", V2_FILES, {"job": ("max", 1000)}, 10**6),
        (None, V2_FILES, {}, 10**6),
    ],
)
def test_free_memory_respects_cgroup_limits(membership, file_names, cgroups, expected, tmp_path, monkeypatch):
    limit_file, usage_file, cache_key = file_names
    if membership:
        (tmp_path / "proc/self").mkdir(parents=True)
        (tmp_path / "proc/self/cgroup").write_text(membership + "\n")
    for name, (limit, usage) in cgroups.items():
        directory = tmp_path / "sys/fs/cgroup" / name
        directory.mkdir(parents=True, exist_ok=True)
        (directory / limit_file).write_text(f"{limit}\n")
        (directory / usage_file).write_text(f"{usage}\n")
        (directory / "memory.stat").write_text(f"anon 7\n{cache_key} 100\n")
    monkeypatch.setattr("mcmc.storage.memory_limit.FILESYSTEM_ROOT", tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**6))
    assert get_free_bytes() == expected
