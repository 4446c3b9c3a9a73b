"""A temperature and a reject threshold, fitted on flows that training never saw."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch.nn import functional

from flowdrift.model.model import Calibration, Model
from flowdrift.model.scorer import Scorer
from flowdrift.policy.learning.material import FEWEST_HELD_OUT

_TEMPERATURES = [2 ** (step / 16) for step in range(-16, 33)]
_FEWEST_ERRORS = 10
_ROOM = 3.0  # of energy, under a class's median
_SCORED_AT_ONCE = 65_536


def calibrated(
    model: Model,
    held_out: pa.Table,
    *,
    temper: bool,
    false_rejects: float,
    labelled: pa.Table | None = None,
    silver: pa.Table | None = None,
) -> Model:
    """With too few labelled flows of its classes, the model is left raw and rejects nothing.

    `silver` flows count as known too: the labels may all predate the update that they repaired.
    A class with few `labelled` flows has a low energy, and gets a threshold of its own.
    """
    classes = pa.array(model.classes)
    known = held_out.filter(pc.is_in(held_out["label"], classes))
    if known.num_rows < FEWEST_HELD_OUT:
        return replace(model, calibration=Calibration())
    truth = torch.tensor(pc.index_in(known["label"], classes).to_numpy(), dtype=torch.int64)
    logits = _logits(model, known)

    temperature = 1.0
    # With next to no errors the best temperature is zero, which would hide all later doubt.
    if temper and (logits.argmax(1) != truth).sum() >= _FEWEST_ERRORS:
        temperature = min(
            _TEMPERATURES, key=lambda t: functional.cross_entropy(logits / t, truth).item()
        )
    reject_below = None
    if false_rejects:
        groups = (
            [logits] if silver is None or not silver.num_rows else [logits, _logits(model, silver)]
        )
        lowest = min(
            np.quantile(each.logsumexp(1).numpy(), false_rejects, method="lower") for each in groups
        )
        # Flows often repeat exactly, so stay clear of a tie that rounding would decide.
        reject_below = float(lowest) - 1e-3
    limits = {}
    if reject_below is not None and labelled is not None:
        energies = pd.Series(_logits(model, labelled).logsumexp(1).numpy())
        own = energies.groupby(labelled["label"].to_numpy()).median() - _ROOM
        limits = own[(own < reject_below) & own.index.isin(model.classes)].to_dict()
    return replace(model, calibration=Calibration(temperature, reject_below, limits))


@torch.no_grad()
def _logits(model: Model, flows: pa.Table) -> torch.Tensor:
    scorer, starts = Scorer(model), range(0, flows.num_rows or 1, _SCORED_AT_ONCE)
    parts = (scorer.features(flows.slice(start, _SCORED_AT_ONCE)) for start in starts)
    return torch.cat([model.network.head(part) for part in parts])
