"""What day it is: by the clock, and by what the sensors have delivered."""

from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, timedelta
from statistics import median
from zoneinfo import ZoneInfo

_DAY = timedelta(days=1)
_DAYS_COMPARED = 7
_THIN_SHARE = 0.1
_FLOWS_OF_A_FEED = 500


def last_closed_day(now: datetime, time_zone: str, lateness_hours: float) -> date:
    """The newest day that has been over for `lateness_hours`."""
    settled = now.astimezone(UTC) - timedelta(hours=lateness_hours)
    return settled.astimezone(ZoneInfo(time_zone)).date() - _DAY


def latest_possible_day() -> date:
    """No time zone has a later date yet. Flows of a later day come from a wrong clock."""
    return datetime.now(UTC).date() + _DAY


def newest_delivered_day(
    flows: Mapping[date, int], sensors: Mapping[date, Collection[str]]
) -> date | None:
    """The day up to which traffic has arrived, whatever stray dates some flows have.

    A day is passed over if it has under a tenth of the flows of the days before it, or if it
    follows a gap and most of their sensors lack it. A lasting change becomes usual in four days.
    """
    latest = latest_possible_day()
    days = sorted(day for day in flows if day <= latest)
    for place in range(len(days) - 1, 0, -1):
        day, before = days[place], days[max(0, place - _DAYS_COMPARED) : place]
        is_thin = flows[day] < _THIN_SHARE * median(flows[earlier] for earlier in before)
        if is_thin and flows[day] >= _FLOWS_OF_A_FEED and day in sensors:
            # New sensors, such as a first tap after a large import, have no usual size.
            is_thin = any(set(sensors[day]) & set(sensors.get(earlier, ())) for earlier in before)
        usual_sensors = median(len(sensors.get(earlier, ())) for earlier in before)
        has_few = day in sensors and len(sensors[day]) < usual_sensors / 2
        if not (is_thin or (has_few and day - before[-1] > _DAY)):
            return day
    return days[0] if days else None
