"""A linear layer through oneDNN. torch's default, MKL, is a third as fast on AMD processors."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_HAS_ONEDNN = torch.backends.mkldnn.is_available()


def product(
    inputs: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False
) -> Tensor:
    """inputs @ weight.T + bias, with no gradient."""
    if inputs.numel() == 0:
        return inputs.new_zeros(len(inputs), len(weight))
    if inputs.is_cuda or not _HAS_ONEDNN:
        outputs = functional.linear(inputs, weight, bias)
        return outputs.relu_() if relu else outputs
    return torch.ops.mkldnn._linear_pointwise(
        inputs, weight, bias, "relu" if relu else "none", [], ""
    )


def packed(weight: Tensor, rows: int) -> Tensor:
    """A fixed weight in the layout that `product` otherwise makes anew at every call."""
    if weight.is_cuda or not _HAS_ONEDNN:
        return weight
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), rows)


class Dense(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.is_cuda:
            return super().forward(inputs)
        return _Product.apply(inputs, self.weight, self.bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, weight = ctx.saved_tensors
        # The first factor is copied to transpose it, so let that be the narrower one.
        if inputs.shape[1] < upstream.shape[1]:
            of_weight = product(inputs.T, upstream.T).T
        else:
            of_weight = product(upstream.T, inputs.T)
        return product(upstream, weight.T), of_weight, upstream.sum(0)
