"""Both models' answers for held-out clients, put to the gate."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.model.calibration import can_calibrate
from flowdrift.model.model import Model
from flowdrift.model.scorer import Scorer
from flowdrift.policy.context.timeline import flags, numbers
from flowdrift.policy.learning import gate
from flowdrift.policy.learning.background import labelled_days
from flowdrift.policy.learning.material import FEWEST_HELD_OUT, Material
from flowdrift.settings import Settings
from flowdrift.tables.classification import UNKNOWN

_UNCALIBRATED = (
    f" Held-out clients have under {FEWEST_HELD_OUT} labels, too few to calibrate on, so it "
    "answers unknown more readily, and its confidence means little."
)


def judge(
    serving: Model | None, model: Model, material: Material, settings: Settings
) -> gate.Decision:
    scorers = Scorer(serving or model), Scorer(model)
    trial = _on_labels(scorers, material, settings)
    if serving is None:
        decision = gate.judge_first(trial, model.classes)
    else:
        recent = material.recent
        old, new = (scorer.score(recent) for scorer in scorers)
        # Which class a background flow is nearest to means nothing.
        is_app = np.logical_or(*(flags(pc.not_equal(s["label"], UNKNOWN)) for s in (old, new)))
        if model.calibration.knows_background:
            is_app = flags(pc.not_equal(new["label"], UNKNOWN)) | flags(recent["label"].is_valid())
        before, after = (_texts(scores["best_label"])[is_app] for scores in (old, new))
        labelled = {*material.labelled["label"].unique().to_pylist(), *trial.truth} - {UNKNOWN}
        classes = {*serving.classes, *model.classes}
        decision = gate.judge(
            trial,
            (before, after),
            classes & labelled or classes,
            settings.gate,
            _on_background(scorers, material, sorted(classes), settings),
        )
    if can_calibrate(model, material.held_out) or model.calibration.knows_background:
        return decision
    return replace(decision, reason=decision.reason + _UNCALIBRATED)


def _on_labels(
    scorers: tuple[Scorer, Scorer], material: Material, settings: Settings
) -> gate.Trial:
    classes = sorted({name for scorer in scorers for name in scorer.model.classes})
    flows = material.held_out.filter(pc.field("label").isin(classes))
    evidence: gate.LabelAge = "old" if flows.num_rows else "none"
    if gate.has_enough(
        list(_clients(flows)[is_fresh := _is_fresh(flows, material)]), settings.gate
    ):
        evidence, flows = "fresh", flows.filter(is_fresh)
    old, new = (scorer.score(flows) for scorer in scorers)
    rejected = [flags(pc.equal(scores["label"], UNKNOWN)).sum() for scores in (old, new)]
    return gate.Trial(
        evidence,
        truth=_texts(flows["label"]),
        clients=_clients(flows),
        serving=_texts(old["best_label"]),
        candidate=_texts(new["best_label"]),
        by_rules=bool(2 * flags(pc.equal(flows["source"], "rule")).sum() > len(flows)),
        more_rejected=(rejected[1] - rejected[0]) / max(len(flows), 1),
    )


def _on_background(
    scorers: tuple[Scorer, Scorer], material: Material, classes: list[str], settings: Settings
) -> gate.Trial | None:
    """Held-out flows labelled `unknown`, and unlabelled ones where labels show what is in use."""
    told = material.held_out.filter(pc.field("label") == UNKNOWN)
    clients, is_fresh = [_clients(told)], [_is_fresh(told, material)]
    answers = [[_texts(scorer.score(told)["label"])] for scorer in scorers]
    for day in labelled_days(material.recent, classes):
        flows = material.recent.take(day.rows)
        is_tested = day.is_open & flags(flows["held_out"])
        clients.append(_clients(flows)[is_tested])
        is_fresh.append(_is_fresh(flows, material)[is_tested])
        for scorer, own in zip(scorers, answers, strict=True):
            said = scorer.score(flows)["label"]
            is_stray = day.strays(numbers(said, pa.array(classes)))
            own.append(np.where(is_stray, _texts(said), UNKNOWN)[is_tested])

    columns, fresh = (
        [np.concatenate(each) for each in (clients, *answers)],
        np.concatenate(is_fresh),
    )
    evidence: gate.LabelAge = "old"
    if gate.has_enough(list(columns[0][fresh]), settings.gate):
        evidence, columns = "fresh", [column[fresh] for column in columns]
    if len(columns[0]) < settings.gate.class_flows:
        return None
    owners, before, after = columns
    return gate.Trial(evidence, np.full(len(owners), UNKNOWN, object), owners, before, after)


def _is_fresh(flows: pa.Table, material: Material) -> np.ndarray:
    return flags(pc.is_in(flows["day"], pa.array(material.fresh_days, pa.date32())))


def _clients(flows: pa.Table) -> np.ndarray:
    return _texts(pc.coalesce(flows["client"], flows["flow_id"]))


def _texts(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)
