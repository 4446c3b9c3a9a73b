"""`report`: the warehouse's state as one HTML page. No JVM."""

from pathlib import Path

from flowdrift.errors import InputError
from flowdrift.files.location import Location
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.outcome import Outcome

_IN_WAREHOUSE = "report.html"


def run(context: Context, out: str | Path | None = None) -> Outcome:
    """Writes to `out`, by default report.html in the warehouse."""
    # Imported here, since a night with nothing due only calls `refresh`.
    from flowdrift.reporting.html.attention import needs_attention
    from flowdrift.reporting.html.data import read_report_data
    from flowdrift.reporting.html.page import render_report
    from flowdrift.stages import drift_window
    from flowdrift.stages.infer import infer
    from flowdrift.warehouse.drift import read_open_drift

    warehouse, registry = context.warehouse, context.registry
    page = Location.parse(out) if out else warehouse.location / _IN_WAREHOUSE
    if page.is_local and Path(page.path).is_dir():
        raise InputError(f"{page} is a folder. Name a file, such as {page / _IN_WAREHOUSE}.")

    data, serving = read_report_data(warehouse), registry.serving()
    drift = read_open_drift(warehouse, serving.model_id) if serving else None
    # A later day may still be filling, and `nightly` rightly leaves it alone.
    over = DayRange(last=data.health[-1]["day"] if data.health else None)
    unjudged = sorted({*infer.due_days(context, over), *drift_window.due_days(context, over)})
    newest = {run["stage"]: run for run in context.ledger.runs if run["stage"] != "nightly"}
    failed = [run for run in newest.values() if run["outcome"] == "failed"]
    notices = needs_attention(data, registry, drift, failed, unjudged)

    page.write_bytes(render_report(data, notices, registry).encode() + _stamp(context))
    facts = {"report": str(page), "attention": [notice.text for notice in notices]}
    return Outcome([f"Wrote the report to {page}"], facts=facts)


def refresh(context: Context) -> Outcome:
    """Write the warehouse's own report again, if anything has happened since it was written."""
    page = context.warehouse.location / _IN_WAREHOUSE
    if page.exists() and page.read_bytes().endswith(_stamp(context)):
        return Outcome([f"The report at {page} is up to date."], idle=True)
    return run(context)


def _stamp(context: Context) -> bytes:
    runs = (run["run_id"] for run in context.ledger.runs if run["stage"] != "nightly")
    models, promotions = len(context.registry.models), len(context.registry.promotions)
    return f"\n<!-- run {max(runs, default=0)}, {models=}, {promotions=} -->\n".encode()
