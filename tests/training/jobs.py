"""A small training job on files, as the stages make it."""

import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from flowdrift.files.location import Location
from flowdrift.model.model import Model
from flowdrift.policy.learning.silver import labelled_samples
from flowdrift.settings.learning import Schedule, TrainSettings
from flowdrift.training.job import Job
from flowdrift.training.samples import SampleSet
from tests.training.made_up_flows import APPS, DAYS, day_of_flows, labelled


def make_job(folder, *, flows=403, epochs=3, batch=100, network="burstnet", **settings):
    """403 flows in batches of 100 leave the shards, and the last batch, uneven."""
    rows = labelled_samples(labelled(day_of_flows(DAYS[0], clients=flows // 8 + 1)).slice(0, flows))
    schedule = Schedule(epochs=epochs, min_steps=0, batch=batch, learning_rate=0.002)
    samples = SampleSet.of(rows, schedule, seed=3)
    folder.mkdir(exist_ok=True)
    files = []
    for shard in pc.unique(samples.rows["shard"]).to_pylist():
        files.append((shard, str(folder / f"{shard}.parquet")))
        pq.write_table(samples.rows.filter(pc.field("shard") == shard), files[-1][1])
    start = Model.untrained(network, APPS)
    settings = TrainSettings(device="cpu", **settings)
    return Job.prepare(Location.parse(folder), start, samples.name, files, samples.plan, settings)


def distance(first, second):
    """Between two models' weights, as a share of how far training moved the first."""
    start = Model.untrained(first.network.name, APPS)
    a, b, origin = (
        torch.nn.utils.parameters_to_vector(model.network.parameters()).detach()
        for model in (first, second, start)
    )
    return float((a - b).norm() / (a - origin).norm())
