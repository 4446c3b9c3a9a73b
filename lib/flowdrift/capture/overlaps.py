"""Finds the captures that hold some of the same packets, and ranks them where they meet.

Each packet draws a number, which is the same in all its copies. A capture's marks are its packets
with the lowest draws: overall, and so far from either end. Where the end of one capture is the
beginning of another, the lowest draw of that stretch is a mark of both, however short it is.
A slice from between two marks of a capture shows only by a search of that capture's file.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from flowdrift.capture.files import to_microseconds
from flowdrift.capture.pieces import Ranking, Span

_LOWEST_MARKS = 32
_LONGEST_UNMARKED_US = 3600 * 1_000_000  # a longer stretch is a pause, or a wrong time stamp


def thin_marks(marks: np.ndarray) -> np.ndarray:
    """`marks` has a row of draw, digest and time for each candidate, in the order of the file."""
    draws = marks[:, 0]
    is_kept = draws <= lowest_bar(marks)
    for way in (slice(None), slice(None, None, -1)):
        lowest = np.minimum.accumulate(draws[way])
        is_kept[way][np.unique(lowest, return_index=True)[1]] = True
    return marks[is_kept]


def lowest_bar(marks: np.ndarray) -> int:
    """The highest draw that can be among the lowest."""
    lowest = np.unique(marks[:, 0])[:_LOWEST_MARKS]
    return int(lowest[-1]) if len(lowest) == _LOWEST_MARKS else np.iinfo(np.int64).max


class Reading(NamedTuple):
    """A row of `captures`, and the ids of others that it is known to repeat or to continue."""

    capture: dict[str, Any]
    repeats: Collection[str] = ()
    continues: Collection[str] = ()


_CountedAndNew = tuple[list[Reading], list[Reading]]


def rank_overlaps(
    counted: Sequence[Reading], new: Sequence[Reading], rank: int
) -> dict[str, Ranking]:
    """By id, for those new captures that may repeat what another of their sensor holds.

    `rank` is that of new packets which repeat none. A larger capture yields to a smaller one.
    """
    sensors = _by_sensor(counted, new)
    return {name: own for both in sensors for name, own in _rank_sensor(*both, rank).items()}


def _by_sensor(counted: Sequence[Reading], new: Sequence[Reading]) -> Iterable[_CountedAndNew]:
    by_sensor: dict[str, _CountedAndNew] = defaultdict(lambda: ([], []))
    for is_new, readings in enumerate((counted, new)):
        for reading in readings:
            by_sensor[reading.capture["sensor"]][is_new].append(reading)
    return by_sensor.values()


def _rank_sensor(counted: list[Reading], new: list[Reading], rank: int) -> dict[str, Ranking]:
    new = sorted(new, key=lambda reading: (reading.capture["packets"], reading.capture["path"]))
    readings = [*counted, *new]
    is_involved = _involved(readings, len(counted))
    if not is_involved.any():
        return {}
    covered, (firsts, lasts) = [_covered(reading.capture) for reading in readings], _ends(readings)
    ranks, rankings = np.full(len(readings), rank), {}
    for own in range(len(counted), len(readings)):
        meets = (firsts <= lasts[own]) & (lasts >= firsts[own]) & (is_involved | is_involved[own])
        others = [
            i for i in np.flatnonzero(meets[:own]) if not _is_growth(readings[own], readings[i])
        ]
        if others:
            ranks[own] = ranks[others].max() + 1
            spans = [span for other in others for span in covered[other]]
            rankings[readings[own].capture["capture_id"]] = _ranking(spans, rank, int(ranks[own]))
    return rankings


def _is_growth(one: Reading, other: Reading) -> bool:
    ids = one.capture["capture_id"], other.capture["capture_id"]
    return ids[0] in other.continues or ids[1] in one.continues


def _involved(readings: Sequence[Reading], first_new: int) -> np.ndarray:
    """Which captures share a packet with a new one, or are that new one."""
    places = {reading.capture["capture_id"]: place for place, reading in enumerate(readings)}
    holders: dict[int, list[int]] = defaultdict(list)
    is_involved = np.zeros(len(readings), bool)
    for place, reading in enumerate(readings):
        marks = reading.capture["packet_marks"] or ()
        others = {other for mark in marks for other in holders.get(mark, ())}
        others.update(places[other] for other in reading.repeats if other in places)
        for other in others if place >= first_new else ():
            if not _is_growth(reading, readings[other]):
                is_involved[[place, other]] = True
        for mark in marks:
            holders[mark].append(place)
    return is_involved


def times_to_search(
    counted: Sequence[Reading], new: Sequence[Reading]
) -> Iterator[tuple[dict[str, Any], tuple[int, ...]]]:
    """Each capture whose marks cannot show an overlap with some others, and their marks' times."""
    for own_counted, own_new in _by_sensor(counted, new):
        readings = [*own_counted, *own_new]
        firsts, lasts = _ends(readings)
        is_new, by_time = np.arange(len(readings)) >= len(own_counted), np.argsort(firsts)
        starts, stops = np.searchsorted(firsts[by_time], [firsts + 1, lasts])
        for outer, (capture, *_) in enumerate(readings):
            first, last, others = firsts[outer], lasts[outer], by_time[starts[outer] : stops[outer]]
            if capture["mark_times"] is None:  # release 0.2.0 read it
                others = np.flatnonzero(is_new & (firsts <= last) & (lasts >= first))
            elif len(others):
                times = np.sort([first, *capture["mark_times"], last])
                after = np.searchsorted(times, firsts[others])
                fits = (lasts[others] < times[after]) & (is_new[others] | is_new[outer])
                others = others[fits & (times[after] - times[after - 1] < _LONGEST_UNMARKED_US)]
            if wanted := [t for i in others for t in readings[i].capture["mark_times"] or ()]:
                yield capture, tuple(wanted)


def _ends(readings: Sequence[Reading]) -> np.ndarray:
    """The times of their first packets, and those of their last."""
    names = ("first_packet", "last_packet")
    return np.array([[to_microseconds(r.capture[name]) for r in readings] for name in names])


def _covered(capture: dict[str, Any]) -> list[Span]:
    """From its first packet to its last, but for the times that damage took."""
    ends = [to_microseconds(capture[name]) for name in ("first_packet", "last_packet")]
    edges = sorted([*ends, *map(to_microseconds, capture["damage_times"] or ())])
    return list(zip(edges[::2], edges[1::2], strict=True))


def _ranking(spans: list[Span], rank: int, rank_within: int) -> Ranking:
    starts, stops = np.sort(np.array(spans) + np.array([0, 1]), axis=0).T
    edges = np.union1d(starts, stops)
    within = np.searchsorted(starts, edges, "right") > np.searchsorted(stops, edges, "right")
    return Ranking(tuple(edges.tolist()), (rank, *np.where(within, rank_within, rank).tolist()))
