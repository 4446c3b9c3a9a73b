import json

from prometheus_client.parser import text_string_to_metric_families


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
    assert [alert["event"] for alert in webhook.alerts] == ["promotion"]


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


def test_logs_are_json_lines_on_request(nights, cli, monkeypatch):
    monkeypatch.setenv("FLOWDRIFT_LOG", "json")
    entries = [json.loads(line) for line in cli("nightly").err.splitlines()]
    assert ("nightly", "done") in [(entry.get("stage"), entry.get("outcome")) for entry in entries]
