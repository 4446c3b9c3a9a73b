"""`report`: the warehouse's state as one HTML page. No JVM."""

from pathlib import Path

from flowdrift.errors import InputError
from flowdrift.files.location import Location
from flowdrift.reporting.report import render_report
from flowdrift.reporting.report_attention import needs_attention
from flowdrift.reporting.report_data import Row, read_report_data
from flowdrift.stages import drift_window, infer
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.outcome import Outcome
from flowdrift.warehouse.drift import read_open_drift


def run(context: Context, out: str | Path | None = None) -> Outcome:
    """Writes to `out`, by default report.html in the warehouse."""
    warehouse, registry = context.warehouse, context.registry
    data, serving = read_report_data(warehouse), registry.serving()
    drift = read_open_drift(warehouse, serving.model_id) if serving else None
    # A later day may still be filling, and `nightly` rightly leaves it alone.
    over = DayRange(last=data.health[-1]["day"] if data.health else None)
    unjudged = sorted({*infer.due_days(context, over), *drift_window.due_days(context, over)})
    notices = needs_attention(data, registry, drift, _failed_runs(context), unjudged)

    page = Location.parse(out) if out else warehouse.location / "report.html"
    if page.is_local and Path(page.path).is_dir():
        raise InputError(f"{page} is a folder. Name a file, such as {page / 'report.html'}.")
    page.write_bytes(render_report(data, notices, registry).encode())
    facts = {"report": str(page), "attention": [notice.text for notice in notices]}
    return Outcome([f"Wrote the report to {page}"], facts=facts)


def _failed_runs(context: Context) -> list[Row]:
    """The stages whose newest attempt failed."""
    newest = {run["stage"]: run for run in context.ledger.runs}
    return [run for run in newest.values() if run["outcome"] == "failed"]
