"""Keeps what Numba compiles, wherever there is room for it."""

import logging
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba

Dispatcher = TypeVar("Dispatcher", bound=Any)

log = logging.getLogger(__name__)


def cached(function: Dispatcher) -> Dispatcher:
    """In place of `njit(cache=True)`, which raises where neither package nor home is writable."""
    try:
        function.enable_caching()
    except RuntimeError:
        if folder := _private_folder():
            numba.config.CACHE_DIR = str(folder)  # type: ignore[attr-defined]
            with suppress(RuntimeError):
                function.enable_caching()
    return function


@cache
def _private_folder() -> Path | None:
    """The cache is code that gets run, so no other user may be able to write there."""
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"flowdrift-numba-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return folder
    log.warning("No folder can hold compiled code, so each run compiles. Set NUMBA_CACHE_DIR.")
    return None
