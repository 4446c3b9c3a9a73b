"""The one training loop. It imports nothing but torch.

The samples are dealt into as many lanes as a batch has places, and a step takes one sample from
each lane. A rank owns whole lanes, so every rank takes the same number of steps, each of a fixed
shape, and the global batches are the same for any number of ranks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from flowdrift.model.graphs import CudaGraph
from flowdrift.model.network import FLOW_LENGTH, Network
from flowdrift.training.optimizer import Optimizer
from flowdrift.training.plan import SHARDS, Plan

_NOISE_ROWS = 4099
_LABEL_SMOOTHING = 5e-5


@dataclass(frozen=True)
class Shard:
    """One rank's samples."""

    positions: Tensor
    tokens: Tensor
    weights: Tensor


class Ranks:
    """The processes that train together. This base is a process on its own."""

    rank = 0
    size = 1
    local_rank = 0

    def add_up(self, values: Tensor) -> None:
        """Replace `values` with their sum over all ranks."""


def weighted_loss(logits: Tensor, log_weights: Tensor) -> Tensor:
    """-log sum(probability * weight) for each flow. With one-hot weights it is cross-entropy.

    A weight past the last class is that of `unknown`. Its logit is fixed at 0, so a flow can only
    get it by a low energy, which is what scoring rejects.
    """
    logits = functional.pad(logits, (0, log_weights.shape[1] - logits.shape[1]))
    return logits.logsumexp(1) - (logits + log_weights).logsumexp(1)


class Trainer:
    def __init__(
        self, network: Network, shard: Shard, plan: Plan, ranks: Ranks, device: torch.device
    ) -> None:
        self.network = network.to(device).train()
        self.epoch = 0
        self._plan, self._ranks, self._device = plan, ranks, device
        self._parameters = list(network.parameters())
        self._lanes = (torch.arange(plan.batch) % SHARDS % ranks.size == ranks.rank).nonzero()[:, 0]

        # A place that has no sample points at one more row, which counts for nothing.
        count = len(shard.positions)
        self._row_at = torch.full((plan.steps_per_epoch * plan.batch,), count)
        self._row_at[shard.positions] = torch.arange(count)
        blank = network.tokens(torch.ones(1, FLOW_LENGTH).int(), torch.zeros(1, FLOW_LENGTH))
        self._tokens = torch.cat([shard.tokens, blank]).to(device)
        self._log_weights = functional.pad(shard.weights.log(), (0, 0, 0, 1)).to(device)
        self._scale = torch.cat([torch.full((count,), 1 / plan.batch), torch.zeros(1)]).to(device)
        generator = torch.Generator().manual_seed(plan.seed)
        uniform = torch.rand(_NOISE_ROWS, network.noise_width, generator=generator)
        self._noise = network.noise(uniform, plan.noise).to(device)

        self._optimizer = Optimizer(network, plan, device)
        self._gradients: Callable[[Tensor, Tensor], tuple[Tensor, ...]] = (
            CudaGraph(self._compute_gradients)
            if device.type == "cuda"
            else self._gradients_in_parts
        )

    def run_epoch(self) -> None:
        plan = self._plan
        generator = torch.Generator().manual_seed(plan.seed * 100_003 + self.epoch + 1)
        shape = (plan.steps_per_epoch, plan.batch)
        turns = torch.rand(shape, generator=generator)[:, self._lanes].argsort(dim=0, stable=True)
        rows = self._row_at.view(shape)[:, self._lanes].gather(0, turns).to(self._device)
        noise = torch.randint(_NOISE_ROWS, shape, generator=generator)[:, self._lanes].to(
            self._device
        )
        for step in range(plan.steps_per_epoch):
            gradients = self._of_all_ranks(self._gradients(rows[step], noise[step]))
            self._optimizer.step(self.epoch * plan.steps_per_epoch + step, gradients)
        self.epoch += 1

    def _gradients_in_parts(self, rows: Tensor, noise_rows: Tensor) -> tuple[Tensor, ...]:
        size = self.network.cpu_training_batch
        parts = map(self._compute_gradients, rows.split(size), noise_rows.split(size))
        return reduce(lambda total, part: tuple(map(torch.add, total, part)), parts)

    def _compute_gradients(self, rows: Tensor, noise_rows: Tensor) -> tuple[Tensor, ...]:
        logits = self.network(
            self._tokens.index_select(0, rows), self._noise.index_select(0, noise_rows)
        )
        losses = weighted_loss(logits, self._log_weights.index_select(0, rows))
        if self._plan.optimizer == "muon":
            # Its steps do not shrink with the loss, so easy classes would grow ever surer.
            losses = losses + _LABEL_SMOOTHING * (logits.logsumexp(1) - logits.mean(1))
        return torch.autograd.grad((losses * self._scale[rows]).sum(), self._parameters)

    def _of_all_ranks(self, gradients: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if self._ranks.size == 1:
            return gradients
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        self._ranks.add_up(flat)
        return flat.split([gradient.numel() for gradient in gradients])

    def state(self) -> Tensor:
        """All that a resumed training needs, as one vector: the epoch, weights and moments."""
        parts = [torch.tensor([float(self.epoch)], device=self._device), *self._optimizer.state()]
        return torch.cat([part.flatten() for part in parts])

    def restore(self, state: Tensor) -> None:
        self.epoch = int(state[0])
        parts = self._optimizer.state()
        for part, saved in zip(parts, state[1:].split([p.numel() for p in parts]), strict=True):
            part.copy_(saved.view_as(part))
