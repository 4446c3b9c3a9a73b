"""However a night is broken off, the next run leaves the tables of a night that was not."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from random import Random

import psutil
import pytest

from flowdrift.cli import main
from flowdrift.stages.tools import demo
from flowdrift.synthetic.samples import write_samples
from flowdrift.synthetic.traffic import Scenario
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.warehouse.registry import Registry
from flowdrift.warehouse.store import Warehouse
from tests.end_to_end.doomed import after_a_new_write
from tests.snapshots import differing_tables, snapshot

SCENARIO = Scenario(day_count=2, update_on=2, clients=120)
QUICK = """
[train]
min_steps = 60
[evolve]
when = "always"
min_steps = 20
rounds = 1
[gate]
enabled = false
"""
DRIVER, JVM, WORKER = "nightly", "--add-opens", "pyspark.daemon"  # words of their commands


@pytest.fixture(scope="module")
def clean(spark, tmp_path_factory):
    """The settings, the warehouse before a night that evolves, and the tables after that night."""
    folder = tmp_path_factory.mktemp("crashes")
    config = demo.prepare(folder)
    config.write_text(config.read_text() + QUICK)
    first, second = write_samples(SCENARIO, folder)
    shutil.copy(first, folder / "inbox")
    assert main(["nightly", "--config", str(config)]) == 0
    shutil.copytree(folder / "warehouse", folder / "evening")
    shutil.copy(second, folder / "inbox")
    assert main(["nightly", "--config", str(config)]) == 0
    tables = snapshot(folder / "warehouse")
    assert len(tables["promotions"]) == 2
    return config, folder / "evening", tables


class Night:
    def __init__(self, clean, folder):
        config, evening, self._expected = clean
        self.folder = shutil.copytree(evening, folder / "warehouse")
        self._config = config
        both = (evening, evening.with_name("warehouse"))
        self._scored = [Warehouse.open(each).rows_by_day(PREDICTIONS) for each in both]

    @property
    def arguments(self):
        return ["nightly", "--config", str(self._config), "--warehouse", str(self.folder)]

    def start(self, *program):
        command = [*(program or ["flowdrift"]), *self.arguments]
        return subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE, text=True)

    def assert_readers_see_whole_things(self):
        warehouse = Warehouse.open(self.folder)
        # A day is as it was that evening or as the night leaves it.
        for day, rows in warehouse.rows_by_day(PREDICTIONS).items():
            assert rows in [scored.get(day) for scored in self._scored]
        registry = Registry(warehouse)
        assert all(registry.weights(model) for model in registry.models.values())

    def assert_as_if_clean(self):
        assert differing_tables(self._expected, snapshot(self.folder)) == []


@pytest.mark.slow
def test_killed_after_every_write(clean, tmp_path):
    night, seen, kills = Night(clean, tmp_path), tmp_path / "seen", 0
    seen.touch()
    while True:
        run = night.start(sys.executable, Path(__file__).with_name("doomed.py"), seen)
        errors = run.communicate()[1]
        if run.returncode != -signal.SIGKILL:
            break
        kills += 1
        night.assert_readers_see_whole_things()
    print(f"{kills} kills:\n{seen.read_text()}")
    assert (run.returncode, kills > 20) == (0, True), errors
    night.assert_as_if_clean()


@pytest.mark.slow
def test_taken_up_from_the_files_as_they_stood_after_every_write(clean, tmp_path):
    """What the kills above leave, without a new JVM for each: the one to run after a change."""
    night, seen, stops = Night(clean, tmp_path), tmp_path / "seen", []
    seen.touch()

    def stop():
        # The run goes on to tidy up, which a killed one cannot; so the next gets a copy.
        stops.append(shutil.copytree(night.folder, tmp_path / f"stop-{len(stops)}"))
        raise KeyboardInterrupt

    while True:
        with after_a_new_write(seen, stop):
            status = main(night.arguments)
        if stops[-1] == night.folder:
            break
        night.folder = stops[-1]
        night.assert_readers_see_whole_things()
    print(f"{len(stops)} stops:\n{seen.read_text()}")
    assert (status, len(stops) > 20) == (0, True)
    night.assert_as_if_clean()


def test_killed_while_scoring_and_finished_by_the_next_run(clean, tmp_path):
    night = Night(clean, tmp_path)
    run = night.start()
    assert any("Scoring" in line for line in run.stderr)
    os.killpg(run.pid, signal.SIGKILL)
    run.communicate()
    night.assert_readers_see_whole_things()
    assert main(["status", *night.arguments[1:]]) == 1
    assert main(night.arguments) == 0
    night.assert_as_if_clean()


@pytest.mark.slow
def test_the_driver_its_jvm_or_a_worker_killed_in_mid_stage(clean, tmp_path):
    night, random, kills = Night(clean, tmp_path), Random(0), []
    # Spark retries the task of a dead Python worker and ends the night, so that victim is last.
    victims = [(victim, stage) for stage in ("Reading", "Scoring") for victim in (DRIVER, JVM)]
    for victim, stage in [*victims, (WORKER, "Scoring")]:
        run = night.start()
        assert any(stage in line for line in run.stderr)
        kills += _kill_one(psutil.Process(run.pid), victim, after=random.uniform(0, 1))
        run.communicate()
        night.assert_readers_see_whole_things()
    print(f"{len(kills)} kills: {kills}")
    assert len(kills) == 5
    assert main(night.arguments) == 0
    night.assert_as_if_clean()


def _kill_one(driver, word, after):
    """Kill the youngest process of the run whose command holds `word`, as soon as there is one."""
    while driver.status() != psutil.STATUS_ZOMBIE:
        with suppress(psutil.NoSuchProcess):
            family = [driver, *driver.children(recursive=True)]
            living = [p for p in family if p.status() != psutil.STATUS_ZOMBIE]
            if found := [p for p in living if word in " ".join(p.cmdline())]:
                time.sleep(after)
                max(found, key=psutil.Process.create_time).kill()
                return [word]
        time.sleep(0.1)
    return []


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk]).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_full_disk(clean, small_disk, capfd):
    night, filler, failures = Night(clean, small_disk), small_disk / "filler", 0
    for free_kilobytes in (0, 16, 64, 150, 300, 600, 1200, 2400):
        filler.write_bytes(bytes(shutil.disk_usage(small_disk).free - 1024 * free_kilobytes))
        status = main(night.arguments)
        filler.unlink()
        assert status == 0 or "disk is full" in "".join(capfd.readouterr())
        failures += status != 0
        night.assert_readers_see_whole_things()
    with capfd.disabled():
        print(f"{failures} nights on a full disk")
    assert failures >= 4
    assert main(night.arguments) == 0
    night.assert_as_if_clean()
