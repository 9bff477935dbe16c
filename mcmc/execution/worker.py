"""What runs on an executor's workers: a range of chains for one segment at a time, on a model that was sent once."""

import gc
import math
import os
import pickle
import socket
import threading
import time
import traceback
from contextlib import nullcontext, suppress
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

import cloudpickle
import numpy as np

from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.rejections import RejectionLog
from mcmc.execution.density_errors import Bulk, FaultPolicy
from mcmc.execution.setup import Setup
from mcmc.storage.sampler_state import check_density
from samplers.kernel.deadline import limit_time
from samplers.kernel.draw_buffer import DrawBuffer
from samplers.kernel.table import Kernel
from samplers.proposals.base import BaseProposal, Move
from samplers.proposals.kernel_builder import KernelBuilder, Tuning
from samplers.runtime.engine import Engine
from samplers.runtime.segment import Segment

MAX_RECEIVED_MODELS = 4
"""A worker drops its oldest models beyond this many, in case a run died before it could release its own."""

local_workers: WeakValueDictionary[str, Worker] = WeakValueDictionary()
"""For the runs of this process, by token. An executor's threads find them here, and nothing is pickled."""
_received_models: dict[str, bytes | Worker] = {}
_lock = threading.RLock()
"""Received models may share a function, so across all of them only one thread at a time calls the user's Python."""


class Task(NamedTuple):
    """A segment for a range of chains. The addresses in its ladder are not used."""

    proposal: BaseProposal | None
    """None for the run's own."""
    ladder: list[Tuning]
    is_coupled: bool
    bulk: Bulk | None
    columns: np.ndarray
    gain: float
    thin: int
    column_count: int
    statistic_count: int
    """These two are the draw buffer's."""
    start: int
    stop: int


class TaskResult(NamedTuple):
    columns: np.ndarray
    buffer: DrawBuffer
    seconds: float
    rejection_count: int
    rejected_points: list[np.ndarray]
    """A sample of them, which the run's own process inspects."""


class TaskFailure(NamedTuple):
    """An exception, in a form that any executor can send."""

    pickled: bytes
    text: str

    @classmethod
    def from_exception(cls, error: BaseException) -> Self:
        pickled = b""
        with suppress(Exception):
            pickled = cloudpickle.dumps(error)
        return cls(pickled, "".join(traceback.format_exception(error)).rstrip())

    def to_exception(self) -> BaseException:
        try:
            error = pickle.loads(self.pickled)
        except Exception:
            return RuntimeError(f"a worker raised an exception that cannot be sent back:\n{self.text}")
        error.add_note(f"On the worker:\n{self.text}")
        return error


class Worker:
    """`lock` is held during every call to the user's Python."""

    def __init__(self, setup: Setup, lock: threading.RLock, has_user_proposal: bool = False) -> None:
        self.setup = setup
        self.lock = lock
        self._engine = Engine(setup.target, cores=1, has_user_proposal=has_user_proposal)
        self._failure: BaseException | None = None
        self._builders: dict[str, tuple[KernelBuilder, Tuning]] = {}

    def cancel(self) -> None:
        self._engine.cancel()

    def serialize_model(self) -> bytes:
        """The payload from which another process builds the same worker."""
        density, backend, with_gradient, builder, start_logp, _ = self.setup
        try:
            return cloudpickle.dumps(
                (density.model, backend, with_gradient, builder.proposal, builder.space.starts, start_logp)
            )
        except Exception as error:
            raise TypeError(
                f"the model cannot be sent to other processes: {error}. Create files, locks and the like inside its "
                "function"
            ) from error

    @classmethod
    def from_payload(cls, payload: bytes) -> Self:
        model, backend, with_gradient, proposal, starts, start_logp = pickle.loads(payload)
        setup = Setup.rebuild(ReferenceDensity(model), backend, with_gradient, proposal, starts, start_logp)
        try:
            check_density(setup.density, starts[:1], start_logp[:1], setup.target)
        except ValueError as error:
            raise ValueError(f"{error}. A worker imports modules again, and misses changes made to them") from None
        worker = cls(setup, _lock)
        # A task of no iterations loads the compiled code before anyone waits for it.
        columns = np.zeros((1, 1, 1), setup.builder.chain_dtype).view(float)
        _, tuning = worker._get_builder(None)
        worker.run_task(Task(None, [tuning], False, None, columns, 0.0, 1, 1, 1, start=0, stop=0))
        return worker

    def _get_builder(self, proposal: BaseProposal | None) -> tuple[KernelBuilder, Tuning]:
        """With a tuning that has this process's addresses."""
        key = repr(proposal)
        if key not in self._builders:
            space = self.setup.builder.space
            builder = self.setup.builder if proposal is None else KernelBuilder(proposal, space)
            chains = np.zeros(len(space.starts), builder.chain_dtype)
            chains["x"] = space.starts
            self._builders[key] = builder, builder.initialize_tuning(chains)
        return self._builders[key]

    def _link_kernel(self, task: Task) -> Kernel:
        builder, local_tuning = self._get_builder(task.proposal)

        def link_move(move: Move, local_move: Move) -> Move:
            return local_move._replace(settings=move.settings, target_acceptance=move.target_acceptance)

        ladder = [
            tuning._replace(moves=list(map(link_move, tuning.moves, local_tuning.moves, strict=True)))
            for tuning in task.ladder
        ]
        return builder.build_kernel(ladder, task.is_coupled)

    def run_task(self, task: Task) -> TaskResult:
        with self.lock:
            kernel = self._link_kernel(task)
        density = self.setup.density
        rejections = RejectionLog()
        faults = FaultPolicy(density, self.setup.target, rejections, task.bulk)
        buffer = DrawBuffer.allocate(len(task.columns), task.stop // task.thin, task.column_count, task.statistic_count)
        segment = Segment(kernel, task.columns.copy(), task.gain, task.thin, buffer, task.start, task.stop, faults)
        with (
            nullcontext() if kernel.threadsafe else self.lock,
            density.defer_exceptions(),
            self._engine.interrupts.install(),
        ):
            iteration, seconds = self._engine.run_segment(segment)
            if iteration < task.stop:
                self._engine.interrupts.raise_if_interrupted()
                self._raise_failure(faults)
        return TaskResult(segment.columns, buffer, seconds, rejections.count, list(rejections.pending_points))

    def _raise_failure(self, faults: FaultPolicy) -> None:
        """Threads share the target, so several tasks may fail with the one exception that it holds."""
        target = self.setup.target
        with self.lock, faults.translate_faults():
            self._failure = target.failure or self._failure
            target.failure = self._failure
            target.raise_failure()


def _get_process_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def receive_model(token: str, payload: bytes) -> None:
    _received_models.setdefault(token, payload)
    for old_token in list(_received_models)[:-MAX_RECEIVED_MODELS]:
        _received_models.pop(old_token, None)


def _get_received_worker(token: str, payload: bytes | None) -> Worker | None:
    with _lock:
        if payload is not None:
            receive_model(token, payload)
        received = _received_models.get(token)
        if isinstance(received, bytes):
            received = _received_models[token] = Worker.from_payload(received)
        return received


@limit_time(math.inf)  # a forked worker inherits the deadline of the run that started it
def run_task(
    token: str, task: bytes | None, payload: bytes | None = None
) -> tuple[str, TaskResult | TaskFailure | None]:
    """Run the pickled `task` or, if it is None, only prepare the model.

    Returns the name of this process if it holds a received model, and the outcome, which is None if it needs `payload`.
    """
    name = "" if token in local_workers else _get_process_name()
    try:
        worker = local_workers.get(token) or _get_received_worker(token, payload)
        if worker is None:
            return "", None
        return name, None if task is None else worker.run_task(pickle.loads(task))
    except BaseException as error:
        return name, TaskFailure.from_exception(error)


def release_model(token: str, pause_seconds: float = 0.0) -> str:
    """The pause leaves the next such task to another worker, since an executor cannot address one."""
    if _received_models.pop(token, None):
        gc.collect()  # a callback and its target refer to each other
    time.sleep(pause_seconds)
    return _get_process_name()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
