"""Who talks to whom, when, and in what lengths. All apps, names and addresses are made up."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from ipaddress import IPv4Address
from itertools import count
from random import Random

APPS = ("chat", "mail", "maps", "music", "shop", "video")
UPDATED_APPS = ("chat", "video")
BACKGROUND_APPS = tuple(f"site{number}" for number in range(12))
COVER_NAME = "ech.cdn.example"

_CALLS_PER_APP = 6
_CALLS_CHANGED_BY_AN_UPDATE = 3
_SHARE_WITH_VISIBLE_NAME = 0.3
_FLOWS_PER_SESSION = 7
_CALLS_WITH_A_RULE = (0, 1, 3, 4)
_FLOWS_PER_BACKGROUND_SESSION = 5
_NIGHT_OWLS = 5


@dataclass(frozen=True)
class Call:
    """One kind of connection that an app makes, with the typical bytes of each message."""

    host: str
    hello: int
    certificate: int
    exchanges: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Connection:
    app: str
    start: datetime
    client: IPv4Address
    client_port: int
    server: IPv4Address
    server_name: str
    hello: int
    certificate: int
    exchanges: tuple[tuple[int, int], ...]
    idle_s: int = 0
    """How long it stays open after its last exchange."""


@dataclass(frozen=True, kw_only=True)
class Scenario:
    seed: int = 0
    first_day: date = date(2025, 3, 1)
    day_count: int = 5
    update_on: int = 3
    """The day, counted from 1, on which UPDATED_APPS change."""
    clients: int = 400
    is_tidy: bool = True
    """If not, most flows are background, rules miss some servers, and flows cross midnight."""

    @property
    def days(self) -> list[date]:
        return [self.first_day + timedelta(offset) for offset in range(self.day_count)]

    def calls(self, app: str, day: date) -> list[Call]:
        is_updated = app in UPDATED_APPS and (day - self.first_day).days + 1 >= self.update_on
        changed = _CALLS_CHANGED_BY_AN_UPDATE if is_updated else 0
        return [self._call(app, n, version=1 + (n < changed)) for n in range(_CALLS_PER_APP)]

    def _call(self, app: str, number: int, version: int) -> Call:
        random = Random(f"{self.seed} {app} {number} {version}")
        exchanges = tuple(
            (random.randint(80, 900), random.randint(100, 2200))
            for _ in range(random.randint(2, 4))
        )
        has_rule = self.is_tidy or number in _CALLS_WITH_A_RULE
        return Call(
            host=f"api{number}.{app}{'' if has_rule else '-edge'}.example",
            hello=random.choice((517, 517, 583, 661)),
            certificate=random.choice((2300, 2750, 3400)),  # apps share CDNs
            exchanges=exchanges,
        )

    def connections(self, day: date) -> Iterator[Connection]:
        """Each subscriber uses one app that day, which opens several connections at once.

        In an untidy network, it also uses one background app at the same time, and one alone.
        """
        random = Random(f"{self.seed} {day}")
        calls = {app: self.calls(app, day) for app in (*APPS, *BACKGROUND_APPS)}
        midnight = datetime.combine(day, time(), UTC)
        for number in range(self.clients):
            sessions = [(random.choice(APPS), random.randint(60, 86_000), _FLOWS_PER_SESSION)]
            is_late = not self.is_tidy and number < _NIGHT_OWLS
            if is_late:
                sessions = [(sessions[0][0], 86_370, _FLOWS_PER_SESSION)]
            if not self.is_tidy:
                sessions += [
                    (random.choice(BACKGROUND_APPS), second, _FLOWS_PER_BACKGROUND_SESSION)
                    for second in (sessions[0][1], random.randint(60, 86_000))
                ]
            ports = count(random.randint(40_000, 60_000))
            for app, second, flows in sessions:
                for _ in range(flows):
                    call = random.choice(calls[app])
                    is_visible = random.random() < _SHARE_WITH_VISIBLE_NAME
                    yield Connection(
                        app=app,
                        start=midnight + timedelta(0, second, milliseconds=random.randint(0, 8000)),
                        client=IPv4Address("10.20.0.1") + number,
                        client_port=next(ports),
                        server=IPv4Address("203.0.113.1") + random.randrange(8),
                        server_name=call.host if is_visible else COVER_NAME,
                        hello=call.hello,
                        certificate=call.certificate + random.randint(0, 2),
                        exchanges=tuple(
                            (asked + random.randint(0, 24), answered + random.randint(0, 60))
                            for asked, answered in call.exchanges
                        ),
                        idle_s=60 * is_late,
                    )
