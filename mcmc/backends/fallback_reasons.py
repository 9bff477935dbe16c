"""One-line descriptions of why a backend failed, with the location in the user's own code."""

import linecache
import os
import re
import traceback
from pathlib import Path
from typing import Any

import numba

from mcmc import stats
from mcmc.utils.introspection import LIBRARY_PATHS

_NUMBA_PREAMBLE = ("Failed in nopython mode", "Internal error at", "During:", "File ", "Enable logging")
_FORMATTED_LOCATION = re.compile(r" \(\S+, line \d+.*\)$")

type SourceLocation = tuple[str, int]


def format_user_location(locations: list[SourceLocation]) -> str:
    """Format the last of `locations` that is in the user's code as a suffix for a message, or return ""."""
    for filename, line in reversed(locations):
        if not filename.startswith(LIBRARY_PATHS):
            location = f"{Path(filename).name}, line {line}"
            source = linecache.getline(filename, line).strip()
            return f" ({location}: {source})" if source else f" ({location})"
    return ""


def get_scipy_advice(distribution: Any, method: str = "") -> str:
    """Return advice on replacing a `scipy.stats` distribution, frozen or not. Any other object gives ""."""
    if not type(distribution).__module__.startswith("scipy.stats"):
        return ""
    name, match_count = re.subn("_(gen|frozen)$", "", type(getattr(distribution, "dist", distribution)).__name__)
    if not match_count:
        return ""
    if name not in stats.__all__:
        return f"; mcmc.stats, which compiles, lacks {name}"
    if method and not method.startswith("_") and not hasattr(getattr(stats, name), method):
        return f"; mcmc.stats, which compiles, lacks {name}.{method}"
    return f"; with `from mcmc import stats` in place of scipy.stats, {name} compiles"


def describe_trace_failure(error: Exception) -> str:
    frames = list(traceback.walk_tb(error.__traceback__))
    locations = _parse_numba_locations(error) + [(frame.f_code.co_filename, line) for frame, line in frames]
    if location := getattr(error, "source_location", None):
        locations.append(location)
    summary = str(error).partition("\n")[0] or type(error).__name__
    if isinstance(error, numba.NumbaError) or "pyobject" in summary:
        summary = "a function compiled by Numba cannot be traced"
    advice = (get_scipy_advice(frame.f_locals.get("self"), frame.f_code.co_name) for frame, _ in frames)
    return summary + format_user_location(locations) + next(filter(None, advice), "")


def describe_numba_failure(error: Exception) -> str:
    """Reduce a multi-line error message of Numba's to one line."""
    text = _strip_ansi_codes(str(error))
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith(_NUMBA_PREAMBLE)]
    first_line = lines[0] if lines else type(error).__name__
    summary = re.sub(r"Function\(<(?:built-in )?\w+ '?([\w.]+).*?>\)", r"\1", first_line)
    if summary.endswith("found for signature:"):
        summary = f"{summary[:-1]} {lines[1].removeprefix('>>> ')}"
    return summary.rstrip(".:") + format_user_location(_parse_numba_locations(error))


def join_failure_reasons(first_reason: str, numba_reason: str | None = None) -> str:
    """Append the reason for Numba's failure, if it was the second backend tried. A shared location is given once."""
    if numba_reason is None:
        return first_reason
    location = _FORMATTED_LOCATION.search(numba_reason)
    if location and location[0] in first_reason:
        numba_reason = numba_reason[: location.start()]
    return f"{first_reason}; and Numba cannot compile it: {numba_reason}"


def _strip_ansi_codes(text: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def _parse_numba_locations(error: Exception) -> list[SourceLocation]:
    """Return the locations in an error message of Numba's, outermost first. Numba lists the innermost first."""
    matches = re.findall(r'File "(.+?)", line (\d+)', _strip_ansi_codes(str(error)))
    return [(name if name.startswith("<") else os.path.abspath(name), int(line)) for name, line in reversed(matches)]
