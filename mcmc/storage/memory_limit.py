"""How many draws fit in memory."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mcmc.storage.draw_store import DrawStore

MAX_MEMORY_FRACTION = 0.8
"""Of the free memory, which the draws may take."""
_MIN_CHECKED_BYTES = 2**26
FILESYSTEM_ROOT = Path("/")


class _CgroupLayout(NamedTuple):
    mount_point: str
    limit_file: str
    usage_file: str
    cache_keys: tuple[str, ...]
    """The entries of memory.stat for the page cache, which counts as usage but which the kernel can reclaim."""


_CGROUP_V1 = _CgroupLayout(
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_CGROUP_V2 = _CgroupLayout("sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file"))


def _find_cgroups() -> Iterator[tuple[Path, _CgroupLayout]]:
    """The directories in which this process's memory cgroup and its ancestors may be mounted."""
    try:
        lines = (FILESYSTEM_ROOT / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        layout = _CGROUP_V1 if controllers else _CGROUP_V2
        names = PurePosixPath(path).parts[1:]
        # A container may mount an ancestor as the root of the hierarchy, which removes a prefix from the path.
        mount_point = FILESYSTEM_ROOT / layout.mount_point
        start = next(index for index in range(len(names) + 1) if _is_mounted(mount_point, names[index:]))
        for stop in range(start, len(names) + 1):
            yield mount_point.joinpath(*names[start:stop]), layout


def _is_mounted(mount_point: Path, names: tuple[str, ...]) -> bool:
    return not names or mount_point.joinpath(*names).is_dir()


def _read_cgroup_free_bytes(directory: Path, layout: _CgroupLayout) -> int:
    """Raises OSError or ValueError if the cgroup has no limit."""
    free = int((directory / layout.limit_file).read_text()) - int((directory / layout.usage_file).read_text())
    with suppress(OSError):
        statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
        free += sum(int(statistics.get(key, 0)) for key in layout.cache_keys)
    return free


def get_free_bytes() -> int:
    import psutil

    free = psutil.virtual_memory().available
    for directory, layout in _find_cgroups():
        with suppress(OSError, ValueError):
            free = min(free, _read_cgroup_free_bytes(directory, layout))
    return free


def estimate_draw_capacity(store: DrawStore) -> int:
    """The total, including the draws that `store` has."""
    return store.length + max(0, int(MAX_MEMORY_FRACTION * get_free_bytes()) // store.bytes_per_draw)


def check_capacity(store: DrawStore, draws: int) -> None:
    size = draws * store.bytes_per_draw
    if size > _MIN_CHECKED_BYTES and draws > (capacity := estimate_draw_capacity(store)):
        raise MemoryError(
            f"{draws:,} draws on {store.chain_count:,} chains need {size / 2**30:,.1f} GiB, and there is room for "
            f"{capacity:,} draws ({capacity * store.bytes_per_draw / 2**30:,.1f} GiB). Take fewer and use thin= to "
            "run as long, or keep only some parameters with var_names="
        )
