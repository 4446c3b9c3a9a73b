"""`classify`: each flow of some captures with the serving model's answer."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from flowdrift.api import CLASSIFIED, Classifier
from flowdrift.errors import SettingsError
from flowdrift.files.table_output import check_output, write_table
from flowdrift.settings import Settings
from flowdrift.settings.capture import Source
from flowdrift.stages.flows_outcome import describe_captures
from flowdrift.stages.outcome import Outcome, counted

_MOST_PRINTED = 20_000
_PRINTED = (
    *("start_time", "client_port", "server_ip", "server_port", "server_name", "packets"),
    *("label", "confidence", "unscorable"),
)


def run(settings: Settings, sources: Iterable[Source], out: Path | None) -> Outcome:
    if out:
        check_output(out)
    classifier = Classifier(settings)
    captures, batches = classifier.classify_lazily(sources)
    outcome = describe_captures(captures)
    if out:
        count = write_table(CLASSIFIED, batches, out)
    else:
        printed, count = [], 0
        for batch in batches:
            printed.append(batch)
            if (count := count + batch.num_rows) > _MOST_PRINTED:
                raise SettingsError(
                    f"There are more than {_MOST_PRINTED:,} flows, too many to print. "
                    "Write them to a file with --out flows.csv."
                )
        flows = pa.Table.from_batches(printed, CLASSIFIED).sort_by("start_time")
        outcome.tables["flows"] = flows.select(_PRINTED).to_pylist()
    where = f", into {out}" if out else ""
    model = classifier.model_id
    outcome.lines.insert(0, f"Classified {counted(count, 'flow')} with model {model}{where}.")
    outcome.facts["model_id"] = model
    return outcome
