"""Finds the files under paths, folders and URLs, and opens them."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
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
        filesystem, path = self.location.arrow
        return filesystem.open_input_file(path)

    def has_grown(self) -> bool:
        return any(size != self.size for _, size, _ in _entries(self.location))


def to_time(microseconds: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)


def require_sources(sources: Iterable[Source]) -> None:
    for source in sources:
        root = Location.parse(source.path)
        if not source.path or not (Path(root.path).exists() if root.is_local else root.exists()):
            raise InputError(f"There is no file or folder at {root}. Check the path.")


def list_files(sources: Iterable[Source], leave_out: Location | None = None) -> list[CaptureFile]:
    """Each file once, in natural order, so that a rotated series is read as it was written."""
    files: dict[tuple[str, Location], CaptureFile] = {}
    for source in sources:
        root = Location.parse(source.path)
        try:
            require_sources([source])
            entries = list(_entries(root))
        except OSError as error:
            raise InputError(f"Cannot list the captures at {root}: {error}") from error
        for location, size, modified_ns in entries:
            if leave_out and str(location).startswith(f"{leave_out}/"):
                continue
            name = location.path.rpartition("/")[2]
            must_be_capture = location == root or bool(_CAPTURE_NAME.fullmatch(name))
            modified = None if modified_ns is None else to_time(modified_ns // 1000)
            file = CaptureFile(location, source.sensor, size, modified, must_be_capture)
            files[source.sensor, location] = file
    return sorted(files.values(), key=_natural_order)


def no_captures_error(sources: Iterable[Source]) -> InputError:
    places = ", ".join(str(Location.parse(source.path)) for source in sources)
    return InputError(f"There is no pcap or pcapng file in {places}. Check the path.")


def _natural_order(file: CaptureFile) -> tuple[str, str, str]:
    return file.sensor, re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), file.path), file.path


def _entries(root: Location) -> Iterator[tuple[Location, int, int | None]]:
    if root.is_local:
        yield from _local_entries(Path(root.path), set())
        return
    filesystem, path = root.arrow
    found = [filesystem.get_file_info(path)]
    if found[0].type == pafs.FileType.Directory:
        found = filesystem.get_file_info(pafs.FileSelector(path, recursive=True))
    for info in found:
        if info.is_file:
            location = Location(root.scheme, root.path + info.path.removeprefix(path))
            yield location, info.size, info.mtime_ns


def _local_entries(path: Path, seen: set[Path]) -> Iterator[tuple[Location, int, int | None]]:
    """Not through Arrow, which fails on names that are not UTF-8 and on links that loop."""
    try:
        if path.is_file():
            status = path.stat()
            yield Location("", str(path)), status.st_size, status.st_mtime_ns
        elif path.is_dir() and path.name != "lost+found" and path.resolve() not in seen:
            seen.add(path.resolve())
            for child in sorted(path.iterdir()):
                yield from _local_entries(child, seen)
    except FileNotFoundError:  # rotated away just now
        return
