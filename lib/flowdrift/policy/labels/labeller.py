"""The label that a flow's name, protocol or address gives it."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.labels.catalogue import Catalogue
from flowdrift.policy.labels.name_rules import NameRules, map_distinct

_NAMES = ("server_name", "inferred_name")
_OTHER_EVIDENCE = ("dpi_protocol", "dpi_match", "server_ip", "unscorable")


class Labeller:
    """The operator's rules come first, then the catalogue: by name, by content, by address."""

    def __init__(
        self, rules: NameRules, catalogue: Catalogue | None = None, known_labels: Iterable[str] = ()
    ) -> None:
        """The catalogue's apps take the spelling that they have among `known_labels`."""
        self.rules, self.catalogue = rules, catalogue
        self._spellings = {label.casefold(): label for label in known_labels}
        self.columns = (*_NAMES, *_OTHER_EVIDENCE) if catalogue else _NAMES
        """Those of `flows` that it reads. Any may be absent."""

    def names_of(self, flows: pa.Table | pa.RecordBatch) -> pa.Array:
        """The hello's name is the surer, unless it is a cover that stands for many sites."""
        usable = (map_distinct(self._unless_cover, _column(flows, name)) for name in _NAMES)
        return pc.coalesce(*usable)

    def labels_of(self, flows: pa.Table | pa.RecordBatch) -> pa.Array:
        """NULL for a flow that gets none."""
        names = self.names_of(flows)
        by_rule = self.rules.labels_of(names)
        if self.catalogue is None:
            return by_rule
        apps = _catalogue_apps(self.catalogue, names, flows)
        return pc.coalesce(by_rule, map_distinct(lambda app: self._spellings.get(app, app), apps))

    def _unless_cover(self, name: str) -> str | None:
        return None if self.rules.is_cover(name) else name.rstrip(".")


def _catalogue_apps(
    catalogue: Catalogue, names: pa.Array, flows: pa.Table | pa.RecordBatch
) -> pa.Array:
    def only_if(condition: pa.Array, values: pa.Array) -> pa.Array:
        return pc.if_else(condition.fill_null(True), values, None)

    is_unnamed = map_distinct(lambda name: name if catalogue.knows(name) else None, names).is_null()
    protocols = only_if(
        pc.not_equal(_column(flows, "dpi_match"), "port"), _column(flows, "dpi_protocol")
    )
    apps = pc.coalesce(
        map_distinct(catalogue.app_of_name, names),
        map_distinct(catalogue.app_of_protocol, only_if(is_unnamed, protocols)),
        map_distinct(catalogue.app_of_server, only_if(is_unnamed, _column(flows, "server_ip"))),
    )
    # nDPI names a DNS query after what it asks for, but the query is no traffic of that app.
    return only_if(pc.not_equal(_column(flows, "unscorable"), "network_service"), apps)


def _column(flows: pa.Table | pa.RecordBatch, name: str) -> pa.Array:
    if name not in flows.schema.names:
        return pa.nulls(flows.num_rows, pa.string())
    column = flows[name].cast(pa.string())
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
