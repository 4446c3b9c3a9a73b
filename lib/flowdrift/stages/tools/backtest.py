"""`backtest`: how each way to adapt would have done on a file of labelled flows."""

import json
import logging
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import date
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.backtest import chart, results
from flowdrift.backtest.detectors.scoring import DetectorReport, score_detectors
from flowdrift.backtest.flows import Calendar, read_flows, with_rules
from flowdrift.backtest.replay import WAYS, Replay
from flowdrift.errors import InputError, SettingsError
from flowdrift.files.label_files import Spellings, read_flow_labels, read_rules
from flowdrift.files.location import Location
from flowdrift.model.model import Model
from flowdrift.model.scorer import Scorer
from flowdrift.policy.context.answers import without_covers
from flowdrift.policy.labels.name_rules import NameRules
from flowdrift.settings import Settings
from flowdrift.stages.outcome import Outcome, counted

_CLASSES_SHOWN = 10

log = logging.getLogger(__name__)


def run(
    settings: Settings,
    file: str,
    out: Path,
    *,
    train_to: date | None = None,
    adapt_from: date | None = None,
    test_from: date | None = None,
    ways: Sequence[str] = WAYS,
    seeds: int = 3,
    budget: int = 1000,
    min_f1: float = 0.8,
    detectors: bool = True,
    rules: str | None = None,
    truth: str | None = None,
) -> Outcome:
    if not ways or set(ways) - set(WAYS):
        raise SettingsError(f"--ways takes some of {','.join(WAYS)}.")
    ways = [way for way in WAYS if way in ways]
    flows, notes = read_labelled(settings, file, rules, truth)
    calendar = Calendar.of(flows, train_to, adapt_from, test_from)
    out.mkdir(parents=True, exist_ok=True)

    replay = Replay(flows, calendar, settings, budget)
    one_seed = partial(_replay_seed, replay, ways)
    numbers = range(settings.train.seed, settings.train.seed + seeds)
    if settings.train.workers > 1:
        with ProcessPoolExecutor(settings.train.workers, get_context("spawn")) as pool:
            runs = list(pool.map(one_seed, numbers))
    else:
        runs = list(map(one_seed, numbers))
    rows = [row for _, of_seed in runs for row in of_seed]
    if notes[1:]:  # with no truth for the background, only recall can be measured
        rows = [row | dict.fromkeys(("precision", "unknown_caught")) for row in rows]
    if not any(row["flows"] for row in rows):
        raise SettingsError("No flow of the test days has a label. Choose other dates.")

    tables = {
        "ways": results.summary(rows, min_f1, calendar.train[-1]),
        **(results.open_world(rows) if rules else {}),
        "macro_f1_by_day": results.f1_by_day(rows, "macro_f1"),
        "in_context_by_day": results.f1_by_day(rows, "in_context"),
        "recall_by_class": results.recall_by_class(rows),
    }
    lines = [
        f"Trained on {_span(calendar.train)}, and tested on "
        f"{_span([day for step in calendar.steps for day in step.test])} with "
        f"{counted(seeds, 'seed')}; {counted(flows.num_rows, 'flow')} in all.",
        f"budget asks for {budget:,} labels before each evolution, and ceiling has them all. "
        f"days_until_below counts from training to the first test with macro-F1 under {min_f1}.",
        *notes,
    ]
    if detectors:
        report = _score_detectors(replay, Model.from_bytes(runs[0][0]))
        tables["drift_detectors"] = report.rows
        lines += report.notes
    everything = {"summary": lines, **tables, "runs": rows}
    (out / "backtest.json").write_text(json.dumps(everything, default=str, indent=1), "utf-8")
    chart.draw(rows, min_f1, out / "backtest.png")

    recalls = tables.pop("recall_by_class")
    return Outcome(
        [*lines, f"Wrote {out / 'backtest.json'} and {out / 'backtest.png'}."],
        tables | {"lowest_recalls": recalls[:_CLASSES_SHOWN]},
        facts={"recall_by_class": recalls, "runs": rows},
    )


def read_labelled(
    settings: Settings, file: str, rules: str | None, truth: str | None
) -> tuple[pa.Table, list[str]]:
    """The flows, and what the reader must know of their labels."""
    given = read_rules(Location.parse(rules)) if rules else None
    told = read_flow_labels(Location.parse(truth), Spellings([])) if truth else None
    flows = read_flows(Location.parse(file), settings.time_zone or "UTC", told)
    flows = without_covers(flows, settings.label.cover_names)
    has_truth = flows["truth"].null_count < flows.num_rows
    if given is None:
        if not has_truth:
            raise InputError(
                f"{file} has no labelled flow with payload. Add a `label` column, or give "
                "--truth or --rules."
            )
        return flows, []
    flows = with_rules(flows, NameRules(given))
    labelled = flows.num_rows - flows["rule_label"].null_count
    if not labelled:
        raise InputError(f"No rule of {rules} matches a `server_name` of {file}. Check both.")
    notes = [
        f"Rules label {labelled / flows.num_rows:.0%} of the flows, and the scores cover the "
        "others. Errors and widths of totals are those of the median app and day."
    ]
    if not has_truth:
        notes.append(
            "No flow has a label, so every second rule of each app was hidden, and the scores "
            "cover those rules' flows alone. They tell recall, not precision."
        )
    return flows, notes


def _replay_seed(
    replay: Replay, ways: Sequence[str], seed: int
) -> tuple[bytes, list[results.Measures]]:
    train = replay.settings.train.model_copy(update={"seed": seed})
    replay = replace(replay, settings=replay.settings.model_copy(update={"train": train}))
    model = replay.first_model()
    return model.to_bytes(), [row for way in ways for row in replay.run(way, model)]


def _score_detectors(replay: Replay, frozen: Model) -> DetectorReport:
    log.info("Scoring the drift detectors.")
    scored = replay.flows.select(["flow_id", "day", "start_time", "client", "truth"])
    scores = Scorer(frozen).score(replay.flows)
    for name in scores.schema.names:
        scored = scored.append_column(name, scores[name])
    scored = scored.append_column("sensor", pa.repeat("default", scored.num_rows))
    if "rule_label" in replay.flows.column_names:
        is_labelled = pc.equal(replay.flows["rule_label"], replay.flows["truth"]).fill_null(False)
        scored = scored.append_column("source", pc.if_else(is_labelled, "rule", None))
    settings = replay.settings
    return score_detectors(
        scored,
        replay.calendar.train,
        settings.drift,
        settings.infer,
        knows_background=frozen.calibration.knows_background,
    )


def _span(days: Sequence[date]) -> str:
    return f"{days[0]} to {days[-1]}" if len(days) > 1 else str(days[0])
