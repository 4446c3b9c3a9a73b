import subprocess
import sys

import pytest

from flowdrift.cli import flowdrift
from flowdrift.cli.output import print_outcome
from flowdrift.stages.outcome import Outcome
from tests.conftest import ROOT
from tests.snapshots import snapshot

JOBS = (
    "ingest",
    "import",
    "label",
    "train",
    "infer",
    "drift-window",
    "evolve",
    "nightly",
    "maintain",
)


@pytest.mark.parametrize("name", flowdrift.commands)
def test_each_commands_help_has_an_example(cli, name):
    assert f"Example:\n    flowdrift {name}" in cli(name, "--help").out


def test_help_loads_no_heavy_library():
    probe = "import sys, flowdrift.cli as c; c.main(['--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout
    assert "click" in loaded.split()
    assert not {"pyarrow", "pyspark", "torch", "numba", "pydantic"} & set(loaded.split())


@pytest.mark.parametrize("name", JOBS)
def test_each_job_file_runs_its_command(name):
    job = ROOT / "jobs" / f"{name.replace('-', '_')}.py"
    done = subprocess.run([sys.executable, job, "--help"], capture_output=True, text=True)
    assert done.stdout.startswith(f"Usage: flowdrift {name} ")


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["ingest", "absent.pcap"], 1, "absent.pcap"),
        (["import", "absent.parquet"], 1, "absent.parquet does not exist"),
        (["label", "--rules", "absent.csv"], 1, "absent.csv does not exist"),
        (["label", "--day", "2025-03-01"], 1, "no flows on 2025-03-01"),
        (["train"], 1, "flowdrift label"),
        (["infer"], 1, "no model yet"),
        (["drift-window"], 1, "no model yet"),
        (["evolve"], 1, "no model yet"),
        (["status", "--warehouse", "elsewhere"], 1, "no warehouse"),
        (["status", "--config", "absent.toml"], 2, "Cannot read the settings"),
        (["infer", "--from", "2025-03-02", "--to", "2025-03-01"], 2, "Swap"),
    ],
)
def test_bad_input_gets_a_message_and_changes_nothing(context, cli, arguments, status, complaint):
    before = snapshot("warehouse")
    result = cli(*arguments)
    assert (result.status, complaint in result.err) == (status, True), result.err
    assert snapshot("warehouse") == before


def test_missing_java_says_what_to_install(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    assert "apt-get install default-jre-headless" in cli("demo").err


def test_init_writes_the_jobs_and_keeps_edited_files(cli, tmp_path):
    cli("init")
    (tmp_path / "conf/flowdrift.toml").write_text("# mine")
    assert cli("init", "--json").json["written"] == []
    assert (tmp_path / "conf/flowdrift.toml").read_text() == "# mine"
    assert (tmp_path / "jobs/drift_window.py").is_file()


def test_text_from_the_wire_cannot_steer_the_terminal(capsys):
    print_outcome(Outcome(["\x1b[2J"], {"names": [{"name": "[red]a\x1b]0;b"}]}))
    printed = capsys.readouterr().out
    assert "\x1b" not in printed
    assert "[red]a\\x1b]0;b" in printed
