"""The default network: packet trigrams anywhere in the flow, and its first packets and bursts.

A burst is the bytes sent before the direction changes, so it survives a new segment size. Every
length has an exact embedding and a coarse one. Training hides the exact one at random, so that
a request which grows by a few bytes in an update is still recognised.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowdrift.model.dense import Dense, packed, product
from flowdrift.model.lookups import Lookup, gathered
from flowdrift.model.network import FLOW_LENGTH, PACKET_TOKENS, PADDING, Network, packet_tokens

_COARSE_STEP = 16
_COARSE_PACKETS = PACKET_TOKENS // _COARSE_STEP + 1
_EXACT_BURSTS = 8191  # a prime: longer bursts share rows, and the coarse token tells them apart
_BURST_STEPS = 160  # coarse tokens in each direction
_GAP_STEPS = 16

# What training hides, as shares. Gaps go for a whole flow at once, since some sources have none.
_HIDE_EXACT = 0.45
_HIDE_WHOLE = 0.15
_BLUR_SIDE = 0.2  # an update of the app or of its server changes all that one side sends
_HIDE_GAPS = 0.25
_DROP_HIDDEN = 0.25


class _Tables(NamedTuple):
    packets: Tensor
    """Each packet token's embedding; the coarse tokens follow the exact."""
    trigrams: Tensor
    coarse_bursts: Tensor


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
        smoothing: int = 3,
    ) -> None:
        super().__init__()
        self.shape = {
            "embedding": embedding,
            "channels": channels,
            "packets": packets,
            "bursts": bursts,
            "gaps": gaps,
            "hidden": hidden,
            "smoothing": smoothing,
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
        self._noise_parts = [FLOW_LENGTH, bursts, 1, 1, hidden]
        self._token_parts = [FLOW_LENGTH, bursts, bursts, gaps]
        self.noise_width = sum(self._noise_parts)

    def tokens(self, sizes: Tensor, gaps_ms: Tensor) -> Tensor:
        bursts = self.shape["bursts"]
        from_client = sizes > 0
        turns = functional.pad(from_client[:, 1:] != from_client[:, :-1], (1, 0)).cumsum(1)
        totals = torch.zeros_like(sizes).scatter_add_(1, turns, sizes.clamp(-(2**20), 2**20))
        totals = totals[:, :bursts].contiguous()
        length = totals.abs()
        # Steps of 16 bytes up to 1,024, then 16 steps for each doubling.
        wide = 64 + _log2(length, fraction_bits=4) - 16 * 10
        steps = torch.where(length < 1024, length >> 4, wide).clamp(max=_BURST_STEPS - 1) + 1
        gaps_ms = gaps_ms[:, 1 : 1 + self.shape["gaps"]].contiguous()
        doublings = _log2(gaps_ms.clamp(0, 2 ** (_GAP_STEPS - 1) - 1).float() + 1) + 1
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
        if noise is None:
            return self.hidden(self._inputs(self._tables(), tokens)).relu()
        *hiding, kept = noise.split(self._noise_parts, 1)
        inputs = self._inputs(self._tables(), self._blurred(tokens, *hiding))
        return self.hidden(inputs).relu() * kept

    def noise(self, uniform: Tensor, strength: float) -> Tensor:
        hiding, of_hidden = uniform.tensor_split([-self.shape["hidden"]], 1)
        dropped = strength * _DROP_HIDDEN
        return torch.cat([hiding / strength, (of_hidden >= dropped) / (1 - dropped)], 1)

    def matrices(self) -> list[Tensor]:
        return [self.hidden.weight]

    @torch.no_grad()
    def folded(self) -> Callable[[Tensor], Tensor]:
        weight = packed(self.hidden.weight, self.cpu_batch)
        tables = self._tables()

        def features(tokens: Tensor) -> Tensor:
            return product(self._inputs(tables, tokens), weight, self.hidden.bias, relu=True)

        return features

    def _tables(self) -> _Tables:
        coarse = _smoothed(self.coarse_packet, self.shape["smoothing"])
        spread = coarse.unsqueeze(1).expand(-1, _COARSE_STEP, -1).flatten(0, 1)
        packets = torch.cat([self.exact_packet + spread[:PACKET_TOKENS], coarse])
        return _Tables(
            packets,
            self.trigram(packets).unflatten(1, (3, -1)),
            _smoothed(self.coarse_burst, self.shape["smoothing"]),
        )

    def _inputs(self, tables: _Tables, tokens: Tensor) -> Tensor:
        packets, exact, coarse, gaps = tokens.split(self._token_parts, 1)
        first = Lookup(tables.packets, packets[:, : self.shape["packets"]], self.shape["channels"])
        bursts = Lookup(self.exact_burst, exact, first.end)
        lookups = [
            first,
            bursts,
            Lookup(tables.coarse_bursts, coarse, bursts.column),
            Lookup(self.gap, gaps, bursts.end),
        ]
        padded = functional.pad(packets, (0, 2), value=PADDING)
        return gathered(tables.trigrams, padded, PADDING, lookups)

    def _blurred(
        self, tokens: Tensor, of_packets: Tensor, of_bursts: Tensor, of_gaps: Tensor, side: Tensor
    ) -> Tensor:
        packets, exact, coarse, gaps = tokens.split(self._token_parts, 1)
        of_packets = _with_side(of_packets, packets > PADDING, side)
        of_bursts = _with_side(of_bursts, coarse > _BURST_STEPS, side)
        is_coarse = (of_packets < _HIDE_EXACT) & (packets != PADDING)
        packets = torch.where(is_coarse, PACKET_TOKENS + packets // _COARSE_STEP, packets)
        parts = [
            packets.masked_fill(of_packets < _HIDE_WHOLE, PADDING),
            exact * (of_bursts >= _HIDE_EXACT),
            coarse.masked_fill(of_bursts < _HIDE_WHOLE, _BURST_STEPS),
            gaps * (of_gaps >= _HIDE_GAPS),
        ]
        return torch.cat(parts, 1)


def _log2(values: Tensor, fraction_bits: int = 0) -> Tensor:
    """A float's exponent and then its leading bits, as one integer. torch.frexp is far slower."""
    return (values.float().view(torch.int32) >> 23 - fraction_bits) - (127 << fraction_bits)


def _smoothed(table: Tensor, reach: int) -> Tensor:
    """Each row blended with those near it, so that what one size teaches reaches similar ones."""
    places = torch.arange(len(table), device=table.device)
    band = (reach + 1 - (places - places.unsqueeze(1)).abs()).clamp(min=0).to(table.dtype)
    return band / band.norm(dim=1).max() @ table


def _with_side(noise: Tensor, from_client: Tensor, of_side: Tensor) -> Tensor:
    """In some flows, lowers the noise of one side until all its exact lengths are hidden."""
    is_blurred = (of_side < 2 * _BLUR_SIDE) & (from_client == (of_side < _BLUR_SIDE))
    return torch.where(is_blurred, noise * _HIDE_EXACT, noise)
