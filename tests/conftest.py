import atexit
import json
import os
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from flowdrift.cli import main
from flowdrift.settings import Settings
from flowdrift.stages.context import Context
from flowdrift.warehouse.spark import start_session
from flowdrift.warehouse.spark_install import QUICK_START_OPTIONS
from flowdrift.warehouse.store import Warehouse

ROOT = Path(__file__).parent.parent

os.environ.update(
    TZ="UTC",
    XDG_DATA_HOME=tempfile.mkdtemp(prefix="flowdrift-keys-"),
    SPARK_LOCAL_IP="127.0.0.1",
    AWS_EC2_METADATA_DISABLED="true",
    SPARK_SUBMIT_OPTS=QUICK_START_OPTIONS,
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
)
for name in [name for name in os.environ if name.startswith("FLOWDRIFT_")]:
    del os.environ[name]
atexit.register(shutil.rmtree, os.environ["XDG_DATA_HOME"], ignore_errors=True)
time.tzset()

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark():
    return start_session(Settings.model_validate({"spark": {"master": "local[2]"}}).spark)


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party captures and flows, which the project may not ship."""
    folder = ROOT.parent / "shared"
    if not (folder / "captures").is_dir():
        pytest.skip("the third-party test material is not in ../shared")
    return folder


@pytest.fixture
def context(tmp_path):
    """An empty warehouse with the default settings. Ask for `spark` too if the stage needs it."""
    folder = tmp_path / "warehouse"
    return Context(Settings(warehouse=str(folder)), Warehouse.open(folder, create=True))


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs `flowdrift ARGS` in this process, in tmp_path, and so on the warehouse of `context`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return Result(status, *capfd.readouterr())

    return run
