"""The inner loops of both networks, compiled for the CPU. Tests hold them to plain torch."""

from typing import Any

import numpy as np
from numba import njit

# Without Numba's runtime, taking a row of an array counts no references, which halves the time.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False}
_compiled = njit(cache=True, nogil=True, **_OPTIONS)
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


@_compiled
def trigram_max(table: np.ndarray, tokens: np.ndarray, padding: int, best: np.ndarray) -> None:
    """Raise the start of each row of `best` to table[token, offset] summed over any trigram."""
    for flow in range(len(tokens)):
        row, top = tokens[flow], best[flow, : table.shape[2]]
        for at in range(len(row) - 2):
            if row[at] != padding:
                first, second, third = (
                    table[row[at], 0],
                    table[row[at + 1], 1],
                    table[row[at + 2], 2],
                )
                for channel in range(len(top)):
                    top[channel] = max(
                        top[channel], first[channel] + second[channel] + third[channel]
                    )


@_compiled
def trigram_argmax(
    table: np.ndarray, tokens: np.ndarray, padding: int, best: np.ndarray, where: np.ndarray
) -> None:
    """As trigram_max, and notes where each winning trigram starts."""
    for flow in range(len(tokens)):
        row, top, start = tokens[flow], best[flow, : table.shape[2]], where[flow]
        for at in range(len(row) - 2):
            if row[at] != padding:
                first, second, third = (
                    table[row[at], 0],
                    table[row[at + 1], 1],
                    table[row[at + 2], 2],
                )
                for channel in range(len(top)):
                    value = first[channel] + second[channel] + third[channel]
                    start[channel] = np.int32(at) if value > top[channel] else start[channel]
                    top[channel] = max(top[channel], value)


@_compiled
def trigram_gradient(
    upstream: np.ndarray, tokens: np.ndarray, where: np.ndarray, gradient: np.ndarray
) -> None:
    """Only a winning trigram has a gradient, so this is a thirtieth of the dense work."""
    for flow in range(len(tokens)):
        for channel in range(where.shape[1]):
            at = where[flow, channel]
            if at >= 0:
                for offset in range(3):
                    gradient[tokens[flow, at + offset], offset, channel] += upstream[flow, channel]


@_compiled
def look_up(table: np.ndarray, tokens: np.ndarray, column: int, out: np.ndarray) -> None:
    """Add the rows of each flow's tokens, side by side, to its row of `out` from `column` on."""
    width = table.shape[1]
    for flow in range(len(tokens)):
        for place in range(tokens.shape[1]):
            source, target = table[tokens[flow, place]], out[flow, column + place * width :]
            for unit in range(width):
                target[unit] += source[unit]


@_compiled
def look_up_gradient(
    upstream: np.ndarray, tokens: np.ndarray, column: int, gradient: np.ndarray
) -> None:
    width = gradient.shape[1]
    for flow in range(len(tokens)):
        for place in range(tokens.shape[1]):
            source, target = upstream[flow, column + place * width :], gradient[tokens[flow, place]]
            for unit in range(width):
                target[unit] += source[unit]


@_compiled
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


@_compiled
def fill_rows(lengths: np.ndarray, values: np.ndarray, rows: np.ndarray) -> None:
    """Start each row with its list, which is cut to fit."""
    start = 0
    for flow in range(len(lengths)):
        row, own = rows[flow], values[start:]
        for place in range(min(lengths[flow], len(row))):
            row[place] = own[place]
        start += lengths[flow]


@njit(inline="always", **_OPTIONS)
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction, within 1e-6 of tanh. Unlike libm's, it vectorises."""
    x = min(max(x, np.float32(-7.4)), np.float32(7.4))
    s = x * x
    above = np.float32(13749310575) + s * (
        np.float32(1964187225)
        + s * (np.float32(64324260) + s * (np.float32(675675) + s * (np.float32(2145) + s)))
    )
    below = np.float32(13749310575) + s * (
        np.float32(6547290750)
        + s
        * (
            np.float32(413513100)
            + s * (np.float32(7567560) + s * (np.float32(45045) + s * np.float32(66)))
        )
    )
    return min(max(x * above / below, -_ONE), _ONE)


@njit(inline="always", **_OPTIONS)
def _sigmoid(x: np.float32) -> np.float32:
    return _HALF + _HALF * _tanh(_HALF * x)


@_compiled
def lstm_cell(
    step: int,
    rows: int,
    padding: int,
    gates: np.ndarray,
    from_token: np.ndarray,
    tokens: np.ndarray,
    state: np.ndarray,
    cell: np.ndarray,
    total: np.ndarray,
) -> None:
    """One LSTM step of the first `rows` flows, given the last state's share of the gates."""
    width = state.shape[1]
    for flow in range(rows):
        gate, own = gates[flow], from_token[tokens[flow, step]]
        for unit in range(len(gate)):
            gate[unit] += own[unit]
        enter, keep = gate[:width], gate[width : 2 * width]
        new, show = gate[2 * width : 3 * width], gate[3 * width :]
        memory, output, summed = cell[flow], state[flow], total[flow]
        for unit in range(width):
            memory[unit] = _sigmoid(keep[unit]) * memory[unit] + _sigmoid(enter[unit]) * _tanh(
                new[unit]
            )
        for unit in range(width):
            output[unit] = _sigmoid(show[unit]) * _tanh(memory[unit])
        if tokens[flow, step] != padding:
            for unit in range(width):
                summed[unit] += output[unit]


def warm_up() -> None:
    """Compile every kernel into Numba's cache, so that the first real call is quick."""
    table, tokens = np.zeros((1, 3, 4), np.float32), np.zeros((1, 3), np.int32)
    best, where = np.zeros((1, 4), np.float32), np.zeros((1, 4), np.int32)
    trigram_max(table, tokens, 0, best)
    trigram_argmax(table, tokens, 0, best, where)
    trigram_gradient(best, tokens, where, table)
    look_up(best, tokens[:, :1].copy(), 0, best)
    look_up_gradient(best, tokens[:, :1].copy(), 0, best)
    top_classes(best, best.copy(), where)
    for rows in (best, where):
        fill_rows(where[0, :0], rows[0], rows)
    lstm_cell(0, 0, 0, best, best, tokens, best, best, best)
