"""A file's bytes after decompression, in bounded steps, with all that precedes any damage."""

import bz2
import io
import lzma
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import lz4.frame
import zstandard
from isal import igzip_lib

MAX_EXPANSION = 500
_EXPANSION_ALLOWANCE = 64 << 20
_MAX_WINDOW_BYTES = 256 << 20
_STEP_BYTES = 1 << 20
_SIP_BYTES = 128 << 10


class DamagedStreamError(Exception):
    """Compressed data cannot be read on. The message says why, as the end of a sentence."""


class UnfinishedStreamError(DamagedStreamError):
    """Compressed data stops before its end."""


class _Zstandard:
    """Zstandard behind the interface of the other decompressors, which can limit their output."""

    _FEED_BYTES = 1024  # the format lets these expand to 32 MB at most

    def __init__(self) -> None:
        self._frame = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW_BYTES).decompressobj()
        self._input = memoryview(b"")
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        rest = memoryview(data) if data else self._input
        output = bytearray()
        while rest and len(output) < max_length and not self._frame.eof:
            output += self._frame.decompress(rest[: self._FEED_BYTES])
            rest = rest[self._FEED_BYTES :]
        self._input, self.needs_input, self.eof = rest, not rest, self._frame.eof
        if self.eof:
            self.unused_data = self._frame.unused_data + bytes(rest)
        return output  # type: ignore[return-value]


_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP),
    b"\x28\xb5\x2f\xfd": _Zstandard,
    b"\x50\x2a\x4d\x18": _Zstandard,  # a skippable frame, with which pzstd begins
    b"\x04\x22\x4d\x18": lz4.frame.LZ4FrameDecompressor,
    b"\xfd7zXZ\0": lambda: lzma.LZMADecompressor(memlimit=_MAX_WINDOW_BYTES),
    b"BZh": bz2.BZ2Decompressor,
}
_LIBRARY_ERRORS: Any = (
    igzip_lib.IsalError,
    zstandard.ZstdError,
    lzma.LZMAError,
    RuntimeError,
    OSError,
)


class Content:
    """Reads no further than `size`, so that a retry reads the same of a file that is growing."""

    def __init__(self, file: BinaryIO, size: int, read_bytes: int = _STEP_BYTES) -> None:
        self._file, self._size, self._read_bytes = file, size, read_bytes
        file.seek(0)
        magic = file.read(6)
        found = [new for start, new in _DECOMPRESSORS.items() if magic.startswith(start)]
        self.is_compressed = bool(found)
        self._chunks = self._decompress(found[0]) if found else iter(())
        self._chunk, self._stored = memoryview(b""), io.BytesIO()
        self.seek(0)

    def seek(self, offset: int) -> None:
        """Only for a file that is not compressed."""
        self.stored_offset = self._file.seek(offset)

    def readinto(self, buffer: memoryview) -> int:
        """0 at the end."""
        if not self.is_compressed:
            room = min(len(buffer), self._read_bytes, self._size - self.stored_offset)
            count = self._file.readinto(buffer[:room]) if room > 0 else 0  # type: ignore[attr-defined]
            self.stored_offset += count
            return count
        if not self._chunk:
            self._chunk = memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._chunk))
        buffer[:count], self._chunk = self._chunk[:count], self._chunk[count:]
        return count

    def _read_stored(self) -> bytes:
        """In sips, so that `stored_offset` tells how much has been expanded."""
        if not (data := self._stored.read(_SIP_BYTES)):
            rest = self._size - self.stored_offset
            self._stored = io.BytesIO(self._file.read(min(self._read_bytes, rest)))
            data = self._stored.read(_SIP_BYTES)
        self.stored_offset += len(data)
        return data

    def _decompress(self, new_decompressor: Callable[[], Any]) -> Iterator[bytes]:
        produced, data = 0, b""
        while data or (data := self._read_stored()):
            if not (data := data.lstrip(b"\0")):  # padding between or after streams
                continue
            decompressor = new_decompressor()
            while not decompressor.eof:
                try:
                    chunk, data = decompressor.decompress(data, _STEP_BYTES), b""
                except _LIBRARY_ERRORS as error:
                    raise DamagedStreamError(f"its compressed data is corrupt ({error})") from error
                produced += len(chunk)
                if produced > _EXPANSION_ALLOWANCE + MAX_EXPANSION * self.stored_offset:
                    raise DamagedStreamError(
                        f"it expands over {MAX_EXPANSION} times, as no real capture does"
                    )
                if chunk:
                    yield chunk
                elif not decompressor.eof and decompressor.needs_input:
                    data = self._read_stored()
                    if not data:
                        raise UnfinishedStreamError("its compressed data is cut short")
            data = decompressor.unused_data or b""
