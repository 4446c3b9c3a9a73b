"""AdamW, with Muon's orthogonal steps for the dense layers.

torch.optim.Muon computes in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowdrift.model.dense import product
from flowdrift.model.network import Network
from flowdrift.training.plan import Plan

_MOMENTS = ("exp_avg", "exp_avg_sq")
_MOMENTUM = 0.9
_STEP_SIZE = 0.2  # the root mean square of a usual AdamW step, so that one rate serves both
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ITERATIONS = 3


class Optimizer:
    def __init__(self, network: Network, plan: Plan, device: torch.device) -> None:
        self._plan = plan
        self._parameters = list(network.parameters())
        matrices = network.matrices() if plan.optimizer == "muon" else []
        self._momenta = {matrix: torch.zeros_like(matrix) for matrix in matrices}
        self._rest = [each for each in self._parameters if each not in self._momenta]
        self._rate = torch.tensor(plan.learning_rate, device=device)
        self._adam = torch.optim.AdamW(
            self._rest,
            lr=self._rate,
            weight_decay=plan.weight_decay,
            betas=(_MOMENTUM, 0.95 if matrices else 0.999),
            fused=True,
            capturable=device.type == "cuda",
        )
        # AdamW would make these at its first step, and a checkpoint needs them before.
        for parameter in self._rest:
            moments = {name: torch.zeros_like(parameter) for name in _MOMENTS}
            self._adam.state[parameter] = {"step": torch.zeros((), device=device), **moments}

    @torch.no_grad()
    def step(self, number: int, gradients: Sequence[Tensor]) -> None:
        rate = self._plan.rate_at(number)
        self._rate.fill_(rate)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            gradient = gradient.reshape(parameter.shape).contiguous()
            if (momentum := self._momenta.get(parameter)) is None:
                parameter.grad = gradient
                continue
            momentum.lerp_(gradient, 1 - _MOMENTUM)
            parameter.mul_(1 - rate * self._plan.weight_decay)
            parameter.sub_(orthogonalised(gradient.lerp(momentum, _MOMENTUM)), alpha=rate)
        self._adam.step()

    def state(self) -> list[Tensor]:
        """Every tensor that a step changes, the weights included."""
        moments = [value for each in self._rest for value in self._adam.state[each].values()]
        return [*(each.data for each in self._parameters), *self._momenta.values(), *moments]


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same directions, with the weak ones raised towards the strongest."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T.contiguous()).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = product(matrix, matrix)
        factor = product(gram, gram).mul_(quintic).add_(gram, alpha=cubic)
        factor.diagonal().add_(linear)
        matrix = product(factor, matrix.T)
    return matrix * (_STEP_SIZE * matrix.numel() ** 0.5 / (matrix.norm() + 1e-12))
