"""Gauges in a text file, for node_exporter to pick up."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

log = logging.getLogger(__name__)

_HELP = {
    "night_failed": "1 if the last night failed.",
    "last_success_timestamp_seconds": "When a night last finished; 0 if none has.",
    "newest_flows_age_days": "Finished days since the newest day that has flows.",
    "stale_days": "Days that a stage has yet to do or redo.",
    "damaged_captures": "Captures that are damaged or were refused.",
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
