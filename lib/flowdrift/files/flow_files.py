"""Reads flows that were metered elsewhere, from Parquet or CSV, a batch at a time."""

import re
import string
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.errors import InputError
from flowdrift.files.flow_formats import (
    DATAZOO,
    FLOWDRIFT,
    NFSTREAM,
    OWN_COLUMNS,
    WITHOUT_LENGTHS,
    format_of,
)
from flowdrift.files.flow_starts import IsSubscriber, settle_starts
from flowdrift.files.location import Location
from flowdrift.files.nfstream_mode import AccountingMode
from flowdrift.files.sheets import ParquetSheet, open_sheet, read_head
from flowdrift.files.typed_values import as_value, converter
from flowdrift.tables.traffic import FLOWS, SEQUENCE_LENGTH

_EXPECTED = (
    "start_time and sizes, or the columns of NFStream (run with splt_analysis), "
    "ipfixprobe (with pstats) or DataZoo (with TIME_FIRST)"
)
_CAPTURE_MAGIC = tuple(
    map(bytes.fromhex, ("d4c3b2a1", "a1b2c3d4", "4d3cb2a1", "a1b23c4d", "0a0d0d0a"))
)
_TYPES = {column.name: column.type for column in FLOWS.columns}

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
                f"{file} is HDF5. Import the CSV files that the data set is published as, or one "
                "of DataZoo's data frames; docs/labels-and-imports.md shows how to save one."
            )
        if head.startswith(_CAPTURE_MAGIC):
            raise InputError(f"{file} is a capture. Give it to `flowdrift ingest`.")
        try:
            self._sheet = open_sheet(file, lambda names: bool(format_of(names)), _EXPECTED)
        except InputError:
            is_parquet = head.startswith(b"PAR1")
            headings = (
                ",".join(ParquetSheet(file).columns) if is_parquet else head.decode("latin-1")
            )
            self._refuse_totals(headings)
            raise
        self.columns = self._sheet.columns
        found = format_of(set(self.columns))
        assert found
        self.format = found

    def _refuse_totals(self, head: str) -> None:
        for meter, mark in WITHOUT_LENGTHS.items():
            if re.search(mark, head):
                raise InputError(
                    f"{self.file} is from {meter}, and lacks the packet lengths that a model "
                    "needs: it has only each flow's totals. Ingest the captures, or meter them "
                    "with NFStream's splt_analysis or ipfixprobe's pstats."
                )

    @property
    def holds_pseudonyms(self) -> bool:
        """Whether flowdrift itself wrote it, so that its clients are pseudonyms already."""
        return self.format is FLOWDRIFT and {"flow_id", "unscorable"} <= set(self.columns)

    def batches(
        self, time_zone: str = "UTC", is_subscriber: IsSubscriber | None = None
    ) -> Iterator[pa.Table]:
        """`time_zone` is that of times which name none."""
        mode = AccountingMode()
        with converter(self.file, "UTC" if self.format.is_utc else time_zone) as database:
            for raw in self._raw_batches():
                database.register("raw", raw)
                database.sql(self._conversion(raw.schema)).create_view("converted")
                flows = database.sql(_SEQUENCES).to_arrow_table()
                if not flows.num_rows:
                    continue
                if flows["start_time"].null_count:
                    raise InputError(f"{self.file} has a flow with no start time. Fill it in.")
                if _an_id_holds_an_address(flows):
                    raise InputError(
                        f"A flow_id in {self.file} spells its flow's addresses, and would be "
                        "stored in clear. Remove that column, or give other ids."
                    )
                if self.format is DATAZOO:
                    self._check_data_frame(raw.schema, flows)
                if self.format is NFSTREAM:
                    mode.observe(flows)
                flows = flows.drop_columns("has_empty_packet")
                yield flows if self.format is FLOWDRIFT else settle_starts(flows, is_subscriber)
        if mode.counts_headers:
            raise InputError(
                f"The sizes in {self.file} include headers, which cannot be taken off. Export with "
                "NFStream's accounting_mode=3, or ingest the captures."
            )

    def _check_data_frame(self, columns: pa.Schema, flows: pa.Table) -> None:
        if pc.all(pc.match_substring_regex(flows["label"], r"^\d+(\.0)?$")).as_py():
            raise InputError(
                f"APP in {self.file} holds class numbers, which differ from one DataZoo "
                "configuration to the next. Make the data frame with disable_label_encoding=True."
            )
        times = columns.field("time_first").type
        if pa.types.is_timestamp(times) and times.tz is None:
            raise InputError(
                f"TIME_FIRST in {self.file} has no zone, and DataZoo gives the local time of the "
                "machine that it ran on. Add that zone, as with .dt.tz_localize('Europe/Prague')."
            )

    def _list_columns(self) -> set[str]:
        parse = string.Formatter().parse
        texts = (*self.format.lists.values(), self.format.saw_syn)
        return {name for text in texts for _, name, _, _ in parse(text) if name}

    def _raw_batches(self) -> Iterator[pa.Table]:
        headings = {name for names in self.format.columns.values() for name in names}
        return self._sheet.batches(sorted(headings | self._list_columns()))

    def _conversion(self, schema: pa.Schema) -> str:
        """Only our own names reach this SQL: `schema` holds none but the wanted columns."""
        lists = {name: _as_list(name, schema) for name in self._list_columns()}
        selected = {
            name: self.format.lists.get(name, "NULL").format(**lists) + "::DOUBLE[]"
            for name in ("lengths", "gaps", "times")
        }
        for ours in OWN_COLUMNS:
            given = [name for name in self.format.columns.get(ours, ()) if name in schema.names]
            kind = _TYPES.get(ours, "string")
            values = [as_value(name, schema.field(name).type, kind) for name in given]
            kind = kind.replace("timestamp", "timestamptz")
            selected[ours] = f"coalesce({', '.join([*values, 'NULL'])})::{kind}"
        if self.format is not FLOWDRIFT:
            selected["saw_start"] = f"({self.format.saw_syn.format(**lists)})::BOOLEAN"
        typed = ", ".join(f'{value} AS "{name}"' for name, value in selected.items())
        tidied = {
            **{
                name: f"nullif(rtrim(lower({name}), '.'), '')"
                for name in ("server_name", "inferred_name")
            },
            "packets": "coalesce(packets, client_packets + server_packets)",
            "bytes": "coalesce(bytes, client_bytes + server_bytes)",
            "saw_start": "coalesce(saw_start, true)",
        }
        for name, condition in self.format.only_if.items():
            tidied[name] = f"CASE WHEN {condition} THEN {tidied[name]} END"
        replaced = ", ".join(f"{value} AS {name}" for name, value in tidied.items())
        return f"SELECT * REPLACE ({replaced}) FROM (SELECT {typed} FROM raw)"


def _an_id_holds_an_address(flows: pa.Table) -> bool:
    suspects = flows.filter(pc.match_substring_regex(flows["flow_id"], r"\d\.\d+\.\d+\.\d|:.*:"))
    ends = ("client", "client_ip", "server_ip")
    return any(
        row[end] and re.search(r"\.\d+\.|:.*:", row[end]) and row[end] in row["flow_id"]
        for row in suspects.select(["flow_id", *ends]).to_pylist()
        for end in ends
    )


def _as_list(name: str, schema: pa.Schema) -> str:
    if name not in schema.names:
        return "(NULL::DOUBLE[])"
    column, is_typed = f'raw."{name}"', pa.types.is_nested(schema.field(name).type)
    if name == "ppi_pkt_times":
        stamps = f"{column}::VARCHAR[]" if is_typed else f"items({column})"
        return f"list_transform({stamps}, lambda t: epoch_us(instant('{name}', t)) / 1000)"
    if is_typed:
        return column
    if name == "ppi":
        rows = rf"regexp_extract_all({column}, '\[[^\[\]]*\]')"
        return f"list_transform({rows}, lambda r: numbers('{name}', r))"
    return f"numbers('{name}', {column}::VARCHAR)"
