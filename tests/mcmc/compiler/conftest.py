import pytest

from mcmc.compiler import pipeline


@pytest.fixture
def force_bytecode(monkeypatch):
    """Run all code as bytecode, however short it is."""
    monkeypatch.setattr(pipeline, "PASSES", [entry for entry in pipeline.PASSES if entry.name != "fusion"])
