"""The network's answers as numbers: each flow's likeliest classes, and their probabilities."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.context.timeline import flags, numbers

RANKED_COLUMNS = (
    *("label", "best_label", "confidence", "next_labels", "next_probabilities"),
    "unknown_probability",
)
_CANDIDATES = 4


def ranking(scores: pa.Table | pa.RecordBatch, names: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each flow's candidates, and its probabilities for those and then for `unknown`."""
    others = numbers(pc.list_flatten(scores["next_labels"]), names).reshape(len(scores), -1)
    chances = pc.list_flatten(scores["next_probabilities"]).to_numpy().reshape(others.shape)
    unknown = scores["unknown_probability"].to_numpy()
    own = np.empty((len(scores), others.shape[1] + 2), np.float32)
    own[:, 0], own[:, 1:-1] = scores["confidence"].to_numpy(), chances
    own[:, :-1] *= 1 - unknown[:, None]
    own[:, -1] = unknown
    return np.column_stack([numbers(scores["best_label"], names), others]), own


def packed(scores: pa.Table | pa.RecordBatch, names: pa.Array) -> pa.Array:
    """RANKED_COLUMNS as one small record a flow, which is quick to join, sort and send.

    `names` are the classes and then `unknown`. A flow that was not scored is NULL.
    """
    layout, is_scored = _layout(names), flags(scores["label"].is_valid())
    scores = scores if is_scored.all() else scores.filter(is_scored)
    records = np.empty(len(scores), layout)
    if len(scores):
        records["candidates"], records["own"] = ranking(scores, names)
        records["alone"] = numbers(scores["label"], names)
    column = pa.Array.from_buffers(
        pa.binary(layout.itemsize), len(records), [None, pa.py_buffer(records.view(np.uint8))]
    )
    return (
        column
        if is_scored.all()
        else column.take(pa.array(is_scored.cumsum() - 1, mask=~is_scored))
    )


def unpacked(column: pa.ChunkedArray, names: pa.Array) -> np.ndarray:
    """The fields `candidates`, `own` and `alone`. Those of a NULL mean nothing."""
    whole = column.combine_chunks()
    return np.frombuffer(whole.buffers()[1], _layout(names), whole.offset + len(whole))[
        whole.offset :
    ]


def _layout(names: pa.Array) -> np.dtype:
    width = min(len(names) - 1, _CANDIDATES)
    return np.dtype([("own", "f4", width + 1), ("candidates", "i2", width), ("alone", "i2")])
