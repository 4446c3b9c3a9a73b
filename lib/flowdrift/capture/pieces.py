"""The units of work: pieces of files, bundled into tasks of about equal size, and their reports."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from flowdrift.capture.files import CaptureFile
from flowdrift.capture.heads import Head
from flowdrift.capture.pseudonyms import Pseudonyms
from flowdrift.settings.capture import IngestSettings

_SMALLEST_TASK_BYTES = 64 << 20
_LARGEST_TASK_BYTES = 2 << 30
_TASKS_PER_CORE = 3
_COST_OF_OPENING = 512 << 10
_COST_OF_COMPRESSION = 3
_BYTES_PER_BUCKET = 16 << 20
_STORED_FLOWS_PER_BUCKET = 100_000
_MOST_BUCKET_BITS = 20
STORED_ROWS = -1


@dataclass(frozen=True)
class Rules:
    """All that metering and stitching depend on, besides the packets."""

    pseudonyms: Pseudonyms
    time_zone: str
    idle_us: int
    bucket_bits: int
    """Parts are shared out by this many leading bits of their endpoints' hash."""
    table_flows: int = 160_000

    @classmethod
    def of(cls, key: bytes, settings: IngestSettings, time_zone: str, bucket_bits: int) -> "Rules":
        pseudonyms = Pseudonyms(key, settings.subscriber_networks)
        return cls(pseudonyms, time_zone, settings.idle_timeout_s * 1_000_000, bucket_bits)


def bucket_bits_for(files: Iterable[CaptureFile], stored_flows: int = 0) -> int:
    """Enough buckets that one fits in memory, even if every packet is a flow of its own."""
    buckets = sum(file.size for file in files) // _BYTES_PER_BUCKET
    buckets += stored_flows // _STORED_FLOWS_PER_BUCKET
    return max(4, min(buckets.bit_length(), _MOST_BUCKET_BITS))


@dataclass(frozen=True)
class Piece:
    file: CaptureFile
    head: Head
    number: int = 0
    start: int = 0
    stop: int | None = None
    """The piece is the records that begin in [start, stop)."""
    known_packets: int = 0
    known_digest: int = 0
    """An earlier run read this many packets. They are checked against its digest and left out."""
    is_revocable: bool = False
    """Its parts may have to be thrown away, so they are kept apart from those of other pieces."""

    @property
    def cost(self) -> int:
        size = (self.stop or self.file.size) - self.start
        return _COST_OF_OPENING + size * (_COST_OF_COMPRESSION if self.head.is_compressed else 1)


Task = list[Piece]


class Parcel(NamedTuple):
    """Packed parts of one bucket. `piece` is the last piece that went into them.

    If it is STORED_ROWS, `data` is instead a serialised Arrow batch of rows from `flows`.
    """

    piece: int
    sensor: str
    bucket: int
    data: bytes


class Seam(NamedTuple):
    """A record's offset, and the interfaces in force there."""

    offset: int
    interfaces: bytes


@dataclass
class Report:
    """What was found in a piece. Outcomes leave out its known packets; all else includes them."""

    piece: int
    outcomes: Counter[str] = field(default_factory=Counter)
    packets: int = 0
    digest: int = 0
    truncated: int = 0
    first_us: int | None = None
    last_us: int | None = None
    damaged_bytes: int = 0
    table_overflows: int = 0
    problems: list[str] = field(default_factory=list)
    is_unfinished: bool = False
    is_unreadable: bool = False
    differs_from_known: bool = False
    begins: Seam | None = None
    ends: Seam | None = None
    spans: list[tuple[int, int]] = field(default_factory=list)
    """Stretches of time that hold all the parts sent out while the piece was read."""


def wrapped(digest: int) -> int:
    """Digests add up as signed 64-bit integers."""
    return (digest + 2**63) % 2**64 - 2**63


def task_size(pieces: Iterable[Piece], cores: int) -> int:
    """Large tasks cut fewer flows in two; small ones share the work out more evenly."""
    share = sum(piece.cost for piece in pieces) // (cores * _TASKS_PER_CORE) + 1
    return max(_SMALLEST_TASK_BYTES, min(share, _LARGEST_TASK_BYTES))


def split(piece: Piece, task_bytes: int) -> list[Piece]:
    size = piece.file.size
    count = -(-size // task_bytes)
    if count < 2 or piece.head.is_compressed or piece.known_packets:
        return [piece]
    edges = [size * index // count for index in range(count + 1)]
    return [
        replace(piece, start=edges[index], stop=edges[index + 1], is_revocable=True)
        for index in range(count)
    ]


def bundle(pieces: Iterable[Piece], task_bytes: int) -> Iterator[Task]:
    """Neighbours stay together, so that the flows of a rotated series are mostly whole."""
    task: Task = []
    cost = 0
    for piece in pieces:
        if task and cost + piece.cost // 2 > task_bytes:
            yield task
            task, cost = [], 0
        task.append(piece)
        cost += piece.cost
    if task:
        yield task
