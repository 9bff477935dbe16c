"""The package as a whole: importing it, its first run and its command."""

import io
import os
import re
import subprocess
import sys
import types

import pytest

import mcmc
from tests.conftest import ROOT
from tests.support.helpers import compute_normal_logp


def run_python(*arguments, cwd, stdin=None):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=environment, input=stdin, capture_output=True, text=True)


def test_import_does_not_load_slow_libraries(tmp_path):
    slow_modules = "{'arviz', 'matplotlib', 'scipy.stats', 'scipy.optimize', 'scipy.special'}"
    script = f"import sys, mcmc; print({slow_modules} & set(sys.modules))"
    assert run_python("-c", script, cwd=tmp_path).stdout == "set()\n"


CHECK_PROCESS_STATE = """
import gc, multiprocessing, signal, sys
import numba, scipy.integrate

def get_state():
    collector = gc.isenabled(), gc.get_freeze_count(), gc.get_threshold()
    handlers = signal.getsignal(signal.SIGINT), sys.unraisablehook
    libraries = scipy.integrate.OdeSolver.step, numba.config.CACHE_DIR, numba.config.DISABLE_JIT
    return collector, handlers, libraries, multiprocessing.get_start_method(allow_none=True)

before = get_state()
import mcmc
for route in ("traced", "python"):
    mcmc.sample(lambda x: -x @ x, init=[0.0], route=route)
print(get_state() == before)
"""


def test_import_and_sampling_leave_process_state_unchanged(tmp_path):
    assert run_python("-c", CHECK_PROCESS_STATE, cwd=tmp_path).stdout == "True\n"


COUNT_COMPILATIONS = """
import sys
from numba.core.event import install_recorder
size = int(sys.argv[1])
with install_recorder("numba:run_pass") as recorder:
    import mcmc
    for route in ("traced", "python"):
        mcmc.sample(lambda x: -(x**2).sum(), init=[0.0] * size, chains=size, route=route)
print(len(recorder.buffer))
"""


def test_a_second_process_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    first_count = int(run_python("-c", COUNT_COMPILATIONS, "1", cwd=tmp_path).stdout)
    second_count = int(run_python("-c", COUNT_COMPILATIONS, "3", cwd=tmp_path).stdout)
    assert first_count > 0
    assert second_count == 0


def test_the_command_prints_a_summary_and_saves_a_figure(tmp_path):
    result = run_python("-m", "mcmc", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert re.search(r"^mu +4\.\d", result.stdout, re.MULTILINE)
    assert "Sampling" not in result.stderr
    assert (tmp_path / "eight_schools.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("filename", ["samplers.py", "diagnostics.py"])
def test_a_file_that_shadows_a_package_is_named(filename, tmp_path):
    (tmp_path / filename).touch()
    assert re.search(f"{filename} \\w+ the package", run_python("-c", "import mcmc", cwd=tmp_path).stderr)


@pytest.mark.parametrize(
    "output, progress, is_shown",
    [("log", None, False), ("log", True, True), ("terminal", None, True), ("terminal", False, False),
     ("notebook", None, True)],
)  # fmt: skip
def test_progress_is_shown_only_in_interactive_sessions(output, progress, is_shown, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: output == "terminal"
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("mcmc.utils.progress.DELAY_SECONDS", 0)
    if output == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    mcmc.sample(compute_normal_logp, init=[0.0], progress=progress, seed=1)
    assert ("1000/1000" in stream.getvalue()) == is_shown == bool(stream.getvalue())


def test_every_public_name_has_a_docstring():
    public = {name: getattr(module, name) for module in (mcmc, mcmc.stats) for name in module.__all__}
    # A dataclass with no docstring gets its signature as one.
    assert not [name for name, value in public.items() if not value.__doc__ or value.__doc__.startswith(f"{name}(")]


SAMPLE_WITH_BRANCHES = """
import mcmc
def compute_logp(x):
    total = 0.0
    for value in x:
        if value > 0:
            total -= value
        else:
            total += 2 * value
    return total

print(mcmc.sample(compute_logp, init=[0.1] * 40, route="traced").attrs["route"])
"""


@pytest.mark.parametrize("arguments, stdin", [(["-c", SAMPLE_WITH_BRANCHES], None), (["-i"], SAMPLE_WITH_BRANCHES)])
def test_branches_merge_in_code_without_a_source_file(arguments, stdin, tmp_path):
    assert run_python(*arguments, cwd=tmp_path, stdin=stdin).stdout == "traced\n"
