"""Synthetic answers of an imaginary model. The flows of one client are far from independent."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pyarrow as pa

from flowdrift.backtest.detectors.scoring import replay
from flowdrift.settings.drift import DriftSettings, InferSettings

APPS = [f"app{number:02}" for number in range(12)]
LEARNED = date(2025, 3, 1)
_FLOWS_OF_A_VISIT = 15


def day(number):
    """Days from 8 on are past the model's first week, and so never join its reference."""
    return LEARNED + timedelta(days=number)


@dataclass(frozen=True)
class Update:
    """This share of the app's flows get another answer."""

    app: str
    share: float
    answer: str
    confidence: float
    unknown: bool = False


def answers(
    when, clients=400, *, seed=0, updates=(), weights=None, sensor="north", labelled=0.0,
    source="rule", flows=_FLOWS_OF_A_VISIT,
):  # fmt: skip
    """One visit to one app by each client. Some clients are much harder than others."""
    random = np.random.default_rng([seed, when.toordinal()])
    weights = np.array([(weights or {}).get(app, 1.0) for app in APPS])
    client = np.repeat(np.arange(clients), flows)
    count = len(client)
    truth = random.choice(len(APPS), clients, p=weights / weights.sum())[client]
    is_hard = random.random(count) < random.beta(1.5, 12, clients)[client]
    other = (truth + random.integers(1, len(APPS), count)) % len(APPS)
    is_wrong = is_hard & (random.random(count) < 0.4)
    names = np.array(APPS, object)
    best, runner_up = (
        names[np.where(is_wrong, other, truth)],
        names[np.where(is_wrong, truth, other)],
    )
    confidence = np.where(is_hard, random.uniform(0.4, 0.99, count), 0.999)
    unknown = confidence < 0.45
    for update in updates:
        hit = (names[truth] == update.app) & (random.random(count) < update.share)
        best[hit], confidence[hit], unknown[hit] = update.answer, update.confidence, update.unknown
    seconds = random.integers(0, 86_000, clients)[client] + random.integers(0, 20, count)
    ids = [f"{sensor} {seed} {when} {number}" for number in range(clients)]
    return pa.table(
        {
            "flow_id": [f"{ids[of]} {number}" for number, of in enumerate(client)],
            "day": pa.repeat(when, count),
            "start_time": pa.array(np.datetime64(when, "s") + seconds, pa.timestamp("s", "UTC")),
            "sensor": pa.repeat(sensor, count),
            "client": pa.array(ids).take(client),
            "label": np.where(unknown, "unknown", best),
            "best_label": best,
            "confidence": confidence,
            "next_labels": pa.ListArray.from_arrays(np.arange(count + 1), pa.array(runner_up)),
            "truth": names[truth],
            "source": pa.array(np.where(random.random(count) < labelled, source, None), "string"),
        }
    )


def with_column(table, name, values):
    return table.set_column(table.column_names.index(name), name, values)


def judged(*days, reference=None, **settings):
    """Verdicts by day and then by label."""
    reference = answers(LEARNED, labelled=0.3) if reference is None else reference
    rows = replay(
        reference, pa.concat_tables(days), APPS, DriftSettings(**settings), InferSettings()
    )
    by_day = {}
    for row in rows:
        by_day.setdefault(row["day"], {})[row["label"]] = row
    return by_day


def verdicts(*flows, **options):
    """The last day's verdicts by label."""
    by_day = judged(*flows, **options)
    return by_day[max(by_day)]


def drifted(by_label):
    states = {label: row["state"] for label, row in by_label.items()}
    return {label: state for label, state in states.items() if state in ("mild", "severe")}
