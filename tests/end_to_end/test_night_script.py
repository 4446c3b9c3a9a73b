import subprocess

import pytest

from tests.conftest import ROOT


@pytest.mark.parametrize(("night", "status"), [(0, 0), (3, 0), (1, 1)])
def test_maintain_follows_any_night_and_damaged_input_is_no_failure(night, status):
    script = f'test -f "$0" && basename "$0"; case $0 in *nightly.py) exit {night}; esac'
    launcher = ["sh", "-c", script]

    done = subprocess.run([ROOT / "infra/night.sh", *launcher], capture_output=True, text=True)

    assert (done.stdout.split(), done.returncode) == (["nightly.py", "maintain.py"], status)
