"""The rows of a subscriber map, with every address and id replaced by a keyed digest."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.capture.addresses import ADDRESS_BITS, MAPPED_IPV4, distinct, pack
from flowdrift.capture.pseudonyms import Pseudonyms
from flowdrift.files.subscriber_maps import SubscriberMap
from flowdrift.tables.labels import SUBSCRIBER_LEASES

HIDDEN_LEASES = pa.schema(
    field.with_nullable(True)
    for field in SUBSCRIBER_LEASES.arrow_schema
    if field.name not in ("source", "day")
)


def hidden_leases(
    file: SubscriberMap, pseudonyms: Pseudonyms, time_zone: str
) -> Iterator[pa.Table]:
    for batch in file.batches(time_zone):
        sensors = batch["sensor"].fill_null("")
        for sensor in sensors.unique().to_pylist():
            rows = batch.filter(pc.equal(sensors, sensor))
            texts, places = distinct(rows["address"])
            prefixes = [_prefix(text) for text in texts.to_pylist()]
            if None in prefixes:
                row = rows["row"][places.index(prefixes.index(None)).as_py()].as_py()
                raise file.fault(row, "has no address or prefix, such as 2001:db8:1:100::/56")
            sized = _sized([prefix for prefix in prefixes if prefix], pseudonyms)
            hidden = {
                "address": pa.array(pseudonyms.lease_keys(sized, sensor)).take(places),
                "prefix_length": pa.array([length for _, length in sized]).take(places),
                "client": pseudonyms.of_subscribers(rows["subscriber"]),
            }
            columns = [
                hidden[name] if name in hidden else rows[name] for name in HIDDEN_LEASES.names
            ]
            yield pa.table(columns, HIDDEN_LEASES.names).cast(HIDDEN_LEASES)


def _prefix(text: str) -> tuple[bytes, int | None] | None:
    address, has_length, length = text.partition("/")
    packed = pack(address)
    if packed is None or not has_length:
        return (packed, None) if packed else None
    if not length.strip().isdecimal():
        return None
    bits = int(length) + (0 if ":" in address else 8 * len(MAPPED_IPV4))
    return (packed, bits) if bits <= ADDRESS_BITS else None


def _sized(
    prefixes: list[tuple[bytes, int | None]], pseudonyms: Pseudonyms
) -> list[tuple[bytes, int]]:
    """A bare IPv6 address stands for its subscriber's prefix."""
    usual = pseudonyms.prefix_lengths([address for address, _ in prefixes])
    return [
        (address, default if length is None else length)
        for (address, length), default in zip(prefixes, usual, strict=True)
    ]
