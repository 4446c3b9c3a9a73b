"""A standalone Spark master with two workers, and an S3 server, all on loopback."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from pyarrow.fs import S3FileSystem

from flowdrift.errors import WarehouseError
from flowdrift.files.location import Location
from flowdrift.synthetic.samples import RULES_FILE, write_samples
from flowdrift.synthetic.traffic import COVER_NAME, Scenario
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.lock import write_lock
from flowdrift.warehouse.registry import Registry
from flowdrift.warehouse.spark_install import spark_home
from flowdrift.warehouse.store import Warehouse
from tests.conftest import ROOT
from tests.end_to_end.installing import build_wheel, environment_with

pytestmark = [pytest.mark.slow, pytest.mark.cluster]

SCENARIO = Scenario(day_count=2, update_on=2, clients=200)
WAREHOUSE = "s3a://operator/warehouse"
SETTINGS = f"""
warehouse = "{WAREHOUSE}"
[[ingest.sources]]
path = "s3a://operator/captures"
[evolve]
when = "always"
[label]
rules = "{RULES_FILE}"
cover_names = ["{COVER_NAME}"]
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(is_ready, seconds=180):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if is_ready():
                return
        time.sleep(0.5)
    raise TimeoutError


@pytest.fixture
def serve(tmp_path):
    def stop(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    with ExitStack() as stack:

        def start(name, *command):
            log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
            arguments = list(map(str, command))
            process = subprocess.Popen(
                arguments, stdout=log, stderr=log, cwd=tmp_path, start_new_session=True
            )
            stack.callback(stop, process)
            return process

        yield start


@pytest.fixture
def s3(serve, tmp_path, monkeypatch):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed; `make test-cluster` installs it")
    key, secret, port = "operator", secrets.token_hex(16), free_port()
    credentials = [{"accessKey": key, "secretKey": secret}]
    identity = {
        "name": key,
        "credentials": credentials,
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (tmp_path / "keys.json").write_text(json.dumps({"identities": [identity]}))
    (tmp_path / "objects").mkdir()
    ports = [
        f"-{service}.{kind}={port if (service, kind) == ('s3', 'port') else free_port()}"
        for service in ("master", "volume", "filer", "s3")
        for kind in ("port", "port.grpc")
    ]
    quiet = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    small = ["-master.volumeSizeLimitMB=64", "-volume.max=32"]
    serve(
        "s3",
        "weed",
        "server",
        "-dir=objects",
        "-s3",
        "-s3.config=keys.json",
        *quiet,
        *small,
        *ports,
    )
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    store = S3FileSystem(
        endpoint_override=f"http://127.0.0.1:{port}", region="us-east-1", allow_bucket_creation=True
    )
    wait_until(lambda: store.create_dir("operator") is None)
    return secret


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The built package, and a Spark of its own, so that the S3 libraries slow no other test."""
    programs = environment_with(build_wheel(tmp_path), tmp_path / "environment")
    home = Path(sys.prefix) / "spark-with-s3"
    if not home.exists():
        shutil.copytree(spark_home(), home, copy_function=os.link)
    monkeypatch.setenv("SPARK_HOME", str(home))
    monkeypatch.setenv("PYSPARK_PYTHON", str(programs / "python"))
    monkeypatch.setenv(
        "PATH", os.pathsep.join([str(programs), str(home / "bin"), os.environ["PATH"]])
    )
    subprocess.run(["flowdrift", "setup", "--s3"], check=True)


@pytest.fixture
def cluster(s3, installed, serve, tmp_path):
    port, page = free_port(), free_port()
    master = f"spark://127.0.0.1:{port}"
    (tmp_path / "daemons.conf").write_text("spark.master.rest.enabled false\n")
    shared = ["--host", "127.0.0.1", "--properties-file", "daemons.conf"]
    daemon = ["spark-class", "org.apache.spark.deploy.master.Master", *shared]
    serve("master", *daemon, "--port", port, "--webui-port", page)
    daemon = ["spark-class", "org.apache.spark.deploy.worker.Worker", *shared, "--cores", 1]
    workers = [
        serve(name, *daemon, "--webui-port", free_port(), "--work-dir", tmp_path / name, master)
        for name in ("worker-1", "worker-2")
    ]

    def live_workers():
        with urllib.request.urlopen(f"http://127.0.0.1:{page}/json/", timeout=5) as answer:
            return json.load(answer)["aliveworkers"]

    wait_until(lambda: live_workers() == 2)
    return master, workers, live_workers


def test_two_nights_on_s3_survive_the_loss_of_a_worker(cluster, s3, tmp_path):
    master, workers, live_workers = cluster
    first, second = write_samples(SCENARIO, tmp_path)
    (tmp_path / "settings.toml").write_text(SETTINGS)

    def start_night(capture):
        Location.parse(f"s3a://operator/captures/{capture.name}").write_bytes(capture.read_bytes())
        command = ["spark-submit", "--master", master, "--conf", "spark.driver.host=127.0.0.1"]
        command += [ROOT / "jobs/nightly.py", "--config", "settings.toml"]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    night = start_night(first)
    printed = night.communicate()[0]
    assert night.returncode == 0, printed

    night = start_night(second)
    assert any("Scoring" in line for line in night.stdout)
    with (
        pytest.raises(WarehouseError, match="`nightly`"),
        write_lock(Location.parse(WAREHOUSE), ""),
    ):
        pass
    doomed = psutil.Process(workers[0].pid).children(recursive=True)
    assert doomed, "the worker should be running an executor"
    for process in [workers[0], *doomed]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    printed += night.communicate()[0]
    assert (night.returncode, live_workers()) == (0, 1), printed
    assert s3 not in printed

    warehouse = Warehouse.open(WAREHOUSE)
    every_flow = dict.fromkeys(SCENARIO.days, 7 * SCENARIO.clients)
    assert warehouse.rows_by_day(FLOWS) == warehouse.rows_by_day(PREDICTIONS) == every_flow
    assert Registry(warehouse).serving().number == 2
    for command in (["status"], ["maintain"], ["sql", "SELECT count(*) FROM flows"]):
        subprocess.run(
            ["flowdrift", *command, "--config", "settings.toml"], cwd=tmp_path, check=True
        )
