"""Checkpoints: recovery from failures, and protection of other files."""

import os
import sqlite3
import sys
import threading
import zipfile
from contextlib import closing
from io import BytesIO
from pathlib import PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest

import mcmc
from mcmc.storage import checkpoint, database
from tests.support.long_runs import (
    INTEGER_MODEL,
    MODEL,
    Y,
    assert_same_result,
    compute_location_scale_logp,
    ignore_convergence_warnings,
    interrupt_after,
    make_model,
    run_script,
)

pytestmark = ignore_convergence_warnings
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it forks")
OPTIONS = {"draws": 30, "thin": 2, "tune": 21, "seed": 1}


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A checkpoint path, with the save interval patched so that every segment is saved."""
    monkeypatch.setattr(checkpoint, "SAVE_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "MAX_TIME_FRACTION", np.inf)
    return tmp_path / "a run?.sqlite"


@pytest.fixture(scope="module")
def expected_result():
    with pytest.warns(mcmc.ConvergenceWarning):
        return mcmc.sample(MODEL, **OPTIONS)


def test_a_checkpoint_holds_the_result_and_leaves_no_other_file(path, expected_result):
    assert_same_result(mcmc.sample(MODEL, checkpoint=str(path), **OPTIONS), expected_result)
    loaded = mcmc.read_checkpoint(path)
    assert_same_result(loaded, expected_result)
    assert list(path.parent.iterdir()) == [path]
    assert np.isfinite(mcmc.convergence(loaded, MODEL, seed=1).meeting_times).all()
    longer = mcmc.sample(MODEL, resume=path, draws=45)
    assert_same_result(longer, mcmc.sample(MODEL, **OPTIONS | {"draws": 45}))
    assert_same_result(mcmc.read_checkpoint(path), longer)


def test_large_save_does_not_delay_the_next(tmp_path, monkeypatch):
    with pytest.warns(mcmc.ConvergenceWarning):
        mcmc.sample(MODEL, checkpoint=tmp_path / "first", **OPTIONS)
    with checkpoint.open_checkpoint(tmp_path / "first") as saved:
        run = saved.load_draws()
    durations = []
    write_parts = checkpoint._write_parts

    def write_and_record_duration(path, save, timeout):
        write_parts(path, save, timeout)
        durations.append(0.001 if save.is_new_file else 0.5)

    monkeypatch.setattr(checkpoint, "_write_parts", write_and_record_duration)
    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(monotonic=lambda: sum(durations)))
    with checkpoint.Checkpoint(tmp_path / "second") as file:
        file.save_first(run)
        file.save(run)
        durations.append(1.1 * checkpoint.SAVE_SECONDS)
        assert file.is_due


def test_resume_true_starts_and_resumes(path, expected_result):
    stop_reasons = []
    while not stop_reasons or stop_reasons[-1] == "interrupt":
        with interrupt_after(2):
            result = mcmc.sample(MODEL, checkpoint=path, resume=True, **OPTIONS)
        stop_reasons.append(result.attrs["stopped_by"])
        assert_same_result(mcmc.read_checkpoint(path), result)
    assert len(stop_reasons) > 4
    assert_same_result(result, expected_result)


@pytest.mark.parametrize("saved_segments, result_segments", [(1, 2), (2, 1), (2, 7), (7, 2), (6, 8), (8, 6)])
def test_a_result_and_its_checkpoint_resume_from_the_later(saved_segments, result_segments, path, expected_result):
    with interrupt_after(saved_segments):
        mcmc.sample(MODEL, checkpoint=path, **OPTIONS)
    with interrupt_after(result_segments):
        partial = mcmc.sample(MODEL, **OPTIONS)
    with interrupt_after(max(saved_segments, result_segments)):
        later = mcmc.sample(MODEL, **OPTIONS)
    with interrupt_after(0):
        assert_same_result(mcmc.sample(MODEL, resume=partial, checkpoint=path), later)
    assert_same_result(mcmc.sample(MODEL, resume=path), expected_result)


def test_another_file_is_never_overwritten(path, expected_result):
    mcmc.sample(MODEL, checkpoint=path, **OPTIONS | {"seed": 2})
    original_bytes = path.read_bytes()
    for model, options, message in [
        (MODEL, OPTIONS, "already exists. Add resume=True"),
        (MODEL, {"resume": True, "seed": 1}, "seed=2"),
        (MODEL, {"resume": expected_result}, "holds another run"),
        (make_model(y=Y + 1), {"resume": True}, "not the data"),
        (INTEGER_MODEL, {"resume": True}, "not the model"),
    ]:
        with pytest.raises(ValueError, match=message):
            mcmc.sample(model, checkpoint=path, **options)
        assert path.read_bytes() == original_bytes
    for content in (b"my thesis", original_bytes[: len(original_bytes) // 2]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cannot be read as a checkpoint"):
            mcmc.sample(MODEL, checkpoint=path, resume=True)
        assert path.read_bytes() == content


def test_invalid_path_is_rejected_before_any_work(tmp_path):
    model = make_model(lambda mu, sigma, y: 1 / 0)
    for invalid_path, error_type, message in [
        (tmp_path / "missing" / "run", ValueError, "cannot be written in the directory"),
        (tmp_path, ValueError, "is a directory"),
        (True, TypeError, "must be the path of a file"),
    ]:
        with pytest.raises(error_type, match=message):
            mcmc.sample(model, checkpoint=invalid_path)
    with pytest.raises(ValueError, match="no checkpoint at"):
        mcmc.read_checkpoint(tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_live_run_can_be_read_but_not_shared(path):
    options = OPTIONS | {"route": "python", "chains": 2}
    snapshots = []
    call_counter = iter(range(1, 10**6))

    def log_density(mu, sigma, y):
        if next(call_counter) % 40 == 0:
            snapshots.append(mcmc.read_checkpoint(path))
            with pytest.raises(RuntimeError, match="another run is saving"):
                mcmc.sample(MODEL, resume=path)
        return compute_location_scale_logp(mu, sigma, y)

    with interrupt_after(10**6):
        result = mcmc.sample(make_model(log_density), checkpoint=path, **options)
    assert_same_result(result, mcmc.sample(MODEL, **options))
    draw_counts = [snapshot.posterior.sizes["draw"] for snapshot in snapshots]
    assert draw_counts[0] == 0 < draw_counts[1] < draw_counts[-1]
    for snapshot in snapshots:
        assert snapshot.attrs["stopped_by"] == "running" and "incomplete" in snapshot.attrs["verdict"]
        assert_same_result(mcmc.sample(MODEL, resume=snapshot), result)


def test_slow_reader_only_delays_a_save(path, expected_result, caplog):
    with interrupt_after(8):
        mcmc.sample(MODEL, checkpoint=path, **OPTIONS)
    save_first = checkpoint.Checkpoint.save_first
    reader = sqlite3.connect(path, check_same_thread=False)

    def save_and_start_reading(self, run):
        save_first(self, run)
        reader.executescript("BEGIN; SELECT * FROM parts")
        threading.Timer(0.3, reader.close).start()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoint.Checkpoint, "save_first", save_and_start_reading)
        assert_same_result(mcmc.sample(MODEL, resume=path), expected_result)
    assert_same_result(mcmc.read_checkpoint(path), expected_result)
    assert not caplog.text


@pytest.mark.parametrize("options", [{"tune": 0, "draws": 300}, {"tune": 600, "draws": 1}], ids=["sampling", "warm-up"])
def test_a_save_writes_only_what_is_new(options, path, monkeypatch):
    keys = []
    sizes = []
    write_part = checkpoint.write_part

    def record_part(database, key, content):
        keys.append(key)
        if key[:2] in [("draws", 0), ("warmup_state", 1)]:
            sizes.append(len(content))
        write_part(database, key, content)

    monkeypatch.setattr(checkpoint, "write_part", record_part)
    with interrupt_after(10**6, iterations=10):
        mcmc.sample(MODEL, checkpoint=path, seed=1, **options)
    assert len(sizes) >= 30 and max(sizes) < 1.5 * np.median(sizes)
    assert keys.count(("warmup_state", 0, 0)) < len(sizes) / 3


def test_large_saves_are_written_on_a_background_thread(path, monkeypatch):
    thread_ids = set()
    write_parts = checkpoint._write_parts
    monkeypatch.setattr(
        checkpoint, "_write_parts", lambda *arguments: thread_ids.add(threading.get_ident()) or write_parts(*arguments)
    )
    with interrupt_after(10**6, iterations=1000):
        result = mcmc.sample(MODEL, checkpoint=path, draws=9000, seed=1)
    assert len(thread_ids) == 2
    assert_same_result(mcmc.read_checkpoint(path), result)


def test_every_part_is_an_npz_file_without_objects(path):
    with interrupt_after(2):
        mcmc.sample(MODEL, checkpoint=path, **OPTIONS)
    with closing(sqlite3.connect(path)) as connection:
        parts = [content for (content,) in connection.execute("SELECT content FROM parts")]
    assert len(parts) > 3 and all(zipfile.is_zipfile(BytesIO(content)) for content in parts)
    assert not any(array.dtype.hasobject for content in parts for array in np.load(BytesIO(content)).values())


def read_directory(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


@pytest.mark.parametrize("content", [b"notes", b"\0" * 100, b""], ids=["text", "zeros", "empty"])
@pytest.mark.parametrize("suffix", ["-new", "-new-journal", "-lock", "-lock-journal", "-journal", "-wal", "-shm"])
def test_sibling_of_a_new_checkpoint_is_preserved(suffix, content, path):
    sibling = path.with_name(path.name + suffix)
    sibling.write_bytes(content)
    if suffix in ("-lock-journal", "-journal", "-wal") or (suffix == "-lock" and content):
        with pytest.raises(ValueError, match=f"{suffix}.*move that file"):
            mcmc.sample(make_model(lambda mu, sigma, y: 1 / 0), checkpoint=path)
    else:
        mcmc.sample(MODEL, checkpoint=path, tune=0, draws=2)
        path.unlink()
    assert read_directory(path.parent) == {sibling.name: content}


@pytest.mark.parametrize("suffix", ["-journal", "-wal"])
def test_sibling_of_an_existing_file_is_preserved(suffix, path, expected_result):
    netcdf_path = path.with_name("result.nc")
    mcmc.sample(MODEL, checkpoint=path, **OPTIONS).to_netcdf(netcdf_path)
    for file in (path, netcdf_path):
        file.with_name(file.name + suffix).write_bytes(b"notes")
    expected = read_directory(path.parent)
    for action in (lambda: mcmc.read_checkpoint(path), lambda: mcmc.sample(MODEL, resume=path)):
        with pytest.raises(ValueError, match="move that file"):
            action()
    assert_same_result(mcmc.sample(MODEL, resume=netcdf_path), expected_result)
    assert read_directory(path.parent) == expected


@pytest.mark.parametrize("journal_mode", ["DELETE", "PERSIST", "WAL"])
def test_unrelated_database_is_preserved(journal_mode, path, expected_result):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA journal_mode = {journal_mode}; CREATE TABLE parts (name, price)")
        expected = read_directory(path.parent)
        for options in (
            {"checkpoint": path},
            {"resume": path},
            *({"checkpoint": path, "resume": resume} for resume in (True, expected_result)),
        ):
            with pytest.raises(ValueError, match=r"already exists|a checkpoint"):
                mcmc.sample(MODEL, **options)
        assert read_directory(path.parent) == expected


@pytest.mark.parametrize("is_started", [False, True])
def test_file_that_appears_at_the_path_is_preserved(is_started, path, caplog):
    other_path = path.with_name("other")
    mcmc.sample(MODEL, checkpoint=other_path, **OPTIONS)
    with checkpoint.open_checkpoint(other_path) as saved:
        run = saved.load_draws()
    run.target_draw_count += 1
    with checkpoint.Checkpoint(path) as file:
        if is_started:
            file.save_first(run)
        path.write_bytes(other_path.read_bytes())
        file.save(run, is_last=True)
    assert "another file is now at that path" in caplog.text
    assert path.read_bytes() == other_path.read_bytes()


@linux_only
def test_pipe_is_rejected(path):
    os.mkfifo(path)
    with pytest.raises(ValueError, match="regular file"):
        mcmc.sample(MODEL, checkpoint=path)


@linux_only
def test_lock_on_a_deleted_lock_file_is_not_accepted(path, monkeypatch):
    holder = database.lock_exclusively(path)
    holder.__enter__()
    connect = database.connect

    def connect_then_release(*arguments):
        connection = connect(*arguments)
        holder.__exit__(None, None, None)
        return connection

    monkeypatch.setattr(database, "connect", connect_then_release)
    with pytest.raises(RuntimeError, match="another run is saving"), database.lock_exclusively(path):
        pass


@linux_only
def test_sqlite_accepts_the_uri_of_a_unc_path(path):
    assert database.build_uri(PureWindowsPath(r"C:\a b\run"), "mode=rw") == "file:///C:/a%20b/run?mode=rw"
    uri = database.build_uri(PureWindowsPath(f"/{path}"), "mode=rwc")  # Linux reads //tmp/x as /tmp/x
    assert uri.startswith("file:////")
    sqlite3.connect(uri, uri=True).close()
    assert path.exists()


def test_parts_over_the_blob_limit_are_split(path, expected_result, monkeypatch, caplog):
    def connect_with_low_limit(*arguments):
        connection = database.connect(*arguments)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 1000)
        return connection

    monkeypatch.setattr(checkpoint, "connect", connect_with_low_limit)
    for segment_count in (2, 5, 100):
        with interrupt_after(segment_count):
            result = mcmc.sample(MODEL, checkpoint=path, resume=True, **OPTIONS)
        assert_same_result(mcmc.read_checkpoint(path), result)
    assert_same_result(result, expected_result)
    assert not caplog.text
    with closing(connect_with_low_limit(path, 0)) as connection:
        assert not connection.execute("SELECT name FROM parts WHERE name GLOB 'warmup_state*'").fetchall()
        for content in (b"long" * 1000, b"short" * 100):
            database.write_part(connection, ("labels", 0, 0), content)
            assert database.read_part(connection, ("labels", 0, 0)) == content


PREAMBLE = """
    import logging, os, random, resource, select, signal, time
    from pathlib import Path
    import numpy as np, pytest
    import mcmc
    from tests.support.long_runs import MODEL, assert_same_result, interrupt_after

    mcmc.storage.checkpoint.SAVE_SECONDS = 0
    mcmc.storage.checkpoint.MAX_TIME_FRACTION = np.inf
    options = {"draws": 30, "thin": 2, "tune": 60, "seed": 1}
    expected_result = mcmc.sample(MODEL, **options)

    def run_with_checkpoint(path):
        with interrupt_after(10**9, iterations=9):
            return mcmc.sample(MODEL, checkpoint=path, resume=True, **options)
"""


@linux_only
def test_lock_excludes_other_processes_and_random_kills_lose_no_draws(tmp_path):
    source = """
    def start_child(path):
        child = os.fork()
        if not child:
            mcmc.storage.checkpoint.BACKGROUND_BYTES = random.choice([0, np.inf]), np.inf
            run_with_checkpoint(path)
            os._exit(0)
        while not path.exists():
            time.sleep(0.001)
        return child, time.perf_counter()

    options["draws"] = 10**5
    child, _ = start_child(Path("live"))
    try:
        mcmc.read_checkpoint("live")
        with pytest.raises(RuntimeError, match="another run is saving"):
            run_with_checkpoint("live")
    finally:
        os.kill(child, signal.SIGKILL)
    options["draws"] = 30
    child, start_time = start_child(Path("timed"))
    os.waitpid(child, 0)
    run_seconds = time.perf_counter() - start_time
    draw_counts = []
    random.seed(0)
    for attempt in range(500):
        path = Path(f"run{attempt}")
        child, _ = start_child(path)
        time.sleep(random.uniform(0, run_seconds))
        os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
        if not status:
            run_seconds *= 0.9
            continue
        assert status == signal.SIGKILL
        draw_counts.append(mcmc.read_checkpoint(path).posterior.sizes["draw"])
        assert_same_result(mcmc.sample(MODEL, resume=path), expected_result)
        # The phase that a kill interrupts depends on the load, so continue until both phases are covered.
        if len(draw_counts) >= 50 and 0 in draw_counts and any(0 < count < 30 for count in draw_counts):
            break
    print(*draw_counts)
    """
    draws = list(map(int, run_script(PREAMBLE + source, tmp_path).split()))
    assert len(draws) >= 50 and min(draws) == 0 and any(0 < count < 30 for count in draws)


@linux_only
def test_full_disk_loses_no_draws(tmp_path):
    source = """
    messages = []
    logging.getLogger("mcmc").addFilter(lambda record: messages.append(record.getMessage()))
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    options["draws"] = 300
    expected_result = mcmc.sample(MODEL, **options)
    hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    for limit in (1000, 80_000, 300_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard_limit))
        path = Path(f"run{limit}")
        try:
            assert_same_result(run_with_checkpoint(path), expected_result)
        except RuntimeError as error:
            assert "cannot be written" in str(error) and not list(Path().glob("run*"))
            print(-1)
            continue
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (hard_limit, hard_limit))
        assert "the result has draws that it lacks" in messages.pop() and "will try again" in messages.pop()
        print(mcmc.read_checkpoint(path).posterior.sizes["draw"])
        assert_same_result(mcmc.sample(MODEL, resume=path), expected_result)
    """
    draws = list(map(int, run_script(PREAMBLE + source, tmp_path).split()))
    assert draws[:2] == [-1, 0] and 0 < draws[2] < 300
