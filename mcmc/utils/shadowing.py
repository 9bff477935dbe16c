"""Importing this module raises ImportError if a user's file shadows the package `samplers` or `diagnostics`."""

from importlib.util import find_spec
from pathlib import Path

for _package in ("samplers", "diagnostics"):
    _spec = find_spec(_package)
    if _spec and _spec.origin and not Path(_spec.origin).parent.samefile(Path(__file__).parents[2] / _package):
        raise ImportError(f"{_spec.origin} hides the package {_package!r}, which is a part of mcmc; please rename it")
