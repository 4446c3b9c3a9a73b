"""Sequences in host memory to each flow's likeliest classes, on the CPU or a GPU. Only torch."""

import copy
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from flowdrift.model.graphs import CudaGraph
from flowdrift.model.network import Network

_RANKED = 4
_GPU_BATCH = 8192
_HALF_TOLERANCE = 0.01


class Ranking(NamedTuple):
    probabilities: Tensor
    classes: Tensor
    energy: Tensor


class Ranker:
    def __init__(self, network: Network, temperature: float = 1.0, device: str = "cpu") -> None:
        self._device = torch.device(device)
        self._network = copy.deepcopy(network).to(self._device).eval().requires_grad_(False)
        self._temperature = temperature
        self._features = self._network.folded()
        self._replay: CudaGraph | None = None

    @torch.no_grad()
    def features(self, sizes: Tensor, gaps_ms: Tensor) -> Tensor:
        parts = self._network.tokens(sizes, gaps_ms).split(self._network.cpu_batch)
        return torch.cat([self._features(part.to(self._device)).cpu() for part in parts])

    @torch.no_grad()
    def rank(self, sizes: Tensor, gaps_ms: Tensor) -> Ranking:
        if self._device.type == "cuda" and len(sizes):
            return self._rank_on_gpu(sizes, gaps_ms)
        batch = self._network.cpu_batch
        return self._rank_batches(
            map(self._network.tokens, sizes.split(batch), gaps_ms.split(batch))
        )

    @torch.no_grad()
    def rank_tokens(self, tokens: Tensor) -> Ranking:
        return self._rank_batches(tokens.split(self._network.cpu_batch))

    def _rank_batches(self, batches: Iterable[Tensor]) -> Ranking:
        ranked = [self._rank_features(self._features(each.to(self._device))) for each in batches]
        return Ranking(*(torch.cat(parts).cpu() for parts in zip(*ranked, strict=True)))

    def _rank_features(self, features: Tensor) -> Ranking:
        # Always float32: half precision cannot tell 0.997 from 0.996.
        logits = self._network.head(features.float())
        return Ranking(*_likeliest((logits / self._temperature).softmax(1)), logits.logsumexp(1))

    def _rank_on_gpu(self, sizes: Tensor, gaps_ms: Tensor) -> Ranking:
        ranked = []
        for batch in zip(sizes.split(_GPU_BATCH), gaps_ms.split(_GPU_BATCH), strict=True):
            rows = len(batch[0])
            padded = [
                torch.nn.functional.pad(each.to(self._device), (0, 0, 0, _GPU_BATCH - rows))
                for each in batch
            ]
            self._replay = self._replay or self._fastest_faithful(*padded)
            ranked.append([each[:rows].clone() for each in self._replay(*padded)])
        return Ranking(*(torch.cat(parts).cpu() for parts in zip(*ranked, strict=True)))

    def _fastest_faithful(self, sizes: Tensor, gaps_ms: Tensor) -> CudaGraph:
        """Features in float16 if that gives float32's answers on this first batch."""
        network = self._network
        in_half = copy.deepcopy(network).half().folded()

        def whole(sizes: Tensor, gaps_ms: Tensor) -> Ranking:
            return self._rank_features(self._features(network.tokens(sizes, gaps_ms)))

        def half(sizes: Tensor, gaps_ms: Tensor) -> Ranking:
            return self._rank_features(in_half(network.tokens(sizes, gaps_ms)))

        error = (whole(sizes, gaps_ms).probabilities - half(sizes, gaps_ms).probabilities).abs()
        return CudaGraph(half if error.max() <= _HALF_TOLERANCE else whole)


def _likeliest(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    shape = (len(probabilities), min(_RANKED, probabilities.shape[1]))
    if probabilities.is_cuda:
        return probabilities.topk(shape[1])

    from flowdrift.model.kernels import top_classes

    top, classes = torch.empty(shape), torch.empty(shape, dtype=torch.int32)
    top_classes(probabilities.numpy(), top.numpy(), classes.numpy())
    return top, classes
