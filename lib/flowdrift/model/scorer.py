"""Arrow flows to Arrow predictions."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from flowdrift.model.model import Model
from flowdrift.model.sequences import Sequences
from flowdrift.tables.classification import PREDICTIONS, UNKNOWN

SCORE_COLUMNS = ("label", "best_label", "confidence", "next_labels", "next_probabilities")
SCORE_SCHEMA = pa.schema(PREDICTIONS.arrow_schema.field(name) for name in SCORE_COLUMNS)
_RANKED = 4


class Scorer:
    """Folds the model's weights once; keep it for as long as the model serves."""

    def __init__(self, model: Model, device: str = "cpu") -> None:
        self.model = model
        self._names = pa.array([*model.classes, UNKNOWN])
        self._features = model.network.folded()

    @torch.inference_mode()
    def score(self, flows: pa.Table | pa.RecordBatch) -> pa.RecordBatch:
        """SCORE_COLUMNS for flows with `sizes` and, if known, `gaps_ms`."""
        s = Sequences.from_arrow(flows)
        network = self.model.network
        tokens = network.tokens(s.sizes, s.gaps_ms)
        logits = torch.cat([network.head(self._features(part)) for part in tokens.split(1024)])
        ranked = min(_RANKED, len(self.model.classes))
        probabilities, classes = (logits / self.model.calibration.temperature).softmax(1).topk(ranked)
        best = classes[:, 0].numpy()
        offsets = np.arange(len(best) + 1, dtype=np.int32) * (ranked - 1)
        columns = [
            self._names.take(np.where(probabilities[:, 0].numpy() < 0.4, len(self.model.classes), best)),
            self._names.take(best),
            probabilities[:, 0].double().numpy(),
            pa.ListArray.from_arrays(offsets, self._names.take(classes[:, 1:].flatten().numpy())),
            pa.ListArray.from_arrays(offsets, probabilities[:, 1:].flatten().numpy()),
        ]
        return pa.record_batch(columns, names=SCORE_COLUMNS).cast(SCORE_SCHEMA)
