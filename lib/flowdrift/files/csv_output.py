"""CSV in which text stays text when a spreadsheet opens it."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

# Text that already starts with apostrophes gets one more, so that reading can undo it exactly.
FORMULA_START = r"'*[=+\-@\t\r]"


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_list(column.type) and not pa.types.is_nested(column.type.value_type):
        kind = column.type.value_type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            numbers = pc.binary_join(column.cast(pa.list_(pa.string())), ", ")
            return pc.binary_join_element_wise("[", numbers, "]", "")
    if pa.types.is_nested(column.type) or pa.types.is_interval(column.type):
        values = column.to_pylist()
        dump = json.JSONEncoder(ensure_ascii=False, default=str).encode
        return pa.array([None if value is None else dump(value) for value in values], pa.string())
    if column.type in (pa.string(), pa.large_string(), pa.string_view()):
        return pc.replace_substring_regex(column.cast(pa.string()), f"^({FORMULA_START})", r"'\1")
    return column


def _spreadsheet_safe(batch: pa.RecordBatch) -> pa.RecordBatch:
    names = _as_text(pa.array(batch.schema.names, pa.string())).to_pylist()
    return pa.record_batch([_as_text(column) for column in batch.columns], names=names)


def write_csv(schema: pa.Schema, batches: Iterable[pa.RecordBatch], out: Path | BinaryIO) -> None:
    """Write UTF-8 CSV with a header. Lists become JSON; would-be formulas get an apostrophe."""
    header = _spreadsheet_safe(pa.RecordBatch.from_pylist([], schema=schema)).schema
    with pyarrow.csv.CSVWriter(out, header) as writer:
        for batch in batches:
            writer.write_batch(_spreadsheet_safe(batch))
