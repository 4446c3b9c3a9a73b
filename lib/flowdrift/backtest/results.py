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
    "macro_f1",
    "after_rejection",
    "false_rejects",
    "unknown_caught",
    "silver_share",
    "silver_precision",
)


def measure(truth: pa.ChunkedArray, scores: pa.RecordBatch, classes: Collection[str]) -> Measures:
    """A model's scores on the flows that have a true label. Each flow is scored by itself."""
    flows = (
        scores.select(["label", "best_label"]).to_pandas().assign(truth=truth.to_numpy()).dropna()
    )
    is_rejected, is_known = flows["label"] == UNKNOWN, flows["truth"].isin(classes)
    named = flows[flows["truth"] != UNKNOWN]
    names = pd.Index(sorted({*named["truth"], *classes, UNKNOWN}))
    best, answered = (
        Confusion.of(
            names.get_indexer(named["truth"]), names.get_indexer(named[column]), len(names)
        )
        for column in ("best_label", "label")
    )
    return {
        "flows": len(named),
        "macro_f1": float(best.macro_f1) if len(named) else None,
        "after_rejection": float(answered.macro_f1) if len(named) else None,
        "false_rejects": _mean(is_rejected[is_known]),
        "unknown_caught": _mean(is_rejected[~is_known]),
        "recall": pd.Series(best.recall, names).dropna().to_dict(),
    }


def measure_silver(samples: pa.Table, flows: pa.Table, classes: Collection[str]) -> Measures:
    is_weak_label = ~pc.field("reason").isin([*LABEL_SOURCES, UNKNOWN])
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


def f1_by_day(rows: Sequence[Measures]) -> list[Measures]:
    means = _frame(rows).pivot_table("macro_f1", "day", "way", sort=False)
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
