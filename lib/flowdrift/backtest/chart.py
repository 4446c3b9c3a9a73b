"""The backtest as one picture."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from flowdrift.backtest.results import Measures

_COLOURS = {
    "frozen": "#555555",
    "paper": "#d55e00",
    "default": "#0072b2",
    "budget": "#56b4e9",
    "ceiling": "#009e73",
}


def draw(rows: Sequence[Measures], min_f1: float, file: Path) -> None:
    scores = pd.DataFrame(rows).astype({"macro_f1": float})
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    is_series = scores["day"].nunique() > 1
    for way, group in scores.groupby("way", sort=False):
        colour = _COLOURS[way]
        if is_series:
            days = group.groupby("day")["macro_f1"].agg(["min", "mean", "max"])
            axes.plot(days.index, days["mean"], "o-", color=colour, label=way)
            axes.fill_between(days.index, days["min"], days["max"], color=colour, alpha=0.2)
        else:
            axes.plot(group["way"], group["macro_f1"], "o", color=colour, markersize=9, alpha=0.7)
    axes.axhline(min_f1, color="black", linestyle=":", linewidth=1)
    if is_series:
        locator = AutoDateLocator(minticks=2)
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
        axes.legend()
        axes.set_title("Each day, before its own evolution: mean and range over seeds")
    else:
        axes.set_title(f"From {scores['day'].iloc[0]}: one dot for each seed")
    axes.set_ylabel("Macro-F1")
    axes.grid(axis="y", alpha=0.3)
    figure.savefig(file, dpi=120)
