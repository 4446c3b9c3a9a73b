"""Keyed pseudonyms for subscriber addresses. The same address at another sensor gets another."""

import hashlib
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.errors import SettingsError

Network = IPv4Network | IPv6Network
Texts: TypeAlias = pa.Array | pa.ChunkedArray

PACKED = pa.binary(16)
_IPV4_PREFIX = bytes(10) + b"\xff\xff"
_PSEUDONYM_BYTES = 10
PSEUDONYM_PATTERN = f"^[0-9a-f]{{{2 * _PSEUDONYM_BYTES}}}$"


@dataclass(frozen=True, repr=False)  # no repr, so that no log can show the key
class Pseudonyms:
    key: bytes
    subscriber_networks: tuple[Network, ...]

    def of_address(self, address: str, sensor: str) -> str:
        """What stands for this address in `client`, and in `server_ip` if it is a subscriber's."""
        packed = _pack(address)
        if packed is None:
            raise SettingsError("That is no IP address. Write it as 10.1.2.3 or 2001:db8::1.")
        return self._digests([packed], sensor, b"address")[0].as_py()

    def of_names(self, names: Texts, sensor: str) -> pa.Array:
        """Pseudonyms for clients that are known by any text: an address, or an account or id."""
        distinct, rows = _distinct(names)
        texts = distinct.to_pylist()
        packed = [_pack(text) for text in texts]
        as_address = self._digests((p or b"" for p in packed), sensor, b"address")
        as_name = self._digests((text.encode() for text in texts), sensor, b"name")
        is_address = pa.array([p is not None for p in packed], pa.bool_())
        return pc.if_else(is_address, as_address, as_name).take(rows)

    def of_flows(self, openers: Texts, servers: Texts, sensor: str) -> tuple[pa.Array, pa.Array]:
        """The `client` and `server_ip` columns, from the text of both addresses.

        Either may be NULL. An opener that is no address is treated as by `of_names`; a server
        that is no address gives NULL, since it might hide a subscriber's.
        """
        packed_openers = _pack_all(openers)
        clients, server_ips = self.of_packed_flows(packed_openers, _pack_all(servers), sensor)
        others = pc.if_else(clients.is_null(), openers, pa.scalar(None, openers.type))
        return pc.coalesce(clients, self.of_names(others, sensor)), server_ips

    def of_packed_flows(
        self, openers: pa.Array, servers: pa.Array, sensor: str
    ) -> tuple[pa.Array, pa.Array]:
        """As `of_flows`, from 16-byte addresses in which IPv4 is mapped into IPv6."""
        openers, opener_rows = _distinct(openers)
        servers, server_rows = _distinct(servers)
        opener_inside = pa.array(self._inside(openers)).take(opener_rows).fill_null(False)
        inside = self._inside(servers)
        server_inside = pa.array(inside).take(server_rows).fill_null(False)

        shown = pa.array([_text(address) for address in servers.to_pylist()], pa.string())
        hidden = self._digests(servers.filter(inside).to_pylist(), sensor, b"address")
        server_ips = pc.replace_with_mask(shown, pa.array(inside), hidden).take(server_rows)
        clients = self._digests(openers.to_pylist(), sensor, b"address").take(opener_rows)
        return pc.if_else(pc.and_not(server_inside, opener_inside), server_ips, clients), server_ips

    def secret(self, sensor: str, purpose: bytes) -> bytes:
        """Sixteen bytes of key for one sensor and one purpose."""
        key = hashlib.sha256(self.key).digest()
        return hashlib.blake2b(sensor.encode(), key=key, person=purpose, digest_size=16).digest()

    def _digests(self, values: Iterable[bytes], sensor: str, purpose: bytes) -> pa.Array:
        keyed = hashlib.blake2b(key=self.secret(sensor, purpose), digest_size=_PSEUDONYM_BYTES)

        def digest(value: bytes) -> str:
            state = keyed.copy()
            state.update(value)
            return state.hexdigest()

        return pa.array([digest(value) for value in values], pa.string())

    def _inside(self, addresses: pa.Array) -> np.ndarray:
        words = np.frombuffer(b"".join(addresses.to_pylist()), np.uint64).reshape(-1, 2)
        inside = np.zeros(len(words), bool)
        for network in self.subscriber_networks:
            first, mask = network.network_address.packed, network.netmask.packed
            if network.version == 4:
                first, mask = _IPV4_PREFIX + first, b"\xff" * 12 + mask
            masked = words & np.frombuffer(mask, np.uint64)
            inside |= (masked == np.frombuffer(first, np.uint64)).all(axis=1)
        return inside


def _distinct(values: Texts) -> tuple[pa.Array, pa.Array]:
    """The distinct values that are not NULL, and each row's place among them."""
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    encoded = values.dictionary_encode()
    return encoded.dictionary, encoded.indices


def _pack(text: str) -> bytes | None:
    try:
        packed = ip_address(text.strip()).packed
    except ValueError:
        return None
    return packed if len(packed) == 16 else _IPV4_PREFIX + packed


def _pack_all(texts: Texts) -> pa.Array:
    distinct, rows = _distinct(texts)
    return pa.array([_pack(text) for text in distinct.to_pylist()], PACKED).take(rows)


def _text(packed: bytes) -> str:
    if packed.startswith(_IPV4_PREFIX):
        return socket.inet_ntoa(packed[12:])
    return socket.inet_ntop(socket.AF_INET6, packed)
