"""Answers each part's questions from the notes that other flows left.

It takes two steps, each after a shuffle by the notes' keys. The replies, called hints, are notes
too, and go to the bucket of the part that asked.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from flowdrift.capture.note_layout import ALIAS, ANSWER, LOOKUP, NOTE, QUESTION, SHARED, USE
from flowdrift.capture.pieces import Kind, Parcel, Rules, Span

MEMORY_US = 3600 * 1_000_000
"""How long a DNS answer names flows. Clients keep answers past their TTL, so that is no guide."""
_REMEMBERED = -1  # the `part` of a note from an earlier run
_COUNT_BYTES = 8


class Notes(NamedTuple):
    """Each record's name lies at `name_at` in `text`."""

    records: np.ndarray
    text: np.ndarray

    @classmethod
    def decode(cls, packed: Iterable[bytes]) -> "Notes":
        heads, texts = bytearray(), bytearray()
        for data in packed:
            end = _COUNT_BYTES + int.from_bytes(data[:_COUNT_BYTES]) * NOTE.itemsize
            heads += data[_COUNT_BYTES:end]
            texts += data[end:]
        records = np.frombuffer(heads, NOTE)
        records["name_at"] = np.cumsum(records["name_size"]) - records["name_size"]
        return cls(records, np.frombuffer(texts, np.uint8))

    def take(self, chosen: np.ndarray) -> "Notes":
        return Notes(np.take(self.records, chosen), self.text)

    def _gathered(self) -> tuple[np.ndarray, np.ndarray]:
        """The names end to end, and the offsets between them."""
        sizes = self.records["name_size"]
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        shifts = np.repeat(self.records["name_at"] - offsets[:-1], sizes)
        return self.text[shifts + np.arange(offsets[-1])], offsets

    def names(self) -> pa.Array:
        text, offsets = self._gathered()
        buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(text)]
        return pa.Array.from_buffers(pa.string(), len(self.records), buffers)

    def with_names(self, names: pa.Array) -> "Notes":
        offsets = np.frombuffer(names.buffers()[1], np.int32)[: len(names) + 1]
        self.records["name_at"], self.records["name_size"] = offsets[:-1], np.diff(offsets)
        return Notes(self.records, np.frombuffer(names.buffers()[2] or b"", np.uint8))

    def encode(self) -> bytes:
        count = len(self.records).to_bytes(_COUNT_BYTES)
        return count + self.records.tobytes() + self._gathered()[0].tobytes()

    def parcels(self, piece: int, sensor: str, rules: Rules) -> Iterator[Parcel]:
        """For the step that reads each."""
        is_lookup, keys = self.records["kind"] <= LOOKUP, self.records["key"]
        for kind, chosen in ((Kind.LOOKUPS, is_lookup), (Kind.NOTES, ~is_lookup)):
            for bucket, data in self.by_bucket(rules.buckets(keys), np.flatnonzero(chosen)):
                yield Parcel(piece, sensor, bucket, data, kind)

    def by_bucket(self, buckets: np.ndarray, chosen: np.ndarray) -> Iterator[tuple[int, bytes]]:
        order = chosen[np.argsort(buckets[chosen], kind="stable")]
        found, starts = np.unique(buckets[order], return_index=True)
        for bucket, own in zip(found.tolist(), np.split(order, starts[1:]), strict=False):
            yield bucket, self.take(own).encode()


class Step(ABC):
    """Works on the notes of some whole buckets of one sensor."""

    reads: ClassVar[Kind]
    writes: ClassVar[Kind]

    def __init__(self, parcels: Iterable[Parcel]) -> None:
        self._records, self._text = Notes.decode(parcel.data for parcel in parcels)

    @abstractmethod
    def parcels(self, sensor: str, rules: Rules) -> Iterator[Parcel]: ...

    def to_remember(self, spans: Sequence[Span]) -> Notes:
        """What the file after each of these stretches of capture may need."""
        records, ends = self._records, np.array([last for _, last in spans])
        is_telling = np.isin(records["kind"], (ALIAS, ANSWER)) | (records["opening"] != 0)
        records = records[is_telling & (records["part"] != _REMEMBERED)]
        stretch = np.minimum(np.searchsorted(ends, records["time"]), len(ends) - 1)
        is_recent = ends[stretch] - records["until"] <= MEMORY_US
        records, stretch = records[is_recent], stretch[is_recent]
        order = np.lexsort((records["time"], stretch, records["context"], records["key"]))
        records, is_latest = records[order], np.ones(len(records), bool)
        is_latest[:-1] = _changes(records["key"], records["context"], stretch[order])
        records = np.concatenate([records[is_latest], self._findings(ends[-1])])
        records["part"], records["next_key"] = _REMEMBERED, 0
        return Notes(records, self._text)

    def _findings(self, time: int) -> np.ndarray:
        return np.empty(0, NOTE)


class FollowAliases(Step):
    """A client that has kept a CNAME, as Apple's do, asks again only for its target."""

    reads, writes = Kind.LOOKUPS, Kind.NOTES

    def parcels(self, sensor: str, rules: Rules) -> Iterator[Parcel]:
        records = self._records.copy()
        lookups, aliases = _latest_before(records, LOOKUP, ALIAS)
        for field in ("name_at", "name_size"):
            records[field][lookups] = records[field][aliases]
        answers = records[records["kind"] == LOOKUP]
        answers["kind"], answers["key"] = ANSWER, answers["next_key"]
        return Notes(answers, self._text).parcels(0, sensor, rules)


class Reply(Step):
    reads, writes = Kind.NOTES, Kind.HINTS

    def __init__(self, parcels: Iterable[Parcel]) -> None:
        super().__init__(parcels)
        self._shared = _shared_addresses(self._records)

    def parcels(self, sensor: str, rules: Rules) -> Iterator[Parcel]:
        records = self._records
        questions, answers = _latest_before(records, QUESTION, ANSWER)
        names = np.take(records, answers)
        for field in ("part", "next_key", "side"):
            names[field] = records[field][questions]
        uses = records[(records["kind"] == USE) & (records["part"] != _REMEMBERED)]
        uses = uses[np.isin(uses["key"], self._shared)]
        uses["kind"] = SHARED
        hints = Notes(np.concatenate([names, uses]), self._text)
        buckets = rules.buckets(hints.records["next_key"])
        for bucket, data in hints.by_bucket(buckets, np.arange(len(buckets))):
            yield Parcel(0, sensor, bucket, data, Kind.HINTS)

    def _findings(self, time: int) -> np.ndarray:
        """Each run hands them on, so that a subscriber keeps its pseudonym through a quiet one."""
        findings = np.zeros(len(self._shared), NOTE)
        findings["key"], findings["kind"], findings["time"] = self._shared, SHARED, time
        return findings


STEPS: tuple[type[Step], ...] = (FollowAliases, Reply)


def _changes(*columns: np.ndarray) -> np.ndarray:
    """For each row but the last, whether the next differs."""
    return np.logical_or.reduce([column[1:] != column[:-1] for column in columns])


def _latest_before(records: np.ndarray, asking: int, telling: int) -> tuple[np.ndarray, np.ndarray]:
    """The notes of one kind that follow any of the other with their key, and the last of those."""
    kinds, keys, times = records["kind"], records["key"], records["time"]
    chosen = np.flatnonzero((kinds == asking) | (kinds == telling))
    chosen = chosen[np.lexsort((kinds[chosen], times[chosen], keys[chosen]))]
    is_answer = kinds[chosen] == telling
    latest = chosen[np.maximum.accumulate(np.arange(len(chosen)) * is_answer)]
    fits = ~is_answer & (kinds[latest] == telling) & (keys[latest] == keys[chosen])
    fits &= times[chosen] - times[latest] <= MEMORY_US
    return chosen[fits], latest[fits]


def _shared_addresses(records: np.ndarray) -> np.ndarray:
    """Those that open connections in two networks, or in two sessions at once.

    A mirror may show one handshake in two places, so each counts where it was seen first.
    """
    uses = records[(records["kind"] == USE) & (records["opening"] != 0)]
    uses = uses[np.lexsort((uses["context"], uses["time"], uses["key"]))]
    uses = uses[np.sort(np.unique(uses["opening"], return_index=True)[1])]
    earlier, later = uses[:-1], uses[1:]
    may_hand_over = (earlier["context"] | later["context"]) & 1 == 1
    clash = (earlier["key"] == later["key"]) & (earlier["context"] != later["context"])
    clash &= ~may_hand_over | (earlier["until"] > later["time"])
    return np.union1d(later["key"][clash], records["key"][records["kind"] == SHARED])
