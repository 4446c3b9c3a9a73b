"""What a flow's server says about its app."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.context.timeline import NO_CLASS, numbers

SERVER_WEIGHT = 20
"""How much a pure server multiplies the weight of its class."""
_PURE = 0.95
_SERVER_FLOWS = 10
_SERVER_CLIENTS = 3


def server_numbers(flows: pa.Table) -> np.ndarray:
    """A server is its name or, where none shows, its address. -1 with neither."""
    return numbers(pc.coalesce(flows["server_name"], flows["server_ip"]))


def server_classes(
    servers: np.ndarray, clients: np.ndarray, labels: np.ndarray, is_other: np.ndarray
) -> np.ndarray:
    """For each flow, the class of nearly all labelled flows to its address, or NO_CLASS.

    Only labels count, since the model errs alike on all of a server's flows. `is_other` marks
    flows known to be of no class, such as those with a name that no rule matches: a CDN has them.
    """
    is_labelled = (servers >= 0) & (labels != NO_CLASS)
    size = servers.max(initial=0) + 2  # the last entry serves the flows with no address
    known = np.bincount(servers[is_labelled | (is_other & (servers >= 0))], minlength=size)
    labelled = pa.table({"server": servers, "label": labels, "client": clients}).filter(is_labelled)
    counts = labelled.group_by(["server", "label"], use_threads=False).aggregate(
        [("client", "count"), ("client", "count_distinct")]
    )
    server, label, flows, users = (
        counts[name].to_numpy()
        for name in ("server", "label", "client_count", "client_count_distinct")
    )
    is_pure = (flows >= _PURE * known[server]) & (flows >= _SERVER_FLOWS)
    is_pure &= users >= _SERVER_CLIENTS
    class_of = np.full(size, NO_CLASS)
    class_of[server[is_pure]] = label[is_pure]
    return np.where(is_other, NO_CLASS, class_of[servers])
