"""The interface by which an integration tells backend selection about the log density that it generates."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneratedDensity:
    """The base class of a log density that evaluates another library's graph. `route="auto"` skips Numba for it."""

    untraceable_reason: str = ""
    """If it is not empty, the traced backend is skipped too, and this is the reason that the user sees."""
