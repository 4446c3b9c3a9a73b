"""Gauges in a text file, for node_exporter to pick up."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

from flowdrift.policy.drift.state import State
from flowdrift.reporting.health import Health

log = logging.getLogger(__name__)

_LEVELS = {State.MILD: 1, State.SEVERE: 2}
_HELP = {
    "night_failed": "1 if the last night failed.",
    "last_success_timestamp_seconds": "When a night last finished; 0 if none has.",
    "newest_flows_age_days": "Finished days since the newest day that was delivered.",
    "sensor_silent": "1 for a sensor that lacks the newest finished day that others have.",
    "stale_days": "Days that a stage has yet to do or redo.",
    "damaged_captures": "Captures that are damaged or were refused.",
    "damaged_files": "Files of the tables that cannot be read.",
    "weights_damaged": "1 if the serving model's weights are missing or damaged.",
    "model_drift": "The whole model: 0 stable, 1 mild, 2 severe.",
    "class_drift": "A drifted class: 1 mild, 2 severe.",
    "capture_fault": "1 for a sensor with a capture fault on the newest judged day.",
    "class_needs_labels": "1 for a class that is past repair.",
    "promotions": "Changes of the serving model so far.",
    "serving_model": "1 for the serving model.",
    "candidate_waiting": "1 if a candidate waits for `flowdrift promote`.",
}


@dataclass(frozen=True)
class Reading:
    name: str
    value: float
    labels: dict[str, str] = field(default_factory=dict)


def readings(health: Health, *, failed: bool) -> Iterator[Reading]:
    success = health.last_success
    yield Reading("night_failed", failed)
    yield Reading("last_success_timestamp_seconds", success.timestamp() if success else 0)
    yield Reading("stale_days", len(health.all_stale_days))
    yield Reading("damaged_captures", len(health.damaged_captures))
    yield Reading("damaged_files", len(health.damaged_files))
    yield Reading("weights_damaged", health.weights_problem is not None)
    yield Reading("promotions", health.last_change.number if health.last_change else 0)
    yield Reading("candidate_waiting", health.waiting is not None)
    if health.newest_day:
        yield Reading("newest_flows_age_days", health.days_behind)
    for sensor in health.silent_sensors:
        yield Reading("sensor_silent", 1, {"sensor": sensor})
    if health.serving:
        yield Reading("serving_model", 1, {"model_id": health.serving.model_id})
    for name in health.past_repair:
        yield Reading("class_needs_labels", 1, {"label": name})
    drift = health.drift
    if drift and drift.day and drift.model:
        yield Reading("model_drift", _LEVELS.get(drift.model.state, 0))
        for verdict in drift.classes:
            yield Reading("class_drift", _LEVELS[verdict.state], {"label": verdict.label or ""})
    if (drift := health.replaced_drift or drift) and drift.day:
        for sensor in drift.fault_days.get(drift.day, ()):
            yield Reading("capture_fault", 1, {"sensor": sensor})


def write(file: str, readings: Iterable[Reading]) -> None:
    registry = CollectorRegistry()
    gauges: dict[str, Gauge] = {}
    for reading in readings:
        name = reading.name
        if name not in gauges:
            gauges[name] = Gauge(
                f"flowdrift_{name}", _HELP[name], reading.labels, registry=registry
            )
        gauge = gauges[name].labels(**reading.labels) if reading.labels else gauges[name]
        gauge.set(reading.value)
    try:
        write_to_textfile(file, registry)
    except OSError as error:
        log.warning(f"Could not write {file}: {error.strerror}. Check alerts.prometheus_file.")
