"""The numbers of one training, on which every rank agrees."""

import math
from dataclasses import dataclass

SHARDS = 24  # splits evenly over 2, 3, 4, 6, 8 or 12 workers
_WARM_UP = 0.05


@dataclass(frozen=True, kw_only=True)
class Plan:
    samples: int
    batch: int
    epochs: int
    learning_rate: float
    anneal: bool = True
    weight_decay: float = 0.0
    optimizer: str = "adamw"
    noise: float = 1.0
    learns_unknown: bool = False
    """Whether `unknown` has a weight, beside the model's classes."""
    seed: int = 0

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.samples / self.batch)

    def rate_at(self, step: int) -> float:
        if not self.anneal:
            return self.learning_rate
        done = (step + 0.5) / (self.epochs * self.steps_per_epoch)
        return self.learning_rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
