"""Reads flows that were metered elsewhere, from Parquet or CSV, a batch at a time."""

import string
from collections.abc import Iterator

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdrift.errors import InputError
from flowdrift.files.flow_formats import FLOWDRIFT, NFSTREAM, OWN_COLUMNS, format_of
from flowdrift.files.location import Location
from flowdrift.files.sheets import Sheet, column_name, read_head
from flowdrift.tables.traffic import FLOWS, SEQUENCE_LENGTH

_BATCH_ROWS = 65_536
_LARGEST_PAYLOAD = 1 << 20
_EXPECTED = (
    "start_time and sizes, or the columns of NFStream (run with splt_analysis), "
    "ipfixprobe (with pstats) or DataZoo (with TIME_FIRST)"
)
_DAY_FIRST_TIMES = [
    f"{day} {clock}"
    for day in ("%d.%m.%Y", "%d %b %Y", "%d-%b-%Y")
    for clock in ("%H:%M:%S.%f", "%H:%M:%S", "%H:%M")
]
_TYPES = {column.name: column.type for column in FLOWS.columns}

_MACROS = rf"""
CREATE MACRO refuse(name, value, wanted) AS
    CASE WHEN value IS NOT NULL
    THEN error(name || ' holds ' || left(value::VARCHAR, 80) || ', which should be ' || wanted)
    END;
CREATE MACRO whole(name, value) AS
    CASE WHEN TRY_CAST(value AS DOUBLE) % 1 = 0 AND NOT regexp_matches(value::VARCHAR, '\.\d{{3}}$')
    THEN value::DOUBLE::BIGINT
    WHEN lower(value) NOT IN ('nan', 'na', 'n/a', 'null', 'none')
    THEN refuse(name, value, 'a whole number with no separators') END;
-- Since 1973, a count of seconds is under 1e11, and each finer unit a thousand times that.
CREATE MACRO from_epoch(n) AS make_timestamptz(
    CASE WHEN n < 1e11 THEN n * 1000000 WHEN n < 1e14 THEN n * 1000 WHEN n < 1e17 THEN n
    ELSE n / 1000 END::BIGINT);
CREATE MACRO instant(name, value) AS coalesce(
    CASE WHEN TRY_CAST(value AS DOUBLE) BETWEEN 1e8 AND 1e19
        THEN from_epoch(value::DECIMAL(28, 6))
    WHEN regexp_matches(value, '^\d{{4}}[-/]') THEN TRY_CAST(value AS TIMESTAMPTZ)
    ELSE try_strptime(value, {_DAY_FIRST_TIMES})::TIMESTAMPTZ END,
    refuse(name, value, 'a time with the year first, such as 2025-03-01 14:05:00'));
CREATE MACRO items(text) AS regexp_extract_all(text, '[^\[\](){{}},;|\s]+');
CREATE MACRO numbers(name, text) AS list_transform(items(text), lambda x:
    coalesce(TRY_CAST(x AS DOUBLE), refuse(name, text, 'a list of numbers')));
CREATE MACRO is_payload(x) AS coalesce(x % 1 = 0 AND abs(x) <= {_LARGEST_PAYLOAD}, false);
"""

_SEQUENCES = f"""
WITH kept AS (
    SELECT *, list_filter(range(1, len(lengths) + 1), lambda i: lengths[i] != 0)
        [:{SEQUENCE_LENGTH}] AS places
    FROM converted
)
SELECT * EXCLUDE (lengths, gaps, times, places),
    list_contains(lengths, 0) AS has_empty_packet,
    CASE WHEN len(list_filter(lengths, lambda x: NOT is_payload(x))) > 0
        THEN refuse('A list of sizes', lengths, 'payload bytes: whole, not scaled, with directions')
        ELSE coalesce(list_select(lengths, places), []) END::INTEGER[] AS sizes,
    CASE WHEN len(coalesce(times, gaps)) != len(lengths)
        THEN refuse('A list of gaps', coalesce(times, gaps), 'as long as its list of sizes')
    WHEN len(list_filter(gaps, lambda x: NOT coalesce(isfinite(x), false))) > 0
        THEN refuse('A list of gaps', gaps, 'milliseconds')
    WHEN times IS NOT NULL THEN list_transform(places, lambda place, i:
        greatest(times[place] - times[places[greatest(i - 1, 1)]], 0))
    WHEN gaps IS NULL OR NOT list_contains(lengths, 0) THEN gaps[:{SEQUENCE_LENGTH}]
    ELSE list_transform(places, lambda place, i:
        CASE WHEN i = 1 THEN 0 ELSE list_sum(gaps[places[i - 1] + 1 : place]) END)
    END::FLOAT[] AS gaps_ms
FROM kept
"""


class FlowFile:
    """Its batches hold `sizes`, `gaps_ms` and all of OWN_COLUMNS, with addresses still raw."""

    def __init__(self, file: Location) -> None:
        self.file = file
        head = read_head(file)
        if head.startswith(b"\x89HDF"):
            raise InputError(
                f"{file} is HDF5. Import the CSV files that the data set is published as, or save "
                "one of DataZoo's data frames as Parquet, with return_other_fields and no scaling."
            )
        self._source: pq.ParquetFile | Sheet
        if head.startswith(b"PAR1"):
            self._source = self._open_parquet()
            self.columns = [column_name(name) for name in self._source.schema_arrow.names]
        else:
            self._source = Sheet.open(file, lambda names: bool(format_of(names)), _EXPECTED)
            self.columns = self._source.columns
        found = format_of(set(self.columns))
        if found is None:
            raise InputError(
                f"{file} has the columns {', '.join(self.columns[:12])}, but needs {_EXPECTED}."
            )
        self.format = found

    def _open_parquet(self) -> pq.ParquetFile:
        filesystem, path = self.file.arrow
        try:
            return pq.ParquetFile(path, filesystem=filesystem)
        except pa.ArrowInvalid:
            raise InputError(f"{self.file} is Parquet, but cut short. Copy it again.") from None

    @property
    def holds_pseudonyms(self) -> bool:
        """Whether flowdrift itself wrote it, so that its clients are pseudonyms already."""
        return self.format is FLOWDRIFT and {"flow_id", "unscorable"} <= set(self.columns)

    def batches(self, time_zone: str = "UTC") -> Iterator[pa.Table]:
        """`time_zone` is that of times which name none."""
        database = duckdb.connect()
        database.execute("SET TimeZone = ?", ["UTC" if self.format.is_utc else time_zone])
        database.execute(_MACROS)
        saw_empty_packet = saw_flow = False
        for raw in self._raw_batches():
            database.register("raw", raw)
            try:
                database.sql(self._conversion(raw.schema)).create_view("converted")
                flows = database.sql(_SEQUENCES).to_arrow_table()
            except duckdb.Error as error:
                problem = str(error).partition("Error: ")[2].splitlines()[0]
                raise InputError(f"In {self.file}: {problem}. Correct it and try again.") from None
            if flows["start_time"].null_count:
                raise InputError(f"{self.file} has a flow with no start time. Fill it in.")
            saw_empty_packet |= bool(pc.any(flows["has_empty_packet"]).as_py())
            if flows.num_rows:
                saw_flow = True
                yield flows.drop_columns("has_empty_packet")
        # With headers counted no packet has size 0, and without them every TCP handshake has.
        if self.format is NFSTREAM and saw_flow and not saw_empty_packet:
            raise InputError(
                f"No packet in {self.file} has size 0, so NFStream counted headers too, and those "
                "cannot be taken off. Export with accounting_mode=3, or ingest the captures."
            )

    def _list_columns(self) -> set[str]:
        parse = string.Formatter().parse
        return {
            name for text in self.format.lists.values() for _, name, _, _ in parse(text) if name
        }

    def _raw_batches(self) -> Iterator[pa.Table]:
        headings = {name for names in self.format.columns.values() for name in names}
        wanted = sorted(headings | self._list_columns())
        if isinstance(self._source, Sheet):
            yield from self._source.batches(wanted)
            return
        names = dict(zip(self._source.schema_arrow.names, self.columns, strict=True))
        present = [name for name, ours in names.items() if ours in wanted]
        for batch in self._source.iter_batches(_BATCH_ROWS, columns=present):
            yield pa.table(batch).rename_columns([names[name] for name in batch.schema.names])

    def _conversion(self, schema: pa.Schema) -> str:
        """Only our own names reach this SQL: `schema` holds none but the wanted columns."""
        lists = {name: _as_list(name, schema) for name in self._list_columns()}
        selected = {
            name: self.format.lists.get(name, "NULL").format(**lists) + "::DOUBLE[]"
            for name in ("lengths", "gaps", "times")
        }
        for ours in OWN_COLUMNS:
            given = [name for name in self.format.columns.get(ours, ()) if name in schema.names]
            values = [_as_value(name, schema.field(name).type, ours) for name in given]
            kind = _TYPES.get(ours, "string").replace("timestamp", "timestamptz")
            selected[ours] = f"coalesce({', '.join([*values, 'NULL'])})::{kind}"
        typed = ", ".join(f'{value} AS "{name}"' for name, value in selected.items())
        tidied = {
            "server_name": "nullif(rtrim(lower(server_name), '.'), '')",
            "packets": "coalesce(packets, client_packets + server_packets)",
            "bytes": "coalesce(bytes, client_bytes + server_bytes)",
            "saw_start": "coalesce(saw_start, true)",
        }
        for name, condition in self.format.only_if.items():
            tidied[name] = f"CASE WHEN {condition} THEN {tidied[name]} END"
        replaced = ", ".join(f"{value} AS {name}" for name, value in tidied.items())
        return f"SELECT * REPLACE ({replaced}) FROM (SELECT {typed} FROM raw)"


def _as_value(name: str, given: pa.DataType, ours: str) -> str:
    text = f"""nullif(trim(raw."{name}"::VARCHAR), '')"""
    kind = _TYPES.get(ours, "string")
    if kind == "timestamp":
        is_typed = pa.types.is_timestamp(given)
        return f'raw."{name}"::TIMESTAMPTZ' if is_typed else f"instant('{name}', {text})"
    if kind == "boolean":
        return f"coalesce(TRY_CAST({text} AS BOOLEAN), refuse('{name}', {text}, 'true or false'))"
    if kind == "string":
        return text
    if ours == "protocol":
        text = f"replace(replace(upper({text}), 'TCP', '6'), 'UDP', '17')"
    return f'raw."{name}"' if pa.types.is_integer(given) else f"whole('{name}', {text})"


def _as_list(name: str, schema: pa.Schema) -> str:
    if name not in schema.names:
        return "NULL::DOUBLE[]"
    column, is_typed = f'raw."{name}"', pa.types.is_nested(schema.field(name).type)
    if name == "ppi_pkt_times":
        stamps = f"{column}::VARCHAR[]" if is_typed else f"items({column})"
        return f"list_transform({stamps}, lambda t: epoch_us(instant('{name}', t)) / 1000)"
    if is_typed:
        return column
    if name == "ppi":
        rows = rf"regexp_extract_all({column}, '\[[^\[\]]*\]')"
        return f"list_transform({rows}, lambda r: numbers('{name}', r))"
    return f"numbers('{name}', {column})"
