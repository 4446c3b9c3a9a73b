"""A whole LSTM in one compiled loop, for scoring on the CPU.

Each token's share of the gates is a row of a table that is larger than the cache. Between matrix
products of a library, waiting for those rows took as long as the arithmetic. Here they are fetched
while it goes on.
"""

from typing import Any

import numpy as np

from flowdrift.model.kernels import compiled, inlined
from flowdrift.model.vectors import LANES, filled, greater, lesser, load, prefetch, store

BLOCK = 48  # flows that step together: a multiple of 3 whose gates stay in the cache


@compiled
def summed_states(
    tokens: np.ndarray,
    lengths: np.ndarray,
    padding: int,
    from_token: np.ndarray,
    from_state: np.ndarray,
    gates: np.ndarray,
    memory: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add each flow's states, but for those at padding, to `totals`. Flows come longest first.

    `from_state` is [gate // LANES, unit, gate % LANES]. `gates` and `memory`, which holds the
    states and the cells, are scratch for one BLOCK.
    """
    for first in range(0, len(tokens), BLOCK):
        own, running = tokens[first:], min(BLOCK, len(tokens) - first)
        memory[:] = 0
        for step in range(lengths[first]):
            while lengths[first + running - 1] <= step:
                running -= 1
            _gates_from_states(own, running, step, from_token, from_state, memory[0], gates)
            for flow in range(running):
                token, state = own[flow, step], memory[0, flow]
                _step(gates[flow], from_token[token], state, memory[1, flow])
                if token != padding:
                    total = totals[first + flow]
                    for unit in range(0, len(state), LANES):
                        store(total, unit, load(total, unit) + load(state, unit))


@inlined
def _gates_from_states(
    tokens: np.ndarray,
    running: int,
    step: int,
    from_token: np.ndarray,
    from_state: np.ndarray,
    states: np.ndarray,
    gates: np.ndarray,
) -> None:
    """Three flows at a time, whose sums fill twelve registers."""
    units = states.shape[1] if step else 0
    for panel in range(len(from_state)):
        weights, column = from_state[panel], panel * LANES
        for flow in range(0, running, 3):
            for each in range(flow, min(flow + 3, running)):
                prefetch(from_token[tokens[each, step]], column, LANES)
            first = second = third = filled(0)
            for unit in range(np.uint64(units)):
                weight = load(weights[unit], 0)
                first = first + weight * states[flow][unit]
                second = second + weight * states[flow + 1][unit]
                third = third + weight * states[flow + 2][unit]
            store(gates[flow], column, first)
            store(gates[flow + 1], column, second)
            store(gates[flow + 2], column, third)


@inlined
def _step(of_state: np.ndarray, of_token: np.ndarray, state: np.ndarray, cell: np.ndarray) -> None:
    width = len(state)
    for unit in range(0, width, LANES):
        enter = load(of_state, unit) + load(of_token, unit)
        keep = load(of_state, width + unit) + load(of_token, width + unit)
        new = load(of_state, 2 * width + unit) + load(of_token, 2 * width + unit)
        show = load(of_state, 3 * width + unit) + load(of_token, 3 * width + unit)
        kept = _sigmoid(keep) * load(cell, unit) + _sigmoid(enter) * _tanh(new)
        store(cell, unit, kept)
        store(state, unit, _sigmoid(show) * _tanh(kept))


@inlined
def _tanh(x: Any) -> Any:
    """Lambert's continued fraction, within 1e-6 of tanh."""
    x = lesser(greater(x, -7.4), 7.4)
    s = x * x
    above = 13749310575 + s * (1964187225 + s * (64324260 + s * (675675 + s * (2145 + s))))
    below = 13749310575 + s * (6547290750 + s * (413513100 + s * (7567560 + s * (45045 + s * 66))))
    return x * above / below


@inlined
def _sigmoid(x: Any) -> Any:
    return 0.5 + 0.5 * _tanh(0.5 * x)
