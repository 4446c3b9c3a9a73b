"""Writes gigabytes of synthetic TLS traffic in seconds: short web flows, or long video flows."""

from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import BinaryIO

import numba
import numpy as np

from flowdrift.synthetic.wire import PCAP_HEADER, client_hello, server_hello

_SEGMENT = 1400
_START_US = 1_740_823_200 * 10**6  # 10:00 UTC on 1 March 2025
_FLOWS_A_SECOND = 1_000
_PACKETS_A_BLOCK = 2_000_000
_PACKETS_A_WRITE = 20_000
_NAMES = 5_000
_FIN, _SYN, _PUSH, _ACK = 1, 2, 8, 16
_HELLO, _SERVER_HELLO, _OPENING = 3, 5, 10

_HEADERS = np.dtype(
    [
        *[(name, "<u4") for name in ("seconds", "microseconds", "captured", "wire")],
        *[("macs", "V12"), ("ether_type", ">u2"), ("version", ">u2"), ("length", ">u2")],
        *[("ident", ">u2"), ("split", ">u2"), ("ttl", "u1"), ("protocol", "u1"), ("sum", ">u2")],
        *[("source", ">u4"), ("target", ">u4"), ("source_port", ">u2"), ("target_port", ">u2")],
        *[("seq", ">u4"), ("ack", ">u4"), ("flags", ">u2"), ("window", ">u2"), ("rest", "V4")],
    ]
)


@dataclass(frozen=True)
class Traffic:
    packets_a_flow: int
    shares: tuple[float, float, float, float, float]
    """After the handshake: full segments, shorter answers, requests, client and server ACKs."""
    gap_us: int


WEB = Traffic(40, (0.35, 0.15, 0.15, 0.27, 0.08), 60_000)
VIDEO = Traffic(500, (0.66, 0.01, 0.01, 0.31, 0.01), 20_000)


def write_capture(path: Path, traffic: Traffic, flows: int, seed: int = 0) -> int:
    """Return the number of packets."""
    rng, random = np.random.default_rng(seed), Random(seed)
    hellos = [
        client_hello(random, f"host{number}.example.com", random.randint(400, 700))
        for number in range(_NAMES)
    ]
    answer = server_hello(random) + b"\x14\x03\x03\0\x01\x01"
    sealed = _SEGMENT - len(answer) - 5
    answer += b"\x17\x03\x03" + sealed.to_bytes(2) + rng.bytes(sealed)
    messages = [*hellos, answer, rng.bytes(1 << 24)]
    pool = np.frombuffer(bytearray().join(messages), np.uint8)
    starts = np.cumsum([0, *map(len, messages)])

    packets, flows_a_block = 0, _PACKETS_A_BLOCK // traffic.packets_a_flow
    start_us = _START_US
    with path.open("wb") as file:
        file.write(PCAP_HEADER)
        for done in range(0, flows, flows_a_block):
            count = min(flows_a_block, flows - done)
            headers, sources, sizes = _plan(rng, traffic, count, start_us, starts)
            start_us = (int(headers["seconds"][-1]) + 1) * 10**6
            _write_packets(file, headers, pool, sources, sizes, starts[-2])
            packets += len(headers)
    return packets


def write_open_flows(path: Path, flows: int) -> int:
    """Every flow's SYN, then every flow's hello, and no end: all are open at once."""
    hello = np.frombuffer(bytearray(client_hello(Random(0), "open.example.com", 517)), np.uint8)
    with path.open("wb") as file:
        file.write(PCAP_HEADER)
        for step, (flags, size) in enumerate([(_SYN, 0), (_PUSH | _ACK, len(hello))]):
            numbers, sizes = np.arange(flows), np.full(flows, size)
            headers = _new_headers(_START_US + (step * flows + numbers) * 10, sizes, flags)
            headers["source"], headers["target"] = (10 << 24) + numbers, 198 << 24 | 18 << 16
            headers["source_port"], headers["target_port"], headers["seq"] = 50_000, 443, step
            _write_packets(file, headers, hello, numbers * 0, sizes, len(hello))
    return 2 * flows


def _new_headers(times: np.ndarray, sizes: np.ndarray, flags: np.ndarray | int) -> np.ndarray:
    headers = np.zeros(len(times), _HEADERS)
    headers["seconds"], headers["microseconds"] = np.divmod(times, 10**6)
    headers["captured"] = headers["wire"] = sizes + 54
    headers["ether_type"], headers["version"], headers["length"] = 0x0800, 0x4500, sizes + 40
    headers["ttl"], headers["protocol"] = 60, 6
    headers["flags"], headers["window"] = 0x5000 | flags, 65_535
    return headers


def _write_packets(
    file: BinaryIO,
    headers: np.ndarray,
    pool: np.ndarray,
    sources: np.ndarray,
    sizes: np.ndarray,
    filler_from: int,
) -> None:
    buffer = np.empty(_PACKETS_A_WRITE * (_HEADERS.itemsize + _SEGMENT), np.uint8)
    rows = headers.view(np.uint8).reshape(len(headers), -1)
    for first in range(0, len(rows), _PACKETS_A_WRITE):
        own = slice(first, first + _PACKETS_A_WRITE)
        size = _assemble(buffer, rows[own], pool, sources[own], sizes[own], filler_from)
        file.write(buffer[:size].data)


def _plan(
    rng: np.random.Generator, traffic: Traffic, flows: int, start_us: int, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every packet's headers, and where its payload lies in the pool, in order of time."""
    mean = traffic.packets_a_flow
    lengths = rng.integers(mean // 2, mean * 3 // 2 + 1, flows)
    flow = np.repeat(np.arange(flows), lengths)
    firsts = np.cumsum(lengths) - lengths
    place = np.arange(len(flow)) - firsts[flow]
    left = lengths[flow] - place

    kind = rng.choice(5, len(flow), p=traffic.shares)
    opening = np.array([3, 4, 3, 2, 4, 0, 0, 1, 3, 2])
    kind[place < _OPENING] = opening[place[place < _OPENING]]
    kind[left <= 3] = np.array([0, 3, 4, 3])[left[left <= 3]]
    from_client = (kind == 2) | (kind == 3)
    sizes = np.select([kind == 0, kind <= 2], [_SEGMENT, rng.integers(40, 900, len(flow))], 0)
    sources = rng.integers(starts[-2], starts[-1] - _SEGMENT, len(flow))
    names = rng.integers(0, _NAMES, flows)
    sources[place == _HELLO], sizes[place == _HELLO] = starts[names], np.diff(starts)[names]
    sources[place == _SERVER_HELLO] = starts[_NAMES]
    flags = np.select(
        [place == 0, place == 1, (left == 3) | (left == 2), sizes > 0],
        [_SYN, _SYN | _ACK, _FIN | _ACK, _PUSH | _ACK],
        _ACK,
    )

    def sum_before(values: np.ndarray) -> np.ndarray:
        sums = np.cumsum(values) - values
        return sums - sums[firsts][flow]

    used = sizes + (flags & (_SYN | _FIN) != 0)
    client_seq = rng.integers(0, 2**32, flows)[flow] + sum_before(used * from_client)
    server_seq = rng.integers(0, 2**32, flows)[flow] + sum_before(used * ~from_client)
    times = start_us + rng.integers(0, flows * 10**6 // _FLOWS_A_SECOND + 1, flows)[flow]
    times += sum_before(1 + rng.exponential(traffic.gap_us, len(flow)).astype(np.int64))
    clients = (10 << 24) + rng.integers(1, 1 + max(1, flows // 10), flows)[flow]
    servers = (198 << 24 | 18 << 16) + names[flow] // 4
    ports = (1024 + rng.permutation(64_000))[flow]

    headers = _new_headers(times, sizes, flags)
    headers["ident"] = place
    for own, other, of_client, of_server in (
        ("source", "target", clients, servers),
        ("source_port", "target_port", ports, 443),
        ("seq", "ack", client_seq, server_seq),
    ):
        headers[own] = np.where(from_client, of_client, of_server)
        headers[other] = np.where(from_client, of_server, of_client)
    headers["ack"][place == 0] = 0
    order = np.argsort(times, kind="stable")
    return headers[order], sources[order], sizes[order]


@numba.njit(cache=True)
def _assemble(
    out: np.ndarray,
    headers: np.ndarray,
    pool: np.ndarray,
    sources: np.ndarray,
    sizes: np.ndarray,
    filler_from: int,
) -> int:
    at = 0
    for index, size in enumerate(sizes):
        for run in (headers[index], pool[sources[index] : sources[index] + size]):
            target = out[at:]
            for offset in range(len(run)):
                target[offset] = run[offset]
            at += len(run)
        if size and sources[index] >= filler_from:
            for offset, byte in enumerate((23, 3, 3, size - 5 >> 8, size - 5 & 0xFF)):
                out[at - size + offset] = byte
    return at
