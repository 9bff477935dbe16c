"""Shared code for the tests of long runs: models, exact comparison, interrupts and subprocesses."""

import itertools
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import numpy as np
import pytest

import mcmc
from diagnostics.core.draws import get_group
from samplers.runtime.engine import Engine
from tests.conftest import ROOT

ignore_convergence_warnings = pytest.mark.filterwarnings("ignore::mcmc.ConvergenceWarning")
GROUPS = ("posterior", "sample_stats", "warmup_posterior", "sampler_state", "run_state", "discarded")
Y = np.array([0.3, -1.2, 2.5, 0.9])


def compute_location_scale_logp(mu, sigma, y):
    return -0.5 * np.sum((y - mu[0]) ** 2) / sigma**2 - 4 * np.log(sigma) - sigma - 0.5 * (mu[1] - mu[0]) ** 2


def make_model(fn=compute_location_scale_logp, y=Y):
    params = {"mu": mcmc.real(2, dims="side"), "sigma": mcmc.positive()}
    return mcmc.Model(fn, params, {"y": y}, {"side": ["left", "right"]})


MODEL = make_model()
INTEGER_MODEL = mcmc.Model(lambda k, x: -0.5 * (x - k) ** 2 - 0.1 * k**2, {"k": mcmc.integer(-9, 9), "x": mcmc.real()})
CONSTRAINED_MODEL = mcmc.Model(
    lambda w, root, low, high: (
        np.sum(np.log(w)) + 3 * np.log(root[1, 1] * root[2, 2]) - 0.5 * low[0] ** 2 - low[1] - high
    ),
    {"w": mcmc.simplex(11), "root": mcmc.cholesky_corr(3), "low": mcmc.ordered(2), "high": mcmc.positive()},
)
# One chain starts in a mode of negligible mass, so warm-up runs pilot chains and replaces it.
MINOR_MODE_MODEL = mcmc.Model(lambda x: np.logaddexp(-0.5 * x**2, -60 - 0.5 * (x - 50) ** 2), {"x": mcmc.real()})
MINOR_MODE_INIT = [{"x": 0.0}, {"x": 0.5}, {"x": 50.0}, {"x": -0.5}]


def make_user_sampler(scale=0.5):
    def log_q(y, x):
        return -0.5 * np.sum((y - x) ** 2) / scale**2

    return mcmc.Metropolis(
        mcmc.Proposal(lambda x, rng: x + scale * rng.normal(size=len(x)), log_q, True, compile=False)
    )


def assert_same_result(result, expected):
    """Assert that every group of `result` equals that of `expected`, bit for bit."""
    for name in GROUPS:
        actual_group = get_group(result, name)
        expected_group = get_group(expected, name)
        assert (actual_group is None) == (expected_group is None), name
        if actual_group is not None:
            assert actual_group.equals(expected_group), name
            assert [actual_group[key].dtype for key in expected_group] == [
                expected_group[key].dtype for key in expected_group
            ]
    for name in ("verdict", "stopped_by", "complete", "tuning_steps", "seed", "route", "thin"):
        assert result.attrs[name] == expected.attrs[name]


@contextmanager
def interrupt_after(segment_count, iterations=7):
    """Limit every segment to `iterations`, and raise SIGINT during the segment after the first `segment_count`."""
    count = itertools.count(1)
    run_next_segment = Engine._run_next_segment

    def run_and_interrupt(self, remainder, iteration_seconds):
        stop = min(remainder.stop, remainder.start + iterations)
        outcome = run_next_segment(self, remainder._replace(stop=stop), 1e-12)
        if next(count) == segment_count + 1:
            signal.raise_signal(signal.SIGINT)
        return outcome

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "_run_next_segment", run_and_interrupt)
        yield


def run_script(source, directory, *arguments, **environment):
    """Run `source`, which has no `__main__` guard, in a new process in `directory`. Return its standard output."""
    (directory / "script.py").write_text(textwrap.dedent(source))
    process = subprocess.run(
        [sys.executable, "-W", "ignore", "script.py", *map(str, arguments)],
        cwd=directory,
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    error_lines = [line for line in process.stderr.splitlines() if not line.startswith("mcmc: compiling")]
    assert (process.returncode, error_lines) == (0, []), process.stderr
    return process.stdout
