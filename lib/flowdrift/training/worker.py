"""One rank of a training: python -m flowdrift.training.worker horovod|torch JOB_FILE"""

import logging
import os
import sys

import torch
from torch import Tensor

from flowdrift.errors import FlowdriftError
from flowdrift.files.location import Location
from flowdrift.training.fitting import uses_gpus
from flowdrift.training.job import Job
from flowdrift.training.loop import Ranks


class HorovodRanks(Ranks):
    def __init__(self) -> None:
        import horovod.torch as hvd

        hvd.init()
        self._hvd = hvd
        self.rank, self.size, self.local_rank = hvd.rank(), hvd.size(), hvd.local_rank()

    def add_up(self, values: Tensor) -> None:
        # A name that repeats lets Horovod skip its negotiation.
        self._hvd.allreduce_(values, op=self._hvd.Sum, name=f"sum of {values.numel()}")

    def close(self) -> None:
        self._hvd.shutdown()


class TorchRanks(Ranks):
    def __init__(self, *, on_gpus: bool) -> None:
        torch.distributed.init_process_group("nccl" if on_gpus else "gloo")
        self.rank, self.size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        self.local_rank = int(os.environ["LOCAL_RANK"])

    def add_up(self, values: Tensor) -> None:
        torch.distributed.all_reduce(values)

    def close(self) -> None:
        torch.distributed.destroy_process_group()


def run_rank(backend: str, job_file: str, card: int | None = None) -> None:
    job = Job.model_validate_json(Location.parse(job_file).read_bytes())
    ranks = HorovodRanks() if backend == "horovod" else TorchRanks(on_gpus=uses_gpus(job.settings))
    if card is not None:
        ranks.local_rank = card
    job.run(ranks)
    ranks.close()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        run_rank(sys.argv[1], sys.argv[2])
    except FlowdriftError as error:
        sys.exit(str(error))
