"""LS-LSTM, the paper's network: an LSTM over signed lengths, averaged over time."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from flowdrift.model.dense import Dense
from flowdrift.model.network import PACKET_TOKENS, PADDING, Network, packet_tokens


class LsLstm(Network):
    name = "ls-lstm"
    repeats_are_common = True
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

        from flowdrift.model.vectors import LANES

        return self.features if self.shape["hidden"] % LANES else _FoldedLstm(self, LANES)


class _FoldedLstm:
    """Looks up each token's share of the gates in a table, and takes no step for padding."""

    def __init__(self, network: LsLstm, lanes: int) -> None:
        weights = {name: value.detach() for name, value in network.lstm.named_parameters()}
        self.from_token = torch.addmm(
            weights["bias_ih_l0"] + weights["bias_hh_l0"],
            network.embedding.weight.detach(),
            weights["weight_ih_l0"].T,
        )
        self.from_state = weights["weight_hh_l0"].unflatten(0, (-1, lanes)).mT.contiguous()

    def __call__(self, tokens: Tensor) -> Tensor:
        from flowdrift.model.lstm_kernel import BLOCK, summed_states

        present, width = tokens != PADDING, self.from_state.shape[1]
        places = torch.arange(1, tokens.shape[1] + 1, dtype=tokens.dtype)
        lengths, order = (present * places).amax(1).sort(descending=True, stable=True)
        totals = torch.zeros(len(tokens), width)
        scratch = torch.empty(BLOCK, 4 * width), torch.empty(2, BLOCK, width)
        arrays = (each.numpy() for each in (self.from_token, self.from_state, *scratch, totals))
        summed_states(tokens[order].numpy(), lengths.numpy(), PADDING, *arrays)
        totals = torch.empty_like(totals).index_copy_(0, order, totals)
        return totals.div_(present.sum(1, keepdim=True).clamp(min=1))
