"""Compiles the networks' kernels into Numba's cache, so that the first real call is quick."""

import pyarrow as pa

from flowdrift.model.model import NETWORKS, Model
from flowdrift.model.scorer import Scorer
from flowdrift.model.sequences import Sequences


def warm_up() -> None:
    flows = pa.table({"sizes": [[517, -1400]] * 2, "gaps_ms": [[0.0, 1.0]] * 2})
    sequences = Sequences.from_arrow(flows)
    for name in NETWORKS:
        model = Model.untrained(name, ("one", "other"))
        Scorer(model).score(flows)
        model.network(model.network.tokens(sequences.sizes, sequences.gaps_ms)).sum().backward()
