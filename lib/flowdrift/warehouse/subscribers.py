"""How a warehouse names its clients: the maps that it has read, and since when that holds."""

import json
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from urllib.parse import unquote

import pyarrow.compute as pc

from flowdrift.capture.leases import LeaseFile, Leases, Scope
from flowdrift.files.location import Location
from flowdrift.settings.capture import IngestSettings
from flowdrift.tables.labels import SUBSCRIBER_LEASES
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.store import Warehouse

_FILE = "subscribers.json"


@dataclass(frozen=True)
class Naming:
    maps: dict[str, str] = field(default_factory=dict)
    """The size and modification time of each map file when it was read."""
    scopes: list[Scope] = field(default_factory=list)
    ipv6_prefixes: dict[str, int] | None = None
    """The setting at the last ingest or import. None in release 0.2.0, which knew no prefixes."""
    renamed_until: str | None = None

    @classmethod
    def read(cls, warehouse: Location) -> "Naming":
        if not (warehouse / _FILE).exists():
            return cls()
        stored = json.loads((warehouse / _FILE).read_bytes())
        return cls(**stored | {"scopes": [Scope(*scope) for scope in stored["scopes"]]})

    def write(self, warehouse: Location) -> None:
        (warehouse / _FILE).write_bytes(json.dumps(asdict(self), indent=1).encode())


def renamed_until(warehouse: Warehouse) -> date | None:
    """The last day whose clients may go by another pseudonym today.

    Who was held out then may be trained on now, so labels up to that day can judge no model.
    """
    day = Naming.read(warehouse.location).renamed_until
    return date.fromisoformat(day) if day else None


def note_naming(warehouse: Warehouse, settings: IngestSettings, scopes: set[Scope]) -> None:
    """Call it before flows are added, and before leases of these scopes are."""
    old = Naming.read(warehouse.location)
    prefixes = {str(network): length for network, length in settings.ipv6_prefixes.items()}
    new = replace(old, scopes=sorted(scopes.union(old.scopes)), ipv6_prefixes=prefixes)
    if new == old:
        return
    today = datetime.now(UTC).date()
    if newest := max((day for day in warehouse.rows_by_day(FLOWS) if day <= today), default=None):
        is_first_map = bool(new.scopes and not old.scopes)
        if is_first_map or (prefixes != old.ipv6_prefixes and _has_ipv6(warehouse, newest)):
            new = replace(new, renamed_until=newest.isoformat())
    new.write(warehouse.location)


def _has_ipv6(warehouse: Warehouse, day: date) -> bool:
    is_ipv6 = pc.match_substring_regex(pc.field("server_ip"), "[:-]")  # in clear, or hidden
    return warehouse.dataset(FLOWS, [day]).head(1, ["server_ip"], filter=is_ipv6).num_rows > 0


def stored_leases(location: Location) -> Leases | None:
    if not (scopes := Naming.read(location).scopes):
        return None
    warehouse = Warehouse.open(str(location))
    folder = warehouse.location_of(SUBSCRIBER_LEASES)
    files = (
        LeaseFile(folder / unquote(path), _ms(first) if first else 0, _end_ms(day))
        for path, first, day in warehouse.files(
            SUBSCRIBER_LEASES, "path", "min.start_time", "partition.day"
        )
    )
    return Leases(tuple(files), tuple(scopes))


def _ms(moment: datetime) -> int:
    return int(moment.timestamp() * 1000) - 1


def _end_ms(day: date) -> int:
    return _ms(datetime.combine(day, time(), UTC)) + timedelta(days=1) // timedelta(milliseconds=1)
