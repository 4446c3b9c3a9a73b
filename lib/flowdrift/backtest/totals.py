"""What `traffic_by_app` and `answer_accuracy` would say of some flows, against the truth."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.backtest.results import Measures
from flowdrift.policy.context import counts
from flowdrift.policy.context.answers import Answers
from flowdrift.reporting.views import errors, traffic
from flowdrift.tables.classification import ANSWERS, PREDICTIONS, UNKNOWN
from flowdrift.tables.labels import APP_CATEGORIES
from flowdrift.tables.traffic import FLOWS

_MEASURES = ("bytes", "flows", "clients")


def measure_totals(days: list[tuple[pa.Table, Answers]]) -> Measures:
    """Each day's flows have their predictions, `known_label` and `truth`."""
    totals, accuracy = _views(days)
    flows = pa.concat_tables(flows for flows, _ in days)
    measures: Measures = {
        f"stated_{name}": float(accuracy[name].mean()) for name in ("precision", "recall")
    }
    if flows["truth"].null_count:
        return measures
    true = (
        flows.select(["day", "truth", "bytes", "client"])
        .filter(pc.field("truth") != UNKNOWN)
        .to_pandas()
        .groupby(["day", "truth"])
        .agg(bytes=("bytes", "sum"), flows=("day", "size"), clients=("client", "nunique"))
    )
    said = totals.set_index(["day", "app"]).reindex(true.index).astype(float).fillna(0)
    for name in _MEASURES:
        known = true[name].replace(0, np.nan).dropna()
        total, low, high = (said.loc[known.index, name + end] for end in ("", "_low", "_high"))
        measures |= {
            f"{name}_error": (total / known - 1).abs().median(),
            f"{name}_covered": known.between(low, high).mean(),
            f"{name}_width": ((high - low) / known).median(),
        }
    return measures


def _views(days: list[tuple[pa.Table, Answers]]) -> tuple[pd.DataFrame, pd.DataFrame]:
    answered, sums = [], []
    for flows, answers in days:
        rows = pa.table({name: flows[name] for name in ("flow_id", "day")} | answers.columns())
        answered.append(
            rows.filter(pc.and_(rows["app"].is_valid(), flows["known_label"].is_null()))
        )
        flows = flows.append_column("sampled_label", pa.nulls(len(flows), pa.string()))
        sums.append(counts.count_answers(flows, answers, flows["day"][0].as_py(), "replayed"))
    flows = pa.concat_tables(flows for flows, _ in days)
    labels = flows.select(["flow_id", "day", "known_label"]).drop_null()
    tables = {
        FLOWS.name: FLOWS.conform(flows.append_column("saw_start", pa.repeat(True, len(flows)))),
        PREDICTIONS.name: flows.append_column("model_id", pa.repeat("replayed", len(flows))),
        "labels": labels.rename_columns({"known_label": "label"}).append_column(
            "source", pa.repeat("rule", len(labels))
        ),
        ANSWERS.name: pa.concat_tables(answered),
        "answer_counts": counts.added_up(pa.concat_tables(sums)),
        APP_CATEGORIES.name: APP_CATEGORIES.from_rows([]),
    }
    with duckdb.connect(config={"threads": 1}) as database:
        for name, rows in tables.items():
            database.register(name, rows)
        for view in (*errors.VIEWS, traffic.FLOW_APPS, traffic.TRAFFIC_BY_APP):
            database.execute(f"CREATE VIEW {view.name} AS {view.query('duckdb')}")
        totals, accuracy = (
            database.sql(query).to_arrow_table().to_pandas()
            for query in (
                "SELECT * EXCLUDE (sensor, category) FROM traffic_by_app WHERE app NOT NULL",
                "FROM answer_accuracy",
            )
        )
    return totals, accuracy
