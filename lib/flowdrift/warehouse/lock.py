"""One writer at a time, across hosts.

The lock is a tiny Delta table, because of two commits to one version exactly one succeeds, on a
disk, on HDFS and on S3 alike. Its newest commit names the holder, who renews it as a lease.
"""

import json
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil
import pyarrow as pa
from deltalake.exceptions import CommitFailedError, DeltaError

from flowdrift.errors import ExitStatus, WarehouseError
from flowdrift.files.location import Location
from flowdrift.warehouse import commits

log = logging.getLogger(__name__)

LEASE_SECONDS = 600.0
_RENEWALS_PER_LEASE = 10
_SCHEMA = pa.schema({"unused": pa.bool_()})
_PROPERTIES = {"delta.logRetentionDuration": "interval 1 day", "delta.checkpointInterval": "20"}


# On a full disk the release cannot be written, yet this process may go on to another command.
_running_here: list[str] = []


def _process_space() -> str:
    """Process ids compare only within one host and one container."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.is_symlink() else ''}"


def _birth(pid: int) -> float | None:
    """Seconds from boot to the process's start, which a clock change does not move."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return process.create_time() - psutil.boot_time()
    return None


@dataclass(frozen=True)
class Holder:
    command: str
    space: str
    pid: int
    birth: float
    expires: float

    def is_alive(self) -> bool:
        if self.space != _process_space():
            return time.time() < self.expires
        birth = _birth(self.pid)
        if birth is None or abs(birth - self.birth) >= 2:
            return False
        return self.pid != os.getpid() or self.command in _running_here


class _Lease:
    def __init__(self, warehouse: Location) -> None:
        self._warehouse = warehouse
        self._table = commits.ensure_table(warehouse / "_lock", _SCHEMA, configuration=_PROPERTIES)

    def holder(self) -> Holder | None:
        self._table.update_incremental()
        recorded = next(iter(self._table.history(1))).get("holder")
        return Holder(**json.loads(recorded)) if recorded else None

    def commit(self, holder: Holder | None) -> None:
        """Raises CommitFailedError if anyone has committed since we last looked."""
        commits.leave_note(self._table, {"holder": json.dumps(asdict(holder)) if holder else ""})

    def acquire(self, me: Holder) -> None:
        other = self.holder()
        if other is None or not other.is_alive():
            with suppress(CommitFailedError):
                return self.commit(me)
            other = self.holder()
        who = (
            f"`{other.command}` (process {other.pid} on {other.space.split()[0]})" if other else ""
        )
        raise WarehouseError(
            f"{who or 'Another run'} is writing to {self._warehouse}. Wait until it ends. If it "
            f"has died, its lock frees itself: at once on its host, elsewhere within "
            f"{LEASE_SECONDS / 60:.0f} minutes."
        )

    def renew_until(self, stop: threading.Event, me: Holder, seconds: float) -> None:
        while not stop.wait(seconds / _RENEWALS_PER_LEASE):
            renewed = replace(me, expires=time.time() + seconds)
            with suppress(DeltaError, OSError):
                current = self.holder()
                if current is None or replace(current, expires=me.expires) != me:
                    _abandon()
                self.commit(renewed)
                me = renewed
            if time.time() > me.expires - 2 * seconds / _RENEWALS_PER_LEASE:
                _abandon()


def _abandon() -> None:
    """Another run may own the warehouse now. Every stage survives a kill, so this is safe."""
    log.error("The warehouse lock could not be renewed, so this run stops. Run it again.")
    os._exit(ExitStatus.FAILED)


def current_holder(warehouse: Location) -> Holder | None:
    holder = _Lease(warehouse).holder() if (warehouse / "_lock").exists() else None
    return holder if holder and holder.is_alive() else None


@contextmanager
def write_lock(
    warehouse: Location, command: str, lease_seconds: float = LEASE_SECONDS
) -> Iterator[None]:
    pid = os.getpid()
    me = Holder(command, _process_space(), pid, _birth(pid) or 0, time.time() + lease_seconds)
    lease = _Lease(warehouse)
    lease.acquire(me)
    stop = threading.Event()
    renewer = threading.Thread(
        target=lease.renew_until, args=(stop, me, lease_seconds), daemon=True
    )
    renewer.start()
    _running_here.append(command)
    try:
        yield
    finally:
        _running_here.remove(command)
        stop.set()
        renewer.join()
        with suppress(DeltaError, OSError):
            lease.commit(None)
