"""Arrow list columns to the dense arrays that networks read."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from flowdrift.model.kernels import fill_rows
from flowdrift.model.network import FLOW_LENGTH


@dataclass(frozen=True)
class Sequences:
    """One row of FLOW_LENGTH for each flow. A size of 0 is padding; a gap of -1 is absent."""

    sizes: torch.Tensor
    gaps_ms: torch.Tensor

    @classmethod
    def from_arrow(cls, flows: pa.Table | pa.RecordBatch) -> "Sequences":
        sizes = _dense(flows["sizes"], np.int32, 0)
        if "gaps_ms" in flows.column_names:
            gaps_ms = _dense(flows["gaps_ms"], np.float32, -1)
        else:
            gaps_ms = np.full(sizes.shape, -1, np.float32)
        return cls(torch.from_numpy(sizes), torch.from_numpy(gaps_ms))


def _dense(lists: pa.Array | pa.ChunkedArray, dtype: type, padding: int) -> np.ndarray:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    values = pc.list_flatten(lists).fill_null(padding).to_numpy().astype(dtype)
    values[np.isnan(values)] = padding
    dense: np.ndarray = np.full((len(lists), FLOW_LENGTH), padding, dtype)
    fill_rows(lengths.astype(np.int32), values, dense)
    return dense
