"""Tells the webhook and Prometheus how a night went."""

import json
from collections.abc import Iterator
from typing import Any

from flowdrift.files.location import Location
from flowdrift.policy.drift.state import State
from flowdrift.reporting.alerts import prometheus, webhook
from flowdrift.reporting.alerts.prometheus import Reading
from flowdrift.settings import Settings
from flowdrift.stages.context import Context
from flowdrift.stages.operate.health import Health, examine
from flowdrift.warehouse.drift import read_open_drift

_LEVELS = {State.MILD: 1, State.SEVERE: 2}


def failure(settings: Settings, warehouse: Location, message: str) -> None:
    """For a night that broke down, when the warehouse may be unreadable."""
    text = f"The night failed: {message[:1000]}"
    webhook.post(settings.alerts, {"event": "failure", "warehouse": str(warehouse), "text": text})
    if file := settings.alerts.prometheus_file:
        prometheus.write(file, [Reading("night_failed", 1)])


def night(context: Context, failures: list[str]) -> None:
    settings, location = context.settings, context.warehouse.location
    if failures:
        failure(settings, location, " ".join(failures))
    if not (settings.alerts.prometheus_file or webhook.url(settings.alerts)):
        return
    health = examine(context)
    if file := settings.alerts.prometheus_file:
        prometheus.write(file, _readings(context, health, failed=bool(failures)))
    if webhook.url(settings.alerts):
        _post_news(context, health)


def _post_news(context: Context, health: Health) -> None:
    """Each alert goes out once. One that could not be delivered is tried again the next night."""
    record = context.warehouse.location / "_alerts_sent.json"
    sent = json.loads(record.read_bytes()) if record.exists() else {}
    for alert in _alerts(context, health):
        if sent.get(alert["event"]) == alert["text"]:
            continue
        where = {"warehouse": str(context.warehouse.location)}
        if not webhook.post(context.settings.alerts, alert | where):
            return
        sent[alert["event"]] = alert["text"]
        record.write_bytes(json.dumps(sent).encode())


def _alerts(context: Context, health: Health) -> Iterator[dict[str, Any]]:
    # After a promotion, the drift that led to it is that of the model before.
    drift = health.drift
    change = context.registry.promotions[-1] if context.registry.promotions else None
    if drift and drift.day is None and change and change.previous_id:
        drift = read_open_drift(context.warehouse, change.previous_id)
    if drift and (drift.model_drifted or drift.severe_classes):
        subjects = ["the whole model"] * drift.model_drifted + drift.severe_classes
        text = f"Drift on {drift.day}: {', '.join(subjects)}."
        yield {"event": "drift", "text": text, "day": drift.day, "classes": drift.severe_classes}
    if drift and drift.day and drift.fault_today:
        sensors = drift.fault_days[drift.day]
        text = f"Capture fault on {drift.day} at {', '.join(sensors)}."
        yield {"event": "capture_fault", "text": text, "day": drift.day, "sensors": sensors}
    if change:
        text = f"Model {change.model_id} is serving ({change.kind}). {change.reason}"
        yield {"event": "promotion", "text": text, "model_id": change.model_id}
    if model := health.waiting:
        text = f"Model {model.model_id} waits for `flowdrift promote`. {model.reason}"
        yield {"event": "waiting", "text": text, "model_id": model.model_id}
    if health.past_repair:
        text = f"Past repair without fresh labels: {', '.join(health.past_repair)}."
        yield {"event": "needs_labels", "text": text, "classes": health.past_repair}


def _readings(context: Context, health: Health, *, failed: bool) -> Iterator[Reading]:
    success = health.last_success
    yield Reading("night_failed", failed)
    yield Reading("last_success_timestamp_seconds", success.timestamp() if success else 0)
    yield Reading("stale_days", len({day for days in health.stale_days.values() for day in days}))
    yield Reading("damaged_captures", len(health.damaged_captures))
    yield Reading("promotions", len(context.registry.promotions))
    yield Reading("candidate_waiting", health.waiting is not None)
    if health.newest_day:
        yield Reading("newest_flows_age_days", max(0, (health.closed_day - health.newest_day).days))
    if health.serving:
        yield Reading("serving_model", 1, {"model_id": health.serving.model_id})
    for name in health.past_repair:
        yield Reading("class_needs_labels", 1, {"label": name})
    drift = health.drift
    if drift and drift.day and drift.model:
        yield Reading("model_drift", _LEVELS.get(drift.model.state, 0))
        for verdict in drift.classes:
            yield Reading("class_drift", _LEVELS[verdict.state], {"label": verdict.label or ""})
        for sensor in drift.fault_days.get(drift.day, ()):
            yield Reading("capture_fault", 1, {"sensor": sensor})
