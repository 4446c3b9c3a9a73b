"""Train a copy of a model on a shard, and resume from a checkpoint if there is one."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import safetensors.torch
import torch

from flowdrift.errors import SettingsError, TrainingError
from flowdrift.files.location import Location
from flowdrift.model.memory import reuse_freed_memory
from flowdrift.model.model import Model
from flowdrift.settings.learning import TrainSettings
from flowdrift.training.loop import Ranks, Trainer
from flowdrift.training.plan import Plan
from flowdrift.training.samples import shard_of

_STEPS_BETWEEN_CHECKPOINTS = 32  # shorter epochs take less time than writing a checkpoint

log = logging.getLogger(__name__)


def fit(
    start: Model,
    rows: pa.Table,
    plan: Plan,
    settings: TrainSettings,
    ranks: Ranks | None = None,
    checkpoint: Location | None = None,
) -> Model:
    """`rows` are this rank's samples. Only rank 0 touches the checkpoint."""
    reuse_freed_memory()
    ranks = ranks or Ranks()
    device = device_of(settings, ranks.local_rank)
    with _arithmetic(settings.threads):
        shard = shard_of(rows, start, plan)
        trainer = Trainer(copy.deepcopy(start.network), shard, plan, ranks, device)
        if checkpoint is not None:
            _resume(trainer, ranks, checkpoint)
        period = -(-_STEPS_BETWEEN_CHECKPOINTS // plan.steps_per_epoch)
        while trainer.epoch < plan.epochs:
            trainer.run_epoch()
            if checkpoint is not None and ranks.rank == 0 and trainer.epoch % period == 0:
                checkpoint.write_bytes(safetensors.torch.save({"state": trainer.state().cpu()}))
                if plan.steps_per_epoch >= 10 * _STEPS_BETWEEN_CHECKPOINTS:
                    log.info("Finished epoch %d of %d.", trainer.epoch, plan.epochs)
    network = trainer.network.cpu()
    network.zero_grad()
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise TrainingError("Training diverged. Lower learning_rate, and run it again.")
    return Model(network, start.classes)


def uses_gpus(settings: TrainSettings) -> bool:
    return settings.device == "cuda" or (settings.device == "auto" and torch.cuda.is_available())


def device_of(settings: TrainSettings, card: int) -> torch.device:
    if not uses_gpus(settings):
        return torch.device("cpu")
    if card >= torch.cuda.device_count():
        raise SettingsError(
            f"Each worker needs a GPU of its own, and this host has {torch.cuda.device_count()}. "
            'Use fewer workers, or set train.device to "cpu".'
        )
    torch.cuda.set_device(card)
    return torch.device("cuda", card)


def _resume(trainer: Trainer, ranks: Ranks, checkpoint: Location) -> None:
    state = trainer.state()
    if ranks.rank:
        state.zero_()
    elif checkpoint.exists():
        state.copy_(safetensors.torch.load(checkpoint.read_bytes())["state"])
        log.info("Resuming after epoch %d.", state[0])
    ranks.add_up(state)  # the others add nothing, so this is a broadcast
    trainer.restore(state)


@contextmanager
def _arithmetic(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    # Adam's moments for rare lengths decay into denormal numbers, which are slow on many CPUs.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
