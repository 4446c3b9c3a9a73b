"""The serving model from a notebook or a script. Nothing here starts a JVM or changes a table."""

import os
import warnings
from pathlib import Path

import pyarrow as pa

from flowdrift.errors import InputError
from flowdrift.policy.context.answers import FLOW_COLUMNS
from flowdrift.settings.capture import Source
from flowdrift.settings.loading import load_settings
from flowdrift.stages.tools.classify import CLASSIFIED, ServingClassifier
from flowdrift.tables.traffic import FLOWS


class Classifier(ServingClassifier):
    """The model that serves in a warehouse at the time when this is made."""

    @classmethod
    def open(
        cls, warehouse: str | Path | None = None, config: str | Path | None = None
    ) -> "Classifier":
        """What is left out is found as the command line finds it."""
        config = config or os.environ.get("FLOWDRIFT_CONFIG")
        settings = load_settings(Path(config) if config else None)
        where = warehouse or os.environ.get("FLOWDRIFT_WAREHOUSE") or settings.warehouse
        return cls(settings.model_copy(update={"warehouse": str(where)}))

    def score(self, flows: object) -> pa.Table:
        """Answers for a pandas or Arrow table with `sizes` and, if known, `gaps_ms`; row by row.

        With `client` and `start_time`, and perhaps `server_name`, `server_ip` and `sensor`, the
        `app` is answered in context.
        """
        table = pa.table(flows)
        if "sizes" not in table.column_names:
            raise InputError("The table has no `sizes` column. Add each flow's signed lengths.")
        scores = pa.table(self._scorer.score(table))
        flows = {name: _column(table, name) for name in FLOW_COLUMNS}
        if flows["start_time"].null_count:
            flows["client"] = pa.nulls(len(table), pa.string())
        flows["start_time"] = flows["start_time"].fill_null(0)
        flows["sensor"] = flows["sensor"].fill_null("default")
        flows |= {name: scores[name] for name in scores.column_names}
        if "inferred_name" in table.column_names:
            flows["inferred_name"] = _column(table, "inferred_name")
        apps = self._apps(self._labelled(pa.table(flows)))
        return pa.table(
            [*scores.columns, *apps.columns], [*scores.column_names, *apps.column_names]
        )

    def classify(self, *paths: str | Path) -> pa.Table:
        """The flows in captures, each with its answer; NULL where no model can judge the flow."""
        captures, batches = self.classify_lazily(Source(path=str(path)) for path in paths)
        for capture in captures:
            if capture["problem"]:
                warnings.warn(f"{capture['path']}: {capture['problem']}", stacklevel=2)
        return pa.Table.from_batches(batches, CLASSIFIED).sort_by("start_time")


def _column(table: pa.Table, name: str) -> pa.Array | pa.ChunkedArray:
    kind = FLOWS.arrow_schema.field(name).type
    if name not in table.column_names:
        return pa.nulls(len(table), kind)
    try:
        return table[name].cast(kind, safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"The column `{name}` cannot be read as {kind}: {error}") from None
