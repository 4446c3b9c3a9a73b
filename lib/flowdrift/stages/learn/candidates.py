"""What `train` and `evolve` share: the stored training set, the workers, and the records."""

import json
from contextlib import suppress
from dataclasses import asdict
from datetime import date
from urllib.parse import unquote

from flowdrift.files.location import Location
from flowdrift.model.model import Model
from flowdrift.stages.context import Context
from flowdrift.stages.label.label import rules_version
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.learning import EVALUATIONS, SILVER_SAMPLES
from flowdrift.training.evolution import Candidate
from flowdrift.training.job import Job
from flowdrift.training.launch import launch
from flowdrift.training.samples import SampleSet
from flowdrift.warehouse.registry import Lineage, ModelRecord, model_id_of
from flowdrift.warehouse.store import sql_text

# Where a training runs does not belong to its lineage.
_PLACEMENT = {"launcher", "hosts", "interface", "device", "threads", "workers"}
_CLASSES_SHOWN = 8
_SET = "partition.sample_set"


def fit_from_table(context: Context, start: Model, samples: SampleSet) -> Model:
    """Store the samples, and have the workers train on the stored files."""
    context.warehouse.replace(SILVER_SAMPLES, samples.rows, f"sample_set = '{samples.name}'")
    table = context.warehouse.location_of(SILVER_SAMPLES)
    stored = context.warehouse.files(SILVER_SAMPLES, _SET, "partition.shard", "path")
    files = sorted(
        (int(shard), str(table / unquote(path)))
        for name, shard, path in stored
        if name == samples.name
    )
    settings = context.settings.train
    job = Job.prepare(_work_folder(context), start, samples.name, files, samples.plan, settings)
    return launch(job, context.spark.sparkContext if settings.launcher == "horovod-spark" else None)


def record(
    context: Context, candidate: Candidate, days: tuple[date, date], parent: ModelRecord | None
) -> Outcome:
    """Write the evidence, then the model, then its promotion."""
    settings, registry, decision = context.settings, context.registry, candidate.decision
    serving, weights = registry.serving(), candidate.model.to_bytes()
    model_id = model_id_of(weights)
    clean_up(context, keep=candidate.samples.name)
    if any(change.model_id == model_id for change in registry.promotions):
        standing = registry.standing(registry.models[model_id])
        line = f"Training gave model {model_id} again, which is {standing}; nothing changed."
        return Outcome([line], facts={"model_id": model_id, "promoted": False})

    shared = {"model_id": model_id, "serving_id": serving and serving.model_id, "day": days[1]}
    rows = [shared | asdict(finding) for finding in decision.findings]
    context.warehouse.replace(EVALUATIONS, rows, f"model_id = {sql_text(model_id)}")
    used: dict[str, object] = {
        "train": settings.train.model_dump(exclude=_PLACEMENT),
        "gate": settings.gate.model_dump(),
    }
    if candidate.model.calibration.knows_background:
        used["knows_background"] = True
    if parent:
        used["evolve"] = settings.evolve.model_dump()
    lineage = Lineage(
        parent_id=parent.model_id if parent else None,
        network=candidate.model.network.name,
        classes=list(candidate.model.classes),
        first_day=days[0],
        last_day=days[1],
        sample_set=candidate.samples.name,
        samples=candidate.samples.plan.samples,
        settings=json.dumps(used, sort_keys=True),
        rules_version=rules_version(context),
        verdict=decision.verdict,
        reason=decision.reason,
    )
    model = registry.register(weights, lineage, wait_for_person=settings.gate.wait_for_person)
    return _describe(model, registry.standing(model), candidate, parent)


def clean_up(context: Context, keep: str | None = None) -> None:
    """Drop checkpoints, and the sample sets of earlier rounds and abandoned runs."""
    named = {model.sample_set for model in context.registry.models.values()}
    stored = {name for (name,) in context.warehouse.files(SILVER_SAMPLES, _SET)}
    if unnamed := stored - named - {keep}:
        listed = ", ".join(map(sql_text, sorted(unnamed)))
        context.warehouse.delete(SILVER_SAMPLES, f"sample_set IN ({listed})")
    filesystem, path = _work_folder(context).arrow
    with suppress(FileNotFoundError):
        filesystem.delete_dir(path)


def _work_folder(context: Context) -> Location:
    return context.warehouse.location / "_staging" / "training"


def _describe(
    model: ModelRecord, standing: str, candidate: Candidate, parent: ModelRecord | None
) -> Outcome:
    fate = {
        "serving": "It serves from now on"
        + ("" if model.verdict == "first" else f", {model.verdict}"),
        "waiting": f"It passed the gate and waits for `flowdrift promote {model.number}`",
        "refused": "The gate refused it",
    }[standing]
    reasons = candidate.samples.rows["reason"].value_counts().to_pylist()
    samples = dict(sorted((row["values"], row["counts"]) for row in reasons))
    sources = ", ".join(f"{flows:,} {reason}" for reason, flows in samples.items())
    lines = [
        f"{'Fine-tuned' if parent else 'Trained'} model {model.number} ({model.model_id}) on "
        f"{counted(model.samples, 'flow')} of {counted(len(model.classes), 'class', 'classes')} "
        f"({sources}). {fate}.",
        model.reason,
    ]
    if new := [name for name in model.classes if parent and name not in parent.classes]:
        lines.append(f"New classes: {', '.join(new)}.")
    by_class = candidate.decision.findings[1:]
    if needy := [str(finding.label) for finding in by_class if finding.needs_labels]:
        lines.append(
            f"Past repair without fresh labels: {', '.join(needy)}. "
            "Add a name rule, or answer `flowdrift label --queue 200`."
        )
    moved = sorted((f for f in by_class if abs(f.change) >= 0.05), key=lambda f: -abs(f.change))
    return Outcome(
        lines,
        tables={
            "largest_changes_of_recall": [
                {"label": f.label, "flows": f.flows, "serving": f.serving, "candidate": f.candidate}
                for f in moved[:_CLASSES_SHOWN]
            ]
        },
        facts={
            "model_id": model.model_id,
            "verdict": model.verdict,
            "promoted": standing == "serving",
            "samples": samples,
            "needs_labels": needy,
        },
    )
