"""Finds the files under paths, folders and URLs, and opens them."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import BinaryIO

import pyarrow.fs as pafs

from flowdrift.errors import InputError
from flowdrift.files.location import Location
from flowdrift.settings.capture import Source

# Names only tell a broken capture from a stray file. What a file holds decides all else.
_CAPTURE_NAME = re.compile(
    r"(?!\._).*\.(pcap|pcapng|cap|dmp|erf)\d*(\.(gz|zst|lz4|xz|bz2|zip|7z|tar))*"
    r"|.*\.(zip|7z|tgz|tar|tar\.\w+)",
    re.IGNORECASE | re.DOTALL,
)
_UNLISTED = -1

Entry = tuple[Location, int, int | None]  # with its size, and its time in nanoseconds


@dataclass(frozen=True)
class CaptureFile:
    location: Location
    sensor: str
    size: int
    modified: datetime | None
    must_be_capture: bool

    @property
    def path(self) -> str:
        """As text that a table can hold, which a name in another encoding is not."""
        return os.fsencode(str(self.location)).decode(errors="backslashreplace")

    def open(self) -> BinaryIO:
        if self.location.is_local:
            return Path(self.location.path).open("rb", buffering=0)
        filesystem, path = _remote(self.location)
        return filesystem.open_input_file(path)

    def has_grown(self) -> bool:
        return any(size != self.size for _, size, _ in _entries(self.location))


def to_time(microseconds: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)


def to_microseconds(time: datetime) -> int:
    return (time - to_time(0)) // timedelta(microseconds=1)


def require_sources(sources: Iterable[Source]) -> None:
    for source in sources:
        root = Location.parse(source.path)
        if not source.path or not (Path(root.path).exists() if root.is_local else root.exists()):
            raise InputError(f"There is no file or folder at {root}. Check the path.")


def list_files(sources: Iterable[Source], leave_out: Location | None = None) -> list[CaptureFile]:
    """Each file once, in natural order, so that a rotated series is read as it was written.

    A source or folder that cannot be listed comes as a file, and is refused when it is opened.
    """
    files: dict[tuple[str, Location], CaptureFile] = {}
    for source in sources:
        root = Location.parse(source.path)
        for location, size, modified_ns in _entries(root):
            if leave_out and str(location).startswith(f"{leave_out}/"):
                continue
            is_named_so = bool(_CAPTURE_NAME.fullmatch(location.path.rpartition("/")[2]))
            must_be_capture = location == root or is_named_so or size == _UNLISTED
            modified = None if modified_ns is None else to_time(modified_ns // 1000)
            file = CaptureFile(location, source.sensor, max(size, 0), modified, must_be_capture)
            files[source.sensor, location] = file
    return sorted(files.values(), key=_natural_order)


def no_captures_error(sources: Iterable[Source]) -> InputError:
    places = ", ".join(str(Location.parse(source.path)) for source in sources)
    return InputError(f"There is no pcap or pcapng file in {places}. Check the path.")


def _natural_order(file: CaptureFile) -> tuple[str, str, str]:
    return file.sensor, re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), file.path), file.path


@cache
def _connect(scheme: str, host: str) -> tuple[pafs.FileSystem, str]:
    return Location(scheme, f"{host}/").arrow


def _remote(location: Location) -> tuple[pafs.FileSystem, str]:
    """One connection serves all files of a host, and a file's name is never parsed as a URL."""
    host, _, rest = location.path.partition("/")
    filesystem, top = _connect(location.scheme, host)
    return filesystem, f"{top.rstrip('/')}/{rest}".rstrip("/") or "/"


def _entries(root: Location) -> Iterator[Entry]:
    if root.is_local:
        yield from _local_entries(Path(root.path), set())
        return
    filesystem, path = _remote(root)
    try:
        found = [filesystem.get_file_info(path)]
        if not found[0].is_file:
            found = filesystem.get_file_info(pafs.FileSelector(path, recursive=True))
    except OSError:
        yield root, _UNLISTED, None
        return
    for info in found:
        if info.is_file:
            location = Location(root.scheme, root.path + info.path.removeprefix(path))
            yield location, info.size, info.mtime_ns


def _local_entries(path: Path, seen: set[Path]) -> Iterator[Entry]:
    """Not through Arrow, which fails on names that are not UTF-8 and on links that loop."""
    try:
        status = path.stat()
        if stat.S_ISREG(status.st_mode):
            yield Location("", str(path)), status.st_size, status.st_mtime_ns
        elif path.is_dir() and path.name != "lost+found" and path.resolve() not in seen:
            seen.add(path.resolve())
            for child in sorted(path.iterdir()):
                yield from _local_entries(child, seen)
    except OSError as error:
        was_rotated_away = bool(seen) and isinstance(error, FileNotFoundError)
        if not was_rotated_away:
            yield Location("", str(path)), _UNLISTED, None
