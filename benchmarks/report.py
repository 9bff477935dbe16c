"""Format results as Markdown, with the hardware and versions they were measured on."""

import math
import os
import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

PACKAGES = ("numpy", "numba", "arviz")


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table whose first column is left-aligned and whose other columns are right-aligned."""
    alignments = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, alignments, *rows))


def format_number(value: float) -> str:
    """Format `value` with three significant digits and no exponent."""
    if not value or not math.isfinite(value):
        return f"{value:g}"
    decimals = 2 - math.floor(math.log10(abs(float(f"{value:.3g}"))))
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def format_report(*paragraphs: str, packages: Sequence[str] = ()) -> str:
    """Join `paragraphs` and append a description of the environment."""
    return "\n\n".join([*paragraphs, describe_environment(packages)])


def describe_environment(packages: Sequence[str] = ()) -> str:
    """Describe this machine, and the versions of `PACKAGES` and `packages`."""
    versions = ", ".join(f"{package} {version(package)}" for package in (*PACKAGES, *packages))
    target_cpu = os.environ.get("NUMBA_CPU_NAME")
    target_note = f"; code for {target_cpu}" if target_cpu else ""
    return (
        f"<sub>{_describe_processor()}, {os.cpu_count()} logical cores{target_note}. "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}, {versions}.</sub>"
    )


def _describe_processor() -> str:
    from llvmlite.binding import get_host_cpu_name

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    model_names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(model_names, platform.processor())} ({get_host_cpu_name()})"
