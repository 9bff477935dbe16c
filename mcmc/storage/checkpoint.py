"""A run on disk, as an SQLite database. Each save is one transaction, which writes only what has changed.

The one table holds parts, each packed by `mcmc.storage.serialization`:

| name | number | first | content |
|---|---|---|---|
| run_state, labels, and the warm-up groups | 0 | 0 | a Dataset |
| draws | 0 | the index of the first draw | a chunk of stored draws |
| warmup_state | 0 | 0 | the last snapshot of warm-up |
| warmup_state | 1 | the index of the first draw | a chunk of the draws of the window in progress |
| warmup_state | 2 | 0 | that window's chains |
"""

import functools
import logging
import math
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from mcmc.storage.database import (
    PartKey,
    check_siblings,
    connect,
    create_atomically,
    delete_parts,
    has_content,
    has_parts_table,
    list_parts,
    lock_exclusively,
    read_part,
    write_part,
)
from mcmc.storage.integrity import report_damage
from mcmc.storage.run import WARMUP_GROUPS, Run, SavedRun
from mcmc.storage.schema.migrations import OBSOLETE_PARTS, attach_obsolete_parts
from mcmc.storage.schema.run_state import RUN_STATE, attach_parts
from mcmc.storage.schema.warmup import WARMUP_STATE, encode_snapshot, encode_window, encode_window_draws
from mcmc.storage.serialization import pack, pack_dataset, unpack, unpack_dataset
from samplers.kernel.validation import require
from samplers.warmup.context import PendingWindow
from samplers.warmup.state import Snapshot

SAVE_SECONDS = 1.0
"""The minimum interval between saves."""
MAX_TIME_FRACTION = 0.02
"""If even a small save is slow, or saves fail, they are spaced to take this fraction of the time."""
BACKGROUND_BYTES = 2**19, 2**26
"""New draws of a size in this range are written by another thread. Fewer are quick, and more are not copied."""
LOCK_TIMEOUT_SECONDS = 30.0
"""How long a reader, or the first or last save, waits for the database's lock."""
SHORT_TIMEOUT_SECONDS = 0.1
"""The same for other saves, which are retried anyway."""
_SNAPSHOT, _WINDOW_DRAWS, _WINDOW = range(3)

logger = logging.getLogger("mcmc")


def resolve_path(name: str, value: Any) -> Path:
    """The absolute path of a regular file, from the argument called `name`."""
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be the path of a file, got {type(value).__name__}")
    path = Path(value).expanduser().resolve()
    if path.is_dir():
        raise ValueError(f"{name} must be the path of a file, but {path} is a directory")
    if path.exists() and not path.is_file():
        raise ValueError(f"{name} must be the path of a regular file, but {path} is a device, a pipe or a socket")
    return path


@contextmanager
def open_checkpoint(path: Path) -> Iterator[SavedRun]:
    """The last complete save. Saved draws never change, so they are read without blocking the run."""
    if not path.exists():
        raise ValueError(f"there is no checkpoint at {path}")
    summary = f"{path} cannot be read as a checkpoint"
    with ExitStack() as stack:
        with report_damage(summary):
            require(has_parts_table(path), "it is another kind of file, or it is damaged")
            database = stack.enter_context(closing(connect(path, LOCK_TIMEOUT_SECONDS)))
            with database:
                database.execute("BEGIN")
                keys = list_parts(database)
                saved = _read_state(database, keys)

        def read_chunks() -> Iterator[list]:
            draw_count = 0
            with report_damage(summary):
                for key in (key for key in keys if key[0] == "draws"):
                    require(key == ("draws", 0, draw_count), f"the draws from {draw_count} are missing")
                    chunk = unpack(read_part(database, key))[1]
                    draw_count += len(chunk[0])
                    yield chunk

        yield saved._replace(chunks=read_chunks())


def _read_state(database: sqlite3.Connection, keys: list[PartKey]) -> SavedRun:
    read = functools.partial(read_part, database)
    groups = {
        key[0]: unpack_dataset(read(key)) for key in keys if key[0] not in ("draws", WARMUP_STATE, *OBSOLETE_PARTS)
    }
    state = attach_parts(groups.pop(RUN_STATE), WARMUP_STATE, [read(key) for key in keys if key[0] == WARMUP_STATE])
    saved = SavedRun.from_groups(attach_obsolete_parts(state, keys, read), groups.pop("labels"), groups)
    require(groups.keys() <= set(WARMUP_GROUPS), f"it has the unknown parts {groups.keys() - set(WARMUP_GROUPS)}")
    return saved


def read_checkpoint(path: str | os.PathLike) -> xr.DataTree:
    """The draws in a checkpoint, which may belong to a run that is still going. It needs no model.

    Parameters
    ----------
    path
        As it was given to `sample` as `checkpoint`.

    Returns
    -------
    xarray.DataTree
        What `sample` would have returned at the last save. If the run had not ended, `attrs["stopped_by"]` is
        "running"; and during warm-up there are no draws.
    """
    with open_checkpoint(resolve_path("path", path)) as saved:
        return saved.load_draws().to_datatree()


class _Contents(NamedTuple):
    """How much of a run a file has. The snapshot and the window are compared by identity."""

    snapshot: Snapshot | None = None
    window: PendingWindow | None = None
    window_draw_count: int = 0
    has_warmup_groups: bool = False
    draw_count: int = 0

    @classmethod
    def from_run(cls, run: Run) -> Self:
        state = run.warmup_state
        if state is None:
            return cls(has_warmup_groups=run.is_warmed_up, draw_count=run.store.length)
        return cls(state.snapshot, state.window, state.window.buffer.length if state.window else 0)


type _Part = tuple[PartKey, bytes | list[np.ndarray]]
"""Draws are packed last, by whichever thread writes them."""


class _Transaction(NamedTuple):
    is_new_file: bool
    first_stale_key: PartKey
    """The parts of the warm-up state from this one on are deleted."""
    state: bytes
    parts: Iterable[_Part]
    new_draw_count: int
    contents: _Contents
    """Those of the file after the transaction."""


class Checkpoint:
    """The exclusive right to save a run at `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._contents: _Contents | None = None
        self._saved_state: bytes | None = None
        """The file's `run_state` part, which distinguishes it from any file that has replaced it."""
        self._due_time = 0.0
        self._min_save_seconds = math.inf
        self._is_failing = False
        self._futures: list[Future] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(lock_exclusively(self.path))
            if not self.has_file:
                with report_damage(f"a checkpoint cannot be written at {self.path}"):
                    check_siblings(self.path)
            self._writer = stack.enter_context(ThreadPoolExecutor(1))
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit_stack.close()

    @property
    def has_file(self) -> bool:
        return has_content(self.path)

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_time

    def adopt_file(self, run: Run | None) -> None:
        """Allow saves to modify the existing file. `run` was just read from it, or is None to replace its contents."""
        self._saved_state = self._read_saved_state(LOCK_TIMEOUT_SECONDS)
        self._contents = None if run is None else _Contents.from_run(run)

    def _read_saved_state(self, timeout: float) -> bytes:
        if not has_parts_table(self.path):
            return b""
        with closing(connect(self.path, timeout)) as database:
            return read_part(database, (RUN_STATE, 0, 0))

    def save_first(self, run: Run) -> None:
        """Unlike `save`, it raises on failure: that is better than running unsaved for days."""
        start_time = time.monotonic()
        try:
            self._commit_transaction(self._prepare_transaction(run), LOCK_TIMEOUT_SECONDS)
        except (sqlite3.Error, OSError) as error:
            raise RuntimeError(f"the checkpoint {self.path} cannot be written: {error}") from error
        # Every later save may be large, and so say nothing about the cost of a small one.
        self._min_save_seconds = time.monotonic() - start_time
        self._due_time = time.monotonic() + SAVE_SECONDS

    def save(self, run: Run, is_last: bool = False) -> None:
        """A failure leaves the previous save intact and does not end the run: the next save includes its changes."""
        wait(self._futures)
        transaction = self._prepare_transaction(run)
        self._due_time = math.inf
        byte_count = transaction.new_draw_count * run.store.bytes_per_draw
        if not is_last and BACKGROUND_BYTES[0] <= byte_count <= BACKGROUND_BYTES[1]:
            transaction = transaction._replace(parts=list(transaction.parts))
            self._futures = [self._writer.submit(self._try_transaction, transaction, is_last)]
        else:
            self._try_transaction(transaction, is_last)

    def _prepare_transaction(self, run: Run) -> _Transaction:
        existing = self._contents if self.has_file else None
        old = existing or _Contents()
        new = _Contents.from_run(run)
        if new.snapshot is not old.snapshot:
            first_stale_key = (WARMUP_STATE, _SNAPSHOT, 0)
        else:
            first_stale_key = (WARMUP_STATE, _WINDOW_DRAWS, old.window_draw_count if new.window is old.window else 0)
        return _Transaction(
            is_new_file=existing is None,
            first_stale_key=first_stale_key,
            state=pack_dataset(run.serialize_state()),
            parts=_generate_new_parts(run, old, first_stale_key),
            new_draw_count=new.draw_count - old.draw_count,
            contents=new,
        )

    def _try_transaction(self, transaction: _Transaction, is_last: bool) -> None:
        start_time = time.monotonic()
        cost_seconds = 0.0
        try:
            self._commit_transaction(transaction, LOCK_TIMEOUT_SECONDS if is_last else SHORT_TIMEOUT_SECONDS)
            cost_seconds = self._min_save_seconds = min(self._min_save_seconds, time.monotonic() - start_time)
            self._is_failing = False
        except Exception as error:
            if is_last or getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
                if is_last or not self._is_failing:
                    effect = "the result has draws that it lacks" if is_last else "the run goes on, and will try again"
                    logger.warning("mcmc: the checkpoint %s was not saved (%s); %s", self.path, error, effect)
                self._is_failing = True
                cost_seconds = time.monotonic() - start_time
        self._due_time = time.monotonic() + max(SAVE_SECONDS, cost_seconds / MAX_TIME_FRACTION)

    def _commit_transaction(self, transaction: _Transaction, timeout: float) -> None:
        if self.has_file and self._read_saved_state(timeout) != self._saved_state:
            raise FileExistsError("another file is now at that path")
        with create_atomically(self.path) if transaction.is_new_file else nullcontext(self.path) as path:
            _write_parts(path, transaction, timeout)
        self._contents = transaction.contents
        self._saved_state = transaction.state


def _write_parts(path: Path, transaction: _Transaction, timeout: float) -> None:
    with closing(connect(path, timeout)) as database, database:
        database.executescript("PRAGMA secure_delete = OFF; BEGIN EXCLUSIVE")
        for name in OBSOLETE_PARTS:
            delete_parts(database, (name, 0, 0))
        delete_parts(database, transaction.first_stale_key)
        write_part(database, (RUN_STATE, 0, 0), transaction.state)
        for key, part in transaction.parts:
            write_part(database, key, part if isinstance(part, bytes) else pack(None, part))


def _generate_new_parts(run: Run, old: _Contents, first_stale_key: PartKey) -> Iterator[_Part]:
    yield ("labels", 0, 0), pack_dataset(xr.Dataset(coords=run.store.coords, attrs=run.attrs))
    if not old.has_warmup_groups:
        for name, dataset in run.warmup_groups.items():
            yield (name, 0, 0), pack_dataset(dataset)
    state = run.warmup_state
    _, stale_number, first_draw = first_stale_key
    if state and stale_number == _SNAPSHOT:
        yield (WARMUP_STATE, _SNAPSHOT, 0), encode_snapshot(state.snapshot)
    if state and state.window:
        yield (WARMUP_STATE, _WINDOW_DRAWS, first_draw), encode_window_draws(state.window, first_draw)
        yield (WARMUP_STATE, _WINDOW, 0), encode_window(state.window)
    for span in run.store.iter_spans(old.draw_count, run.store.length):
        yield ("draws", 0, span.start), [array.copy() for array in run.store.get_chunk(span)]
