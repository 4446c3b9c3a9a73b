import json
import threading
from datetime import UTC, datetime, time, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from prometheus_client.parser import text_string_to_metric_families

from flowdrift.reporting.alerts.webhook import post
from flowdrift.settings.loading import load_settings
from flowdrift.settings.operations import AlertSettings
from flowdrift.stages import nightly
from flowdrift.stages.context import Context
from flowdrift.stages.operate import status
from flowdrift.tables.drift import SENSOR_COUNTS
from flowdrift.warehouse.ledger import Ledger
from flowdrift.warehouse.store import Warehouse
from tests.end_to_end.conftest import SCENARIO


def gauges(file):
    families = text_string_to_metric_families(file.read_text())
    return {sample.name: sample.value for family in families for sample in family.samples}


def test_a_broken_webhook_fails_no_night_and_gets_its_alert_later_once(nights, webhook, cli):
    webhook.answer = 503
    night = cli("nightly")
    assert (night.status, "503" in night.err, "s3cret" in night.err) == (0, True, False)

    webhook.answer = 200
    cli("nightly")
    cli("nightly")
    assert [alert["event"] for alert in webhook.alerts] == ["feed_stopped", "promotion"]


def test_a_silent_webhook_is_given_up_on(nights, webhook, configure, cli):
    webhook.shutdown()  # it still accepts connections, and never answers
    configure("[alerts]\nwebhook_timeout_seconds = 0.2")
    night = cli("nightly")
    assert (night.status, "did not take" in night.err) == (0, True)


def test_a_missing_tap_fails_the_night_and_is_reported(nights, webhook, configure, cli, tmp_path):
    alerts = "[alerts]\nprometheus_file = 'night.prom'\n"
    configure(alerts + "[[ingest.sources]]\npath = 'unmounted'\nsensor = 'north'")
    assert cli("nightly").status == cli("status").status == 1
    assert (webhook.alerts[0]["event"], "north" in webhook.alerts[0]["text"]) == ("failure", True)
    assert gauges(tmp_path / "night.prom")["flowdrift_night_failed"] == 1

    configure(alerts)
    assert cli("nightly").status == cli("status").status == 0
    readings = gauges(tmp_path / "night.prom")
    assert (readings["flowdrift_night_failed"], readings["flowdrift_promotions"]) == (0, 2)


def test_a_failure_that_could_not_be_told_and_a_killed_night_are_told_by_the_next(
    nights, webhook, configure, cli
):
    webhook.answer = 503
    configure("[[ingest.sources]]\npath = 'unmounted'\nsensor = 'north'")
    cli("nightly")
    ledger = Ledger(Warehouse.open(nights))
    ledger.latest("nightly").outcome = "started"
    ledger.save()

    webhook.answer = 200
    configure("")
    cli("nightly")
    cli("nightly")

    missed, killed = (alert["text"] for alert in webhook.alerts if alert["event"] == "failure")
    assert ("north" in missed, "was killed" in killed) == (True, True)


@pytest.mark.parametrize("code", [301, 302, 303, 307])
def test_a_redirect_is_no_delivery(code, monkeypatch):
    class Moved(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(code)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Moved) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("FLOWDRIFT_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        delivered = post(AlertSettings(), {"event": "drift", "text": ""})
        server.shutdown()

    assert not delivered


def test_a_silent_sensor_and_then_a_dead_feed_are_told_everywhere(
    nights, webhook, configure, tmp_path
):
    warehouse, (first, *_, last) = Warehouse.open(nights), SCENARIO.days
    [row] = warehouse.read(SENSOR_COUNTS, days=[first]).to_pylist()
    warehouse.append(SENSOR_COUNTS, [row | {"sensor": name} for name in ("south", "sold")])
    configure("[alerts]\nprometheus_file = 'night.prom'\n[nightly]\nretired_sensors = ['sold']")

    def told(days_later):
        now = datetime.combine(last + timedelta(days_later), time(6), UTC)
        context = Context(load_settings(tmp_path / "settings.toml"), warehouse)
        nightly.run(context, now)
        texts = (
            "\n".join(status.run(context, now).lines),
            " ".join(alert["text"] for alert in webhook.alerts),
            (nights / "report.html").read_text(),
        )
        return texts, (tmp_path / "night.prom").read_text()

    texts, readings = told(days_later=1)
    assert all(f"No flows from sensor south (since {first})." in text for text in texts)
    assert not any("feed has stopped" in text for text in texts)
    assert 'flowdrift_sensor_silent{sensor="south"} 1' in readings

    texts, readings = told(days_later=660)
    assert all(f"The feed has stopped: no day after {last}" in text for text in texts)
    assert "flowdrift_newest_flows_age_days 659" in readings
    assert [alert["event"] for alert in webhook.alerts].count("silent_sensors") == 1


def test_damaged_serving_weights_fail_status_and_are_alerted(nights, webhook, cli):
    serving = cli("status", "--json").json["serving"]
    (nights / f"_weights/{serving}.safetensors").write_bytes(b"damaged")

    cli("nightly")

    result = cli("status")
    assert (result.status, "do not match their digest" in result.out) == (1, True)
    assert "damaged_weights" in [alert["event"] for alert in webhook.alerts]


def test_status_and_the_report_say_which_flows_their_figures_cover(nights, cli):
    told = f"On {SCENARIO.days[-1]} the model answered"
    assert told in cli("status").out
    assert told in (nights / "report.html").read_text()


def test_logs_are_json_lines_on_request(nights, cli, monkeypatch):
    monkeypatch.setenv("FLOWDRIFT_LOG", "json")
    entries = [json.loads(line) for line in cli("nightly").err.splitlines()]
    assert ("nightly", "done") in [(entry.get("stage"), entry.get("outcome")) for entry in entries]
