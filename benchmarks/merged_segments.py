"""What receive offload costs in accuracy: python -m benchmarks.merged_segments FLOWS.parquet

The file needs start_time, client, sizes, gaps_ms and label. The default network learns from its
first days, and scores the next as they are, and as a host with offload would have captured them.
"""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from flowdrift.model.model import Model
from flowdrift.model.scorer import Scorer
from flowdrift.policy.learning.silver import labelled_samples
from flowdrift.settings.learning import Schedule, TrainSettings
from flowdrift.training.fitting import fit
from flowdrift.training.samples import SampleSet

TRAINING_DAYS, TRAINING_FLOWS, TEST_FLOWS = 4, 40_000, 10_000
FULL_SEGMENT = range(1200, 1461)
LONGEST_MERGED, WITHIN_MS = 65_000, 1


def merged(sizes: list[int], gaps: list[float]) -> tuple[list, list]:
    """A full segment takes in the next of its direction, as long as those are full too."""
    new_sizes, new_gaps, full = [], [], 0
    for size, gap in zip(sizes, gaps, strict=True):
        follows = full * size > 0 and abs(size) <= abs(full) and gap <= WITHIN_MS
        if follows and abs(new_sizes[-1] + size) <= LONGEST_MERGED:
            new_sizes[-1] += size
            full *= size == full
        else:
            new_sizes.append(size)
            new_gaps.append(gap)
            full = size * (abs(size) in FULL_SEGMENT)
    return new_sizes, new_gaps


def sample(flows: pa.Table, count: int) -> pa.Table:
    return flows.take(np.random.default_rng(0).permutation(flows.num_rows)[:count])


def trained(flows: pa.Table) -> Model:
    flows = flows.append_column("source", pa.repeat("gold", flows.num_rows))
    flows = flows.append_column("flow_id", pa.array(map(str, range(flows.num_rows))))
    samples = SampleSet.of(labelled_samples(flows), Schedule(), 0)
    start = Model.untrained("burstnet", tuple(sorted(flows["label"].unique().to_pylist())))
    return fit(start, samples.rows, samples.plan, TrainSettings(threads=1))


def main() -> None:
    torch.set_num_threads(1)
    flows = pq.read_table(
        sys.argv[1], columns=["start_time", "client", "sizes", "gaps_ms", "label"]
    )
    flows = flows.append_column("day", flows["start_time"].cast(pa.date32()))
    test_day = sorted(flows["day"].unique().to_pylist())[TRAINING_DAYS]
    scorer = Scorer(trained(sample(flows.filter(pc.field("day") < test_day), TRAINING_FLOWS)))
    test = sample(flows.filter(pc.field("day") == test_day), TEST_FLOWS)
    plain = list(zip(test["sizes"].to_pylist(), test["gaps_ms"].to_pylist(), strict=True))
    cases = {"as captured": plain, "merged": [merged(*flow) for flow in plain]}
    for name, case in cases.items():
        sizes, gaps = zip(*case, strict=True)
        right = (
            scorer.best_labels(pa.table({"sizes": sizes, "gaps_ms": gaps}))
            == test["label"].to_numpy()
        )
        changed = np.mean([own[0] != before[0] for own, before in zip(case, plain, strict=True)])
        print(f"{name}: accuracy {right.mean():.1%}, flows changed {changed:.0%}")


if __name__ == "__main__":
    main()
