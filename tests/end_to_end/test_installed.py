import os
import subprocess

import pytest

from tests.conftest import ROOT
from tests.end_to_end.installing import build_wheel, environment_with


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_package_runs_the_demo_and_the_jobs(source, tmp_path):
    package = build_wheel(tmp_path) if source == "wheel" else f"git+{ROOT.as_uri()}"
    programs = environment_with(package, tmp_path / "environment")
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    run("flowdrift", "setup")
    run("flowdrift", "init")
    assert "Fine-tuned model 2" in run("flowdrift", "demo")
    assert "Scored 2,800 flows" in run("spark-submit", "jobs/infer.py", "--day", "2025-03-05")
    assert "stable" in run("spark-submit", "jobs/drift_window.py")
