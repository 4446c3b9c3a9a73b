import csv

import pyarrow.parquet as pq

from tests.capture.wire import pcap, tls, write_files


def test_flows_needs_no_warehouse_and_repeats_its_ids(cli, tmp_path):
    folder = write_files(tmp_path / "in", pcap(tls().packets))

    results = [cli("flows", folder, "--out", f"{name}.parquet", "--json") for name in "ab"]

    assert [result.status for result in results] == [0, 0]
    assert pq.read_table("a.parquet") == pq.read_table("b.parquet")
    assert "meter_state" not in pq.read_schema("a.parquet").names
    assert not (tmp_path / "warehouse/flows").exists()


def test_csv_keeps_a_formula_as_text_and_hides_the_subscriber(cli, tmp_path):
    folder = write_files(tmp_path / "in", pcap(tls('=cmd("x"),1').packets))

    cli("flows", folder, "--out", "flows.csv")

    text = (tmp_path / "flows.csv").read_text()
    (row,) = csv.DictReader(text.splitlines())
    assert row["server_name"] == '\'=cmd("x"),1'
    assert "10.1.2.3" not in text


def test_a_path_inside_a_configured_source_takes_its_sensor(cli, tmp_path):
    folder = write_files(tmp_path / "in", pcap(tls().packets))
    (tmp_path / "c.toml").write_text(f'[[ingest.sources]]\npath = "{folder}"\nsensor = "core"\n')

    cli("flows", folder / "cap0.pcap", "--out", "a.parquet", "--config", "c.toml")

    assert pq.read_table("a.parquet")["sensor"].to_pylist() == ["core"]


def test_wrong_calls_are_explained_and_leave_nothing_behind(cli, tmp_path):
    (tmp_path / "notes").mkdir()

    missing = cli("ingest", "nowhere.pcap")
    nameless = cli("ingest")
    wrong_suffix = cli("flows", "notes", "--out", "flows.txt")

    assert (missing.status, nameless.status, wrong_suffix.status) == (1, 2, 2)
    assert "no file or folder" in missing.err
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]
    assert "no pcap or pcapng file" in cli("flows", "notes", "--out", "flows.csv").err
