"""Time to the first result in a new process: `python -m benchmarks.first_result [names...]`."""

import argparse
import os
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.posteriors import POSTERIORS
from benchmarks.report import format_number, format_report, format_table
from benchmarks.runners import NUMPY, NUTPIE, PYMC

ROOT = Path(__file__).parents[1]
LIBRARY_PACKAGES = ("mcmc", "samplers", "diagnostics")
DEFAULT_POSTERIORS = ("schools",)
SCRIPT = """
import sys, time
from benchmarks.runners import make_runner
make_runner(sys.argv[1], sys.argv[2])(1)
print(time.time())
"""


def make_environment(root: Path, cache_directory: Path) -> dict[str, str]:
    """Return the environment of a process that imports from `root` and caches compiled code in `cache_directory`."""
    return os.environ | {
        "PYTHONPATH": str(root),
        "PYTHONDONTWRITEBYTECODE": "",
        "NUMBA_CACHE_DIR": str(cache_directory / "numba"),
        "PYTENSOR_FLAGS": f"{os.environ.get('PYTENSOR_FLAGS', '')},base_compiledir={cache_directory / 'pytensor'}",
    }


def time_first_result(sampler: str, name: str, root: Path, cache_directory: Path) -> float:
    """Return the seconds from launching a process until `sampler` returns its draws of the posterior `name`."""
    command = [sys.executable, "-P", "-c", SCRIPT, sampler, name]  # -P: do not import from the working directory
    start_time = time.time()
    output = subprocess.check_output(command, env=make_environment(root, cache_directory), text=True)
    return float(output.split()[-1]) - start_time


def time_cold_and_warm(sampler: str, name: str) -> list[float]:
    """Time the first result with empty caches, and again with the caches that the first process wrote."""
    with TemporaryDirectory() as cache_directory:
        return [time_first_result(sampler, name, ROOT, Path(cache_directory)) for _ in range(2)]


def compile_bytecode(root: Path) -> None:
    """Compile the packages in `root` and the installed ones, as pip does and some other installers do not.

    Like pip, ignore files that do not compile.
    """
    directories = [sysconfig.get_path("purelib"), *LIBRARY_PACKAGES, "benchmarks"]
    command = [sys.executable, "-W", "ignore", "-m", "compileall", "-qq", "-j0", "-x", "/tests/", *directories]
    subprocess.run(command, cwd=root, check=False)


def generate_reports(names: Sequence[str] = DEFAULT_POSTERIORS) -> Iterator[str]:
    compile_bytecode(ROOT)
    rows = []
    for name in names:
        durations = {sampler: time_cold_and_warm(sampler, name) for sampler in (NUMPY, PYMC, NUTPIE)}
        for sampler, seconds in durations.items():
            speedups = [reference / value for value, reference in zip(seconds, durations[NUTPIE], strict=True)]
            rows.append([f"{name}: {sampler}", *map(format_number, (*seconds, *speedups))])
    header = ["", "Empty caches, s", "Warm caches, s", "Empty caches: speed-up", "Warm caches: speed-up"]
    yield format_report(format_table(header, rows), packages=["nutpie", "pymc", "pytensor"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(POSTERIORS), help=f"default: {' '.join(DEFAULT_POSTERIORS)}")
    print(*generate_reports(parser.parse_args().names or DEFAULT_POSTERIORS))


if __name__ == "__main__":
    main()
