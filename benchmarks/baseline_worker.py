"""The process in which `benchmarks.baseline` runs one version of the library.

It reads one JSON request from each line of standard input, and writes one JSON reply for each to standard output.
This module and those it imports may use only the library's public API, because they also run against older versions.
"""

import json
import sys
from contextlib import redirect_stdout
from functools import lru_cache
from typing import Any

from benchmarks.measurement import time_call
from benchmarks.runners import Runner, compile_mcmc_runner, make_runner
from benchmarks.scoring import Scorer


@lru_cache(maxsize=1)
def prepare_posterior(sampler: str, name: str, error_limit: float) -> tuple[Runner, Scorer]:
    runner = make_runner(sampler, name)
    compile_mcmc_runner(runner)
    return runner, Scorer(name, error_limit)


def count_evaluations(idata: Any) -> int:
    """Return the density evaluations of the kept draws. A proposal that reports no `n_steps` makes one per draw."""
    statistics = idata.sample_stats
    return int(statistics["n_steps"].sum()) if "n_steps" in statistics else statistics["lp"].size


def handle_request(label: str, sampler: str, name: str, error_limit: float, seed: int) -> dict[str, Any]:
    runner, scorer = prepare_posterior(sampler, name, error_limit)
    seconds, idata = time_call(lambda: runner(seed))
    run = scorer.score_result(label, seed, seconds, idata)
    return {"run": run._asdict(), "evaluation_count": count_evaluations(idata)}


def main() -> None:
    for line in sys.stdin:
        with redirect_stdout(sys.stderr):
            reply = handle_request(**json.loads(line))
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
