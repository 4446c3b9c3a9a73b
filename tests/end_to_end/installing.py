"""flowdrift installed away from its checkout."""

import subprocess
import sys
import sysconfig

from tests.conftest import ROOT


def build_wheel(folder):
    command = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT]
    subprocess.run(command, check=True)
    return next(folder.glob("flowdrift-*.whl"))


def environment_with(package, folder):
    """The bin folder of a new environment, which borrows this one's libraries but no source."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "-q", "--no-deps", package], check=True)
    site_packages = next(folder.glob("lib/python*/site-packages"))
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    probe = [folder / "bin/python", "-c", "import flowdrift; print(flowdrift.__file__)"]
    assert subprocess.check_output(probe, cwd=folder, text=True).startswith(str(folder))
    return folder / "bin"
