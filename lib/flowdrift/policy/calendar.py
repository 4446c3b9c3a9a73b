"""When a day is ready to be judged."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo


def last_closed_day(now: datetime, time_zone: str, lateness_hours: float) -> date:
    """The newest day that has been over for `lateness_hours`."""
    settled = now.astimezone(UTC) - timedelta(hours=lateness_hours)
    return settled.astimezone(ZoneInfo(time_zone)).date() - timedelta(days=1)
