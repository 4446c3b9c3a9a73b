"""Inner loops of scoring and training, compiled for the CPU. Tests hold them to plain torch."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from flowdrift.compiled import cached
from flowdrift.model.vectors import (
    LANES,
    add_to,
    filled,
    greater,
    load,
    prefetch,
    store,
    where_greater,
)

# Without Numba's runtime, taking a row of an array counts no references, which halves the time.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False}
inlined = njit(inline="always", **_OPTIONS)


def compiled(function: Callable[..., Any]) -> Any:
    return cached(njit(nogil=True, **_OPTIONS)(function))


@compiled
def gather(
    trigrams: np.ndarray,
    tokens: np.ndarray,
    padding: int,
    lookups: tuple[tuple[np.ndarray, np.ndarray, int], ...],
    out: np.ndarray,
    where: np.ndarray | None,
) -> None:
    """Fill `out` as lookups.gathered says, and `where` with the start of each winning trigram."""
    for flow in range(len(tokens)):
        row, upcoming = out[flow], min(flow + 1, len(tokens) - 1)
        row[:] = 0
        for table, own, _ in lookups:
            for token in own[upcoming]:
                prefetch(table[token], 0, table.shape[1])
        for channel in range(0, trigrams.shape[2], LANES):
            top, start = _peaks(trigrams, tokens[flow], tokens[upcoming], padding, channel)
            store(row, channel, top)
            if where is not None:
                store(where[flow], channel, start)
        for table, own, column in lookups:
            for place in range(own.shape[1]):
                add_to(row, column + place * table.shape[1], table[own[flow, place]])


@inlined
def _peaks(
    table: np.ndarray, tokens: np.ndarray, upcoming: np.ndarray, padding: int, channel: int
) -> tuple[Any, Any]:
    top, start = filled(0), filled(-1)
    for at in range(len(tokens) - 2):
        for offset in range(3):  # the table is larger than the cache
            prefetch(table[upcoming[at], offset], channel, LANES)
        if tokens[at] != padding:
            value = (
                load(table[tokens[at], 0], channel)
                + load(table[tokens[at + 1], 1], channel)
                + load(table[tokens[at + 2], 2], channel)
            )
            top, start = greater(value, top), where_greater(value, top, at, start)
    return top, start


@compiled
def trigram_gradient(
    upstream: np.ndarray, tokens: np.ndarray, where: np.ndarray, gradient: np.ndarray
) -> None:
    """Only a winning trigram has a gradient, so this is a thirtieth of the dense work."""
    for flow in range(len(tokens)):
        for channel in range(where.shape[1]):
            at = int(where[flow, channel])
            if at >= 0:
                for offset in range(3):
                    gradient[tokens[flow, at + offset], offset, channel] += upstream[flow, channel]


@compiled
def look_up_gradient(
    upstream: np.ndarray, tokens: np.ndarray, column: int, gradient: np.ndarray
) -> None:
    width = gradient.shape[1]
    for flow in range(len(tokens)):
        for place in range(tokens.shape[1]):
            start = column + place * width
            add_to(gradient[tokens[flow, place]], 0, upstream[flow][start : start + width])


@compiled
def top_classes(probabilities: np.ndarray, top: np.ndarray, classes: np.ndarray) -> None:
    """Each row's greatest values, in order, and their columns. It spoils `probabilities`."""
    # As integers, positive floats keep their order, and their maximum vectorises.
    bits = probabilities.view(np.int32)
    for flow in range(len(bits)):
        row = bits[flow]
        for place in range(top.shape[1]):
            best = np.int64(-1)
            for column in range(len(row)):
                best = max(best, np.int64(row[column]) << 32 | (len(row) - 1 - column))
            winner = len(row) - 1 - (best & 0xFFFFFFFF)
            top[flow, place], classes[flow, place] = probabilities[flow, winner], winner
            row[winner] = -1


@compiled
def fill_rows(lengths: np.ndarray, values: np.ndarray, rows: np.ndarray) -> None:
    """Start each row with its list, which is cut to fit."""
    start = 0
    for flow in range(len(lengths)):
        row, own = rows[flow], values[start:]
        for place in range(min(lengths[flow], len(row))):
            row[place] = own[place]
        start += lengths[flow]
