from datetime import UTC, date, datetime

from flowdrift.policy.calendar import last_closed_day


def test_a_day_closes_after_its_own_midnight_and_the_margin():
    def closed_at(hour, minute):
        return last_closed_day(datetime(2025, 3, 1, hour, minute, tzinfo=UTC), "Asia/Shanghai", 2)

    assert closed_at(17, 59) == date(2025, 2, 28)
    assert closed_at(18, 0) == date(2025, 3, 1)
