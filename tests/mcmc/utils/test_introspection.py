"""User code is told from library code by its file, not by its name."""

import math
import sys
from types import ModuleType

import numpy as np
import pytest

import diagnostics
import mcmc
from mcmc.utils.introspection import is_core_module, is_user_class, is_user_function, is_user_module


@pytest.mark.parametrize(
    "module", [sys, math, np.linalg, pytest, mcmc, diagnostics], ids=lambda module: module.__name__
)
def test_library_module(module):
    assert not is_user_module(module)
    assert not is_user_module(module.__name__)
    assert is_core_module(module.__name__) == (module is not pytest)


def test_user_module_with_a_library_name(tmp_path, monkeypatch):
    module = ModuleType("wave")
    module.__file__ = str(tmp_path / "wave.py")
    monkeypatch.setitem(sys.modules, "wave", module)
    assert is_user_module("wave")
    assert not is_core_module("wave")


def test_code_without_a_file_is_user_code():
    namespace = {}
    exec("class Fit:\n    def evaluate(self): pass", namespace)
    assert is_user_class(namespace["Fit"])
    assert is_user_function(namespace["Fit"].evaluate)
    assert is_user_module(ModuleType("settings"))
    assert not is_user_class(dict)
