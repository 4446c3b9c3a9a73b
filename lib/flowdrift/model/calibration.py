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
    labelled: pa.Table,
    silver: pa.Table | None = None,
    knows_background: bool = False,
) -> Model:
    """With too few held-out labels, the threshold comes from the `labelled` flows themselves.

    `silver` flows count as known too: the labels may all predate the update that they repaired.
    A class with few `labelled` flows has a low energy, and gets a threshold of its own.
    """
    classes = pa.array(model.classes)
    known = held_out.filter(pc.is_in(held_out["label"], classes))
    labelled = labelled.filter(pc.is_in(labelled["label"], classes))
    temperature, energies = 1.0, []
    if can_calibrate(model, held_out):
        truth = torch.tensor(pc.index_in(known["label"], classes).to_numpy(), dtype=torch.int64)
        logits = _logits(model, known)
        energies.append(logits.logsumexp(1).numpy())
        # With next to no errors the best temperature is zero, which would hide all later drift.
        if temper and (logits.argmax(1) != truth).sum() >= _FEWEST_ERRORS:
            temperature = min(
                _TEMPERATURES, key=lambda t: functional.cross_entropy(logits / t, truth).item()
            )
    if knows_background:
        return replace(model, calibration=Calibration(temperature, 0.0, knows_background=True))
    if not false_rejects:
        return replace(model, calibration=Calibration(temperature))

    learned = _logits(model, labelled).logsumexp(1).numpy()
    # Flows that it has learned score higher than new ones, so their threshold rejects more.
    energies = energies or [learned]
    if silver is not None:
        energies.append(_logits(model, silver).logsumexp(1).numpy())
    lowest = min(
        (np.quantile(each, false_rejects, method="lower") for each in energies if len(each)),
        default=0,
    )
    # Flows often repeat exactly, so stay clear of a tie that rounding would decide.
    reject_below = float(lowest) - 1e-3
    own = pd.Series(learned).groupby(labelled["label"].to_numpy()).median() - _ROOM
    limits = own[own < reject_below].to_dict()
    return replace(model, calibration=Calibration(temperature, reject_below, limits))


def can_calibrate(model: Model, held_out: pa.Table) -> bool:
    return len(held_out.filter(pc.field("label").isin(model.classes))) >= FEWEST_HELD_OUT


@torch.no_grad()
def _logits(model: Model, flows: pa.Table) -> torch.Tensor:
    scorer, starts = Scorer(model), range(0, flows.num_rows or 1, _SCORED_AT_ONCE)
    parts = (scorer.features(flows.slice(start, _SCORED_AT_ONCE)) for start in starts)
    return torch.cat([model.network.head(part) for part in parts])
