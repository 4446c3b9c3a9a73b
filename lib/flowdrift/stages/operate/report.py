"""`report`: the warehouse's state as one HTML page. No JVM."""

import hashlib
from pathlib import Path

from flowdrift.errors import InputError
from flowdrift.files.location import Location
from flowdrift.reporting.health import Health
from flowdrift.reporting.html.attention import needs_attention
from flowdrift.stages.context import Context
from flowdrift.stages.operate.health import NIGHTLY, examine
from flowdrift.stages.outcome import Outcome

_IN_WAREHOUSE = "report.html"


def run(context: Context, out: str | Path | None = None) -> Outcome:
    """Writes to `out`, by default report.html in the warehouse."""
    page = Location.parse(out) if out else context.warehouse.location / _IN_WAREHOUSE
    if page.is_local and Path(page.path).is_dir():
        raise InputError(f"{page} is a folder. Name a file, such as {page / _IN_WAREHOUSE}.")
    return _write(context, examine(context), page)


def refresh(context: Context, health: Health) -> Outcome:
    """Write the warehouse's own report again, if anything has happened since it was written."""
    page = context.warehouse.location / _IN_WAREHOUSE
    if page.exists() and page.read_bytes().endswith(_stamp(context, health)):
        return Outcome([f"The report at {page} is up to date."], idle=True)
    return _write(context, health, page)


def _write(context: Context, health: Health, page: Location) -> Outcome:
    # Imported here, since a night with nothing due needs neither DuckDB nor matplotlib.
    from flowdrift.reporting.html.data import read_report_data
    from flowdrift.reporting.html.page import render_report

    data = read_report_data(context.warehouse, health)
    notices = needs_attention(health, data.gaps)
    html = render_report(data, notices, context.registry)
    page.write_bytes(html.encode() + _stamp(context, health))
    facts = {"report": str(page), "attention": [notice.text for notice in notices]}
    return Outcome([f"Wrote the report to {page}"], facts=facts)


def _stamp(context: Context, health: Health) -> bytes:
    """Time alone can change what needs attention, as when the feed stops."""
    run = max((run.run_id for run in context.ledger.runs if run.stage != NIGHTLY), default=0)
    told = "\n".join(notice.text for notice in needs_attention(health, []))
    digest = hashlib.sha256(told.encode()).hexdigest()[:12]
    models, promotions = len(context.registry.models), len(context.registry.promotions)
    return f"\n<!-- run {run}, {models=}, {promotions=}, notices {digest} -->\n".encode()
