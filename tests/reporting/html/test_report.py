# ruff: noqa: F811 (the imported fixture is named again as an argument)
import html
import json
import re
import shutil
import subprocess
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest

from flowdrift.stages.operate import report
from flowdrift.stages.operate.health import examine
from flowdrift.tables.drift import CLIENT_GROUPS, DRIFT_WINDOWS, EVIDENCE_COUNTS, SENSOR_COUNTS
from flowdrift.tables.learning import EVALUATIONS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.registry import Lineage
from tests.stages.judged_warehouse import CALM, add, flows_of, judged, opened  # noqa: F401

MARKUP = "\"'></title></svg><script>document.title='taken'</script><img src=x> $\\frac$ {{ 7*7 }}"
CLASSES = [MARKUP, "very" * 80, "微信", *(f"app{number:03}" for number in range(197))]
DAYS = [date(2025, 1, 1) + timedelta(days=number) for number in range(365)]

# Runs in a copy of the page that lacks its security policy, so escaping alone must keep it safe.
MEASURE = """<script>onload = () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const height = document.documentElement.scrollHeight;
  all("details").forEach((details) => (details.open = true));
  document.body.textContent = JSON.stringify({
    title: document.title,
    height,
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    scripts: document.scripts.length,
    images: all("img").map((image) => image.naturalWidth > 0),
    requests: performance.getEntriesByType("resource").length,
    headings: all("h2").map((heading) => heading.textContent),
    labels: all(".heat > span[title]").map((label) => label.textContent),
    lowestRow: Math.min(...all(".heat svg").map((row) => row.getBoundingClientRect().height)),
  });
};</script>"""


@pytest.fixture(scope="module")
def year_page(tmp_path_factory):
    """Made-up verdicts for 200 classes and a year, with markup in every kind of name."""
    context = opened(tmp_path_factory.mktemp("year") / "warehouse")
    lineage = dict.fromkeys(
        ("network", "sample_set", "settings", "rules_version", "reason"), MARKUP
    )
    lineage |= {"classes": CLASSES, "first_day": DAYS[0], "samples": 1, "parent_id": None}
    first, second, refused = (
        context.registry.register(
            verdict.encode(), Lineage(**lineage, last_day=day, verdict=verdict)
        )
        for verdict, day in (("first", DAYS[0]), ("verified", DAYS[200]), ("refused", DAYS[-1]))
    )
    random = np.random.default_rng(0)
    onsets = random.integers(0, 900, len(CLASSES))
    onsets[0] = 350
    verdicts, evidence, sensors = [], [], []
    for number, day in enumerate(DAYS):
        place = {"day": day, "model_id": (first if number <= 200 else second).model_id}
        midnight = datetime(day.year, day.month, day.day, tzinfo=UTC)
        blank = place | {"window_start": midnight, "window_end": midnight, "rule": "calibrated"}
        blank |= {"taken_by": [], "flows": 9, "faulty_sensors": [MARKUP] * (number == 363)}
        confidence = 0.97 - number % 201 / 3000
        measured = {
            "accuracy": confidence - 0.06,
            "accuracy_basis": "labels",
            "mean_confidence": confidence,
        }
        measured |= {"accuracy_low": confidence - 0.08, "accuracy_high": confidence - 0.04}
        verdicts.append(blank | measured | {"state": "stable", "reason": "It is stable."})
        place |= {"sensor": MARKUP}
        sensors.append({c.name: 100 for c in SENSOR_COUNTS.columns} | place)
        for rank, (label, age) in enumerate(zip(CLASSES, number - onsets, strict=True), start=1):
            state = "stable" if not 0 <= age < 60 else "mild" if age < 10 else "severe"
            verdicts.append(blank | {"label": label, "state": state, "reason": f"{label} drifted."})
            flows = [(9000 + 900 * (number % 7)) // rank] * CLIENT_GROUPS
            evidence.append(
                place
                | {"witness": "unknown", "label": label, "flows": flows, "rivals": []}
                | {"doubt": [1.0] * CLIENT_GROUPS, "rival_flows": []}
            )
    gate = [
        {"model_id": refused.model_id, "serving_id": second.model_id, "day": DAYS[-1]}
        | {"label": label, "evidence": "fresh", "flows": 300, "metric": "recall", "serving": 0.7}
        | {"candidate": 0.7 + change, "change_low": change - 0.02, "change_high": change + 0.02}
        | {"passed": change > -0.15, "needs_labels": label == MARKUP, "reason": MARKUP}
        for label, change in zip(
            [None, *CLASSES], random.normal(0, 0.07, 201).tolist(), strict=True
        )
    ]
    tables = {DRIFT_WINDOWS: verdicts, EVIDENCE_COUNTS: evidence, SENSOR_COUNTS: sensors}
    for table, rows in (tables | {EVALUATIONS: gate}).items():
        context.warehouse.append(table, rows)
    page = tmp_path_factory.mktemp("page") / "year.html"
    report.run(context, page)
    return page


def in_chromium(page, width, folder):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    copy = folder / "measured.html"
    copy.write_text(re.sub(r"<meta http-equiv[^>]*>", "", page.read_text()) + MEASURE)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder / 'profile'}"]
    command = [chromium, *flags, f"--window-size={width},900", "--dump-dom", copy.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=200).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


@pytest.mark.parametrize("width", [1200, 500])
def test_200_classes_and_a_year_stay_readable_offline_and_names_stay_text(
    year_page, width, tmp_path
):
    seen = in_chromium(year_page, width, tmp_path)

    assert (seen["title"], seen["scripts"], seen["requests"]) == ("flowdrift report", 1, 0)
    assert seen["images"] == [True, True]
    assert sorted(seen["labels"]) == sorted(CLASSES)
    assert (seen["headings"][0], len(seen["headings"])) == ("What needs attention", 6)
    assert seen["overflow"] == 0
    assert seen["lowestRow"] >= 14
    assert seen["height"] < 5000
    assert year_page.stat().st_size < 2_000_000


def attention(page):
    return html.unescape(re.search(r'id="attention">(.*?)</section>', page, re.DOTALL)[1])


def test_attention_names_faults_refusals_and_classes_past_repair(year_page):
    text = attention(year_page.read_text())

    assert f"Capture fault at {MARKUP} on {DAYS[363]}" in text
    assert "The gate refused the newest candidate" in text
    assert "Classes that need fresh labels: 1." in text


def test_the_page_opens_with_the_drifted_apps_and_stale_days(judged, cli, tmp_path):
    add(judged, FLOWS, list(flows_of(CALM, sensor="late")))

    assert cli("report", "--out", "out/page.html").status == 0

    text = attention((tmp_path / "out/page.html").read_text())
    assert all(f"{app} has drifted severely since 2025-03-03" in text for app in ("chat", "video"))
    assert "Days without a current verdict" in text


def test_a_refresh_writes_only_after_a_change(context):
    assert [report.refresh(context, examine(context)).idle for _ in range(2)] == [False, True]
    page = context.warehouse.location / "report.html"
    assert "There are no flows yet" in page.read_bytes().decode()

    add(context, FLOWS, list(flows_of(CALM)))

    assert not report.refresh(context, examine(context)).idle
    assert "There is no model yet" in page.read_bytes().decode()


def test_a_folder_is_no_place_for_the_page(context, cli):
    result = cli("report", "--out", ".")

    assert (result.status, "is a folder" in result.err) == (1, True)
