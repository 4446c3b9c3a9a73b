"""From drawn flows to a judged candidate. The nightly job and the backtest both call this."""

import copy
import logging
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.errors import MissingInputError
from flowdrift.model.calibration import calibrated
from flowdrift.model.model import Calibration, Model
from flowdrift.model.scorer import Scorer
from flowdrift.policy import gate, silver
from flowdrift.policy.material import Material, learnable_classes
from flowdrift.settings import Settings
from flowdrift.training.samples import SampleSet

Fit = Callable[[Model, SampleSet], Model]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    model: Model
    samples: SampleSet
    decision: gate.Decision


def require_classes(material: Material, settings: Settings) -> tuple[str, ...]:
    counts = Counter(material.labelled["label"].to_pylist())
    classes = learnable_classes(counts, settings.train.min_class_flows)
    if len(classes) < 2:
        found = ", ".join(f"{name} ({flows})" for name, flows in counts.most_common(5)) or "none"
        raise MissingInputError(
            f"Training needs two classes with {settings.train.min_class_flows} labelled flows "
            f"each, outside the held-out clients; found: {found}. Add name rules, or give more "
            "labels with `flowdrift label --file`."
        )
    return classes


def train(material: Material, serving: Model | None, settings: Settings, fit: Fit) -> Candidate:
    """A model from scratch, on labels alone."""
    classes = require_classes(material, settings)
    start = Model.untrained(settings.train.network, classes, settings.train.seed)
    samples = SampleSet.of(_labelled(material, start), settings.train, settings.train.seed)
    log.info(
        "Training on %s labelled flows of %d classes.", f"{samples.plan.samples:,}", len(classes)
    )
    model = _calibrated(fit(start, samples), material, settings)
    if serving is None:
        trial = _trial(model, model, material.held_out, (), settings)
        return Candidate(model, samples, gate.judge_first(trial, classes))
    return Candidate(model, samples, _judge(serving, model, material, settings))


def evolve(material: Material, serving: Model, settings: Settings, fit: Fit) -> Candidate | None:
    """None if nothing outside the model speaks: training on its own answers only does harm."""
    recipe, recent = settings.evolve, material.recent
    start = _with_new_classes(serving, material, settings)
    labelled = _labelled(material, start)
    has_news = labelled.num_rows > 0 and material.has_new_labels

    is_paper = recipe.silver == "confident"
    scores = Scorer(replace(serving, calibration=Calibration()) if is_paper else serving).score(
        recent
    )
    rejected = silver.is_unknown(scores)
    for number in range(1, recipe.rounds + 1):
        if is_paper:
            chosen = silver.confident_samples(recent, scores, recipe)
        else:
            # An updated app looks as strange as a new one. Earlier rounds only scout: they pool
            # the evidence over all flows, to find the strange ones that belong to one class.
            strangers = rejected if number == recipe.rounds else np.zeros_like(rejected)
            chosen = silver.evidence_samples(recent, scores, start.classes, recipe, strangers)
        if not (chosen.samples.num_rows or has_news):
            return None
        samples = SampleSet.of(
            pa.concat_tables([labelled, chosen.samples]), recipe, settings.train.seed
        )
        log.info(
            "Fine-tuning on %s silver and %s labelled flows (client evidence: %.2f).",
            f"{chosen.samples.num_rows:,}",
            f"{labelled.num_rows:,}",
            chosen.strength,
        )
        model = _calibrated(fit(start, samples), material, settings, chosen.samples)
        if number == recipe.rounds or not chosen.samples.num_rows:
            break
        scores = Scorer(model).score(recent)
    return Candidate(model, samples, _judge(serving, model, material, settings))


def _with_new_classes(serving: Model, material: Material, settings: Settings) -> Model:
    counts = Counter(material.labelled["label"].to_pylist())
    learnable = learnable_classes(counts, settings.train.min_class_flows)
    new = [name for name in learnable if name not in serving.classes]
    network = copy.deepcopy(serving.network)
    network.add_classes(len(new))
    return Model(network, (*serving.classes, *new))


def _labelled(material: Material, model: Model) -> pa.Table:
    is_known = pc.field("label").isin(model.classes)
    return silver.labelled_samples(material.labelled.filter(is_known))


def _calibrated(
    model: Model, material: Material, settings: Settings, known: pa.Table | None = None
) -> Model:
    train = settings.train
    return calibrated(
        model,
        material.held_out,
        temper=train.calibrate,
        false_rejects=train.false_rejects,
        silver=known,
    )


def _judge(serving: Model, model: Model, material: Material, settings: Settings) -> gate.Decision:
    trial = _trial(serving, model, material.held_out, material.fresh_days, settings)
    before, after = (Scorer(each).best_labels(material.recent) for each in (serving, model))
    return gate.judge(trial, (before, after), {*serving.classes, *model.classes}, settings.gate)


def _trial(
    serving: Model,
    model: Model,
    held_out: pa.Table,
    fresh_days: Collection[date],
    settings: Settings,
) -> gate.Trial:
    def clients_of(flows: pa.Table) -> list[str]:
        return pc.coalesce(flows["client"], flows["flow_id"]).to_pylist()

    flows = held_out.filter(pc.field("label").isin(sorted({*serving.classes, *model.classes})))
    fresh = flows.filter(pc.is_in(flows["day"], pa.array(fresh_days, pa.date32())))
    evidence: gate.Evidence = "old" if flows.num_rows else "none"
    if gate.has_enough(clients_of(fresh), settings.gate):
        evidence, flows = "fresh", fresh
    return gate.Trial(
        evidence,
        truth=flows["label"].to_numpy(),
        clients=np.array(clients_of(flows), dtype=object),
        serving=Scorer(serving).best_labels(flows),
        candidate=Scorer(model).best_labels(flows),
    )
