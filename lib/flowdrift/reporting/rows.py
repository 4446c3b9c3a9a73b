"""A query's result as CSV, JSON or the cells of a table. CSV and JSON stream."""

import json
import math
from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal
from typing import Any, BinaryIO

import pyarrow as pa

from flowdrift.files.csv_output import write_csv


def write_as_csv(result: pa.RecordBatchReader, out: BinaryIO) -> None:
    empty = pa.RecordBatch.from_pylist([], schema=result.schema)
    write_csv(_without_binary(empty).schema, map(_without_binary, result), out)


def write_as_json(result: pa.RecordBatchReader, out: BinaryIO) -> None:
    """One array, with an object for each row."""
    out.write(b"[")
    for number, row in enumerate(plain_rows(result)):
        out.write((",\n" if number else "").encode() + json.dumps(row, ensure_ascii=False).encode())
    out.write(b"]\n")


def plain_rows(result: pa.RecordBatchReader) -> Iterator[dict[str, Any]]:
    """Rows of values that JSON can hold. A repeated column name gets a number."""
    names: list[str] = []
    for name in result.schema.names:
        while name in names:
            name += "_1"
        names.append(name)
    for batch in result:
        yield from map(_plain, batch.rename_columns(names).to_pylist())


def _plain(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Decimal():
            return int(value) if value == int(value) else float(value)
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case pa.MonthDayNano():
            return f"P{value.months}M{value.days}DT{value.nanoseconds / 1e9:.15g}S"
        case list() | tuple():
            return [_plain(item) for item in value]
        case bytes():
            return value.hex()
        case date() | time():
            return value.isoformat()
    return str(value)


def _without_binary(batch: pa.RecordBatch) -> pa.RecordBatch:
    def as_hex(column: pa.Array) -> pa.Array:
        return pa.array(map(_plain, column.to_pylist()), pa.string())

    columns = [as_hex(c) if pa.types.is_binary(c.type) else c for c in batch.columns]
    return pa.record_batch(columns, names=batch.schema.names)
