import subprocess
import sys
import time

import pytest

from flowdrift.errors import WarehouseError
from flowdrift.files.location import Location
from flowdrift.warehouse.lock import current_holder, write_lock

HOLDER = """
import socket, sys
from flowdrift.errors import WarehouseError
from flowdrift.files.location import Location
from flowdrift.warehouse.lock import write_lock
folder, host, lease = sys.argv[1:]
if host != "here":
    socket.gethostname = lambda: host
print("ready", flush=True)
input()
try:
    with write_lock(Location.parse(folder), "nightly", float(lease)):
        print("holding", flush=True)
        input()
except WarehouseError:
    print("refused", flush=True)
"""


@pytest.fixture
def contend(tmp_path):
    started = []

    def start(*hosts, lease=600):
        """Processes that all reach for the lock at the same moment."""
        for host in hosts:
            command = [sys.executable, "-c", HOLDER, str(tmp_path), host, str(lease)]
            pipe = subprocess.PIPE
            started.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0))
        for process in started:
            process.stdout.readline()
        for process in started:
            process.stdin.write(b"\n")
        return [(process, process.stdout.readline().decode().strip()) for process in started]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_of_several_hosts_at_once_exactly_one_writes(contend):
    answers = sorted(answer for _, answer in contend("a", "b", "c", "d"))
    assert answers == ["holding", "refused", "refused", "refused"]


def test_a_killed_runs_lock_is_free_at_once_on_its_host(contend, tmp_path):
    ((process, _),) = contend("here")
    warehouse = Location.parse(tmp_path)
    with pytest.raises(WarehouseError, match="`nightly`"), write_lock(warehouse, "infer"):
        pass
    process.kill()
    process.wait()
    with write_lock(warehouse, "infer"):
        assert current_holder(warehouse).command == "infer"
    assert current_holder(warehouse) is None


def test_another_hosts_lease_lasts_while_it_lives_and_then_runs_out(contend, tmp_path):
    ((process, _),) = contend("elsewhere", lease=3)
    warehouse = Location.parse(tmp_path)
    time.sleep(3.5)
    process.kill()
    process.wait()
    assert current_holder(warehouse).command == "nightly"
    time.sleep(3)
    with write_lock(warehouse, "infer"):
        assert current_holder(warehouse).command == "infer"
