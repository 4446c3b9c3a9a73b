"""Starts the ranks of a job, and waits for its result."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from typing import TYPE_CHECKING

from flowdrift.errors import SettingsError, SetupError, TrainingError
from flowdrift.model.model import Model
from flowdrift.settings.learning import TrainSettings
from flowdrift.training.fitting import device_of, uses_gpus
from flowdrift.training.job import Job
from flowdrift.training.loop import Ranks
from flowdrift.training.worker import run_rank

if TYPE_CHECKING:
    from pyspark import SparkContext


def check(settings: TrainSettings) -> None:
    """Refuse what cannot start, before any work is done."""
    if settings.hosts and settings.launcher != "horovod":
        raise SettingsError('train.hosts needs train.launcher = "horovod". Set that, or no hosts.')
    slots = sum(int(host.rpartition(":")[2]) for host in settings.hosts)
    if settings.hosts and slots < settings.workers:
        raise SettingsError(
            f"train.hosts has {slots} slots for {settings.workers} workers. Add slots or hosts."
        )
    if not _is_elsewhere(settings):
        device_of(settings, settings.workers - 1)
    needs_horovod = settings.launcher != "torch" and not _is_in_process(settings)
    if needs_horovod and importlib.util.find_spec("horovod") is None:
        raise SetupError(
            "Several workers need Horovod. Build it with infra/build_horovod.sh, "
            'or set train.launcher to "torch".'
        )


def launch(job: Job, spark: "SparkContext | None" = None) -> Model:
    settings = job.settings
    if not job.result.exists():
        if _is_in_process(settings):
            job.run(Ranks())
        elif settings.launcher == "horovod-spark":
            assert spark is not None
            _run_in_executors(job, spark)
        else:
            _run_processes(job)
    return Model.from_bytes(job.result.read_bytes())


def _is_elsewhere(settings: TrainSettings) -> bool:
    return bool(settings.hosts) or settings.launcher == "horovod-spark"


def _is_in_process(settings: TrainSettings) -> bool:
    return settings.workers == 1 and not _is_elsewhere(settings)


def _horovod_environment(settings: TrainSettings) -> dict[str, str]:
    return {
        # By default, Horovod waits for a silent rank for ever.
        "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS": "600",
        "HOROVOD_GLOO_TIMEOUT_SECONDS": "300",
        # Milliseconds between its polls, which take CPU time from a rank that computes there.
        "HOROVOD_CYCLE_TIME": "0.5" if uses_gpus(settings) else "1",
    }


def _run_processes(job: Job) -> None:
    settings = job.settings
    interface = settings.interface or (None if settings.hosts else _loopback())
    environment = (
        _horovod_environment(settings)
        | dict(os.environ)
        | {"OMP_NUM_THREADS": str(settings.threads)}
    )
    if settings.launcher == "torch":
        launcher = ["torch.distributed.run", f"--nproc-per-node={settings.workers}"]
        launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        environment["GLOO_SOCKET_IFNAME"] = str(interface)
    else:
        hosts = ",".join(settings.hosts) or f"localhost:{settings.workers}"
        launcher = ["flowdrift.training.horovodrun", "--gloo", "--disable-cache"]
        launcher += ["--start-timeout", "300", "-np", str(settings.workers), "-H", hosts]
        launcher += ["--network-interface", interface] if interface else []
        launcher += [sys.executable]
    # Ranks that outlived a killed driver would write beside those of the next run.
    dies_with_us = ["setpriv", "--pdeathsig", "TERM"] if shutil.which("setpriv") else []
    worker = ["-m", "flowdrift.training.worker", settings.launcher, str(job.description)]
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        status = subprocess.call(
            [*dies_with_us, sys.executable, "-m", *launcher, *worker],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        output.seek(0)
        job.log.write_bytes(output.read().encode())
    if status or not job.result.exists():
        raise _failure(job)


def _loopback() -> str:
    return "lo0" if sys.platform == "darwin" else "lo"


def _run_in_executors(job: Job, spark: "SparkContext") -> None:
    import horovod.spark

    settings = job.settings
    is_local = str(spark.master).startswith("local")
    if is_local and settings.workers > spark.defaultParallelism:
        raise SettingsError(
            f"Spark runs {spark.defaultParallelism} tasks at once, too few for {settings.workers} "
            "workers. Give it more cores, or use fewer workers."
        )
    interface = settings.interface or (_loopback() if is_local else None)
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            horovod.spark.run(
                _run_in_task,
                args=(str(job.description),),
                num_proc=settings.workers,
                use_gloo=True,
                nics={interface} if interface else None,
                env=_horovod_environment(settings),
                stdout=output,
                stderr=output,
                verbose=0,
            )
        except Exception as error:  # Horovod raises the base class
            output.seek(0)
            job.log.write_bytes(f"{output.read()}\n{error}".encode())
            raise _failure(job) from error


def _run_in_task(job_file: str) -> None:
    from horovod.spark.task import get_available_devices

    cards = get_available_devices()  # from the Spark task's resources
    run_rank("horovod", job_file, card=int(cards[0]) if cards else None)


def _failure(job: Job) -> TrainingError:
    return TrainingError(
        f"A training worker failed; {job.log} has its output. Mend the cause and run the command "
        "again: training resumes from its last epoch."
    )
