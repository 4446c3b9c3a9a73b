"""A width-3 convolution with max pooling over tokens, as look-ups in a table.

The embedding and the convolution are both linear, so they fold into one table that holds, for
each token, what it adds to each channel as the first, second or third of a trigram.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def pooled_trigrams(table: Tensor, tokens: Tensor, padding: int) -> Tensor:
    """table[token, offset, channel] and tokens[flow, place] to each channel's peak, at least 0."""
    if table.is_cuda:
        return plain_pooled_trigrams(table, tokens, padding)
    if table.requires_grad and torch.is_grad_enabled():
        return _CompiledPooling.apply(table, tokens.contiguous(), padding)

    from flowdrift.model.kernels import trigram_max

    best = torch.zeros(len(tokens), table.shape[2])
    trigram_max(table.detach().numpy(), tokens.contiguous().numpy(), padding, best.numpy())
    return best


def plain_pooled_trigrams(table: Tensor, tokens: Tensor, padding: int) -> Tensor:
    windows = tokens.unfold(1, 3, 1)
    rows = windows * 3 + torch.arange(3, dtype=tokens.dtype, device=tokens.device)
    responses = functional.embedding(rows, table.flatten(0, 1)).sum(2)
    return (responses * (windows[:, :, :1] != padding)).max(1).values.relu()


class _CompiledPooling(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, tokens: Tensor, padding: int) -> Tensor:
        from flowdrift.model.kernels import trigram_argmax

        best = torch.zeros(len(tokens), table.shape[2])
        where = torch.full(best.shape, -1, dtype=torch.int32)
        trigram_argmax(table.detach().numpy(), tokens.numpy(), padding, best.numpy(), where.numpy())
        ctx.save_for_backward(tokens, where)
        ctx.table_shape = table.shape
        return best

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        from flowdrift.model.kernels import trigram_gradient

        tokens, where = ctx.saved_tensors
        gradient = torch.zeros(ctx.table_shape)
        trigram_gradient(
            upstream.contiguous().numpy(), tokens.numpy(), where.numpy(), gradient.numpy()
        )
        return gradient, None, None
