"""An operator's warehouse, made by the commands: trained on day 1, and day 2 scored too."""

import functools
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowdrift.cli import main
from tests.training.made_up_flows import DAYS, RULED, open_day

RULES = "name,label\n" + "".join(f"s{n}.{app}.example,{app}\n" for app in RULED for n in (0, 1))
SETTINGS = """
[train]
min_steps = 100
epochs = 4
[evolve]
min_steps = 100
epochs = 4
rounds = 1
"""
FIRST, SECOND = (open_day(day, clients=180) for day in DAYS[:2])


def write_flows(file, *days):
    kept = ["flow_id", "start_time", "client", "sizes", "server_name", "bytes"]
    pq.write_table(pa.concat_tables(days).select(kept), file)
    return file


@functools.cache
def _template(folder):
    folder.mkdir()
    (folder / "rules.csv").write_text(RULES)
    (folder / "flowdrift.toml").write_text(f'warehouse = "warehouse"\n{SETTINGS}')
    for arguments in (
        ["import", write_flows(folder / "flows.parquet", FIRST, SECOND)],
        ["label", "--rules", folder / "rules.csv"],
        ["train", "--to", DAYS[0]],
        ["infer"],
        ["drift-window"],
    ):
        assert main([*map(str, arguments), "--config", str(folder / "flowdrift.toml")]) == 0
    return folder


@pytest.fixture
def operator(spark, cli, tmp_path_factory, tmp_path, monkeypatch):
    """Runs a command that must succeed on this test's own copy, and returns its JSON."""
    template = _template(tmp_path_factory.getbasetemp() / "operator")
    shutil.copytree(template, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("FLOWDRIFT_CONFIG", str(tmp_path / "flowdrift.toml"))

    def run(*arguments):
        result = cli(*arguments, "--json")
        assert result.status == 0, result.err + result.out
        return result.json

    return run
