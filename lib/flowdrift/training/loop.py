"""The one training loop. It imports nothing but torch.

The samples are dealt into as many lanes as a batch has places, and a step takes one sample from
each lane. A rank owns whole lanes, so every rank takes the same number of steps, each of a fixed
shape, and the global batches are the same for any number of ranks.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from flowdrift.model.graphs import Replay
from flowdrift.model.network import FLOW_LENGTH, Network
from flowdrift.training.plan import SHARDS, Plan

_NOISE_ROWS = 4099
_MOMENTS = ("exp_avg", "exp_avg_sq")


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


def weighted_loss(logits: Tensor, weights: Tensor) -> Tensor:
    """-log sum(probability * weight) for each flow. With one-hot weights it is cross-entropy."""
    return logits.logsumexp(1) - (logits + weights.log()).logsumexp(1)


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
        self._weights = torch.cat([shard.weights, torch.ones(1, shard.weights.shape[1])]).to(device)
        self._scale = torch.cat([torch.full((count,), 1 / plan.batch), torch.zeros(1)]).to(device)
        generator = torch.Generator().manual_seed(plan.seed)
        self._noise = torch.rand(_NOISE_ROWS, network.noise_width, generator=generator).to(device)

        on_gpu = device.type == "cuda"
        self._rate = torch.tensor(plan.learning_rate, device=device)
        self._optimizer = torch.optim.AdamW(
            self._parameters,
            lr=self._rate,
            weight_decay=plan.weight_decay,
            fused=True,
            capturable=on_gpu,
        )
        self._gradients: Callable[[Tensor, Tensor], tuple[Tensor, ...]] = self._compute_gradients
        if on_gpu:
            self._gradients = Replay(self._compute_gradients)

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
            self._rate.fill_(plan.rate_at(self.epoch * plan.steps_per_epoch + step))
            self._apply(self._gradients(rows[step], noise[step]))
        self.epoch += 1

    def _compute_gradients(self, rows: Tensor, noise_rows: Tensor) -> tuple[Tensor, ...]:
        logits = self.network(
            self._tokens.index_select(0, rows), self._noise.index_select(0, noise_rows)
        )
        losses = weighted_loss(logits, self._weights.index_select(0, rows))
        return torch.autograd.grad((losses * self._scale[rows]).sum(), self._parameters)

    def _apply(self, gradients: tuple[Tensor, ...]) -> None:
        if self._ranks.size > 1:
            flat = torch.cat([gradient.flatten() for gradient in gradients])
            self._ranks.add_up(flat)
            gradients = flat.split([gradient.numel() for gradient in gradients])
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient.reshape(parameter.shape).contiguous()
        self._optimizer.step()

    def state(self) -> Tensor:
        """All that a resumed training needs, as one vector: epoch, weights and Adam's moments."""
        parts = [torch.tensor([float(self.epoch)], device=self._device)]
        for parameter in self._parameters:
            moments = self._optimizer.state.get(parameter, {})
            parts.append(parameter.detach())
            parts += [moments.get(name, torch.zeros_like(parameter)) for name in _MOMENTS]
        return torch.cat([part.flatten() for part in parts])

    def restore(self, state: Tensor) -> None:
        self.epoch = int(state[0])
        sizes = [3 * parameter.numel() for parameter in self._parameters]
        steps = float(self.epoch * self._plan.steps_per_epoch)
        for parameter, saved in zip(self._parameters, state[1:].split(sizes), strict=True):
            weights, *moments = saved.to(self._device).view(3, *parameter.shape)
            parameter.data.copy_(weights)
            self._optimizer.state[parameter] = {
                "step": torch.tensor(steps, device=self._device),
                **{name: value.clone() for name, value in zip(_MOMENTS, moments, strict=True)},
            }
