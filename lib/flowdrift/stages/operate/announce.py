"""Tells the webhook and Prometheus how a night went."""

import json
from contextlib import suppress

from flowdrift.files.location import Location
from flowdrift.reporting.alerts import news, prometheus, webhook
from flowdrift.reporting.health import Health
from flowdrift.settings import Settings
from flowdrift.stages.context import Context
from flowdrift.stages.operate.health import NIGHTLY
from flowdrift.warehouse.store import Warehouse

_UNSENT_FAILURE = "_alert_unsent.txt"


def failure(settings: Settings, warehouse: Location, message: str) -> None:
    """For a night that broke down, when the warehouse may be unreadable."""
    text = f"The night failed: {message[:1000]}"
    if webhook.url(settings.alerts) and not _post_failure(settings, warehouse, text):
        with suppress(OSError):
            if Warehouse.exists(str(warehouse)):
                (warehouse / _UNSENT_FAILURE).write_bytes(text.encode())
    if file := settings.alerts.prometheus_file:
        prometheus.write(file, [prometheus.Reading("night_failed", 1)])


def _post_failure(settings: Settings, warehouse: Location, text: str) -> bool:
    alert = {"event": "failure", "warehouse": str(warehouse), "text": text}
    return webhook.post(settings.alerts, alert)


def earlier_failures(context: Context) -> None:
    """Before a night: tell of the last one if it was killed, or if its alert did not get out."""
    settings, location = context.settings, context.warehouse.location
    unsent, last = location / _UNSENT_FAILURE, context.ledger.latest(NIGHTLY)
    text = unsent.read_bytes().decode() if unsent.exists() else ""
    if text and _post_failure(settings, location, f"Earlier: {text}"):
        unsent.write_bytes(b"")
    if last and last.outcome == "started":
        failure(settings, location, f"that of {last.started_at:%Y-%m-%d %H:%M} UTC was killed.")


def night(context: Context, health: Health, failures: list[str]) -> None:
    settings = context.settings
    if failures:
        failure(settings, context.warehouse.location, " ".join(failures))
    if file := settings.alerts.prometheus_file:
        prometheus.write(file, prometheus.readings(health, failed=bool(failures)))
    if webhook.url(settings.alerts):
        _post_news(context, health)


def _post_news(context: Context, health: Health) -> None:
    """Each alert goes out once while it lasts. One that was not delivered is tried again."""
    record = context.warehouse.location / "_alerts_sent.json"
    before = json.loads(record.read_bytes()) if record.exists() else {}
    alerts = {alert["event"]: alert for alert in news.alerts(health)}
    sent = {event: text for event, text in before.items() if event in alerts}
    if sent != before:
        record.write_bytes(json.dumps(sent).encode())
    for event, alert in alerts.items():
        if sent.get(event) == alert["text"]:
            continue
        where = {"warehouse": str(context.warehouse.location)}
        if not webhook.post(context.settings.alerts, alert | where):
            return
        sent[event] = alert["text"]
        record.write_bytes(json.dumps(sent).encode())
