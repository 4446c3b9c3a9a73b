"""The alerts that a warehouse's health calls for."""

from collections.abc import Iterator
from typing import Any

from flowdrift.reporting.health import Health


def alerts(health: Health) -> Iterator[dict[str, Any]]:
    for trouble in health.troubles():
        yield {"event": trouble.event, "text": trouble.text}
    # After a promotion, the drift that led to it is that of the model before.
    drift = health.replaced_drift or health.drift
    if drift and (drift.model_drifted or drift.severe_classes):
        subjects = ["the whole model"] * drift.model_drifted + drift.severe_classes
        text = f"Drift on {drift.day}: {', '.join(subjects)}."
        yield {"event": "drift", "text": text, "day": drift.day, "classes": drift.severe_classes}
    if drift and drift.day and drift.fault_today:
        sensors = drift.fault_days[drift.day]
        text = f"Capture fault on {drift.day} at {', '.join(sensors)}."
        yield {"event": "capture_fault", "text": text, "day": drift.day, "sensors": sensors}
    if change := health.last_change:
        text = f"Model {change.model_id} is serving ({change.kind}). {change.reason}"
        yield {"event": "promotion", "text": text, "model_id": change.model_id}
    if model := health.waiting:
        text = f"Model {model.model_id} waits for `flowdrift promote`. {model.reason}"
        yield {"event": "waiting", "text": text, "model_id": model.model_id}
    if health.past_repair:
        text = f"Past repair without fresh labels: {', '.join(health.past_repair)}."
        yield {"event": "needs_labels", "text": text, "classes": health.past_repair}
