"""The flows of a backtest, and the days on which it trains, adapts and tests."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import cycle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.errors import InputError, SettingsError
from flowdrift.files.flow_files import FlowFile
from flowdrift.files.location import Location
from flowdrift.policy.labels.name_rules import NameRules
from flowdrift.policy.learning.holdout import is_held_out
from flowdrift.policy.scorable import unscorable_reason
from flowdrift.tables.classification import UNKNOWN

MAX_FLOWS = 10_000_000
_KEPT = ["flow_id", "start_time", "sizes", "gaps_ms", "server_ip", "server_name", "bytes"]


def read_flows(file: Location, time_zone: str, truth: pa.Table | None = None) -> pa.Table:
    """The file's scorable flows in order of time, with a `truth`: their label, or that one."""
    parts, count = [], 0
    for batch in FlowFile(file).batches(time_zone):
        count += batch.num_rows
        if count > MAX_FLOWS:
            raise InputError(
                f"{file} has over {MAX_FLOWS:,} flows, and a backtest keeps all in memory. "
                "Export the flows of a sample of the clients."
            )
        batch = batch.filter(pc.is_null(unscorable_reason(batch)))
        client = pc.coalesce(batch["client"], batch["client_ip"])
        parts.append(
            batch.select(_KEPT)
            .append_column("client", client)
            .append_column("truth", batch["label"])
        )
    if not any(map(len, parts)):
        raise InputError(f"{file} has no flow with payload. Check that it is the right one.")
    flows = pa.concat_tables(parts).sort_by("start_time")
    if truth is not None:
        found = pc.index_in(flows["flow_id"], truth["flow_id"].combine_chunks())
        flows = flows.drop_columns("truth").append_column("truth", truth["label"].take(found))
    local = pc.local_timestamp(flows["start_time"].cast(pa.timestamp("us", time_zone)))
    flows = flows.drop_columns("flow_id").append_column("day", local.cast(pa.date32()))
    flows = flows.append_column("flow_id", pa.array(np.arange(flows.num_rows)).cast(pa.string()))
    return with_holdout(flows)


def with_rules(flows: pa.Table, rules: NameRules) -> pa.Table:
    """Adds the `rule_label`. An app that no rule names is background.

    If no flow has a truth, every second rule of each app is hidden, and gives the truth instead.
    """
    names, truth = flows["server_name"].combine_chunks(), flows["truth"]
    if truth.null_count == len(flows):
        truth = rules.labels_of(names)
        turns: dict[str, Iterator[bool]] = defaultdict(lambda: cycle([True, False]))
        rules = NameRules(rule for rule in rules.rules if not rule.label or next(turns[rule.label]))
    apps = {str(rule.label).casefold(): rule.label for rule in rules.labelling}
    spelled = pc.unique(truth).drop_null()
    mapped = pa.array(
        [apps.get(name.casefold(), UNKNOWN) for name in spelled.to_pylist()], "string"
    )
    flows = flows.drop_columns("truth").append_column(
        "truth", mapped.take(pc.index_in(truth, spelled))
    )
    return flows.append_column("rule_label", rules.labels_of(names))


def with_holdout(flows: pa.Table) -> pa.Table:
    owners = pc.coalesce(flows["client"], flows["flow_id"]).to_pylist()
    return flows.append_column("held_out", pa.array(map(is_held_out, owners), pa.bool_()))


def on_days(flows: pa.Table, days: Collection[date]) -> pa.Table:
    return flows.filter(pc.field("day").isin(pa.array(list(days), pa.date32())))


@dataclass(frozen=True)
class Step:
    """Evolve on some days, if any, and then be tested on later ones."""

    adapt: tuple[date, ...]
    test: tuple[date, ...]


@dataclass(frozen=True)
class Calendar:
    train: tuple[date, ...]
    steps: tuple[Step, ...]

    @classmethod
    def of(
        cls,
        flows: pa.Table,
        train_to: date | None = None,
        adapt_from: date | None = None,
        test_from: date | None = None,
    ) -> "Calendar":
        """With `test_from`, one evolution comes before it. Without, one comes every night."""
        days = sorted(pc.unique(flows["day"]).to_pylist())
        train_to = train_to or days[max(len(days) // 4 - 1, 0)]
        train = tuple(day for day in days if day <= train_to)
        later = [day for day in days if day > train_to and day >= (adapt_from or date.min)]
        if test_from:
            adapt = tuple(day for day in later if day < test_from)
            test = tuple(day for day in later if day >= test_from)
            steps = [Step(adapt, test)] if adapt and test else []
        else:
            steps = [Step(tuple(later[:number][-1:]), (day,)) for number, day in enumerate(later)]
        if not (train and steps and steps[-1].adapt):
            raise SettingsError(
                "A backtest needs a day to train on, a later one to adapt on and a later one to "
                f"test on. The file has {len(days)}, from {days[0]} to {days[-1]}: "
                "use a longer file, or other dates."
            )
        return cls(train, tuple(steps))
