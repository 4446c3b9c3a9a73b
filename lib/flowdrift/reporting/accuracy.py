"""How good the answers are, in words that say which flows the figures cover."""

from datetime import date, timedelta
from typing import Any

from flowdrift.reporting.query import query
from flowdrift.reporting.views.errors import SAMPLE_DAYS
from flowdrift.tables.classification import ANSWERS
from flowdrift.warehouse.store import Warehouse


def sentence(warehouse: Warehouse, day: date | None = None) -> str | None:
    """Of that day, by default the newest that has answers."""
    day = day or max(warehouse.rows_by_day(ANSWERS), default=None)
    if day is None:
        return None
    near = [day + timedelta(offset) for offset in range(-SAMPLE_DAYS, SAMPLE_DAYS + 1)]
    sql = f"FROM answer_accuracy WHERE flows > 0 AND day = DATE '{day}'"
    with query(warehouse, sql, near) as result:
        return next(map(_in_words, result.read_all().to_pylist()), None)


def _in_words(row: dict[str, Any]) -> str:
    of_bytes = "" if row["byte_share"] is None else f" and {row['byte_share']:.0%} of the bytes"
    covered = f"On {row['day']} the model answered {row['flow_share']:.0%} of the flows{of_bytes}"
    if row["basis"] == "none":
        return (
            f"{covered}. Nothing measures those answers; `flowdrift label --queue 1000 --fair` "
            "draws a sample that would."
        )

    def figure(name: str) -> str:
        value, low, high = (row[name + end] for end in ("", "_low", "_high"))
        return f"{name} is about {value:.0%} ({low:.0%} to {high:.0%})"

    basis = "the labels of nearby flows, which overrates recall"
    if row["basis"] == "sample":
        basis = f"a fair sample with {row['sampled_flows']:,} flows answered as an app"
    return f"{covered}. On those, {figure('precision')} and {figure('recall')}, going by {basis}."
