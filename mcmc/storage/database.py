"""The SQLite file of a checkpoint, and its lock. Nothing here modifies a file that this package did not create."""

import itertools
import os
import sqlite3
import struct
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path, PurePath
from urllib.parse import quote

type PartKey = tuple[str, int, int]
"""The columns `name`, `number` and `first`. A part that exceeds one row continues under "name:1", "name:2", ..."""

_COLUMNS = ["name", "number", "first", "content"]
_JOURNAL_HEADER = struct.Struct(">8s16xI")
"""The magic number and the page size, in the header of a rollback journal."""
_JOURNAL_MAGICS = (bytes.fromhex("d9d505f920a163d7"), bytes(8))
"""The magic number is zero until the journal has been synced."""
_PAGE_SIZES = [2**exponent for exponent in range(9, 17)]


def build_uri(path: PurePath, query: str) -> str:
    """Unlike `as_uri`, it leaves the server of a UNC path in the path component, since SQLite rejects an authority."""
    text = path.as_posix()
    absolute = text if text.startswith("/") else f"/{text}"
    return f"file://{quote(os.fsencode(absolute), safe='/:')}?{query}"


def _add_suffix(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _is_rollback_journal(journal_path: Path, database_path: Path) -> bool:
    try:
        with journal_path.open("rb") as file:
            header = file.read(_JOURNAL_HEADER.size)
    except FileNotFoundError:  # absent, or deleted by a commit just now
        return True
    if len(header) < _JOURNAL_HEADER.size:  # a writer has only just created it
        return not header and has_content(database_path)
    magic, page_size = _JOURNAL_HEADER.unpack(header)
    return magic in _JOURNAL_MAGICS and page_size in _PAGE_SIZES


def check_siblings(path: Path) -> None:
    """Raise FileExistsError if SQLite would take an unrelated file for a journal of `path`, and so delete it."""
    journal_path = _add_suffix(path, "-journal")
    wal_path = _add_suffix(path, "-wal")
    if wal_path.exists():
        raise FileExistsError(f"SQLite would overwrite or delete {wal_path}; move that file or choose another path")
    if not _is_rollback_journal(journal_path, path):
        raise FileExistsError(f"SQLite would overwrite or delete {journal_path}; move that file or choose another path")


def connect(path: Path, timeout: float) -> sqlite3.Connection:
    check_siblings(path)
    return sqlite3.connect(build_uri(path, "mode=rw"), uri=True, timeout=timeout, isolation_level=None)


def has_parts_table(path: Path) -> bool:
    """Whether `path` is a checkpoint. It takes no lock and ignores journals, so any file is safe to inspect."""
    # Closing a file drops all of this process's locks on it, so only SQLite may open one that a run could be using.
    try:
        with closing(sqlite3.connect(build_uri(path, "immutable=1&mode=ro"), uri=True)) as database:
            database.execute("PRAGMA writable_schema = ON")  # tolerate the header of a transaction in progress
            return [name for (name,) in database.execute("SELECT name FROM pragma_table_info('parts')")] == _COLUMNS
    except sqlite3.DatabaseError:
        return False


@contextmanager
def create_atomically(path: Path) -> Iterator[Path]:
    """Yield a new database with an empty table, which replaces `path` if the block succeeds."""
    temporary_path = path.with_name(f"mcmc-{uuid.uuid4().hex}.tmp")
    temporary_path.touch(exist_ok=False)
    try:
        with closing(connect(temporary_path, 0)) as database:
            database.executescript(
                "PRAGMA page_size = 16384; PRAGMA synchronous = OFF;"
                f"CREATE TABLE parts ({', '.join(_COLUMNS)}, PRIMARY KEY (name, number, first))"
            )
        yield temporary_path
        check_siblings(path)
        _add_suffix(path, "-journal").unlink(missing_ok=True)  # SQLite would roll it back into the new file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
        _add_suffix(temporary_path, "-journal").unlink(missing_ok=True)


def _iterate_row_keys(key: PartKey) -> Iterator[PartKey]:
    name, number, first = key
    yield key
    for index in itertools.count(1):
        yield f"{name}:{index}", number, first


def write_part(database: sqlite3.Connection, key: PartKey, content: bytes) -> None:
    row_bytes = database.getlimit(sqlite3.SQLITE_LIMIT_LENGTH) // 2  # the limit covers the other columns too
    row_keys = _iterate_row_keys(key)
    for start in range(0, len(content), row_bytes):
        row = (*next(row_keys), memoryview(content)[start : start + row_bytes])
        database.execute("INSERT OR REPLACE INTO parts VALUES (?, ?, ?, ?)", row)
    for stale_key in row_keys:
        if not database.execute("DELETE FROM parts WHERE (name, number, first) = (?, ?, ?)", stale_key).rowcount:
            break


def delete_parts(database: sqlite3.Connection, first_key: PartKey) -> None:
    """Delete the parts that have the name in `first_key`, from its `number` and `first` on."""
    query = "DELETE FROM parts WHERE (name = :name OR name GLOB :name || ':*') AND (number, first) >= (:number, :first)"
    database.execute(query, dict(zip(_COLUMNS, first_key, strict=False)))


def read_part(database: sqlite3.Connection, key: PartKey) -> bytes:
    """Empty if there is no such part."""
    query = "SELECT content FROM parts WHERE (name, number, first) = (?, ?, ?)"
    results = (database.execute(query, row_key).fetchall() for row_key in _iterate_row_keys(key))
    return b"".join(rows[0][0] for rows in itertools.takewhile(bool, results))


def list_parts(database: sqlite3.Connection) -> list[PartKey]:
    query = "SELECT name, number, first FROM parts WHERE name NOT LIKE '%:%' ORDER BY name, number, first"
    return database.execute(query).fetchall()


def _get_identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.lstat()
        return status.st_ino, status.st_mtime_ns
    return None


@contextmanager
def lock_exclusively(path: Path) -> Iterator[None]:
    """Hold the right to write `path`. The lock file stays empty, and only the process that created it deletes it."""
    lock_path = _add_suffix(path, "-lock")
    busy_error = RuntimeError(f"another run is saving to {path} now")
    is_creator = False
    with ExitStack() as stack:
        identity = _get_identity(lock_path)
        try:
            if identity is None:
                check_siblings(lock_path)
                with suppress(FileExistsError):
                    lock_path.touch(exist_ok=False)
                    is_creator = True
                identity = _get_identity(lock_path)
            if has_content(lock_path):
                raise FileExistsError(f"{lock_path} is not a lock file; move that file or choose another path")
            # SQLite's lock ends with its process however that dies, and forked workers do not inherit it.
            lock = stack.enter_context(closing(connect(lock_path, 0)))
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except (sqlite3.Error, OSError) as error:
            is_busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            if is_busy or _get_identity(lock_path) != identity:
                raise busy_error from None
            raise ValueError(f"a checkpoint cannot be written in the directory {path.parent}: {error}") from None
        if _get_identity(lock_path) != identity:  # the previous holder deleted the file that is now locked
            raise busy_error
        try:
            yield
        finally:
            if os.name == "nt":  # Windows deletes only a file that no process has open, which rules out the race
                lock.close()
            if is_creator and _get_identity(lock_path) == identity:
                with suppress(OSError):
                    lock_path.unlink()
