"""A path or URL, as each of our three readers wants it: Arrow, deltalake and Hadoop."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow.fs as pafs

from flowdrift.errors import SettingsError

_S3_SCHEMES = ("s3", "s3a", "s3n")


def s3_endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL")


def s3_region() -> str | None:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")


@dataclass(frozen=True)
class Location:
    """`scheme` is empty for the local disk; `path` then is absolute, else it follows `://`."""

    scheme: str
    path: str

    @classmethod
    def parse(cls, text: str | Path) -> "Location":
        scheme, is_url, rest = str(text).partition("://")
        if not is_url or scheme == "file":
            local = Path(rest if is_url else text).expanduser()
            return cls("", os.path.abspath(local))  # noqa: PTH100 (links stay as they are named)
        if "@" in urlsplit(str(text)).netloc and scheme in _S3_SCHEMES:
            raise SettingsError(
                "A URL holds credentials, which would reach tables and logs. "
                "Remove them, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        return cls("s3a" if scheme in _S3_SCHEMES else scheme, rest.rstrip("/"))

    def __str__(self) -> str:
        """The form that Hadoop, and so Spark, reads."""
        return f"{self.scheme}://{self.path}" if self.scheme else self.path

    def __truediv__(self, name: str) -> "Location":
        return Location(self.scheme, f"{self.path}/{name}")

    def __reduce__(self) -> tuple[type["Location"], tuple[str, str]]:
        # An executor opens its own connection, with its own credentials.
        return Location, (self.scheme, self.path)

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def is_s3(self) -> bool:
        return self.scheme == "s3a"

    @property
    def delta_uri(self) -> str:
        if self.is_local:
            return Path(self.path).as_uri()
        return f"s3://{self.path}" if self.is_s3 else str(self)

    @property
    def delta_options(self) -> dict[str, str]:
        plain_http = self.is_s3 and (s3_endpoint() or "").startswith("http://")
        return {"allow_http": "true"} if plain_http else {}

    @cached_property
    def arrow(self) -> tuple[pafs.FileSystem, str]:
        """An Arrow file system, and this location's path in it."""
        if self.is_local:
            return pafs.LocalFileSystem(), self.path
        if self.is_s3:
            return pafs.S3FileSystem(endpoint_override=s3_endpoint(), region=s3_region()), self.path
        return pafs.FileSystem.from_uri(str(self))

    def exists(self) -> bool:
        filesystem, path = self.arrow
        return filesystem.get_file_info(path).type != pafs.FileType.NotFound

    def read_bytes(self) -> bytes:
        filesystem, path = self.arrow
        with filesystem.open_input_stream(path, compression=None) as stream:
            return stream.read()

    def write_bytes(self, data: bytes, *, private: bool = False) -> None:
        """Readers see the old content or all of the new, also after a power cut."""
        if self.is_local:
            return _replace_local_file(Path(self.path), data, 0o600 if private else 0o666)
        filesystem, path = self.arrow
        draft = path if self.is_s3 else f"{path}.draft"  # an S3 object appears whole anyway
        with filesystem.open_output_stream(draft, compression=None) as stream:
            stream.write(data)
        if draft != path:
            filesystem.move(draft, path)


def _replace_local_file(path: Path, data: bytes, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    _sync(path.parent)


def sync_to_disk(files: Iterable[Path], root: Path) -> None:
    """Make these files outlast a power cut, with their folders up to `root`."""
    files = list(files)
    folders = {folder for file in files for folder in file.parents if folder.is_relative_to(root)}
    for path in [*files, *folders]:
        _sync(path)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
