"""Keyed pseudonyms for subscribers. The same address at another sensor gets another.

A pseudonym is 20 hex digits. Where one stands for several things, such as the hosts of a prefix or
an address in several VLANs, a dash and 8 more digits tell them apart.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_network

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.capture.addresses import (
    ADDRESS_BITS,
    PACKED,
    Network,
    Values,
    as_text,
    distinct,
    inside,
    masked,
    pack,
    pack_all,
)
from flowdrift.capture.leases import Leases, Scope
from flowdrift.capture.ndpi_lists import service_of_address
from flowdrift.capture.spelled_addresses import MAY_HOLD_ADDRESS, readings
from flowdrift.errors import SettingsError
from flowdrift.settings.capture import IPV6_PREFIX_LENGTH, IngestSettings

PSEUDONYM_DIGITS = 20
_SUFFIX_DIGITS = 8
PSEUDONYM_PATTERN = f"^[0-9a-f]{{{PSEUDONYM_DIGITS}}}(-[0-9a-f]{{{_SUFFIX_DIGITS}}})?$"
NAME_COLUMNS = ("server_name", "inferred_name")

_EVERY_SENSOR = "\0"
_GROUP_ADDRESSES = tuple(map(ip_network, ("224.0.0.0/4", "255.255.255.255/32", "ff00::/8")))
# nDPI lists these services' relays, some of which run in people's homes.
_RUN_FROM_HOMES = ("Tor", "Mining")


@dataclass(frozen=True, repr=False)  # no repr, so that no log can show the key
class Pseudonyms:
    key: bytes
    subscriber_networks: tuple[Network, ...]
    server_networks: tuple[Network, ...] = ()
    ipv6_prefixes: tuple[tuple[Network, int], ...] = ()
    leases: Leases | None = None

    @classmethod
    def of(cls, key: bytes, settings: IngestSettings, leases: Leases | None = None) -> "Pseudonyms":
        prefixes = tuple(settings.ipv6_prefixes.items())
        return cls(key, settings.subscriber_networks, settings.server_networks, prefixes, leases)

    def hide(
        self,
        flows: Mapping[str, Values],
        openers: pa.Array,
        servers: pa.Array,
        sensor: str,
        *,
        realms: np.ndarray | None = None,
        from_subscriber: np.ndarray | None = None,
    ) -> dict[str, pa.Array]:
        """`client`, `server_ip` and the names, as they may be stored. Addresses may be NULL.

        `realms` numbers the VLAN or tunnel in which a subscriber's address is unique, or is 0.
        `from_subscriber` marks openers that are known to be subscribers, whatever their address.
        """
        opener, opener_is_ours = self._side(openers, flows, "client_port", sensor, realms)
        server, server_is_ours = self._side(servers, flows, "server_port", sensor, realms)
        if from_subscriber is not None:
            opener_is_ours = opener_is_ours | from_subscriber
        # A tap lies between subscribers and the rest, so whom a subscriber calls is beyond it.
        is_clear = ~server_is_ours & opener_is_ours
        unsure = ~server_is_ours & ~opener_is_ours
        addresses, rows = distinct(servers)
        shown = pa.array(map(as_text, addresses.to_pylist()), pa.string()).take(rows)
        server_ips = pc.if_else(is_clear, shown, server)
        if unsure.any():
            strangers = self._strangers(servers.filter(unsure), sensor)
            server_ips = pc.replace_with_mask(server_ips, pa.array(unsure), strangers)
        names = {
            column: self._hide_names(flows[column], sensor, servers, pc.equal(server_ips, shown))
            for column in NAME_COLUMNS
            if column in flows
        }
        client = pc.if_else(server_is_ours & ~opener_is_ours, server, opener)
        return {"client": client, "server_ip": server_ips, **names}

    def hide_texts(
        self, flows: Mapping[str, Values], sensor: str, *, trusts_ids: bool = True
    ) -> dict[str, pa.Array]:
        """As `hide`, for a file's `client`, `client_ip` and `server_ip`.

        A client that is no address is a subscriber's id. A server that is no address gives NULL,
        since it might hold a subscriber's. `trusts_ids` takes it that the id's owner is no server.
        """
        clients = pc.coalesce(flows["client"], flows["client_ip"])
        named = self.of_names(pc.if_else(pack_all(clients).is_null(), clients, None), sensor)
        openers = pc.coalesce(pack_all(clients), pack_all(flows["client_ip"]))
        is_named = pc.and_(named.is_valid(), openers.is_null()).to_numpy(zero_copy_only=False)
        servers = pack_all(flows["server_ip"])
        hidden = self.hide(flows, openers, servers, sensor, from_subscriber=is_named & trusts_ids)
        return hidden | {"client": pc.coalesce(named, hidden["client"])}

    def hide_names(self, names: Values, sensor: str) -> pa.Array:
        """Names that belong to no flow."""
        nothing = pa.nulls(len(names), PACKED)
        return self._hide_names(names, sensor, nothing, nothing.is_valid())

    def is_subscriber(self, addresses: pa.Array) -> np.ndarray:
        """Whether the settings say so."""
        found, rows = distinct(addresses)
        return _spread(inside(found.to_pylist(), self.subscriber_networks), rows)

    def of_address(self, address: str, sensor: str) -> str:
        """What stands for this address in `client`."""
        packed = pack(address)
        if packed is None:
            raise SettingsError("That is no IP address. Write it as 10.1.2.3 or 2001:db8::1.")
        return self._of_packed([packed], sensor)[0]

    def of_server(self, address: str, opener: str, sensor: str) -> str:
        """What stands for this address in `server_ip`."""
        openers, servers = (pack_all(pa.array([end])) for end in (opener, address))
        return self.hide({}, openers, servers, sensor)["server_ip"][0].as_py()

    def of_addresses(self, addresses: pa.Array, sensor: str) -> pa.Array:
        found, rows = distinct(addresses)
        return pa.array(self._of_packed(found.to_pylist(), sensor), pa.string()).take(rows)

    def of_whole_addresses(self, addresses: pa.Array, sensor: str) -> pa.Array:
        """With no regard to prefixes or the map."""
        found, rows = distinct(addresses)
        return pa.array(self._digests(found.to_pylist(), sensor, b"address"), "string").take(rows)

    def of_prefixes(self, prefixes: Iterable[tuple[bytes, int]], sensor: str) -> list[str]:
        """For addresses, each with the number of leading bits that name its subscriber."""
        values = (
            address if length == ADDRESS_BITS else masked(address, length) + bytes([length])
            for address, length in prefixes
        )
        return self._digests(values, sensor, b"address")

    def of_names(self, names: Values, sensor: str) -> pa.Array:
        """For subscribers that are known by an account or another id."""
        found, rows = distinct(names)
        digests = self._digests((name.encode() for name in found.to_pylist()), sensor, b"name")
        return pa.array(digests, pa.string()).take(rows)

    def of_subscribers(self, ids: Values) -> pa.Array:
        """For the ids of the operator's map, which are the same subscriber at every sensor."""
        return self.of_names(ids, _EVERY_SENSOR)

    def lease_keys(self, prefixes: Iterable[tuple[bytes, int]], sensor: str) -> np.ndarray:
        """What stands for these prefixes in `subscriber_leases`."""
        values = (masked(address, length) + bytes([length]) for address, length in prefixes)
        digests = self._digests(values, sensor, b"lease")
        return np.frombuffer(bytes.fromhex("".join(digest[:16] for digest in digests)), "<i8")

    def prefix_lengths(self, addresses: list[bytes]) -> list[int]:
        """How many leading bits of each address name its subscriber."""
        lengths = np.full(len(addresses), IPV6_PREFIX_LENGTH)
        for network, length in self._widest_first:
            lengths[inside(addresses, [network])] = length
        return lengths.tolist()

    def secret(self, sensor: str, purpose: bytes) -> bytes:
        """Sixteen bytes of key for one sensor and one purpose."""
        key = hashlib.sha256(self.key).digest()
        return hashlib.blake2b(sensor.encode(), key=key, person=purpose, digest_size=16).digest()

    @cached_property
    def _widest_first(self) -> list[tuple[Network, int]]:
        ipv6 = sorted(self.ipv6_prefixes, key=lambda entry: entry[0].prefixlen)
        return [*ipv6, (ip_network("0.0.0.0/0"), ADDRESS_BITS)]

    def _of_packed(self, addresses: list[bytes], sensor: str) -> list[str]:
        return self.of_prefixes(zip(addresses, self.prefix_lengths(addresses), strict=True), sensor)

    def _side(
        self,
        addresses: pa.Array,
        flows: Mapping[str, Values],
        port: str,
        sensor: str,
        realms: np.ndarray | None,
    ) -> tuple[pa.Array, np.ndarray]:
        """The pseudonym of one end of each flow, and whether that end is a subscriber."""
        hidden, is_ours = self.of_addresses(addresses, sensor), self.is_subscriber(addresses)
        if realms is not None and realms.any():
            found, rows = distinct(pa.array(realms, mask=realms == 0))
            digests = self._digests((b"%d" % n for n in found.to_pylist()), sensor, b"realm")
            suffixes = pa.array([digest[:_SUFFIX_DIGITS] for digest in digests]).take(rows)
            hidden = pc.coalesce(pc.binary_join_element_wise(hidden, suffixes, "-"), hidden)
            addresses = pc.if_else(realms == 0, addresses, None)  # a map knows no realms
        if self.leases and "start_time" in flows:
            found, rows = distinct(addresses)

            def keys_in(scope: Scope) -> np.ndarray:
                prefixes = ((address, scope.prefix_length) for address in found.to_pylist())
                return np.asarray(
                    pa.array(self.lease_keys(prefixes, scope.sensor)).take(rows).fill_null(0)
                )

            holders, is_held = self.leases.holders(
                sensor, keys_in, flows[port], flows["start_time"]
            )
            return pc.coalesce(holders, hidden), is_ours | is_held
        return hidden, is_ours

    def _strangers(self, servers: pa.Array, sensor: str) -> pa.Array:
        """`server_ip` where neither end is known to be a subscriber, so that either may be one."""
        found, rows = distinct(servers)
        addresses = found.to_pylist()
        hosts = self._digests(addresses, sensor, b"address")
        texts = []
        for address, is_public, prefix, host in zip(
            addresses,
            self._are_public(addresses),
            self._of_packed(addresses, sensor),
            hosts,
            strict=True,
        ):
            hidden = prefix if prefix == host else f"{prefix}-{host[:_SUFFIX_DIGITS]}"
            texts.append(as_text(address) if is_public else hidden)
        return pa.array(texts, pa.string()).take(rows)

    def _are_public(self, addresses: list[bytes]) -> np.ndarray:
        services = map(service_of_address, addresses)
        is_listed = np.array(
            [s is not None and s.name not in _RUN_FROM_HOMES for s in services], np.bool_
        )
        return is_listed | inside(addresses, (*self.server_networks, *_GROUP_ADDRESSES))

    def _hide_names(
        self, names: Values, sensor: str, servers: pa.Array, is_clear: pa.Array
    ) -> pa.Array:
        found, rows = distinct(names)
        names = found.take(rows)
        suspect = pc.match_substring_regex(found, MAY_HOLD_ADDRESS).take(rows).fill_null(False)
        columns = (column.filter(suspect).to_pylist() for column in (names, servers, is_clear))
        cases = list(zip(*columns, strict=True))
        hidden = {case: self._hide_name(sensor, *case) for case in set(cases)}
        return pc.replace_with_mask(names, suspect, pa.array(map(hidden.get, cases), pa.string()))

    def _hide_name(self, sensor: str, name: str, server: bytes | None, is_clear: bool) -> str:
        if not (found := readings(name)):
            return name
        addresses = [reading.address for reading in found]
        is_ours = inside(addresses, self.subscriber_networks)
        # Where readings overlap, the flow's own server settles it, and else a subscriber's.
        ranked = sorted(
            zip(found, is_ours, self._are_public(addresses), strict=True),
            key=lambda entry: (entry[0].address != server, not entry[1]),
        )
        settled: set[int] = set()
        hidden = []
        for reading, ours, is_public in ranked:
            is_own, places = reading.address == server, range(reading.start, reading.end)
            if settled.isdisjoint(places) and (is_own or ours or reading.is_plain):
                settled.update(places)
                if not (is_clear if is_own else is_public and not ours):
                    hidden.append(reading)
        for start, end, address, _ in sorted(hidden, reverse=True):
            name = name[:start] + self._of_packed([address], sensor)[0] + name[end:]
        return name

    def _digests(self, values: Iterable[bytes], sensor: str, purpose: bytes) -> list[str]:
        keyed = hashlib.blake2b(key=self.secret(sensor, purpose), digest_size=PSEUDONYM_DIGITS // 2)

        def digest(value: bytes) -> str:
            state = keyed.copy()
            state.update(value)
            return state.hexdigest()

        return [digest(value) for value in values]


def _spread(flags: np.ndarray, rows: pa.Array) -> np.ndarray:
    return pa.array(flags).take(rows).fill_null(False).to_numpy(zero_copy_only=False)
