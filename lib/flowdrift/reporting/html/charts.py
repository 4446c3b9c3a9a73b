"""The report's two charts, as SVG. No name reaches them: their legends are HTML."""

import base64
import io
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any, cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, DateFormatter, DayLocator, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from flowdrift.reporting.html.data import QueryRow

CONFIDENCE, ACCURACY, PROMOTION, OTHER = "#0072b2", "#009e73", "#7a4fa3", "#c9ced6"
RULES, PRECISION = "#8a93a3", "#d55e00"
APP_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#7a4fa3",
    "#8c8c2e",
)

_STYLE: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "flowdrift", "font.size": 9}


def confidence_chart(days: list[date], rows: list[QueryRow], promotions: Sequence[date]) -> str:
    """`rows` are those of model_health and of answer_accuracy."""
    by_day: dict[date, QueryRow] = {}
    for row in rows:
        by_day.setdefault(row["day"], {}).update(row)

    def series(column: str) -> np.ndarray:
        return np.array([by_day.get(day, {}).get(column) for day in days], float)

    axes, x = _axes(days), np.array(days, "datetime64[D]")
    dots: dict[str, Any] = {
        "marker": "o",
        "markersize": 4 if len(days) <= 60 else 1.2,
        "linewidth": 1.3,
    }
    axes.plot(x, series("mean_confidence"), color=CONFIDENCE, **dots)
    axes.plot(x, series("rule_agreement"), color=RULES, **dots)
    width = min(10, 700 / len(days))
    for name, colour in (("accuracy", ACCURACY), ("precision", PRECISION)):
        axes.plot(x, series(name), color=colour, **dots)
        low, high = series(f"{name}_low"), series(f"{name}_high")
        axes.vlines(x, low, high, color=colour, alpha=0.2, linewidth=width)
    for day in promotions:  # a promotion happens in the night after its day
        night = np.datetime64(day) + np.timedelta64(11, "h")
        axes.axvline(date2num(night), color=PROMOTION, linestyle="--", linewidth=1)
    axes.set_ylim(top=1.005)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _image(axes)


def traffic_chart(days: list[date], flows: np.ndarray, colours: Sequence[str]) -> str:
    """`flows` has a row for each colour and a column for each day."""
    axes = _axes(days)
    edges = np.array([*days, days[-1] + timedelta(days=1)], "datetime64[h]") - 12
    axes.stackplot(edges, np.c_[flows, flows[:, -1]], colors=colours, step="post", linewidth=0)
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_ylabel("flows a day")
    return _image(axes)


def _axes(days: list[date]) -> Axes:
    axes = Figure(figsize=(11, 2.5)).add_axes((0.06, 0.11, 0.93, 0.85))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6e8ec")
    axes.set_axisbelow(True)
    first, last = np.array([days[0], days[-1]], "datetime64[h]")
    axes.set_xlim(first - 12, last + 12)
    axes.xaxis.set_major_locator(DayLocator() if len(days) <= 14 else AutoDateLocator())
    axes.xaxis.set_major_formatter(DateFormatter("%b %d"))
    return axes


def _image(axes: Axes) -> str:
    svg = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        cast(Figure, axes.figure).savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
