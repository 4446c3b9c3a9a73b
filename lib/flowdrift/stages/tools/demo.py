"""`demo`: several nights on a synthetic network in which two apps update."""

import shlex
import shutil
from collections.abc import Callable
from datetime import date
from pathlib import Path
from statistics import fmean

from flowdrift.errors import FlowdriftError, SettingsError
from flowdrift.files.location import Location
from flowdrift.settings.loading import load_settings
from flowdrift.stages import nightly
from flowdrift.stages.context import Context
from flowdrift.stages.outcome import Outcome
from flowdrift.synthetic.samples import RULES_FILE, write_samples
from flowdrift.synthetic.traffic import COVER_NAME, UPDATED_APPS, Scenario
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.key import KEY_FILE
from flowdrift.warehouse.lock import write_lock
from flowdrift.warehouse.store import Warehouse

_MARK = "# Written by `flowdrift demo`, which replaces this folder each time that it runs."
_SETTINGS = f"""{_MARK}
warehouse = "warehouse"

[[ingest.sources]]
path = "inbox"
sensor = "demo"

[label]
rules = "{RULES_FILE}"
cover_names = ["{COVER_NAME}"]
"""
_QUERY = "SELECT day, label, state FROM drift_windows WHERE state != 'stable' ORDER BY ALL"


def prepare(folder: Path) -> Path:
    """An empty inbox and the settings that name it. Returns the settings file."""
    config = folder / "flowdrift.toml"
    if config.is_file() and config.read_text().startswith(_MARK):
        for made in ("warehouse", "inbox"):
            shutil.rmtree(folder / made, ignore_errors=True)
    elif folder.exists() and any(folder.iterdir()):
        raise SettingsError(f"{folder} holds files that are not the demo's. Name a new folder.")
    (folder / "inbox").mkdir(parents=True)
    config.write_text(_SETTINGS)
    # The key decides which clients are held out, so a random one would vary the demo's figures.
    Location.parse(folder / "warehouse" / KEY_FILE).write_bytes(b"These subscribers are made up.")
    return config


def run(
    folder: Path, samples: Path | None, scenario: Scenario, show: Callable[[Outcome], None]
) -> Outcome:
    config = prepare(folder)
    samples = samples or folder / "sample_data"
    captures = write_samples(scenario, samples)
    shutil.copy(samples / RULES_FILE, folder)
    settings = load_settings(config)
    warehouse = Warehouse.open(settings.warehouse, create=True)
    show(
        Outcome(
            [
                f"A synthetic network of {scenario.clients} subscribers, where Encrypted Client "
                "Hello hides most server names.",
                f"On day {scenario.update_on}, the apps {' and '.join(UPDATED_APPS)} update.",
            ]
        )
    )
    scores = []
    for number, (day, capture) in enumerate(zip(scenario.days, captures, strict=True), start=1):
        shutil.copy2(capture, folder / "inbox")
        show(Outcome([f"\n=== Night {number}: {day} ==="]))
        context = Context(settings, warehouse)
        with write_lock(warehouse.location, "nightly"):
            night = nightly.run(context)
        show(night)
        if night.exit_status:
            raise FlowdriftError(f"Night {number} of the demo failed, as told above.")
        scores.append(_true_accuracy(warehouse, scenario, day))

    is_found_alone = folder == Path("demo") and not Warehouse.exists("warehouse")
    where = "" if is_found_alone else f" --config {shlex.quote(str(config))}"
    show(Outcome(tables={"accuracy_against_the_generator's_truth": scores}))
    return Outcome(
        [
            f"\nThe report is {folder / 'warehouse' / 'report.html'}.",
            "With the environment active (. .venv/bin/activate in a checkout), try:",
            f"  flowdrift status{where}",
            f"  spark-submit jobs/drift_window.py{where}",
            f'  flowdrift sql{where} "{_QUERY}"',
        ],
        facts={"accuracy": scores},
    )


def _true_accuracy(warehouse: Warehouse, scenario: Scenario, day: date) -> dict[str, object]:
    """Only a made-up network can tell this. No stage saw these answers."""
    flows = warehouse.read(FLOWS, ["flow_id", "start_time", "client_port"], days=[day])
    answers = warehouse.read(PREDICTIONS, ["flow_id", "model_id", "best_label"], days=[day])
    rows = flows.join(answers, "flow_id", join_type="inner").to_pylist()
    truth = {(c.start, c.client_port): c.app for c in scenario.connections(day)}
    apps = [truth[row["start_time"], row["client_port"]] for row in rows]
    right = [row["best_label"] == app for row, app in zip(rows, apps, strict=True)]
    updated = [is_right for is_right, app in zip(right, apps, strict=True) if app in UPDATED_APPS]
    return {
        "day": day,
        "model_id": rows[0]["model_id"],
        "all_apps": fmean(right),
        "_and_".join(UPDATED_APPS): fmean(updated),
    }
