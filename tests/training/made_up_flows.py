"""Synthetic flows of apps that each make a few kinds of call, half of which an update changes."""

from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from random import Random

import pyarrow as pa

from flowdrift.backtest.flows import with_holdout

APPS = ("chat", "mail", "maps", "shop")
UPDATED = ("chat", "maps")
DAYS = [date(2025, 3, 1) + timedelta(number) for number in range(4)]
CALLS = 4


@cache
def _call(app, number, version, packets):
    random = Random(f"{app} {number} {version}")
    return [random.choice((-1, 1)) * random.randint(40, 1460) for _ in range(packets + 2 * number)]


def day_of_flows(day, *, updated=(), apps=APPS, clients=100, packets=6, per_client=8):
    """As backtest.flows.read_flows gives them. Each client uses one app for a few seconds."""
    random = Random(f"{day} {apps}")
    rows = []
    for client in range(clients):
        app = apps[client % len(apps)]
        start = datetime.combine(day, time(), UTC) + timedelta(seconds=random.randrange(80_000))
        for flow in range(per_client):
            number = random.randrange(CALLS)
            sizes = _call(app, number, app in updated and number < CALLS / 2, packets)
            rows.append(
                {
                    "flow_id": f"{day}/{app}/{client}/{flow}",
                    "day": day,
                    "start_time": start + timedelta(seconds=flow),
                    "client": f"client {client}",
                    "sizes": [size + random.randint(0, 3) for size in sizes],
                    "gaps_ms": [random.expovariate(0.05) for _ in sizes],
                    "server_ip": None,
                    "server_name": None,
                    "truth": app,
                }
            )
    flows = pa.Table.from_pylist(rows)
    types = {"server_ip": pa.string(), "server_name": pa.string(), "sizes": pa.list_(pa.int32())}
    schema = pa.schema((f.name, types.get(f.name, f.type)) for f in flows.schema)
    return with_holdout(flows.cast(schema))


def four_days():
    """The update comes after the first day."""
    return pa.concat_tables(day_of_flows(day, updated=UPDATED * (day > DAYS[0])) for day in DAYS)


def with_column(flows, name, values):
    values = pa.array(values, flows[name].type)
    return flows.set_column(flows.column_names.index(name), name, values)


def labelled(flows, source="gold"):
    flows = flows.rename_columns({"truth": "label"})
    return flows.append_column("source", pa.repeat(source, flows.num_rows))


RULED = ("chat", "mail", "maps")
BACKGROUND = ("news", "bank", "game", "taxi")


def open_day(day, *, clients=120, updated=(), hidden=(), alone=()):
    """An operator's day: rules name two of each app's servers, and most flows are background.

    Every app also calls one shared tracker. Clients idle for hours between their two sessions.
    Apps in `hidden` show no name, those in `alone` open one connection at a time, and an update
    changes all of an app's flows.
    """
    random = Random(f"open {day}")
    rows = []
    for client in range(clients):
        apps = (RULED[client % len(RULED)], random.choice(BACKGROUND), random.choice(BACKGROUND))
        first = datetime.combine(day, time(), UTC) + timedelta(seconds=random.randrange(40_000))
        for app, start in zip(apps, (first, first, first + timedelta(hours=9)), strict=True):
            for flow in range(8):
                number = random.randrange(CALLS + 1)
                owner = app if number < CALLS else "tracker"
                sizes = _call(owner, number, app in updated, 6)
                is_named = app not in hidden and random.random() < 0.7
                rows.append(
                    {
                        "flow_id": f"{day}/{client}/{len(rows)}",
                        "day": day,
                        "start_time": start
                        + timedelta(seconds=flow * (600 if app in alone else 1)),
                        "client": f"client {client}",
                        "sizes": [size + random.randint(0, 3) for size in sizes],
                        "server_name": f"s{number}.{owner}.example" if is_named else None,
                        "bytes": sum(map(abs, sizes)),
                        "truth": owner if owner in RULED else "unknown",
                        "rule_label": owner if is_named and owner in RULED and number < 2 else None,
                    }
                )
    schema = day_of_flows(day, clients=1).schema
    schema = schema.remove(schema.get_field_index("held_out"))
    extra = [("bytes", pa.int64()), ("rule_label", pa.string())]
    return with_holdout(pa.Table.from_pylist(rows, pa.schema([*schema, *extra])))
