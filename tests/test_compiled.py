import os
import subprocess
import sys

import pytest

SCRIPT = """
from numba import njit
from flowdrift.compiled import cached

@cached
@njit
def double(number):
    return 2 * number

print(double(21))
"""


@pytest.mark.parametrize(("mode", "is_kept"), [(0o700, True), (0o777, False)])
def test_code_runs_with_no_writable_cache_and_is_kept_only_in_private(tmp_path, mode, is_kept):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "__pycache__").touch()  # a file, in which not even root can write a cache
    fallback = tmp_path / f"flowdrift-numba-{os.getuid()}"
    fallback.mkdir()
    fallback.chmod(mode)
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), "/dev/null/nowhere")
    environment = os.environ | nowhere | {"TMPDIR": str(tmp_path)}

    result = subprocess.run(
        [sys.executable, tmp_path / "script.py"], env=environment, capture_output=True, text=True
    )

    assert result.stdout == "42\n"
    assert any(fallback.rglob("*.nbc")) == is_kept
    assert ("NUMBA_CACHE_DIR" in result.stderr) != is_kept
