"""A training set: its plan, its order, its name, and one rank's part of it as tensors."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from flowdrift.model.model import Model
from flowdrift.model.sequences import Sequences
from flowdrift.policy.learning.draw import uniform_hash
from flowdrift.settings.learning import Schedule
from flowdrift.tables.classification import UNKNOWN
from flowdrift.training.loop import Shard
from flowdrift.training.plan import SHARDS, Plan

SHARD_COLUMNS = ["position", "sizes", "gaps_ms", "classes", "weights", "other_weight"]
_SMALLEST_BATCH = 128


@dataclass(frozen=True)
class SampleSet:
    name: str
    rows: pa.Table
    """As in `silver_samples`."""
    plan: Plan

    @classmethod
    def of(cls, samples: pa.Table, schedule: Schedule, seed: int) -> "SampleSet":
        """The same samples, in any order, give the same set."""
        plan = _plan(samples, schedule, seed)
        samples = samples.sort_by("flow_id")
        shuffled = np.argsort(uniform_hash(samples["flow_id"].to_pylist()), kind="stable")
        samples = samples.take(shuffled)

        digest = hashlib.sha256(str(plan.batch).encode())
        for texts in (samples["flow_id"], samples["reason"], pc.list_flatten(samples["classes"])):
            digest.update("\n".join(texts.to_pylist()).encode())
        for column in ("weights", "sizes"):
            digest.update(pc.list_flatten(samples[column]).to_numpy().tobytes())
        name = f"s-{digest.hexdigest()[:12]}"

        positions = np.arange(plan.samples, dtype=np.int32)
        rows = (
            samples.append_column("sample_set", pa.repeat(name, plan.samples))
            .append_column("position", pa.array(positions))
            .append_column("shard", pa.array(positions % plan.batch % SHARDS))
        )
        return cls(name, rows, plan)


def _plan(rows: pa.Table, schedule: Schedule, seed: int) -> Plan:
    samples, batch = rows.num_rows, schedule.batch
    while batch >= 2 * _SMALLEST_BATCH and schedule.epochs * samples < schedule.min_steps * batch:
        batch //= 2
    return Plan(
        samples=samples,
        batch=batch,
        epochs=max(schedule.epochs, math.ceil(schedule.min_steps / math.ceil(samples / batch))),
        learning_rate=schedule.learning_rate,
        anneal=schedule.anneal,
        weight_decay=schedule.weight_decay,
        optimizer=schedule.optimizer,
        noise=schedule.noise,
        learns_unknown=UNKNOWN in pc.unique(pc.list_flatten(rows["classes"])).to_pylist(),
        seed=seed,
    )


def shard_of(rows: pa.Table, model: Model, plan: Plan) -> Shard:
    names = [*model.classes, UNKNOWN] if plan.learns_unknown else model.classes
    sequences = Sequences.from_arrow(rows)
    weights = np.repeat(rows["other_weight"].to_numpy()[:, None], len(names), axis=1)
    flows = np.repeat(np.arange(rows.num_rows), pc.list_value_length(rows["classes"]).to_numpy())
    classes = pc.index_in(pc.list_flatten(rows["classes"]), pa.array(names)).to_numpy()
    weights[flows, classes] = pc.list_flatten(rows["weights"]).to_numpy()
    return Shard(
        torch.tensor(rows["position"].to_numpy(), dtype=torch.int64),
        model.network.tokens(sequences.sizes, sequences.gaps_ms),
        torch.from_numpy(weights),
    )
