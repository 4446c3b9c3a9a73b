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
from flowdrift.policy.learning import gate, silver
from flowdrift.policy.learning.material import Material, learnable_classes
from flowdrift.settings import Settings
from flowdrift.settings.learning import EvolveSettings
from flowdrift.tables.classification import UNKNOWN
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
    recipe, seed = settings.evolve, settings.train.seed
    model = _with_new_classes(serving, material, settings)
    labelled = _labelled(material, model)
    has_news = labelled.num_rows > 0 and material.has_new_labels
    brief = recipe.model_copy(
        update={"epochs": -(-recipe.epochs // 2), "min_steps": recipe.min_steps // 2}
    )

    voter = serving
    if has_news and recipe.silver == "evidence" and material.recent.num_rows:
        # Or the many flows that the model rejects would outvote the few labels that name them.
        log.info("Fine-tuning on %s labelled flows.", f"{labelled.num_rows:,}")
        model = voter = _calibrated(
            fit(model, SampleSet.of(labelled, brief, seed)), material, settings
        )
    for number in range(1, recipe.rounds + 1):
        chosen = _silver(material.recent, voter, model.classes, recipe, number)
        if not (chosen.samples.num_rows or has_news):
            return None
        is_last = number == recipe.rounds or not chosen.samples.num_rows
        samples = SampleSet.of(
            pa.concat_tables([labelled, chosen.samples]), recipe if is_last else brief, seed
        )
        known = chosen.samples.filter(pc.field("label") != UNKNOWN)
        log.info(
            "Fine-tuning on %s silver, %s unknown and %s labelled flows (client evidence: %.2f).",
            f"{known.num_rows:,}",
            f"{chosen.samples.num_rows - known.num_rows:,}",
            f"{labelled.num_rows:,}",
            chosen.strength,
        )
        if samples.plan.learns_unknown:
            model = _centred(model, voter.calibration.reject_below or 0)
        model = voter = _calibrated(fit(model, samples), material, settings, known)
        if is_last:
            break
        if samples.plan.learns_unknown and model.calibration.reject_below is not None:
            # It has now learned the odds of `unknown`, so they need no threshold from outside.
            voter = replace(model, calibration=Calibration(model.calibration.temperature, 0.0))
    return Candidate(model, samples, _judge(serving, model, material, settings))


def _silver(
    recent: pa.Table, voter: Model, classes: tuple[str, ...], recipe: EvolveSettings, number: int
) -> silver.Silver:
    if recipe.silver == "confident":
        raw = Scorer(replace(voter, calibration=Calibration()))
        return silver.confident_samples(recent, raw.score(recent), recipe)
    scores, strangeness = Scorer(voter).score_with_strangeness(recent)
    return silver.evidence_samples(
        recent,
        scores,
        classes,
        recipe,
        strangeness,
        is_first=number == 1,
        is_last=number == recipe.rounds,
    )


def _with_new_classes(serving: Model, material: Material, settings: Settings) -> Model:
    counts = Counter(material.labelled["label"].to_pylist())
    learnable = learnable_classes(counts, settings.train.min_class_flows)
    new = [name for name in learnable if name not in serving.classes]
    network = copy.deepcopy(serving.network)
    network.add_classes(len(new))
    return Model(network, (*serving.classes, *new))


def _centred(model: Model, energy: float) -> Model:
    """The same answers, with this energy moved to 0, where the loss divides known from unknown."""
    network = copy.deepcopy(model.network)
    network.head.bias.data -= energy
    return Model(network, model.classes)


def _labelled(material: Material, model: Model) -> pa.Table:
    is_taught = pc.field("label").isin([*model.classes, UNKNOWN])
    return silver.labelled_samples(material.labelled.filter(is_taught))


def _calibrated(
    model: Model, material: Material, settings: Settings, known: pa.Table | None = None
) -> Model:
    train = settings.train
    return calibrated(
        model,
        material.held_out,
        temper=train.calibrate,
        false_rejects=train.false_rejects,
        labelled=material.labelled,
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
    evidence: gate.LabelAge = "old" if flows.num_rows else "none"
    if gate.has_enough(clients_of(fresh), settings.gate):
        evidence, flows = "fresh", fresh
    return gate.Trial(
        evidence,
        truth=flows["label"].to_numpy(),
        clients=np.array(clients_of(flows), dtype=object),
        serving=Scorer(serving).best_labels(flows),
        candidate=Scorer(model).best_labels(flows),
    )
