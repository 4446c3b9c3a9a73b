"""The report as one HTML page that loads nothing and runs no script."""

from dataclasses import dataclass
from datetime import date

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from flowdrift.reporting.html import charts
from flowdrift.reporting.html.attention import RECENT_DAYS, Notice
from flowdrift.reporting.html.data import ReportData
from flowdrift.warehouse.registry import Registry

_DATE_TICKS = 7


@dataclass(frozen=True)
class App:
    label: str
    recent_flows: int
    share: float
    colour: str


def render_report(data: ReportData, notices: list[Notice], registry: Registry) -> str:
    promotions = [p.day for p in registry.promotions if p.previous_id and p.day in data.days]
    apps, traffic = _traffic(data)
    pages = Environment(
        loader=PackageLoader("flowdrift.reporting.html", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["percent"] = lambda share: "" if share is None else f"{share:.1%}"
    pages.filters["points"] = lambda change: "" if change is None else f"{100 * change:+.1f}"
    pages.filters["number"] = "{:,}".format
    return pages.get_template("report.html.j2").render(
        data=data,
        notices=notices,
        models=registry.models,
        serving=registry.serving(),
        ticks=_ticks(data.days),
        apps=apps,
        traffic_chart=traffic,
        confidence_chart=data.health
        and charts.confidence_chart(data.days, data.health + data.answers, promotions),
        faults={(row["day"], sensor) for row in data.health for sensor in row["faulty_sensors"]},
        recent_days=min(RECENT_DAYS, len(data.days)),
        colours=charts,
    )


def _ticks(days: list[date]) -> list[tuple[float, date]]:
    """Dates for the heat map's axis, each with the per cent of the width where it starts."""
    step = max(1, -(-len(days) // _DATE_TICKS))
    return [(100 * i / len(days), days[i]) for i in range(0, len(days) - step // 2, step)]


def _traffic(data: ReportData) -> tuple[list[App], str | None]:
    """The apps, busiest of late first, and a chart in which the busiest have their own colour."""
    if not data.traffic:
        return [], None
    traffic = sorted(data.traffic, key=lambda row: row["label"])
    flows = np.zeros((len(traffic), len(data.days)), np.int64)
    for of_app, row in zip(flows, traffic, strict=True):
        of_app[[(day - data.days[0]).days for day in row["days"]]] = row["flows"]
    recent = flows[:, -RECENT_DAYS:].sum(axis=1)
    order = np.argsort(-recent, kind="stable")
    own = charts.APP_COLOURS[: len(order)]
    colours = [*own, *[charts.OTHER] * len(order)]
    apps = [
        App(traffic[i]["label"], int(recent[i]), recent[i] / max(recent.sum(), 1), colour)
        for i, colour in zip(order, colours, strict=False)
    ]
    stacked = np.vstack([flows[order[: len(own)]], flows[order[len(own) :]].sum(axis=0)])
    return apps, charts.traffic_chart(data.days, stacked, [*own, charts.OTHER])
