import os
import re
import shutil
from pathlib import Path

import pytest

from flowdrift.errors import WarehouseError
from flowdrift.tables.drift import SENSOR_COUNTS as TABLE
from flowdrift.warehouse import direct
from tests.warehouse.test_direct import ONE, rows


def test_a_table_with_deletion_vectors_is_refused_with_a_remedy_that_works(context, spark):
    warehouse, folder = context.warehouse, context.warehouse.location_of(TABLE).path
    warehouse.append(TABLE, rows(ONE, [1, 2, 3]))
    spark.sql(f"ALTER TABLE delta.`{folder}` SET TBLPROPERTIES (delta.enableDeletionVectors=true)")
    spark.sql(f"DELETE FROM delta.`{folder}` WHERE flows = 2")
    assert list(Path(folder).glob("deletion_vector*"))

    for read in (
        lambda: warehouse.read(TABLE),
        lambda: warehouse.rows_by_day(TABLE),
        lambda: context.frames.read(TABLE, [ONE]),
        lambda: direct.share_out(warehouse, TABLE, [ONE], cores=1),
    ):
        with pytest.raises(WarehouseError, match="deletionVectors") as refusal:
            read()

    spark.sql(re.search("CREATE TABLE.*", str(refusal.value))[0])
    shutil.rmtree(folder)
    shutil.move(f"{folder}-plain", folder)
    warehouse.append(TABLE, rows(ONE, [4]))
    assert sorted(warehouse.read(TABLE)["flows"].to_pylist()) == [1, 3, 4]


def test_a_table_with_column_mapping_is_refused(context, spark):
    table = f"delta.`{context.warehouse.location_of(TABLE)}`"
    spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES (delta.columnMapping.mode='name')")
    with pytest.raises(WarehouseError, match="columnMapping"):
        context.frames.read(TABLE, [ONE])


def test_no_checksum_of_hadoops_outlives_a_checkpoint_of_deltalakes(context):
    log = Path(context.warehouse.location_of(TABLE).path, "_delta_log")
    (log / "._last_checkpoint.crc").write_bytes(b"crc\0 as Spark leaves it")
    for number in range(20):
        context.warehouse.append(TABLE, rows(ONE, [number]))
    assert [file.name for file in log.glob("*_last_checkpoint*")] == ["_last_checkpoint"]


def test_files_are_synced_with_their_folders(context, monkeypatch):
    synced, folder = [], context.warehouse.location_of(TABLE)
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))

    def inodes(*names):
        return {Path(folder.path, name).stat().st_ino for name in names}

    by_a_task = direct.write_file(folder, TABLE, ONE, rows(ONE, [1]).to_batches())
    assert set(synced) == inodes(by_a_task.path, f"day={ONE}", ".")
    context.warehouse.append(TABLE, rows(ONE, [2]))
    [(committed,)] = context.warehouse.files(TABLE, "path")
    assert set(synced) >= inodes(committed, f"_delta_log/{1:020}.json", "_delta_log")
