"""Arrow flows to Arrow predictions."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import torch

from flowdrift.model.memory import reuse_freed_memory
from flowdrift.model.model import Model
from flowdrift.model.ranking import Ranker, Ranking
from flowdrift.model.sequences import Sequences
from flowdrift.tables.classification import PREDICTIONS, UNKNOWN

SCORE_COLUMNS = (
    "label",
    "best_label",
    "confidence",
    "next_labels",
    "next_probabilities",
    "unknown_probability",
)
SCORE_SCHEMA = pa.schema(PREDICTIONS.arrow_schema.field(name) for name in SCORE_COLUMNS)

Flows: TypeAlias = pa.Table | pa.RecordBatch


class Scorer:
    """Folds the model's weights once; keep it for as long as the model serves."""

    def __init__(self, model: Model, device: str = "cpu", *, skip_repeats: bool = True) -> None:
        reuse_freed_memory()
        self.model = model
        self._names = pa.array([*model.classes, UNKNOWN])
        calibration = model.calibration
        usual = -np.inf if calibration.reject_below is None else calibration.reject_below
        self._limits = np.array([calibration.class_limits.get(c, usual) for c in model.classes])
        self._ranker = Ranker(model.network, calibration.temperature, device)
        self._skip_repeats = skip_repeats and model.network.repeats_are_common and device == "cpu"

    def score(self, flows: Flows) -> pa.RecordBatch:
        """SCORE_COLUMNS for flows with `sizes` and, if known, `gaps_ms`."""
        return self._scores(self._rank(flows))

    def _scores(self, ranking: Ranking) -> pa.RecordBatch:
        probabilities, classes, energy = (each.numpy() for each in ranking)
        best = classes[:, 0].copy()
        shortfall = self._limits[best] - energy
        answers = np.where(shortfall > 0, len(self.model.classes), best)
        offsets = np.arange(len(best) + 1, dtype=np.int32) * np.int32(classes.shape[1] - 1)
        columns = [
            self._names.take(answers),
            self._names.take(best),
            probabilities[:, 0].astype(np.float64),
            pa.ListArray.from_arrays(offsets, self._names.take(classes[:, 1:].ravel())),
            pa.ListArray.from_arrays(offsets, probabilities[:, 1:].ravel()),
            torch.from_numpy(shortfall).float().sigmoid().numpy(),
        ]
        return pa.record_batch(columns, names=SCORE_COLUMNS).cast(SCORE_SCHEMA)

    def best_labels(self, flows: Flows) -> np.ndarray:
        return np.array(self.model.classes, dtype=object)[self._rank(flows).classes[:, 0].numpy()]

    def features(self, flows: Flows) -> torch.Tensor:
        """What the last layer sees: flows that are close here look alike to the model."""
        sequences = Sequences.from_arrow(flows)
        return self._ranker.features(sequences.sizes, sequences.gaps_ms)

    def _rank(self, flows: Flows) -> Ranking:
        sequences = Sequences.from_arrow(flows)
        if not (self._skip_repeats and flows.num_rows):
            return self._ranker.rank(sequences.sizes, sequences.gaps_ms)
        tokens = self.model.network.tokens(sequences.sizes, sequences.gaps_ms).numpy()
        rows = pa.FixedSizeBinaryArray.from_buffers(
            pa.binary(tokens[0].nbytes), len(tokens), [None, pa.py_buffer(tokens)]
        )
        kinds = rows.dictionary_encode().indices.to_numpy().astype(np.int64)
        examples = np.empty(kinds.max() + 1, np.int64)
        examples[kinds] = np.arange(len(kinds))
        distinct = self._ranker.rank_tokens(torch.from_numpy(tokens[examples]))
        return Ranking(*(each[torch.from_numpy(kinds)] for each in distinct))
