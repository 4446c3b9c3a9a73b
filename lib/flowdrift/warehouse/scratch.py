"""A folder for Spark's scratch files that only this account can read, and no kill leaves behind."""

import atexit
import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

_PREFIX = "flowdrift-scratch-"
_IN_USE = "in-use"


def new_scratch_folder() -> str:
    """It is locked for as long as this process lives. Those of dead processes are removed."""
    for mark in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_IN_USE}"):
        with suppress(OSError), mark.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(mark.parent)
    folder = tempfile.mkdtemp(prefix=_PREFIX)
    held, draft = tempfile.mkstemp(dir=folder)
    fcntl.flock(held, fcntl.LOCK_EX)
    Path(draft).rename(Path(folder, _IN_USE))
    atexit.register(_remove, folder, os.getpid())
    return folder


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
