"""Recall and macro-F1 from counts, so that resampling clients is one matrix product."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Confusion:
    """Flows of each class (the last axis) that were right, truly of it, and answered as it."""

    right: np.ndarray
    actual: np.ndarray
    answered: np.ndarray

    @classmethod
    def of(cls, truth: np.ndarray, answers: np.ndarray, classes: int) -> "Confusion":
        numbers = (truth[truth == answers], truth, answers)
        return cls(*(np.bincount(each, minlength=classes) for each in numbers))

    @classmethod
    def resampled(
        cls,
        truth: np.ndarray,
        answers: np.ndarray,
        classes: int,
        groups: np.ndarray,
        draws: np.ndarray,
    ) -> "Confusion":
        """One tally for each row of `draws`, which says how often each group counts."""

        def count(numbers: np.ndarray, counted: np.ndarray) -> np.ndarray:
            shape = (draws.shape[1], classes)
            return draws @ sparse.csr_array((counted.astype(float), (groups, numbers)), shape)

        every = np.ones(len(truth))
        return cls(count(truth, truth == answers), count(truth, every), count(answers, every))

    @property
    def recall(self) -> np.ndarray:
        """NaN for a class with no flows."""
        return self.right / np.where(self.actual > 0, self.actual, np.nan)

    @property
    def macro_f1(self) -> np.ndarray:
        """The mean over the classes that have flows."""
        f1 = 2 * self.right / np.maximum(self.actual + self.answered, 1e-9)
        return f1.sum(-1) / np.maximum((self.actual > 0).sum(-1), 1)
