"""What the report shows, read from the small tables only: never from flows or predictions."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby
from typing import Any

from flowdrift.policy.calendar import latest_possible_day
from flowdrift.policy.drift.state import DRIFTED, State
from flowdrift.reporting import accuracy
from flowdrift.reporting.health import Health
from flowdrift.reporting.html.attention import RECENT_DAYS
from flowdrift.reporting.query import query
from flowdrift.tables.drift import SENSOR_COUNTS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.store import Warehouse

QueryRow = dict[str, Any]

DAYS_SHOWN = 366

_WORST_FIRST = (State.SEVERE, State.MILD, State.CAPTURE_FAULT, State.STABLE, State.TOO_FEW_FLOWS)
_RANK = " ".join(f"WHEN '{state}' THEN {rank}" for rank, state in enumerate(_WORST_FIRST))


@dataclass(frozen=True)
class Stretch:
    """Days in a row on which a class had one state. `start` counts from the first day shown."""

    start: int
    length: int
    state: State
    first: date
    last: date


@dataclass(frozen=True)
class HeatRow:
    label: str | None
    stretches: list[Stretch]

    @property
    def state(self) -> State:
        return self.stretches[-1].state

    @property
    def drifted_days(self) -> int:
        return sum(stretch.length for stretch in self.stretches if stretch.state in DRIFTED)


@dataclass(frozen=True)
class ReportData:
    days: list[date]
    """Every day from the first shown to the last, whether it has data or not."""
    heat: list[HeatRow]
    """The whole model, then the classes, those in the worst state first."""
    health: list[QueryRow]
    answers: list[QueryRow]
    answers_in_words: str | None
    traffic: list[QueryRow]
    sensors: list[QueryRow]
    models: list[QueryRow]
    gate: list[QueryRow]
    """The evaluations of the newest candidate that was compared with a serving model."""
    gaps: list[QueryRow]


def read_report_data(warehouse: Warehouse, health: Health) -> ReportData:
    """A stray date after the newest delivered day, or long before it, is not shown."""
    known = warehouse.rows_by_day(SENSOR_COUNTS) or warehouse.rows_by_day(FLOWS)
    last = max((day for day in known if day <= (health.newest_day or date.min)), default=date.min)
    ages = [age for day in known if 0 <= (age := (last - day).days) < DAYS_SHOWN]
    days = [last - timedelta(days=n) for n in reversed(range(max(ages, default=-1) + 1))]
    recent = days[-RECENT_DAYS:]
    since = f"DATE '{recent[0] if recent else date.min}'"
    possible = f"DATE '{latest_possible_day()}'"

    def rows(sql: str, shown: list[date] = days) -> list[QueryRow]:
        with query(warehouse, sql, shown) as result:
            return result.read_all().to_pylist()

    verdicts = rows(f"""
        SELECT label, list(day ORDER BY day) AS days, list(state ORDER BY day) AS states
        FROM (
            SELECT day, label, arg_min(state, CASE state {_RANK} END) AS state
            FROM drift_windows JOIN scored_days USING (day, model_id) GROUP BY ALL
        ) GROUP BY label
    """)
    return ReportData(
        days=days,
        heat=_heat_rows(verdicts, days),
        health=rows("FROM model_health ORDER BY day"),
        answers=rows("FROM answer_accuracy ORDER BY day"),
        answers_in_words=accuracy.sentence(warehouse, day)
        if (day := health.answered_day)
        else None,
        traffic=rows("""
            SELECT label, list(day ORDER BY day) AS days, list(flows ORDER BY day) AS flows
            FROM (
                SELECT day, app AS label, CAST(sum(flows) AS BIGINT) AS flows
                FROM (
                    SELECT day, unnest([label, 'unknown']) AS app,
                        unnest([list_sum(flows) - list_sum(doubt), list_sum(doubt)]) AS flows
                    FROM evidence_counts JOIN scored_days USING (day, model_id)
                    WHERE witness = 'unknown'
                ) GROUP BY ALL
            ) GROUP BY label
        """),
        sensors=rows(
            f"""
            SELECT day, sensor, coalesce(s.flows, q.flows) AS flows,
                s.scored_flows / nullif(s.flows, 0) AS scored,
                coalesce(s.no_start_flows / nullif(s.flows, 0),
                    q.no_start_flows / nullif(q.flows, 0)) AS no_start,
                coalesce(q.one_direction_flows / nullif(q.payload_flows, 0),
                    s.one_way_flows / nullif(s.scored_flows, 0)) AS one_way,
                q.lossy_flows / nullif(q.payload_flows, 0) AS lossy,
                q.truncated_packets / nullif(q.packets, 0) AS truncated,
                q.packets_skipped / nullif(q.packets_read, 0) AS skipped
            FROM sensor_counts AS s FULL JOIN capture_quality AS q USING (day, sensor)
            WHERE day BETWEEN {since} AND {possible} ORDER BY day DESC, sensor
            """,
            recent,
        ),
        models=rows("FROM model_history ORDER BY number DESC"),
        gate=rows("""
            SELECT e.*, candidate - serving AS change FROM evaluations AS e
            WHERE model_id = (
                SELECT arg_max(model_id, number) FROM models
                WHERE model_id IN (SELECT model_id FROM evaluations WHERE serving_id NOT NULL)
            ) ORDER BY label NOT NULL, passed, abs(change) DESC NULLS LAST, label
        """),
        gaps=rows(f"""
            FROM ingest_gaps WHERE gap_end BETWEEN {since} AND {possible} AND minutes >= 60
            ORDER BY minutes DESC, sensor
        """),
    )


def _heat_rows(verdicts: list[QueryRow], days: list[date]) -> list[HeatRow]:
    stretches: dict[str | None, list[Stretch]] = defaultdict(list)
    for row in verdicts:
        # Along an unbroken run of days, a day's place in the calendar less its place here is equal.
        cells = enumerate(zip(row["days"], row["states"], strict=True))
        for (_, state), run in groupby(cells, lambda c: (c[1][0].toordinal() - c[0], c[1][1])):
            its_days = [day for _, (day, _) in run]
            start = (its_days[0] - days[0]).days
            stretch = Stretch(start, len(its_days), State(state), its_days[0], its_days[-1])
            stretches[row["label"]].append(stretch)
    return sorted(
        (HeatRow(label, its) for label, its in stretches.items()),
        key=lambda r: (r.label is not None, _WORST_FIRST.index(r.state), -r.drifted_days, r.label),
    )
