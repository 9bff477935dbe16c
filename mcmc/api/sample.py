"""`sample`: from a model to ArviZ's container."""

import logging
import math
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import xarray as xr

from mcmc.backends.selection import BACKENDS
from mcmc.execution.driver import Driver
from mcmc.execution.executors import check_executor, create_engine
from mcmc.execution.options import SampleOptions
from mcmc.execution.recovery import attach_draws
from mcmc.execution.resume import set_up_resumed_run
from mcmc.execution.run_lookup import find_run
from mcmc.execution.setup import check_rule, set_up_new_run
from mcmc.model.model import Model
from mcmc.monitoring.checks import ConvergenceWarning
from mcmc.storage.records import make_stopping_rule
from mcmc.storage.schema.sampler import USER_CODE
from mcmc.utils.validation import check_choice, check_count, check_positive
from samplers.kernel.deadline import DeadlineExceeded, limit_time
from samplers.proposals.metropolis import Sampler

GRACE_SECONDS = 1.0
"""How long after `max_time` a step of set-up or a segment may still finish, before it is abandoned."""

logger = logging.getLogger("mcmc")


def sample(
    model: Model | Callable[..., Any],
    *,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    sampler: Sampler | None = None,
    init: Any = None,
    args: tuple = (),
    seed: int | None = None,
    cores: int | None = None,
    thin: int | None = None,
    var_names: str | Sequence[str] | None = None,
    target_ess: float | None = None,
    target_mcse: float | dict[str, float] | None = None,
    max_time: float | None = None,
    checkpoint: str | os.PathLike | None = None,
    resume: Any = None,
    executor: Any = None,
    route: str = "auto",
    progress: bool | None = None,
    **unknown: Any,
) -> xr.DataTree:
    """Draw from a posterior.

    Parameters
    ----------
    model
        A `Model`, a PyMC model, or a function `fn(x, *args)` that returns the log density of a flat vector.
    draws
        Kept draws per chain. By default 1,000, doubled until the checks pass, up to 32,000 or 1 GiB.
        Beside a target or `max_time`, it is the most to take.
    tune
        Warm-up iterations, which may be 0. By default, as many as the chains need to settle.
    chains
        By default 16, or one for each point of `init`.
    sampler
        By default `MetropolisHastings` with `Hamiltonian()` where there is a gradient, and otherwise with
        `Independence(with_walk=True)`. Integers get an `IntegerWalk()`.
    init
        One starting point, or a list with one per chain. For a `Model` a point is a dict, which may leave out
        parameters; for a function it is a vector, and is required.
    args
        Further arguments of a plain function.
    seed
        The same seed gives the same draws. Without one, a seed is drawn and kept in `attrs["seed"]`.
    cores
        Threads for compiled densities; by default all. On the python route, processes; by default there are none.
        With an `executor`, the tasks to keep running; by default one for each worker. It has no effect on the draws.
    thin
        Keep one iteration in this many; by default 1.
    var_names
        The parameters to keep; by default all. The others take no memory.
    target_ess, target_mcse
        Go on until the checks pass and every kept parameter has this effective sample size, or its mean has this
        Monte Carlo error. `target_mcse` may be a dict with an error for some of the parameters.
    max_time
        Seconds after which this call returns what it has, set-up included.
    checkpoint
        A path at which to save the run as it goes, about once a second. An existing file is refused unless resumed.
    resume
        A run to continue, to `draws` in total: a result, or the path of a checkpoint or a netCDF file. True
        continues from `checkpoint` if that exists. Options that are left out are taken from the run.
    executor
        A `concurrent.futures.Executor` or a Dask `Client`, on whose workers the chains run.
    route
        "traced" compiles the density and its gradient, "numba" compiles the density alone, "python" calls it as it is,
        and "auto" tries them in turn.
    progress
        Whether a long run shows a bar. By default it does so in a terminal or a notebook.

    Returns
    -------
    xarray.DataTree
        With the groups `posterior`, `sample_stats`, `warmup_posterior`, `sampler_state` and `run_state`.
        `attrs["stopped_by"]` says what ended the run. Ctrl-C returns the draws so far, and an exception has them as
        its attribute `idata`; either can be resumed.

    Raises
    ------
    TimeoutError
        If `max_time` passes during set-up, before there is a run to return.

    Warns
    -----
    ConvergenceWarning
        If the draws fail a check. They are still returned, with the warning's text in `attrs["verdict"]`.
    """
    start_time = time.monotonic()
    if unknown:
        option_names = ", ".join(sample.__kwdefaults__ or ())
        raise TypeError(f"sample has no option {next(iter(unknown))!r}; its options are {option_names}")
    options = SampleOptions(
        model=model,
        init=init,
        args=args,
        sampler=sampler,
        rule=make_stopping_rule(draws, target_ess, target_mcse),
        tune=tune,
        chains=chains,
        thin=thin,
        seed=seed,
        var_names=_read_var_names(var_names),
        route=route,
        max_time=None if max_time is None else check_positive("max_time", max_time),
        checkpoint=checkpoint,
        resume=resume,
        cores=cores,
        executor=executor,
        progress=progress,
    )
    _check_options(options)
    try:
        return _execute_run(options, start_time)
    except _TranslationMismatch as mismatch:
        logger.warning("mcmc: restarting on the python route: %s", mismatch.__cause__)
        options = options._replace(init=mismatch.last_points, route="python")
    restart_time = time.monotonic()
    if options.max_time is not None:
        options = options._replace(max_time=max(start_time + options.max_time - restart_time, GRACE_SECONDS))
    return _execute_run(options, restart_time)


class _TranslationMismatch(Exception):
    """After warm-up, the translation of a PyMC model differed from PyTensor, which can still sample it."""

    def __init__(self, last_points: Any) -> None:
        self.last_points = last_points


def _execute_run(options: SampleOptions, start_time: float) -> xr.DataTree:
    """Set up the run and complete it. Any exception after set-up carries the draws."""
    driver = None
    result = None
    try:
        with _enforce_max_time(options.max_time or math.inf), ExitStack() as stack:
            driver = _set_up_driver(options, start_time, stack)
            outcome = driver.complete_run()
            result = driver.run.to_datatree()
        driver.log_rejections()
        if outcome.failures:
            warnings.warn(result.attrs["verdict"], ConvergenceWarning, stacklevel=3)
        return result
    except BaseException as error:
        if driver is None:
            raise
        may_restart = options.route == "auto" and options.checkpoint is None and options.resume is None
        if driver.restart_points is not None and may_restart and driver.model.is_translated:
            raise _TranslationMismatch(driver.restart_points) from error
        attach_draws(error, driver.run, result, driver.is_resumable)
        raise


def _set_up_driver(options: SampleOptions, start_time: float, stack: ExitStack) -> Driver:
    """`stack` will release the checkpoint and the workers."""
    run, checkpoint = find_run(options, stack)
    if run is None:
        run, setup, sampler = set_up_new_run(options)
    else:
        setup, sampler = set_up_resumed_run(run, options)
    check_rule(run.store, run.rule, options.max_time)
    run.attrs["compile_time"] = run.attrs.get("compile_time", 0.0) + time.monotonic() - start_time
    has_user_proposal = USER_CODE in run.config.sampler
    engine = stack.enter_context(create_engine(setup, options.executor, options.cores, has_user_proposal))
    deadline = start_time + (options.max_time or math.inf)
    return Driver(run, setup, sampler, engine, checkpoint, deadline, options.progress)


@contextmanager
def _enforce_max_time(seconds: float) -> Iterator[None]:
    try:
        with limit_time(seconds + GRACE_SECONDS):
            yield
    except DeadlineExceeded:  # after set-up, the driver handles it
        raise TimeoutError(
            f"max_time={seconds:g} passed during set-up (compiling the model, checking it and finding the starts), "
            "before any iteration. Increase max_time"
        ) from None


def _check_options(options: SampleOptions) -> None:
    check_count("chains", options.chains, 1)
    check_count("cores", options.cores, 1)
    check_count("thin", options.thin, 1)
    check_count("tune", options.tune, 0)
    check_count("seed", options.seed, 0)
    check_choice("route", options.route, BACKENDS)
    check_choice("progress", options.progress, (None, True, False))
    check_executor(options.executor)
    if not isinstance(options.sampler, Sampler | None):
        raise TypeError(
            f"sampler must be Metropolis(proposal), MetropolisHastings(proposal) or Tempering; got {options.sampler!r}"
        )


def _read_var_names(var_names: Any) -> list[str] | None:
    if var_names is None:
        return None
    names = list(var_names) if np.iterable(var_names) and not isinstance(var_names, str) else [var_names]
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"var_names must be a name or a list of names, got {var_names!r}")
    return sorted(set(map(str, names)))
