"""LS-LSTM, the paper's network: an LSTM over signed lengths, averaged over time."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from flowdrift.model.dense import Dense, packed, product
from flowdrift.model.network import PACKET_TOKENS, PADDING, Network, packet_tokens

_ROWS_IN_CACHE = 512


class LsLstm(Network):
    name = "ls-lstm"
    repeats_are_common = True
    cpu_batch = 16_384  # sorted by length, then cut into pieces that fit the cache
    cpu_training_batch = 512

    def __init__(
        self, classes: int, *, packets: int = 24, embedding: int = 32, hidden: int = 128
    ) -> None:
        super().__init__()
        self.shape = {"packets": packets, "embedding": embedding, "hidden": hidden}
        self.embedding = nn.Embedding(PACKET_TOKENS, embedding)
        self.lstm = nn.LSTM(embedding, hidden, batch_first=True)
        self.head = Dense(hidden, classes)

    def tokens(self, sizes: Tensor, gaps_ms: Tensor) -> Tensor:
        return packet_tokens(sizes[:, : self.shape["packets"]])

    def features(self, tokens: Tensor, noise: Tensor | None = None) -> Tensor:
        states, _ = self.lstm(self.embedding(tokens))
        present = (tokens != PADDING).unsqueeze(2)
        return (states * present).sum(1) / present.sum(1).clamp(min=1)

    def matrices(self) -> list[Tensor]:
        return list(self.lstm.all_weights[0][:2])

    def folded(self) -> Callable[[Tensor], Tensor]:
        if self.head.weight.is_cuda:
            return self.features
        return _FoldedLstm(self)


class _FoldedLstm:
    """Looks up each token's share of the gates in a table, and takes no step for padding."""

    def __init__(self, network: LsLstm) -> None:
        weights = {name: value.detach() for name, value in network.lstm.named_parameters()}
        self.from_token = torch.addmm(
            weights["bias_ih_l0"] + weights["bias_hh_l0"],
            network.embedding.weight.detach(),
            weights["weight_ih_l0"].T,
        )
        self.from_state = packed(weights["weight_hh_l0"], _ROWS_IN_CACHE)

    def __call__(self, tokens: Tensor) -> Tensor:
        places = torch.arange(1, tokens.shape[1] + 1, dtype=tokens.dtype)
        lengths, order = ((tokens != PADDING) * places).amax(1).sort(descending=True, stable=True)
        features = torch.empty(len(tokens), self.from_state.shape[1])
        for rows, longest in zip(
            order.split(_ROWS_IN_CACHE), lengths.split(_ROWS_IN_CACHE), strict=True
        ):
            features[rows] = self._longest_first(tokens[rows], longest)
        return features

    def _longest_first(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        from flowdrift.model.kernels import lstm_cell

        state, cell, total = torch.zeros(3, len(tokens), self.from_state.shape[1])
        gates = torch.zeros(len(tokens), len(self.from_state))
        arrays = [each.numpy() for each in (self.from_token, tokens, state, cell, total)]
        running = (lengths > torch.arange(tokens.shape[1]).unsqueeze(1)).sum(1)
        for step, rows in enumerate(running[running > 0].tolist()):
            if step:
                # oneDNN compiles a kernel for each shape, so use few shapes.
                gates = product(state[: rows + -rows % 32], self.from_state)
            lstm_cell(step, rows, PADDING, gates.numpy(), *arrays)
        return total / (tokens != PADDING).sum(1, keepdim=True).clamp(min=1)
