import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from pyspark import StorageLevel

from flowdrift.warehouse.scratch import new_scratch_folder


def test_what_spark_spills_is_private_and_unreadable(spark):
    folder = Path(spark.conf.get("spark.local.dir"))
    before = set(folder.rglob("*"))
    rows = spark.range(3).selectExpr("concat('10.20.0.17 #', id) AS address").repartition(2)
    assert rows.persist(StorageLevel.DISK_ONLY).count() == 3
    written = {file.name: file.read_bytes() for file in set(folder.rglob("*_*_*")) - before}
    rows.unpersist()

    assert {name.partition("_")[0] for name in written} >= {"rdd", "shuffle"}
    assert not any(b"10.20.0.17" in content for content in written.values())
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_the_folder_of_a_killed_run_goes_and_that_of_a_live_one_stays(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    live = new_scratch_folder()
    killed = "import os, flowdrift.warehouse.scratch as s; s.new_scratch_folder(); os._exit(9)"
    subprocess.run([sys.executable, "-c", killed], check=False)
    assert len(list(tmp_path.iterdir())) == 2

    newest = new_scratch_folder()
    assert set(map(str, tmp_path.iterdir())) == {live, newest}
