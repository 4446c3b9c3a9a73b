"""What a backtest measures, and its sums over seeds."""

from collections.abc import Collection, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.learning.metrics import Confusion
from flowdrift.tables.classification import UNKNOWN
from flowdrift.tables.labels import LABEL_SOURCES

Measures = dict[str, Any]
_MEANS = (
    *("macro_f1", "in_context", "after_rejection", "false_rejects", "unknown_caught"),
    *("silver_share", "silver_precision"),
)
_TOTALS = {
    "answers": ("precision", "stated_precision", "answer_recall", "stated_recall"),
    "totals": tuple(
        f"{measure}_{what}"
        for measure in ("bytes", "flows", "clients")
        for what in ("error", "covered", "width")
    ),
}


def measure(scored: pa.Table, classes: Collection[str]) -> Measures:
    """On the flows that have a `truth`: the network's `best_label` and `label`, and the `app`."""
    flows = scored.select(["truth", "best_label", "label", "app"]).to_pandas().dropna()
    is_rejected, is_known = flows["label"] == UNKNOWN, flows["truth"].isin(classes)
    names = pd.Index([*sorted({*flows["truth"], *classes} - {UNKNOWN}), UNKNOWN])
    truth, count = names.get_indexer(flows["truth"]), int((flows["truth"] != UNKNOWN).sum())

    def of_apps(column: str) -> Confusion:
        whole = Confusion.of(truth, names.get_indexer(flows[column]), len(names))
        return Confusion(whole.right[:-1], whole.actual[:-1], whole.answered[:-1])

    # Among background, the likeliest class means nothing without the rejection.
    best = of_apps("best_label" if count == len(flows) else "label")
    final = of_apps("app")
    scores = {
        "macro_f1": best.macro_f1,
        "after_rejection": of_apps("label").macro_f1,
        "in_context": final.macro_f1,
        "precision": final.right.sum() / max(final.answered.sum(), 1),
        "answer_recall": final.right.sum() / max(count, 1),
    }
    return {name: float(value) if count else None for name, value in scores.items()} | {
        "flows": count,
        "false_rejects": _mean(is_rejected[is_known]),
        "unknown_caught": _mean(is_rejected[~is_known]),
        "recall": pd.Series(best.recall, names[:-1]).dropna().to_dict(),
    }


def measure_silver(samples: pa.Table, flows: pa.Table, classes: Collection[str]) -> Measures:
    is_weak_label = ~pc.field("reason").isin(LABEL_SOURCES) & (pc.field("label") != UNKNOWN)
    silver = samples.filter(is_weak_label).select(["flow_id", "label"])
    truth = flows.select(["flow_id", "truth"]).to_pandas()
    joined = truth.merge(silver.to_pandas(), how="left", on="flow_id")
    is_silver, has_truth = joined["label"].notna(), joined["truth"].notna()
    return {
        "silver_share": _mean(is_silver),
        "silver_precision": _mean((joined["label"] == joined["truth"])[is_silver & has_truth]),
        "unknown_in_silver": _mean(is_silver[has_truth & ~joined["truth"].isin(classes)]),
    }


def summary(rows: Sequence[Measures], min_f1: float, last_trained: date) -> list[Measures]:
    """One row for each way: means over seeds and tested days."""
    summed = []
    for way, group in _frame(rows).groupby("way", sort=False):
        by_seed, by_day = (
            group.groupby(key)["macro_f1"].mean().dropna() for key in ("seed", "day")
        )
        means = {name: _mean(group[name]) for name in _MEANS}
        fell = by_day.index[by_day < min_f1]
        verdicts = group["verdict"].dropna()
        summed.append(
            {
                "way": way,
                "macro_f1": means.pop("macro_f1"),
                "worst_seed": float(by_seed.min()),
                "best_seed": float(by_seed.max()),
                **means,
                "promoted": f"{verdicts.str.endswith('verified').sum()} of {len(verdicts)}"
                if len(verdicts)
                else None,
                "days_until_below": (fell[0] - last_trained).days if len(fell) else None,
            }
        )
    return summed


def open_world(rows: Sequence[Measures]) -> dict[str, list[Measures]]:
    """For each way, the answers against what was stated of them, and the totals' errors."""
    tables = {}
    for title, names in _TOTALS.items():
        frame = pd.DataFrame(rows).reindex(columns=["way", *names]).set_index("way").astype(float)
        means = frame.groupby("way", sort=False).mean().dropna(axis=1, how="all")
        tables[title] = _records(means, "way") if len(means.columns) else []
    return tables


def f1_by_day(rows: Sequence[Measures], score: str) -> list[Measures]:
    means = _frame(rows).pivot_table(score, "day", "way", sort=False)
    return _records(means.sort_index(), "day")


def recall_by_class(rows: Sequence[Measures]) -> list[Measures]:
    """The class with the lowest recall by the first way comes first."""
    recalls = [(row["way"], *each) for row in rows for each in row["recall"].items()]
    means = pd.DataFrame(recalls, columns=["way", "label", "recall"]).pivot_table(
        "recall", "label", "way", sort=False
    )
    return _records(means.sort_values(means.columns[0]), "label")


def _frame(rows: Sequence[Measures]) -> pd.DataFrame:
    frame = pd.DataFrame(rows).reindex(columns=["way", "seed", "day", "verdict", *_MEANS])
    return frame.astype(dict.fromkeys(_MEANS, float) | {"verdict": "string"})


def _records(table: pd.DataFrame, key: str) -> list[Measures]:
    return table.rename_axis(key).reset_index().replace({np.nan: None}).to_dict("records")


def _mean(values: pd.Series) -> float | None:
    return float(values.mean()) if values.count() else None
