from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import WriterProperties, write_deltalake

from flowdrift.tables.drift import SENSOR_COUNTS as TABLE
from flowdrift.warehouse import commits, direct

ONE, TWO, THREE = (date(2025, 3, number) for number in (1, 2, 3))


def rows(day, numbers):
    constant = {"day": day, "sensor": "north", "model_id": "m"}
    columns = {name: pa.repeat(value, len(numbers)) for name, value in constant.items()}
    return TABLE.conform(pa.table(dict.fromkeys(TABLE.column_names, pa.array(numbers)) | columns))


def test_a_large_file_is_split_and_small_ones_are_joined_with_no_row_lost(context):
    warehouse = context.warehouse
    in_groups = WriterProperties(max_row_group_size=10_000)
    large = rows(ONE, range(100_000))
    write_deltalake(warehouse.delta(TABLE), large, mode="append", writer_properties=in_groups)
    for number in range(5):
        warehouse.append(TABLE, pa.concat_tables([rows(TWO, [number]), rows(THREE, [number])]))

    shares = direct.share_out(warehouse, TABLE, [ONE, TWO], cores=4)

    read = [
        [n for b in share.batches(TABLE, ["flows"]) for n in b["flows"].to_pylist()]
        for share in shares
    ]
    assert [share.day for share in shares] == [ONE] * 4 + [TWO]
    assert sorted(n for part in read[:4] for n in part) == list(range(100_000))
    assert max(map(len, read)) == 30_000
    assert sorted(read[4]) == list(range(5))


def test_only_committed_files_count_and_only_their_days_are_replaced(context):
    warehouse, folder = context.warehouse, context.warehouse.location_of(TABLE)
    warehouse.append(TABLE, pa.concat_tables(rows(day, [0]) for day in (ONE, TWO, THREE)))
    lost, kept = (
        direct.write_file(folder, TABLE, ONE, rows(ONE, [7, 8]).to_batches()) for _ in "ab"
    )
    assert direct.write_file(folder, TABLE, TWO, []) is None

    commits.replace_days(warehouse, TABLE, [kept], [ONE, TWO])

    assert pq.read_metadata(str(folder / lost.path)).num_rows == 2
    assert warehouse.rows_by_day(TABLE) == {ONE: 2, THREE: 1}
    warehouse.delete(TABLE, "flows = 7")
    assert sorted(warehouse.read(TABLE)["flows"].to_pylist()) == [0, 8]
    commits.replace_days(warehouse, TABLE, [], [ONE])
    assert warehouse.rows_by_day(TABLE) == {THREE: 1}
