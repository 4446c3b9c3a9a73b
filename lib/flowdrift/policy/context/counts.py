"""Answers to the rows of `answer_counts`: how many are given, and how many are likely wrong."""

from datetime import date

import numpy as np
import pyarrow as pa

from flowdrift.policy.context.answers import Answers
from flowdrift.policy.context.timeline import NO_CLASS, flags, numbers
from flowdrift.tables.classification import ANSWER_COUNTS

_KEY = ["day", "sensor", "app", "model_id"]
_ALL = slice(None)
_SUMMED = [name for name in ANSWER_COUNTS.column_names if name not in _KEY]


def count_answers(
    flows: pa.Table,
    answers: Answers,
    day: date,
    model_id: str,
    is_counted: np.ndarray | bool = True,
) -> pa.Table:
    """By sensor and app. `flows` have `sensor`, `bytes`, `known_label` and `sampled_label`."""
    sensors = flows["sensor"].combine_chunks().dictionary_encode()
    width = len(answers.names) + 1  # the last place is for flows that got no answer
    size, first = len(sensors.dictionary) * width, sensors.indices.to_numpy() * width

    def by_app(apps: np.ndarray, values: np.ndarray, rows: np.ndarray | slice = _ALL) -> np.ndarray:
        apps = apps[rows].T
        places = first[rows] + np.where(apps == NO_CLASS, width - 1, apps)
        return np.bincount(places.ravel(), values.T.ravel(), size)

    is_open = flags(flows["known_label"].is_null()) & is_counted
    app = np.where(is_open, answers.app, NO_CLASS)
    sizes = flows["bytes"].fill_null(0).to_numpy() * is_counted
    error = (1 - answers.confidence) * (app != NO_CLASS)
    missed = answers.rival_probabilities * is_open[:, None]
    is_scored = flags(flows["ranking"].is_valid())
    sums = {
        "flows": by_app(app, np.broadcast_to(is_counted, len(app))),
        "bytes": by_app(app, sizes),
        "context_flows": by_app(app, answers.by_context & is_open & is_scored),
        "checked_flows": by_app(app, answers.is_checked & is_open),
        "false_flows": by_app(app, error),
        "false_bytes": by_app(app, error * sizes),
        "missed_flows": by_app(answers.rivals, missed),
        "missed_bytes": by_app(answers.rivals, missed * sizes[:, None]),
    }

    sampled = np.flatnonzero(flags(flows["sampled_label"].is_valid()) & (app != NO_CLASS))
    # A label of an app that the model lacks makes `unknown` the right answer.
    truth, told = app.copy(), numbers(flows["sampled_label"].take(sampled), answers.names)
    truth[sampled] = np.where(told == NO_CLASS, len(answers.names) - 1, told)
    is_wrong = (truth != app)[sampled]
    clients = numbers(flows["client"].take(sampled))
    owners = np.where(clients < 0, -1 - sampled, clients)
    distinct = sampled[np.unique(owners * width + app[sampled], return_index=True)[1]]
    sums |= {
        "sampled_flows": by_app(app, np.ones(len(sampled)), sampled),
        "sampled_clients": by_app(app, np.ones(len(distinct)), distinct),
        "sampled_false": by_app(app, is_wrong, sampled),
        "sampled_missed": by_app(truth, is_wrong, sampled),
        "sampled_false_expected": by_app(app, error[sampled], sampled),
        "sampled_missed_expected": by_app(answers.rivals, missed[sampled], sampled),
    }
    places = np.flatnonzero(sums["flows"] + sums["missed_flows"] + sums["sampled_missed"] >= 1e-3)
    apps = pa.array(places % width, mask=places % width == width - 1)
    return pa.table(
        {"day": pa.repeat(day, len(places)), "model_id": pa.repeat(model_id, len(places))}
        | {"sensor": sensors.dictionary.take(places // width), "app": answers.names.take(apps)}
        | {name: values[places] for name, values in sums.items()}
    )


def added_up(parts: pa.Table) -> pa.Table:
    """Rows of `answer_counts`. They are rounded, since the order of adding moves the last bits."""
    sums = parts.group_by(_KEY, use_threads=False).aggregate([(name, "sum") for name in _SUMMED])
    rounded = {name: sums[f"{name}_sum"].to_numpy().round(2) for name in _SUMMED}
    return ANSWER_COUNTS.conform(pa.table({name: sums[name] for name in _KEY} | rounded))
