"""`demo`: several nights on a synthetic network in which two apps update."""

import shlex
import shutil
from collections.abc import Callable, Collection
from datetime import date
from pathlib import Path
from statistics import fmean

from flowdrift.errors import FlowdriftError, SettingsError
from flowdrift.files.location import Location
from flowdrift.reporting.query import query
from flowdrift.settings.loading import load_settings
from flowdrift.stages import nightly
from flowdrift.stages.context import Context
from flowdrift.stages.outcome import Outcome
from flowdrift.synthetic.samples import RULES_FILE, write_samples
from flowdrift.synthetic.traffic import APPS, COVER_NAME, UPDATED_APPS, Scenario
from flowdrift.tables.classification import UNKNOWN
from flowdrift.warehouse.key import use_public_key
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
    use_public_key(Location.parse(folder / "warehouse"))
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
                *["Most flows are background, and rules miss some of each app's servers."]
                * (not scenario.is_tidy),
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
    show(Outcome(tables={"unlabelled_flows_answered_rightly": scores}))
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
    """On the flows that no rule labels. Only a made-up network can tell this; no stage saw it."""
    sql = """
        SELECT f.start_time, f.client_port, a.app, a.predicted_app, a.model_id
        FROM flow_apps AS a JOIN flows AS f USING (flow_id) WHERE a.app_source = 'model'
    """
    with query(warehouse, sql, [day]) as result:
        rows = result.read_all().to_pylist()
    apps = {(c.start, c.client_port): c.app for c in scenario.connections(day)}
    for row in rows:
        app = apps[row["start_time"], row["client_port"]]
        row["truth"] = app if app in APPS else UNKNOWN

    def share_right(answer: str, among: Collection[str]) -> float | None:
        right = [row[answer] == row["truth"] for row in rows if row["truth"] in among]
        return fmean(right) if right else None

    return {
        "day": day,
        "model_id": rows[0]["model_id"],
        "all_apps": share_right("app", APPS),
        "background": share_right("app", [UNKNOWN]),
        "_and_".join(UPDATED_APPS): share_right("app", UPDATED_APPS),
        "those_without_context": share_right("predicted_app", UPDATED_APPS),
    }
