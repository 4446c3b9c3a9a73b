"""A small warehouse made by the real stages: trained on day 1, two apps updated on day 3."""

import functools
import shutil
from datetime import date

import pytest

from flowdrift.policy.learning.holdout import is_held_out
from flowdrift.settings import Settings
from flowdrift.stages import drift_window
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.infer import infer
from flowdrift.stages.learn import train
from flowdrift.synthetic.traffic import COVER_NAME, Scenario
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.store import Warehouse

SCENARIO = Scenario(first_day=date(2025, 3, 1), day_count=3, update_on=3, clients=300)
LEARNED, CALM, UPDATED = SCENARIO.days
UNLABELLED_NAME = "=cmd|<img src=x>.example"


def flows_of(day, sensor="north"):
    """Rows of `flows`, each with its `app`. One in a hundred has no start."""
    for number, connection in enumerate(SCENARIO.connections(day)):
        talk = [(connection.hello, connection.certificate), *connection.exchanges]
        sizes = [size for asked, answered in talk for size in (asked, -answered)]
        is_hidden = connection.server_name == COVER_NAME
        yield {
            "flow_id": f"{sensor} {day} {number}",
            "sensor": sensor,
            "day": day,
            "start_time": connection.start,
            "client": f"{sensor} {connection.client}",
            "saw_start": number % 100 > 0,
            "server_name": UNLABELLED_NAME if is_hidden else connection.server_name,
            "bytes": sum(map(abs, sizes)),
            "sizes": sizes,
            "unscorable": None if number % 100 else "no_start",
            "app": connection.app,
        }


def labels_of(flows, source, **changes):
    return [
        {
            "flow_id": flow["flow_id"],
            "day": flow["day"],
            "label": flow["app"],
            "source": source,
            "given_at": flow["start_time"],
            "from_queue": False,
            "held_out": is_held_out(flow["client"]),
        }
        | changes
        for flow in flows
    ]


def add(context, table, rows):
    """As `import` and `label` do it: the ledger learns which days changed."""
    with context.ledger.attempt("import", {row["day"] for row in rows}, [table]):
        context.warehouse.append(table, rows)


def opened(folder, **settings):
    return Context(Settings(warehouse=str(folder), **settings), Warehouse.open(folder, create=True))


@functools.cache
def _template(folder):
    context = opened(folder)
    flows = [flow for day in SCENARIO.days for flow in flows_of(day)]
    add(context, FLOWS, flows)
    add(
        context,
        LABELS,
        labels_of([f for f in flows if f["server_name"] != UNLABELLED_NAME], "rule"),
    )
    train.run(context, DayRange(last=LEARNED))
    infer.run(context, DayRange())
    drift_window.run(context, DayRange())
    return folder


@pytest.fixture
def judged(spark, tmp_path_factory, tmp_path):
    """The context of this test's own copy, which is also the warehouse of the `cli` fixture."""
    shutil.copytree(_template(tmp_path_factory.getbasetemp() / "judged"), tmp_path / "warehouse")
    return opened(tmp_path / "warehouse")
