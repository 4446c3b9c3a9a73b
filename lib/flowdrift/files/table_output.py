"""Writes rows to the Parquet or CSV file that a user named."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flowdrift.errors import SettingsError
from flowdrift.files.csv_output import write_csv


def check_output(out: Path) -> None:
    if out.suffix.lower() not in (".parquet", ".csv"):
        raise SettingsError(
            f"Cannot tell what to write to {out}. End its name in .parquet or .csv."
        )
    if not out.parent.is_dir() or out.is_dir():
        raise SettingsError(f"Cannot write {out}. Name a file in a folder that exists.")


def write_table(schema: pa.Schema, batches: Iterable[pa.RecordBatch], out: Path) -> int:
    """The file appears whole or not at all. Returns how many rows it holds."""
    rows = 0

    def tallied() -> Iterator[pa.RecordBatch]:
        nonlocal rows
        for batch in batches:
            rows += batch.num_rows
            yield batch

    draft = out.with_name(f".{out.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            if out.suffix.lower() == ".csv":
                write_csv(schema, tallied(), file)
            else:
                with pq.ParquetWriter(file, schema) as writer:
                    for batch in tallied():
                        writer.write_batch(batch)
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)
    return rows
