"""The default network: packet trigrams anywhere in the flow, and its first packets and bursts.

A burst is the bytes sent before the direction changes, so it survives a new segment size. Every
length has an exact embedding and a coarse one. Training hides the exact one at random, so that
a request which grows by a few bytes in an update is still recognised.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowdrift.model.dense import Dense
from flowdrift.model.network import FLOW_LENGTH, PACKET_TOKENS, PADDING, Network, packet_tokens
from flowdrift.model.trigrams import pooled_trigrams

_COARSE_STEP = 16
_COARSE_PACKETS = PACKET_TOKENS // _COARSE_STEP + 1
_EXACT_BURSTS = 8191  # a prime: longer bursts share rows, and the coarse token tells them apart
_BURST_STEPS = 160  # coarse tokens in each direction
_GAP_STEPS = 16

# What training hides, as shares. Gaps go for a whole flow at once, since some sources have none.
_HIDE_EXACT = 0.45
_HIDE_WHOLE = 0.15
_HIDE_GAPS = 0.25
_DROP_CHANNELS = 0.1
_DROP_HIDDEN = 0.25


class BurstNet(Network):
    name = "burstnet"

    def __init__(
        self,
        classes: int,
        *,
        embedding: int = 24,
        channels: int = 128,
        packets: int = 6,
        bursts: int = 8,
        gaps: int = 8,
        hidden: int = 256,
    ) -> None:
        super().__init__()
        self.shape = {
            "embedding": embedding,
            "channels": channels,
            "packets": packets,
            "bursts": bursts,
            "gaps": gaps,
            "hidden": hidden,
        }

        def table(rows: int, width: int = embedding, scale: float = 0.1) -> nn.Parameter:
            return nn.Parameter(scale * torch.randn(rows, width))

        # Exact rows start at zero, so a length that training never saw is just its coarse one.
        self.exact_packet = table(PACKET_TOKENS, scale=0)
        self.coarse_packet = table(_COARSE_PACKETS)
        self.exact_burst = table(_EXACT_BURSTS + 1, scale=0)
        self.coarse_burst = table(2 * _BURST_STEPS + 1)
        self.gap = table(_GAP_STEPS + 1, 4)
        self.trigram = Dense(embedding, 3 * channels)
        self.hidden = Dense(channels + (packets + bursts) * embedding + 4 * gaps, hidden)
        self.head = Dense(hidden, classes)
        self._noise_parts = [FLOW_LENGTH, bursts, 1, channels, hidden]
        self.noise_width = sum(self._noise_parts)

    def tokens(self, sizes: Tensor, gaps_ms: Tensor) -> Tensor:
        bursts = self.shape["bursts"]
        from_client = sizes > 0
        turns = functional.pad(from_client[:, 1:] != from_client[:, :-1], (1, 0)).cumsum(1)
        totals = torch.zeros_like(sizes).scatter_add_(1, turns, sizes.clamp(-(2**20), 2**20))
        totals = totals[:, :bursts]
        length = totals.abs()
        # Steps of 16 bytes up to 1,024, then 16 steps for each doubling.
        fraction, exponent = torch.frexp(length.float())
        wide = 64 + 16 * (exponent - 11) + (32 * fraction).int() - 16
        steps = torch.where(length < 1024, length >> 4, wide).clamp(max=_BURST_STEPS - 1) + 1
        gaps_ms = gaps_ms[:, 1 : 1 + self.shape["gaps"]]
        doublings = torch.frexp(gaps_ms.clamp(0, 2 ** (_GAP_STEPS - 1) - 1).float() + 1).exponent
        return torch.cat(
            [
                packet_tokens(sizes),
                totals.remainder(_EXACT_BURSTS) + 1,
                steps * totals.sign() + _BURST_STEPS,
                doublings * (gaps_ms >= 0),
            ],
            dim=1,
        )

    def features(self, tokens: Tensor, noise: Tensor | None = None) -> Tensor:
        return self._features(*self._tables(), tokens, noise)

    def folded(self) -> Callable[[Tensor], Tensor]:
        with torch.no_grad():
            return partial(self._features, *self._tables())

    def _tables(self) -> tuple[Tensor, Tensor]:
        """Each packet token's embedding and trigram rows; the coarse tokens follow the exact."""
        coarse = self.coarse_packet.unsqueeze(1).expand(-1, _COARSE_STEP, -1).flatten(0, 1)
        embeddings = torch.cat([self.exact_packet + coarse[:PACKET_TOKENS], self.coarse_packet])
        return embeddings, self.trigram(embeddings).unflatten(1, (3, -1))

    def _features(
        self, embeddings: Tensor, trigrams: Tensor, tokens: Tensor, noise: Tensor | None = None
    ) -> Tensor:
        shape = self.shape
        bursts = shape["bursts"]
        packets, exact, coarse, gaps = tokens.split([FLOW_LENGTH, bursts, bursts, shape["gaps"]], 1)
        if noise is not None:
            of_packets, of_bursts, of_gaps, of_channels, of_hidden = noise.split(
                self._noise_parts, 1
            )
            blurred = (of_packets < _HIDE_EXACT) & (packets != PADDING)
            packets = torch.where(blurred, PACKET_TOKENS + packets // _COARSE_STEP, packets)
            packets = packets.masked_fill(of_packets < _HIDE_WHOLE, PADDING)
            exact = exact * (of_bursts >= _HIDE_EXACT)
            coarse = coarse.masked_fill(of_bursts < _HIDE_WHOLE, _BURST_STEPS)
            gaps = gaps * (of_gaps >= _HIDE_GAPS)
        pooled = pooled_trigrams(trigrams, functional.pad(packets, (0, 2), value=PADDING), PADDING)
        if noise is not None:
            pooled = _dropout(pooled, of_channels, _DROP_CHANNELS)
        parts = [
            pooled,
            _rows(embeddings, packets[:, : shape["packets"]]),
            _rows(self.exact_burst, exact) + _rows(self.coarse_burst, coarse),
            _rows(self.gap, gaps),
        ]
        features = self.hidden(torch.cat(parts, dim=1)).relu()
        return features if noise is None else _dropout(features, of_hidden, _DROP_HIDDEN)


def _rows(table: Tensor, tokens: Tensor) -> Tensor:
    return functional.embedding(tokens, table).flatten(1)


def _dropout(values: Tensor, noise: Tensor, share: float) -> Tensor:
    return values * ((noise >= share) / (1 - share))
