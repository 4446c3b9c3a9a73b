import gzip
import itertools
import subprocess
import sys
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowdrift.capture.local import CaptureFlows
from flowdrift.errors import InputError
from flowdrift.files.flow_files import FlowFile
from flowdrift.files.location import Location
from flowdrift.settings.capture import IngestSettings, Source
from flowdrift.synthetic.samples import write_capture
from flowdrift.synthetic.traffic import Scenario

NOON = datetime(2025, 3, 1, 12, 0, 30, tzinfo=UTC)


def read(file, time_zone="UTC"):
    return pa.concat_tables(FlowFile(Location.parse(file)).batches(time_zone)).to_pylist()


@pytest.fixture
def read_text(tmp_path):
    def save_and_read(text, time_zone="UTC"):
        (tmp_path / "flows.csv").write_text(text)
        return read(tmp_path / "flows.csv", time_zone)

    return save_and_read


@pytest.mark.parametrize(
    "written",
    [
        "2025-03-01T12:00:30Z",
        "2025-03-01 13:00:30+01:00",
        "2025-03-01 20:00:30",
        "2025/03/01 20:00:30",
        "01.03.2025 20:00:30",
        "1 Mar 2025 20:00:30",
        "1740830430",
        "1740830430000",
        "1740830430000000",
        "1740830430000000000",
    ],
)
def test_times_without_a_zone_are_the_warehouses(read_text, written):
    (flow,) = read_text(f"Start Time;Sizes\n{written};[517, -80]\n", "Asia/Shanghai")
    assert (flow["start_time"], flow["sizes"], flow["gaps_ms"]) == (NOON, [517, -80], None)


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("01/03/2025 12:00;517;;", "year first"),
        ("45717.5;517;;", "year first"),
        (";517;;", "no start time"),
        ("2025-03-01;517 many;;", "a list of numbers"),
        ("2025-03-01;0.35 -1.2;;", "not scaled"),
        ("2025-03-01;517 -80;0;", "as long as"),
        ("2025-03-01;517;0;1.234", "no separators"),
    ],
)
def test_an_ambiguous_or_wrong_value_is_refused(read_text, row, complaint):
    with pytest.raises(InputError, match=complaint):
        read_text(f"start_time;sizes;gaps_ms;bytes\n{row}\n")


def test_a_number_that_pandas_or_r_marks_as_missing_is_null(read_text):
    (flow,) = read_text("start_time,sizes,bytes,packets,server_port\n2025-03-01,5,NaN,NA,443.0\n")
    assert (flow["bytes"], flow["packets"], flow["server_port"]) == (None, None, 443)


def test_empty_packets_are_dropped_and_their_time_is_kept(tmp_path):
    flows = {"start_time": [NOON], "sizes": [[0, 5, 0, -7, *[9] * 40]], "gaps_ms": [[3] * 44]}
    pq.write_table(pa.table(flows), tmp_path / "flows.parquet")
    (flow,) = read(tmp_path / "flows.parquet")
    assert flow["sizes"] == [5, -7, *[9] * 30]
    assert flow["gaps_ms"] == [0, 6, *[3] * 30]


def test_ipfixprobe(read_text):
    (flow,) = read_text(
        "ipaddr DST_IP,ipaddr SRC_IP,uint64 BYTES,uint64 BYTES_REV,time TIME_FIRST,string TLS_SNI,"
        "int8* PPI_PKT_DIRECTIONS,uint16* PPI_PKT_LENGTHS,time* PPI_PKT_TIMES\n"
        '203.0.113.9,10.0.0.1,700,1600,2025-03-01T12:00:30.000000,"A.example",[1|-1],[517|1400],'
        "[2025-03-01T12:00:30.010000|2025-03-01T12:00:30.035500]\n",
        "Asia/Shanghai",
    )
    assert (flow["start_time"], flow["sizes"], flow["gaps_ms"]) == (NOON, [517, -1400], [0, 25.5])
    assert (flow["client_ip"], flow["server_name"], flow["bytes"]) == (
        "10.0.0.1",
        "a.example",
        2300,
    )


def test_datazoo_as_published_and_as_a_padded_data_frame(tmp_path):
    ppi = [[0, 12, 0], [1, -1, 0], [1250, 300, 0]]
    rows = pd.DataFrame({"TIME_FIRST": ["2025-03-01T12:00:30"], "APP": ["maps"], "PPI": [ppi]})
    (tmp_path / "day.csv.gz").write_bytes(gzip.compress(rows.to_csv().encode()))
    rows.to_parquet(tmp_path / "day.parquet")
    for name in ("day.csv.gz", "day.parquet"):
        (flow,) = read(tmp_path / name)
        assert (flow["sizes"], flow["gaps_ms"], flow["label"]) == ([1250, -300], [0, 12], "maps")


@pytest.fixture(scope="module")
def nfstream_exports(tmp_path_factory):
    folder, scenario = tmp_path_factory.mktemp("nfstream"), Scenario()
    write_capture(
        folder / "c.gz", itertools.islice(scenario.connections(scenario.first_day), 5), ""
    )
    (folder / "c.pcap").write_bytes(gzip.decompress((folder / "c.gz").read_bytes()))
    export = (  # in a process of its own, since NFStreamer pins its caller to two CPUs
        "from nfstream import NFStreamer\n"
        "for mode in (0, 3):\n"
        "    NFStreamer(['c.pcap'], accounting_mode=mode, splt_analysis=60).to_csv(f'{mode}.csv')"
    )
    subprocess.run([sys.executable, "-c", export], cwd=folder, check=True, timeout=120)
    pd.read_csv(folder / "3.csv").to_parquet(folder / "3.parquet")
    return folder


@pytest.mark.parametrize("name", ["3.csv", "3.parquet"])
def test_nfstreams_own_export_gives_the_sequences_that_we_meter(nfstream_exports, name):
    def essence(flows):
        return sorted((f["start_time"], f["server_name"], f["packets"], f["sizes"]) for f in flows)

    ours = CaptureFlows([Source(path=str(nfstream_exports / "c.pcap"))], b"", IngestSettings())
    metered = pa.Table.from_batches(ours.batches()).to_pylist()
    assert len(metered) == 5
    assert essence(read(nfstream_exports / name)) == essence(metered)


def test_nfstreams_frame_lengths_are_refused(nfstream_exports):
    with pytest.raises(InputError, match="accounting_mode=3"):
        read(nfstream_exports / "0.csv")
