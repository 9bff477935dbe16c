"""A progress bar for long runs, shown by default only in interactive sessions."""

import sys

from tqdm.std import TqdmDefaultWriteLock, tqdm

DELAY_SECONDS = 1.0
"""Work that finishes sooner shows no bar."""


class _ThreadLockedBar(tqdm):
    # Creating tqdm's default multiprocessing lock starts a resource tracker process, and fixes the start method.
    _lock = TqdmDefaultWriteLock.th_lock


def make_progress_bar(description: str, total: int | None, show: bool | None, initial: int = 0) -> tqdm:
    """Return a bar that appears after `DELAY_SECONDS`. If `show` is None, it appears only in a terminal or notebook."""
    if show is None and "ipykernel" in sys.modules:
        show = True
    disable = None if show is None else not show
    return _ThreadLockedBar(desc=description, total=total, initial=initial, delay=DELAY_SECONDS, disable=disable)
