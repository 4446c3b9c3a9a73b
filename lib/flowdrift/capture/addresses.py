"""IP addresses in bulk. Each is 16 bytes, with IPv4 mapped into IPv6."""

import socket
from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network
from typing import TypeAlias

import numpy as np
import pyarrow as pa

Network = IPv4Network | IPv6Network
Values: TypeAlias = pa.Array | pa.ChunkedArray

PACKED = pa.binary(16)
ADDRESS_BITS = 128
MAPPED_IPV4 = bytes(10) + b"\xff\xff"


def distinct(values: Values) -> tuple[pa.Array, pa.Array]:
    """The distinct values that are not NULL, and each row's place among them."""
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    encoded = values.dictionary_encode()
    return encoded.dictionary, encoded.indices


def pack(text: str) -> bytes | None:
    text = text.strip()
    try:
        if ":" in text:
            return socket.inet_pton(socket.AF_INET6, text.partition("%")[0])
        return MAPPED_IPV4 + socket.inet_pton(socket.AF_INET, text)
    except (OSError, ValueError):
        return None


def pack_all(texts: Values) -> pa.Array:
    """NULL where the text is no address."""
    found, rows = distinct(texts)
    return pa.array([pack(text) for text in found.to_pylist()], PACKED).take(rows)


def as_text(packed: bytes) -> str:
    if packed.startswith(MAPPED_IPV4):
        return socket.inet_ntoa(packed[12:])
    return socket.inet_ntop(socket.AF_INET6, packed)


def mapped(network: Network) -> tuple[bytes, int]:
    """A network's first address, and its prefix length among 128 bits."""
    first = network.network_address.packed
    if network.version == 4:
        return MAPPED_IPV4 + first, 8 * len(MAPPED_IPV4) + network.prefixlen
    return first, network.prefixlen


def masked(packed: bytes, length: int) -> bytes:
    host_bits = ADDRESS_BITS - length
    return (int.from_bytes(packed) >> host_bits << host_bits).to_bytes(16)


def inside(addresses: list[bytes], networks: Iterable[Network]) -> np.ndarray:
    words = np.frombuffer(b"".join(addresses), np.uint64).reshape(-1, 2)
    found = np.zeros(len(words), bool)
    for first, length in map(mapped, networks):
        mask = np.frombuffer(masked(b"\xff" * 16, length), np.uint64)
        found |= ((words & mask) == np.frombuffer(first, np.uint64)).all(axis=1)
    return found
