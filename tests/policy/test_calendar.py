from datetime import UTC, date, datetime, timedelta

from flowdrift.policy.calendar import last_closed_day, newest_delivered_day


def test_a_day_closes_after_its_own_midnight_and_the_margin():
    def closed_at(hour, minute):
        return last_closed_day(datetime(2025, 3, 1, hour, minute, tzinfo=UTC), "Asia/Shanghai", 2)

    assert closed_at(17, 59) == date(2025, 2, 28)
    assert closed_at(18, 0) == date(2025, 3, 1)


def newest(*days):
    """Each is (days after March 1, flows, sensors)."""
    dated = {date(2025, 3, 1) + timedelta(n): (flows, sensors) for n, flows, sensors in days}
    flows, sensors = ({day: own[i] for day, own in dated.items()} for i in (0, 1))
    return (newest_delivered_day(flows, sensors) - date(2025, 3, 1)).days


def test_no_stray_date_decides_what_day_it_is():
    usual = [(n, 9000, "abc") for n in range(5)]

    assert newest(*usual, (27_000, 9000, "abc")) == 4  # in 2099
    assert newest(*usual, (-20_000, 9000, "abc")) == 4
    assert newest(*usual, (5, 20, "abc")) == 4
    assert newest(*usual, (90, 3000, "a")) == 4


def test_a_feed_that_resumes_shrinks_or_loses_sensors_still_moves_on():
    usual = [(n, 9000, "abc") for n in range(7)]

    assert newest(*usual, (90, 9000, "abc")) == 90
    assert newest(*usual, (7, 3000, "a")) == 7
    assert newest((0, 90_000, "i"), (30, 800, "a")) == 30
    assert newest(*usual, *((n, 20, "a") for n in range(7, 12))) == 11
