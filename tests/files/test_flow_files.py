import gzip
import itertools
import lzma
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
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
from tests.capture.wire import PSEUDONYMS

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


def test_an_id_that_is_a_five_tuple_is_refused(read_text):
    header = "flow_id,client_ip,start_time,sizes\n"
    assert read_text(f"{header}v1.2.3.4,10.0.0.1,2025-03-01,5\n")[0]["flow_id"] == "v1.2.3.4"
    with pytest.raises(InputError, match="stored in clear"):
        read_text(f"{header}10.0.0.1-203.0.113.9-50000-443-6,10.0.0.1,2025-03-01,5\n")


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
    (tmp_path / "day.csv.xz").write_bytes(lzma.compress(rows.to_csv().encode()))
    for name in ("day.csv.gz", "day.csv.xz", "day.parquet"):
        (flow,) = read(tmp_path / name)
        assert (flow["sizes"], flow["gaps_ms"], flow["label"]) == ([1250, -300], [0, 12], "maps")


def test_the_manuals_way_to_save_a_datazoo_frame_and_the_two_slips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ppi = np.array([[[0, 12, 0], [1, -1, 0], [1250, 300, 0]]], np.float32)
    local_noon = NOON.astimezone().replace(tzinfo=None)
    frame = pd.DataFrame({"PPI": list(ppi), "TIME_FIRST": [local_noon], "TIME_LAST": [local_noon]})
    manual = (Path(__file__).parents[2] / "docs/labels-and-imports.md").read_text()
    steps = re.search(r"get_train_df\(\)\n(.*?)```", manual, re.DOTALL)[1]

    exec(steps, {"frame": frame.assign(APP="maps")})
    (flow,) = read("flows.parquet", "Asia/Shanghai")
    assert (flow["start_time"], flow["sizes"], flow["label"]) == (NOON, [1250, -300], "maps")

    exec(steps, {"frame": frame.assign(APP=17)})
    with pytest.raises(InputError, match="disable_label_encoding"):
        read("flows.parquet")
    frame.assign(PPI=ppi.tolist()).to_parquet("flows.parquet")
    with pytest.raises(InputError, match="has no zone"):
        read("flows.parquet")


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("conn.log", b"#separator \\x09\n#fields\tts\tuid\tid.orig_h\n", "Zeek, and lacks"),
        ("conn.log", b'{"ts":1.5,"uid":"C1","id.orig_h":"10.0.0.1"}\n', "Zeek, and lacks"),
        ("eve.json", b'{"flow_id":1,"event_type":"flow","src_ip":"10.0.0.1"}\n', "Suricata"),
        ("flows.csv", b"ts,te,td,sa,da,sp,dp,pr\n", "nfdump, and lacks the packet lengths"),
        ("nfcapd.202503010000", b"\x0c\xa5\x02\x00\xff", "nfdump"),
        ("flows.csv", b"id,bidirectional_first_seen_ms\n", "without splt_analysis"),
        ("tap.pcap", b"\xd4\xc3\xb2\xa1\2\0", "flowdrift ingest"),
        ("flows.csv", gzip.compress(b"start_time,sizes\n"), "End its name in .gz"),
        ("flows.csv.xz", lzma.compress(b"start_time,sizes\n2025-03-01,5\n")[:-30], "unpacked"),
        ("flows.csv.gz", b"start_time,sizes\n", "cannot be unpacked"),
    ],
)
def test_a_file_that_cannot_serve_is_refused_with_the_true_cause(
    tmp_path, name, content, complaint
):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=complaint):
        read(tmp_path / name)


def nfstream_row(ends, directions, sizes, syns=""):
    return (
        "src_ip,src_port,dst_ip,dst_port,protocol,bidirectional_first_seen_ms,splt_direction,"
        "splt_ps,splt_piat_ms,src2dst_packets,bidirectional_syn_packets\n"
        f'{ends},1740830430000,"{directions}","{sizes}","{[1] * len(sizes)}",7,{syns}\n'
    )


@pytest.mark.parametrize(
    ("ends", "sizes", "syns", "expected"),
    [
        ("10.0.0.5,50000,203.0.113.9,443,6", [0, 0, 517, 75], 2, (True, 443, [517, -75])),
        ("10.0.0.5,50000,203.0.113.9,443,6", [0, 0, 517, 75], "", (True, 443, [517, -75])),
        ("10.0.0.5,50000,203.0.113.9,443,6", [0, 0, 517, 75], 0, (False, 443, [517, -75])),
        ("10.0.0.5,50000,203.0.113.9,443,6", [90, 0, 517, 0], "", (False, 443, [90, 517])),
        ("203.0.113.9,443,10.0.0.5,50000,6", [90, 0, 517, 75], 0, (False, 443, [-90, -517, 75])),
        ("203.0.113.9,443,10.0.0.5,50000,6", [0, 517, 0, 0], 1, (True, 443, [517])),
        ("203.0.113.9,51820,10.0.0.5,4000,6", [90, 0, 0, 0], 0, (False, 51820, [-90])),
        ("10.0.0.5,4000,203.0.113.9,51820,6", [90, 0, 0, 0], 0, (False, 51820, [90])),
        ("10.0.0.5,4000,203.0.113.9,51820,17", [90, 5, 6, 7], 0, (True, 51820, [90, -5, 6, -7])),
        ("10.0.0.5,5000,203.0.113.9,443,17", [1250, 5, 6, 7], 0, (True, 443, [1250, -5, 6, -7])),
        ("10.0.0.5,5000,203.0.113.9,443,17", [40, 5, 6, 7], 0, (False, 443, [40, -5, 6, -7])),
        ("203.0.113.9,443,10.0.0.5,5000,17", [1250, 5, 6, 7], 0, (False, 443, [-1250, 5, -6, 7])),
    ],
)
def test_a_record_from_mid_connection_has_no_start_and_the_right_client(
    tmp_path, ends, sizes, syns, expected
):
    (tmp_path / "flows.csv").write_text(nfstream_row(ends, [0, 1, 0, 1], sizes, syns))
    file = FlowFile(Location.parse(tmp_path / "flows.csv"))
    (batch,) = file.batches("UTC", lambda texts: texts.to_numpy() == "10.0.0.5")
    (flow,) = batch.to_pylist()

    assert (flow["saw_start"], flow["server_port"], flow["sizes"]) == expected
    assert flow["client_ip"] == "10.0.0.5"
    assert flow["client_packets" if ends.startswith("10.") else "server_packets"] == 7


def test_an_export_of_quic_alone_is_refused_only_if_its_sizes_hold_headers(read_text):
    with pytest.raises(InputError, match="include headers"):
        read_text(nfstream_row("10.0.0.5,5000,203.0.113.9,443,17", [0, 1], [1292, 1242]))


@pytest.mark.parametrize(("flags", "saw_start"), [(27, True), (24, False)])
def test_ipfixprobes_flags_tell_of_the_start(read_text, flags, saw_start):
    (flow,) = read_text(
        "TIME_FIRST,PROTOCOL,TCP_FLAGS,PPI_PKT_DIRECTIONS,PPI_PKT_LENGTHS,PPI_PKT_TIMES\n"
        f"2025-03-01T12:00:30,6,{flags},[1],[517],[2025-03-01T12:00:30]\n"
    )
    assert flow["saw_start"] is saw_start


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

    ours = CaptureFlows(
        [Source(path=str(nfstream_exports / "c.pcap"))], PSEUDONYMS, IngestSettings()
    )
    metered = pa.Table.from_batches(ours.batches()).to_pylist()
    assert len(metered) == 5
    assert essence(read(nfstream_exports / name)) == essence(metered)


def test_nfstreams_frame_lengths_are_refused(nfstream_exports):
    with pytest.raises(InputError, match="accounting_mode=3"):
        read(nfstream_exports / "0.csv")
