"""Reads the operator's map of who held which address and ports when, a batch at a time."""

from collections.abc import Iterator

import pyarrow as pa

from flowdrift.errors import InputError
from flowdrift.files.location import Location
from flowdrift.files.sheets import find_headings, open_sheet
from flowdrift.files.typed_values import as_value, converter

# Each column's type, and the headings that it goes by, RADIUS's among them.
_COLUMNS = {
    "address": ("string", ("prefix", "ip", "ip_address", "public_ip", "framed_ip_address")),
    "subscriber": ("string", ("subscriber_id", "user_name", "username", "account", "imsi")),
    "from": ("timestamp", ("start", "start_time", "valid_from")),
    "to": ("timestamp", ("end", "stop", "end_time", "stop_time", "valid_to", "until")),
    "ports": ("string", ("port_range",)),
    "first_port": ("int", ("port_from", "port_start", "start_port", "port_min", "port_low")),
    "last_port": ("int", ("port_to", "port_end", "end_port", "port_max", "port_high")),
    "sensor": ("string", ()),
}
_OTHER_HEADINGS = {name: others for name, (_, others) in _COLUMNS.items()}

_PORT_RANGE = r"'^(\d+)(?:\s*[-\x{2013}:]\s*(\d+))?$'"
# An id must be found again as it is typed. Some logs pad it with NULs.
_DEBRIS = r"'\x1b\[[\d;]*m|[\x00-\x1f]'"
_CHECKED = f"""
WITH ranged AS (
    SELECT *, regexp_extract(ports, {_PORT_RANGE}, ['low', 'high']) AS pair FROM typed
), whole AS (
    SELECT address, sensor, "from" AS start_time, "to" AS end_time, ports,
        nullif(regexp_replace(subscriber, {_DEBRIS}, '', 'g'), '') AS subscriber,
        coalesce(first_port, TRY_CAST(pair.low AS INT)) AS low,
        coalesce(last_port, TRY_CAST(pair.high AS INT), low) AS high
    FROM ranged
)
SELECT address, subscriber, sensor, start_time, end_time,
    coalesce(low, 0)::INT AS first_port, coalesce(high, 65535)::INT AS last_port,
    CASE WHEN address IS NULL OR subscriber IS NULL OR start_time IS NULL
        THEN 'needs an address, a time in `from` and a subscriber'
    WHEN end_time < start_time THEN 'ends before it begins'
    WHEN (low IS NULL AND (ports IS NOT NULL OR high IS NOT NULL))
        OR NOT (0 <= low AND low <= high AND high <= 65535)
        THEN 'needs ports from 0 to 65535, the lower first, as in 1024-2047'
    WHEN regexp_matches(subscriber, '^\\d[.,]\\d+[eE]\\+\\d+$')
        THEN 'has an id that a spreadsheet has rounded, as in 2.3E+14'
    END AS fault
FROM whole
"""


class SubscriberMap:
    def __init__(self, file: Location) -> None:
        self.file = file
        self._sheet = open_sheet(file, _has_required, "the columns address, from and subscriber")
        columns = self._sheet.columns
        self._headings = find_headings(columns, _OTHER_HEADINGS)
        # Ignoring the ports would give one subscriber the flows of others.
        unread = [name for name in columns if name not in self._headings.values()]
        if not {"ports", "first_port"} & set(self._headings) and (
            ports := [name for name in unread if {"port", "ports"} & set(name.split("_"))]
        ):
            raise InputError(
                f"{file} has the column {ports[0]}. Name a range of ports `ports`, or `first_port` "
                "and `last_port`; if it is no such range, remove it."
            )
        if ("first_port" in self._headings) != ("last_port" in self._headings):
            raise InputError(f"{file} needs both first_port and last_port. Add the other.")

    def batches(self, time_zone: str) -> Iterator[pa.Table]:
        """address, subscriber, sensor, start_time, end_time, first_port, last_port and `row`."""
        done = 0
        with converter(self.file, time_zone) as database:
            for raw in self._sheet.batches(list(self._headings.values())):
                database.register("raw", raw)
                database.sql(self._conversion(raw.schema)).create_view("typed")
                rows = database.sql(_CHECKED).to_arrow_table()
                rows = rows.append_column("row", pa.arange(done + 1, done + 1 + rows.num_rows))
                done += rows.num_rows
                for row in rows.filter(rows["fault"].is_valid()).slice(0, 1).to_pylist():
                    raise self.fault(row["row"], row["fault"])
                yield rows.drop_columns("fault")

    def fault(self, row: int, problem: str) -> InputError:
        """It quotes no address or id, since messages are kept."""
        return InputError(f"In {self.file}, row {row:,} below the header {problem}. Correct it.")

    def _conversion(self, schema: pa.Schema) -> str:
        values = []
        for ours, (kind, _) in _COLUMNS.items():
            name = self._headings.get(ours)
            given = schema.field(name).type if name else pa.null()
            is_number = ours == "subscriber" and pa.types.is_floating(given)  # 17, not 17.0
            value = as_value(name, given, "bigint" if is_number else kind) if name else "NULL"
            values.append(f'({value})::{kind.replace("timestamp", "timestamptz")} AS "{ours}"')
        return f"SELECT {', '.join(values)} FROM raw"


def _has_required(columns: set[str]) -> bool:
    return {"address", "subscriber", "from"} <= find_headings(columns, _OTHER_HEADINGS).keys()
