import pyarrow as pa
import pytest
from chispa import assert_df_equality

from flowdrift.tables.drift import SENSOR_COUNTS as TABLE
from flowdrift.warehouse.frames import Frames
from flowdrift.warehouse.store import Warehouse, on_days
from tests.warehouse.test_direct import ONE, THREE, TWO, rows


@pytest.mark.parametrize("days", [[ONE, TWO], [THREE], []])
def test_days_are_read_as_delta_reads_them_whatever_the_folders_name(spark, tmp_path, days):
    warehouse = Warehouse.open(tmp_path / "a=1 {b,c}*?", create=True)
    frames = Frames(spark, warehouse)
    warehouse.append(TABLE, pa.concat_tables([rows(ONE, [1, 2]), rows(TWO, [3])]))
    warehouse.replace(TABLE, rows(ONE, [4]), on_days([ONE]))  # the old file stays in the folder

    by_delta = frames.read(TABLE).where(on_days(days))

    assert_df_equality(
        frames.read(TABLE, days),
        by_delta,
        ignore_row_order=True,
        ignore_nullable=True,
        ignore_metadata=True,
    )
    assert by_delta.count() == 2 * (ONE in days)
