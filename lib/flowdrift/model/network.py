"""What training and scoring need of a network. The networks import nothing but torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

FLOW_LENGTH = 32  # stored models depend on it, whatever length the flows table keeps
LONGEST_PACKET = 1500
PACKET_TOKENS = 2 * LONGEST_PACKET + 1
PADDING = LONGEST_PACKET  # the token of size 0


def packet_tokens(sizes: Tensor) -> Tensor:
    return sizes.clamp(-LONGEST_PACKET, LONGEST_PACKET) + LONGEST_PACKET


class Network(nn.Module, ABC):
    """Tokens to features, and a linear head from features to classes."""

    name: ClassVar[str]
    shape: dict[str, int]
    """The constructor's keywords, which are stored with the weights."""
    head: nn.Linear
    noise_width: int = 0
    cpu_batch: ClassVar[int] = 4096
    cpu_training_batch: ClassVar[int] = 4096
    """A larger batch is computed in parts, which bounds memory and stays in the cache."""
    repeats_are_common: ClassVar[bool] = False
    """Whether looking for equal rows of tokens costs less than scoring them again."""

    @abstractmethod
    def tokens(self, sizes: Tensor, gaps_ms: Tensor) -> Tensor:
        """All that the network reads of each flow, as one row of int32."""

    @abstractmethod
    def features(self, tokens: Tensor, noise: Tensor | None = None) -> Tensor:
        """In training, `noise` holds one row of `self.noise` for each flow."""

    def noise(self, uniform: Tensor, strength: float) -> Tensor:
        """What to hide in training, from rows of noise_width uniform numbers.

        Dropout reads this in place of a generator, so that it is the same on any number of ranks.
        """
        return uniform

    @abstractmethod
    def matrices(self) -> list[Tensor]:
        """The weights that multiply their inputs, unlike the tables that are looked up."""

    @abstractmethod
    def folded(self) -> Callable[[Tensor], Tensor]:
        """A faster `features` for weights that no longer change."""

    def forward(self, tokens: Tensor, noise: Tensor | None = None) -> Tensor:
        return self.head(self.features(tokens, noise))

    def add_classes(self, count: int) -> None:
        """Grow the head. The new classes start with no opinion."""
        weight, bias = self.head.weight.data, self.head.bias.data
        self.head.weight = nn.Parameter(
            torch.cat([weight, weight.new_zeros(count, weight.shape[1])])
        )
        self.head.bias = nn.Parameter(torch.cat([bias, bias.new_zeros(count)]))
        self.head.out_features += count
