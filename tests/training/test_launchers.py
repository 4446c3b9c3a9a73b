"""Real ranks, on loopback or in network namespaces of their own."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from flowdrift.errors import SettingsError, TrainingError
from flowdrift.model.model import Model
from flowdrift.settings.learning import TrainSettings
from flowdrift.training.launch import check, launch
from tests.training.jobs import distance, make_job

pytest.importorskip("horovod", reason="Horovod is not built; `make test` builds it")

TOLERANCE = 0.01


@pytest.fixture(scope="module")
def one_rank(tmp_path_factory):
    return launch(make_job(tmp_path_factory.mktemp("alone")))


def test_horovod_and_torch_ranks_reach_the_weights_of_one_rank(tmp_path, one_rank):
    horovod = launch(make_job(tmp_path / "horovod", workers=2))
    torch = launch(make_job(tmp_path / "torch", workers=2, launcher="torch"))

    assert distance(one_rank, horovod) < TOLERANCE
    assert horovod.to_bytes() == torch.to_bytes()


def test_ranks_run_inside_sparks_executors(tmp_path, spark, one_rank):
    job = make_job(tmp_path, workers=2, launcher="horovod-spark")

    assert distance(one_rank, launch(job, spark.sparkContext)) < TOLERANCE


@pytest.mark.slow
def test_a_rank_with_no_samples_does_not_hang_the_others(tmp_path):
    alone = launch(make_job(tmp_path / "one", flows=2, network="ls-lstm"))
    three = launch(make_job(tmp_path / "three", flows=2, network="ls-lstm", workers=3))

    assert distance(alone, three) < TOLERANCE


def test_a_killed_rank_fails_the_job_and_the_next_run_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_SECRET", "swordfish")
    job = make_job(tmp_path, flows=2100, batch=64, epochs=8, workers=2)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(launch, job)
        while not (job.checkpoint.exists() or running.done()):
            time.sleep(0.01)
        commands = {child: child.cmdline() for child in psutil.Process().children(recursive=True)}
        ranks = [
            child
            for child, words in commands.items()
            if words[2:3] == ["flowdrift.training.worker"]
        ]
        ranks[-1].kill()

        with pytest.raises(TrainingError, match="resumes from its last epoch"):
            running.result(timeout=120)

    assert len(ranks) == 2
    assert not psutil.wait_procs(ranks, timeout=30)[1]
    assert "swordfish" not in str(commands)
    assert not job.result.exists()

    launch(job)
    assert "Resuming after epoch" in job.log.read_bytes().decode()


@pytest.mark.slow
def test_two_hosts_train_together(tmp_path, one_rank):
    private_network = ["unshare", "--user", "--map-root-user", "--net", "--uts"]
    if not shutil.which("ip") or subprocess.call([*private_network, "true"]):
        pytest.skip("this machine does not allow network namespaces")
    job = make_job(tmp_path, workers=2, hosts=("10.77.0.1:1", "10.77.0.2:1"), interface="link0")
    script = Path(__file__).with_name("two_hosts.sh")

    subprocess.run(
        [*private_network, "bash", script, tmp_path, sys.executable, str(job.description)],
        check=True,
        timeout=400,
    )

    assert distance(one_rank, Model.from_bytes(job.result.read_bytes())) < TOLERANCE
    assert "flowdrift.training.worker" in (tmp_path / "ssh.log").read_text()
    # Each of the 15 steps sends the gradients, about a megabyte, over the link.
    assert int((tmp_path / "received").read_text()) > 10_000_000


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"hosts": ["localhost:1"], "workers": 2}, "1 slots for 2 workers"),
        ({"hosts": ["localhost:2"], "launcher": "torch"}, "needs train.launcher"),
        ({"device": "cuda", "workers": 24}, "a GPU of its own"),
    ],
)
def test_what_cannot_start_is_refused_at_once(settings, problem):
    with pytest.raises(SettingsError, match=problem):
        check(TrainSettings(**settings))
