"""A row of inputs made of look-ups alone: pooled trigrams, and then embeddings side by side.

An embedding and a width-3 convolution are both linear, so they fold into one table that holds, for
each token, what it adds to each channel as the first, second or third of a trigram.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Lookup(NamedTuple):
    """The rows of `table` for each flow's tokens are added to its inputs, from `column` on."""

    table: Tensor
    tokens: Tensor
    column: int

    @property
    def end(self) -> int:
        return self.column + self.tokens.shape[1] * self.table.shape[1]


def gathered(trigrams: Tensor, tokens: Tensor, padding: int, lookups: Sequence[Lookup]) -> Tensor:
    """The first columns are the peaks, at least 0, of trigrams[token, offset, channel]."""
    if trigrams.is_cuda or not _fit_vectors(trigrams, lookups):
        return plain_gathered(trigrams, tokens, padding, lookups)
    lookups = [each._replace(tokens=each.tokens.contiguous()) for each in lookups]
    tables = (each.table for each in lookups)
    return _Compiled.apply(tokens.contiguous(), padding, lookups, trigrams, *tables)


def _fit_vectors(trigrams: Tensor, lookups: Sequence[Lookup]) -> bool:
    from flowdrift.model.vectors import LANES

    return not (trigrams.shape[2] % LANES or any(each.table.shape[1] % 4 for each in lookups))


def plain_gathered(
    trigrams: Tensor, tokens: Tensor, padding: int, lookups: Sequence[Lookup]
) -> Tensor:
    windows = tokens.unfold(1, 3, 1)
    rows = windows * 3 + torch.arange(3, dtype=tokens.dtype, device=tokens.device)
    responses = functional.embedding(rows, trigrams.flatten(0, 1)).sum(2)
    parts = {0: (responses * (windows[:, :, :1] != padding)).max(1).values.relu()}
    for table, own, column in lookups:
        parts[column] = functional.embedding(own, table).flatten(1) + parts.get(column, 0)
    return torch.cat(list(parts.values()), 1)


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, tokens: Tensor, padding: int, lookups: list[Lookup], trigrams: Tensor, *_: Tensor
    ) -> Tensor:
        from flowdrift.model import kernels

        inputs, where = torch.empty(len(tokens), lookups[-1].end), None
        if any(ctx.needs_input_grad):
            where = torch.empty(len(tokens), trigrams.shape[2]).numpy()
            ctx.saved = tokens, where, trigrams.shape, lookups
        arrays = tuple((table.detach().numpy(), own.numpy(), at) for table, own, at in lookups)
        kernels.gather(
            trigrams.detach().numpy(), tokens.numpy(), padding, arrays, inputs.numpy(), where
        )
        return inputs

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        from flowdrift.model import kernels

        tokens, where, shape, lookups = ctx.saved
        of_inputs, of_trigrams = upstream.contiguous().numpy(), torch.zeros(shape)
        kernels.trigram_gradient(of_inputs, tokens.numpy(), where, of_trigrams.numpy())
        of_tables = [torch.zeros_like(each.table) for each in lookups]
        for (_, own, column), gradient in zip(lookups, of_tables, strict=True):
            kernels.look_up_gradient(of_inputs, own.numpy(), column, gradient.numpy())
        return None, None, None, of_trigrams, *of_tables
