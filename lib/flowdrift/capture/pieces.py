"""The units of work: pieces of files, bundled into tasks of about equal size, and their reports."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from flowdrift.capture.addresses import mapped, masked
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
_GROUP_BYTES = 32 << 20

Span = tuple[int, int]
"""The first and the last microsecond of a stretch of time."""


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
    def of(
        cls, pseudonyms: Pseudonyms, settings: IngestSettings, time_zone: str, bucket_bits: int
    ) -> "Rules":
        return cls(pseudonyms, time_zone, settings.idle_timeout_s * 1_000_000, bucket_bits)

    def buckets(self, hashes: np.ndarray) -> np.ndarray:
        buckets = hashes.view(np.uint64) >> np.uint64(64 - self.bucket_bits)
        return buckets.astype(np.min_scalar_type(1 << self.bucket_bits))  # small ones sort faster

    @cached_property
    def networks(self) -> np.ndarray:
        """The subscribers', for kernels: each a row of two words of address and two of mask."""
        networks = map(mapped, self.pseudonyms.subscriber_networks)
        packed = b"".join(first + masked(b"\xff" * 16, length) for first, length in networks)
        return np.frombuffer(packed, ">i8").astype(np.int64).reshape(-1, 4)


def bucket_bits_for(files: Iterable[CaptureFile], stored_flows: int = 0) -> int:
    """Enough buckets that one fits in memory, even if every packet is a flow of its own."""
    buckets = sum(file.size for file in files) // _BYTES_PER_BUCKET
    buckets += stored_flows // _STORED_FLOWS_PER_BUCKET
    return max(4, min(buckets.bit_length(), _MOST_BUCKET_BITS))


class Ranking(NamedTuple):
    """A part adds only the packets that it has beyond those of lower rank in the same time."""

    edges: tuple[int, ...] = ()
    """The times at which another capture begins or has ended. No part crosses one."""
    ranks: tuple[int, ...] = (0,)
    """Before the first edge, and from each on."""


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
    ranking: Ranking = field(default_factory=Ranking)
    most_packets: int | None = None
    """Those after so many are left unread."""
    searched_times: tuple[int, ...] = ()
    """If there are any, nothing is metered, and the packets of these times become its marks."""

    @property
    def stands_apart(self) -> bool:
        return self.is_revocable or any(self.ranking.ranks)

    @property
    def cost(self) -> int:
        size = (self.stop or self.file.size) - self.start
        return _COST_OF_OPENING + size * (_COST_OF_COMPRESSION if self.head.is_compressed else 1)


Task = list[Piece]


class Kind(IntEnum):
    PARTS = 0
    STORED_ROWS = 1
    """A serialised Arrow batch of rows from `flows`."""
    LOOKUPS = 2
    NOTES = 3
    HINTS = 4
    """These three hold notes, before, between and after the steps of notes.py."""
    NEWS = 5
    """What a task tells the driver, pickled."""


class Parcel(NamedTuple):
    """What belongs in one bucket. `piece` is the last piece that went into it, or 0."""

    piece: int
    sensor: str
    bucket: int
    data: bytes
    kind: Kind = Kind.PARTS


def whole_buckets(parcels: Iterable[Parcel]) -> Iterator[tuple[str, list[Parcel]]]:
    """A few of one sensor at a time, from parcels that come grouped by sensor and bucket."""
    for sensor, own in groupby(parcels, lambda parcel: parcel.sensor):
        group: list[Parcel] = []
        size = 0
        for _, bucket in groupby(own, lambda parcel: parcel.bucket):
            if size >= _GROUP_BYTES:
                yield sensor, group
                group, size = [], 0
            for parcel in bucket:
                group.append(parcel)
                size += len(parcel.data)
        yield sensor, group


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
    spans: list[Span] = field(default_factory=list)
    """Stretches of time that hold all the parts sent out while the piece was read."""
    has_answers: bool = False
    """Whether its notes can give any part a hint."""
    marks: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.int64))
    """The draw, digest and time of a few packets; see overlaps.py."""
    damage_spans: list[Span] = field(default_factory=list)
    """From the packet before each damaged place to the one after it."""
    dead_ends: Counter[int] = field(default_factory=Counter)
    """Packets by the layer that could not be read."""
    surveyed: int = 0
    tunnel_ports: Counter[int] = field(default_factory=Counter)
    """Of the surveyed packets, those whose UDP holds IP in a way that is not known, by port."""


def widened(spans: Iterable[Span], margin: int) -> list[Span]:
    """Each span with a margin on both sides, and those that then meet made one."""
    merged: list[Span] = []
    for first, last in sorted(spans):
        if merged and first - margin <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], last + margin))
        else:
            merged.append((first - margin, last + margin))
    return merged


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
