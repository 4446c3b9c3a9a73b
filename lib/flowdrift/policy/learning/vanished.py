"""An update that changes all of an app's flows looks like one app leaving and another coming."""

from collections import Counter
from collections.abc import Mapping
from datetime import date

from flowdrift.tables.classification import UNKNOWN

DAYS_COMPARED = 14
_FEWEST_FLOWS = 30
_LEAST_SHARE = 0.005  # less is lost in the daily swing of the background
_LEFT = 1 / 3  # some of the changed flows pass for the app by chance
_REPLACED = 0.5


def vanished_apps(answers: Mapping[date, Counter[str]]) -> dict[str, date]:
    """Each app that has gone while `unknown` gained a like share, and the first day without it.

    `answers` counts the network's answers on each of the newest days.
    """
    days = sorted(day for day in answers if answers[day].total())
    vanished = {}
    for app in sorted({name for day in days for name in answers[day]} - {UNKNOWN}):
        for gone in range(len(days) - 1, 0, -1):
            before, after = ([answers[day] for day in part] for part in (days[:gone], days[gone:]))
            usual = _share(before[-3:], app)
            expected = usual * sum(day.total() for day in after)
            if usual < _LEAST_SHARE or expected < _FEWEST_FLOWS:
                continue
            # New background also lowers an app's share, and a short day its count.
            flows = sum(day[app] for day in before[-3:]) / len(before[-3:])
            is_gone = all(day[app] < _LEFT * min(usual * day.total(), flows) for day in after)
            gain = _share(after, UNKNOWN) - _share(before[-3:], UNKNOWN)
            if is_gone and gain >= _REPLACED * usual:
                vanished[app] = days[gone]
    return vanished


def _share(days: list[Counter[str]], app: str) -> float:
    return sum(day[app] for day in days) / sum(day.total() for day in days)
