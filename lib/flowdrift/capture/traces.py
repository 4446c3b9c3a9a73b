"""Recognises one subscriber in stored rows, in whichever form it was stored."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from ipaddress import ip_network

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.capture.addresses import ADDRESS_BITS, MAPPED_IPV4, distinct, inside, mapped, pack
from flowdrift.capture.pseudonyms import (
    NAME_COLUMNS,
    PSEUDONYM_DIGITS,
    PSEUDONYM_PATTERN,
    Pseudonyms,
)
from flowdrift.capture.spelled_addresses import MAY_HOLD_ADDRESS, readings
from flowdrift.errors import SettingsError
from flowdrift.settings.capture import PRIVATE_NETWORKS, SHORTEST_IPV6_PREFIX

_MOST_PSEUDONYMS = 1 << 18
_PSEUDONYM_IN_NAME = re.compile(f"(?=([0-9a-f]{{{PSEUDONYM_DIGITS}}}))")


class Traces:
    """Of a pseudonym, an address, a prefix, or the id that a map or an imported file gave."""

    def __init__(self, subscriber: str, pseudonyms: Pseudonyms, sensors: Collection[str]) -> None:
        self._pseudonyms, self._sensors = pseudonyms, sensors
        self._given = subscriber.lower() if re.match(PSEUDONYM_PATTERN, subscriber, re.I) else "-"
        self._sensor_of = {
            pseudonyms.of_names(pa.array([subscriber]), sensor)[0].as_py(): sensor
            for sensor in sensors
        } | {pseudonyms.of_subscribers(pa.array([subscriber]))[0].as_py(): "every sensor"}
        self.is_reused = False
        """Whether it is a private address, and so maybe someone else at each sensor and VLAN."""
        with suppress(ValueError):
            first, length = mapped(ip_network(subscriber, strict=False))
            self.is_reused = inside([first], map(ip_network, PRIVATE_NETWORKS))[0]
            prefixes = list(self._prefixes(first, length))
            for sensor in sensors:
                self._sensor_of |= dict.fromkeys(pseudonyms.of_prefixes(prefixes, sensor), sensor)

    def _prefixes(self, first: bytes, length: int) -> Iterator[tuple[bytes, int]]:
        """The subscribers inside it; and those around it, as the setting may have changed."""
        (own_length,) = self._pseudonyms.prefix_lengths([first])
        count = 1 << max(own_length - length, 0)
        if count * len(self._sensors) > _MOST_PSEUDONYMS:
            raise SettingsError("That prefix is too wide. Name a longer one, or give --sensor.")
        for number in range(count):
            yield (int.from_bytes(first) + (number << 128 - own_length)).to_bytes(16), own_length
        if not first.startswith(MAPPED_IPV4):
            yield from ((first, bits) for bits in range(SHORTEST_IPV6_PREFIX, length + 1))

    def as_client(self, clients: pa.Array) -> pa.Array:
        """For each row, where the subscriber was seen; NULL if the row is another's."""
        found, rows = distinct(clients)
        return pa.array(map(self._place, found.to_pylist()), pa.string()).take(rows)

    def anywhere(self, flows: pa.RecordBatch) -> pa.Array:
        """As `as_client`, for rows of `flows`. It may be the server, or be spelled in a name."""
        places = self.as_client(flows["client"])
        for sensor in set(flows["sensor"].unique().to_pylist()).intersection(self._sensors):
            is_here = pc.equal(flows["sensor"], sensor)
            own = flows.filter(is_here)
            mentions = [self._in_names(own[column], sensor) for column in NAME_COLUMNS]
            found = pc.coalesce(places.filter(is_here), self._as_server(own, sensor), *mentions)
            places = pc.replace_with_mask(places, is_here, found)
        return places

    def _place(self, pseudonym: str) -> str | None:
        if pseudonym == self._given:
            return pseudonym
        sensor = self._sensor_of.get(pseudonym[:PSEUDONYM_DIGITS])
        has_realm = len(pseudonym) > PSEUDONYM_DIGITS
        return f"{sensor} as {pseudonym}" if sensor and has_realm else sensor

    def _as_server(self, flows: pa.RecordBatch, sensor: str) -> pa.Array:
        # In a realm both ends have its suffix. Elsewhere a suffix is a host of the prefix.
        in_realm = pc.match_substring(flows["client"], "-").fill_null(False)
        servers = flows["server_ip"]
        is_hidden = pc.match_substring_regex(servers, PSEUDONYM_PATTERN)
        stems = pc.utf8_slice_codeunits(servers, 0, PSEUDONYM_DIGITS)
        hidden = self.as_client(pc.if_else(in_realm, servers, stems))
        found, rows = distinct(pc.if_else(is_hidden, None, servers))
        clear = self._of_clear([pack(text) or bytes(16) for text in found.to_pylist()], sensor)
        exact = pc.if_else(pc.equal(servers, self._given), servers, None)
        return pc.coalesce(exact, hidden, pa.array(clear, pa.string()).take(rows))

    def _in_names(self, names: pa.Array, sensor: str) -> pa.Array:
        def place_of(name: str) -> str | None:
            hidden = map(self._place, _PSEUDONYM_IN_NAME.findall(name))
            clear = self._of_clear([reading.address for reading in readings(name)], sensor)
            return next(filter(None, (*hidden, *clear)), None)

        found, rows = distinct(
            pc.if_else(pc.match_substring_regex(names, MAY_HOLD_ADDRESS), names, None)
        )
        return pa.array(map(place_of, found.to_pylist()), pa.string()).take(rows)

    def _of_clear(self, addresses: list[bytes], sensor: str) -> list[str | None]:
        """Release 0.2.0 stored some subscribers in clear, and named the others by whole address."""
        lengths = self._pseudonyms.prefix_lengths(addresses)
        by_prefix = self._pseudonyms.of_prefixes(zip(addresses, lengths, strict=True), sensor)
        whole = self._pseudonyms.of_prefixes(((a, ADDRESS_BITS) for a in addresses), sensor)
        return [self._place(a) or self._place(b) for a, b in zip(by_prefix, whole, strict=True)]
