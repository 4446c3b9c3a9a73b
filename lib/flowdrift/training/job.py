"""One training, described so that a process on any host can take part: files in, files out."""

import hashlib

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from flowdrift.files.location import Location
from flowdrift.model.model import Model
from flowdrift.settings.learning import TrainSettings
from flowdrift.tables.learning import SILVER_SAMPLES
from flowdrift.training.fitting import fit
from flowdrift.training.loop import Ranks
from flowdrift.training.plan import Plan
from flowdrift.training.samples import SHARD_COLUMNS


class Job(BaseModel):
    folder: str
    """Holds the starting weights, the checkpoint and the result. Every host must reach it."""
    files: list[tuple[int, str]]
    """The shard and the path or URL of each Parquet file of the samples."""
    plan: Plan
    settings: TrainSettings

    @classmethod
    def prepare(
        cls,
        parent: Location,
        start: Model,
        sample_set: str,
        files: list[tuple[int, str]],
        plan: Plan,
        settings: TrainSettings,
    ) -> "Job":
        """The same training gets the same folder, and so finds its checkpoint."""
        weights = start.to_bytes()
        folder = parent / hashlib.sha256(weights + f"{sample_set} {plan}".encode()).hexdigest()[:16]
        job = cls(folder=str(folder), files=files, plan=plan, settings=settings)
        (folder / "start.safetensors").write_bytes(weights)
        job.description.write_bytes(job.model_dump_json().encode())
        return job

    @property
    def description(self) -> Location:
        return Location.parse(self.folder) / "job.json"

    @property
    def checkpoint(self) -> Location:
        return Location.parse(self.folder) / "checkpoint.safetensors"

    @property
    def result(self) -> Location:
        return Location.parse(self.folder) / "result.safetensors"

    @property
    def log(self) -> Location:
        return Location.parse(self.folder) / "workers.log"

    def run(self, ranks: Ranks) -> None:
        start = Model.from_bytes((Location.parse(self.folder) / "start.safetensors").read_bytes())
        model = fit(start, self.own_rows(ranks), self.plan, self.settings, ranks, self.checkpoint)
        if ranks.rank == 0:
            self.result.write_bytes(model.to_bytes())

    def own_rows(self, ranks: Ranks) -> pa.Table:
        schema = pa.schema(SILVER_SAMPLES.arrow_schema.field(name) for name in SHARD_COLUMNS)
        parts = [schema.empty_table()]
        for shard, url in self.files:
            if shard % ranks.size == ranks.rank:
                filesystem, path = Location.parse(url).arrow
                with pq.ParquetFile(path, filesystem=filesystem) as file:
                    parts.append(file.read(SHARD_COLUMNS).cast(schema))
        return pa.concat_tables(parts)
