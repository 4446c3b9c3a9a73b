"""From drawn flows to a judged candidate. The nightly job and the backtest both call this."""

import copy
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.errors import MissingInputError
from flowdrift.model.calibration import calibrated
from flowdrift.model.model import Calibration, Model
from flowdrift.model.scorer import Scorer
from flowdrift.policy.learning import background, gate, silver
from flowdrift.policy.learning.material import Material, learnable_classes
from flowdrift.settings import Settings
from flowdrift.settings.learning import EvolveSettings
from flowdrift.tables.classification import UNKNOWN
from flowdrift.training.samples import SampleSet
from flowdrift.training.trials import judge

Fit = Callable[[Model, SampleSet], Model]

_IS_TRAINED_ON = ~pc.field("held_out")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    model: Model
    samples: SampleSet
    decision: gate.Decision


def require_classes(labelled: pa.Table, settings: Settings) -> tuple[str, ...]:
    counts = Counter(labelled["label"].to_pylist())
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
    """A model from scratch: on labels, and on the flows around them if those teach anything."""
    classes, seed = require_classes(material.labelled, settings), settings.train.seed
    start = Model.untrained(settings.train.network, classes, seed)
    labelled = _labelled(material, start)
    samples = SampleSet.of(labelled, settings.train, seed)
    log.info("Training on %s labelled flows of %d classes.", f"{len(labelled):,}", len(classes))
    model = _calibrated(fit(start, samples), material, settings)

    if _has_background(material, classes):
        # A model of labels alone takes any flow for an app, so only presence counts here.
        recipe = settings.evolve.model_copy(update={"silver": "evidence"})
        chosen = _silver(material, model, classes, recipe, 1).samples
        chosen = chosen.filter(pc.field("reason") == "presence")
        samples = SampleSet.of(pa.concat_tables([labelled, chosen]), settings.train, seed)
        log.info("Training again, with %s unlabelled flows too.", f"{len(chosen):,}")
        model = _calibrated(fit(start, samples), material, settings, knows_background=True)
    return Candidate(model, samples, judge(serving, model, material, settings))


def evolve(material: Material, serving: Model, settings: Settings, fit: Fit) -> Candidate | None:
    """None if nothing outside the model speaks: training on its own answers only does harm."""
    recipe, seed = settings.evolve, settings.train.seed
    model = _with_new_classes(serving, material, settings)
    labelled = _labelled(material, model)
    has_news = labelled.num_rows > 0 and material.has_new_labels
    has_background = recipe.silver == "evidence" and _has_background(material, model.classes)
    if has_background:  # rare flows would be learned by heart with less noise
        recipe = recipe.model_copy(update={"noise": settings.train.noise})
    else:
        is_learned = pc.field("day").isin(pa.array(material.learned_days, pa.date32()))
        material = replace(material, recent=material.recent.filter(~is_learned))
    brief = recipe.model_copy(
        update={"epochs": -(-recipe.epochs // 2), "min_steps": recipe.min_steps // 2}
    )

    voter = serving
    if has_news and recipe.silver == "evidence" and len(material.recent) and not has_background:
        # Or the many flows that the model rejects would outvote the few labels that name them.
        log.info("Fine-tuning on %s labelled flows.", f"{labelled.num_rows:,}")
        model = voter = _calibrated(
            fit(model, SampleSet.of(labelled, brief, seed)), material, settings
        )
    for number in range(1, recipe.rounds + 1):
        chosen = _silver(material, voter, model.classes, recipe, number)
        if not (chosen.samples.num_rows or has_news):
            return None
        is_last = number == recipe.rounds or not chosen.samples.num_rows
        samples = SampleSet.of(
            pa.concat_tables([labelled, chosen.samples]), recipe if is_last else brief, seed
        )
        known = chosen.samples.filter(pc.field("label") != UNKNOWN)
        log.info(
            "Fine-tuning on %s silver, %s unknown and %s labelled flows.",
            f"{known.num_rows:,}",
            f"{chosen.samples.num_rows - known.num_rows:,}",
            f"{labelled.num_rows:,}",
        )
        if samples.plan.learns_unknown:
            model = _centred(model, voter.calibration.reject_below or 0)
        model = voter = _calibrated(
            fit(model, samples), material, settings, known, chosen.teaches_background
        )
        if is_last:
            break
        is_thresholded = model.calibration.reject_below and not chosen.teaches_background
        if samples.plan.learns_unknown and is_thresholded:
            # It has now learned the odds of `unknown`, so they need no threshold from outside.
            voter = replace(model, calibration=Calibration(model.calibration.temperature, 0.0))
    return Candidate(model, samples, judge(serving, model, material, settings))


def _has_background(material: Material, classes: tuple[str, ...]) -> bool:
    return any(background.labelled_days(material.recent.filter(_IS_TRAINED_ON), classes))


def _silver(
    material: Material, voter: Model, classes: tuple[str, ...], recipe: EvolveSettings, number: int
) -> silver.Silver:
    recent = material.recent.filter(_IS_TRAINED_ON)
    if recipe.silver == "confident":
        raw = Scorer(replace(voter, calibration=Calibration()))
        return silver.confident_samples(recent, raw.score(recent), recipe)
    scores = Scorer(voter).score(recent)
    chosen = silver.evidence_samples(
        recent,
        scores,
        classes,
        recipe,
        is_first=number == 1,
        is_last=number == recipe.rounds,
        knows_background=voter.calibration.knows_background,
        new_classes=classes[len(voter.classes) :],
    )
    if material.vanished_on is None:
        return chosen
    may_be_update = (pc.field("label") == UNKNOWN) & (pc.field("day") >= material.vanished_on)
    return replace(chosen, samples=chosen.samples.filter(~may_be_update))


def _with_new_classes(serving: Model, material: Material, settings: Settings) -> Model:
    counts = Counter(material.labelled["label"].to_pylist())
    learnable = learnable_classes(counts, settings.train.min_class_flows)
    new = [name for name in learnable if name not in serving.classes]
    network = copy.deepcopy(serving.network)
    network.add_classes(len(new))
    if new and serving.calibration.knows_background:  # else it would tie with `unknown` at once
        for values in (network.head.weight.data, network.head.bias.data):
            values[-len(new) :] = values[: -len(new)].mean(0)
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
    model: Model,
    material: Material,
    settings: Settings,
    known: pa.Table | None = None,
    knows_background: bool = False,
) -> Model:
    return calibrated(
        model,
        material.held_out,
        temper=settings.train.calibrate,
        false_rejects=settings.train.false_rejects,
        labelled=material.labelled,
        silver=known,
        knows_background=knows_background,
    )
