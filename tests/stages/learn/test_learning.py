"""train, evolve and the queue, on real Spark and Delta."""

import csv
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from flowdrift.errors import MissingInputError, SettingsError
from flowdrift.model.model import Model
from flowdrift.model.scorer import Scorer
from flowdrift.policy.drift.state import OpenDrift, OpenVerdict, State
from flowdrift.settings import Settings
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.label import queue
from flowdrift.stages.learn import evolve, train
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.labels import LABELS
from flowdrift.tables.learning import EVALUATIONS, SILVER_SAMPLES
from flowdrift.tables.traffic import FLOWS
from flowdrift.training import loop
from flowdrift.warehouse.registry import Registry
from flowdrift.warehouse.store import Warehouse
from tests.snapshots import differing_tables, snapshot
from tests.training.made_up_flows import APPS, DAYS, UPDATED, day_of_flows, labelled

ANY_DAY = DayRange()
FIRST = day_of_flows(DAYS[0], clients=160)
SECOND = day_of_flows(DAYS[1], updated=UPDATED)
LATER = day_of_flows(DAYS[3], updated=UPDATED)
QUICK = {"min_steps": 150}


def context_of(folder, **sections):
    settings = Settings.model_validate({"train": QUICK, "evolve": QUICK} | sections)
    return Context(settings, Warehouse.open(folder, create=True))


def add(context, table, rows, **constants):
    for name, value in constants.items():
        rows = rows.append_column(name, pa.repeat(value, rows.num_rows))
    with context.ledger.attempt("test", pc.unique(rows["day"]).to_pylist(), changes=[table]):
        context.warehouse.append(table, rows)


def add_flows(context, flows):
    add(context, FLOWS, flows, sensor="tap", saw_start=True)


def add_labels(context, flows, source="gold", from_queue=False):
    rows = labelled(flows, source).append_column("given_at", flows["start_time"])
    add(context, LABELS, rows, from_queue=from_queue)


def serving_scorer(context):
    return Scorer(Model.from_bytes(context.registry.weights(context.registry.serving())))


def add_scored(context, flows):
    add_flows(context, flows)
    scores = serving_scorer(context).score(flows)
    for name in scores.schema.names:
        flows = flows.append_column(name, scores[name])
    add(context, PREDICTIONS, flows, sensor="tap", model_id=context.registry.serving().model_id)


def accuracy(context, flows=LATER):
    return (serving_scorer(context).best_labels(flows) == flows["truth"].to_numpy()).mean()


def samples_of(context):
    is_its = pc.field("sample_set") == context.registry.serving().sample_set
    return context.warehouse.read(SILVER_SAMPLES, where=is_its)


@pytest.fixture(scope="module")
def trained(spark, tmp_path_factory):
    """A model of the first day, and its answers for the second, on which two apps update."""
    folder = tmp_path_factory.mktemp("trained")
    context = context_of(folder)
    add_flows(context, FIRST)
    add_labels(context, FIRST)
    train.run(context, ANY_DAY)
    add_scored(context, SECOND)
    return folder


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


@pytest.fixture(scope="module")
def evolved(trained, tmp_path_factory):
    folder = shutil.copytree(trained, tmp_path_factory.mktemp("evolved") / "copy")
    evolve.run(context_of(folder), ANY_DAY, force=True)
    return folder


def drift_is(monkeypatch, *, model=State.STABLE, severe=(), faults=()):
    def verdict(label, state):
        return OpenVerdict(label, state, DAYS[1], DAYS[1], "")

    classes = tuple(verdict(label, State.SEVERE) for label in severe)
    drift = OpenDrift(DAYS[1], verdict(None, model), classes, dict.fromkeys(faults, ("tap",)))
    monkeypatch.setattr(evolve, "read_open_drift", lambda *_: drift)


def test_the_first_model_serves_names_its_samples_and_is_not_trained_twice(folder):
    context = context_of(folder)
    model = context.registry.serving()

    assert (model.verdict, model.classes, model.last_day) == ("first", list(APPS), DAYS[0])
    kept = FIRST.filter(~pc.field("held_out"))["flow_id"].to_pylist()
    assert sorted(samples_of(context)["flow_id"].to_pylist()) == sorted(kept)
    assert accuracy(context, FIRST) > 0.99
    assert train.run(context, ANY_DAY).idle


def test_training_needs_labels_of_two_classes(spark, tmp_path):
    context = context_of(tmp_path)
    with pytest.raises(MissingInputError, match="no labels"):
        train.run(context, ANY_DAY)
    add_flows(context, FIRST)
    add_labels(context, FIRST.filter(pc.field("truth") == "chat"))
    before = snapshot(tmp_path)

    with pytest.raises(MissingInputError, match=r"two classes.*found: chat"):
        train.run(context, ANY_DAY)
    assert snapshot(tmp_path) == before


def test_evolution_repairs_the_update_with_no_label_and_no_held_out_client(trained, evolved):
    context = context_of(evolved)
    model = context.registry.serving()

    assert accuracy(context_of(trained)) < 0.9
    assert accuracy(context) > 0.98
    assert (model.number, model.verdict, model.first_day) == (2, "unverified", DAYS[1])
    samples = context.warehouse.read(SILVER_SAMPLES)
    assert set(samples["reason"].to_pylist()) == {"gold", "client"}
    assert set(samples["sample_set"].to_pylist()) == {
        m.sample_set for m in context.registry.models.values()
    }
    held_out = set(FIRST.filter(pc.field("held_out"))["client"].to_pylist())
    assert held_out and not held_out & set(samples["client"].to_pylist())
    evidence = context.warehouse.read(EVALUATIONS, where=pc.field("model_id") == model.model_id)
    assert evidence["label"].to_pylist() == [None, *APPS]
    assert not list((evolved / "_staging").glob("training/*"))

    before = snapshot(evolved)
    assert evolve.run(context, ANY_DAY, force=True).idle
    assert snapshot(evolved) == before


def test_runs_cut_short_in_training_and_before_promotion_end_in_the_same_tables(
    folder, evolved, monkeypatch
):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    for place, name in [(loop.Trainer, "run_epoch"), (Registry, "promote")]:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(place, name, interrupt)
            evolve.run(context_of(folder), ANY_DAY, force=True)
    evolve.run(context_of(folder), ANY_DAY, force=True)

    assert differing_tables(snapshot(folder), snapshot(evolved)) == []


def test_a_withdrawn_model_is_not_tried_again(evolved, tmp_path):
    context = context_of(shutil.copytree(evolved, tmp_path / "copy"))
    context.registry.promote(context.registry.find("1"), kind="rollback", reason="test")

    assert evolve.run(context, ANY_DAY, force=True).idle
    assert context.registry.serving().number == 1


@pytest.mark.parametrize(
    ("drift", "when", "is_due"),
    [
        ({}, "severe_class", False),
        ({}, "always", True),
        ({"severe": ["chat"]}, "severe_class", True),
        ({"severe": ["chat"]}, "model", False),
        ({"model": State.MILD}, "model", True),
        ({"model": State.SEVERE, "faults": [DAYS[1]]}, "always", False),
    ],
)
def test_drift_decides_whether_evolution_is_due(trained, monkeypatch, drift, when, is_due):
    drift_is(monkeypatch, **drift)
    monkeypatch.setattr(evolve, "_evolve", lambda *_: evolve.Outcome(["evolved"]))

    outcome = evolve.run(context_of(trained, evolve={"when": when}), ANY_DAY)

    assert outcome.idle != is_due


def test_finding_nothing_due_loads_neither_spark_nor_torch(folder):
    script = (
        "import sys; from flowdrift.cli import main; main(['evolve', '--warehouse', sys.argv[1]]);"
        "assert not {'torch', 'pyspark'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "no drift verdict yet" in done.stdout


def test_a_new_class_joins_with_no_drift_and_old_labels_are_inherited(folder):
    context = context_of(folder, evolve=QUICK | {"label_days": 1, "rounds": 1})
    games = day_of_flows(DAYS[2], apps=("game",), clients=20)
    third = pa.concat_tables([day_of_flows(DAYS[2], clients=600), games])
    add_flows(context, third)
    add_labels(context, third, "rule")

    outcome = evolve.run(context, ANY_DAY)

    assert "New classes: game." in outcome.lines
    assert context.registry.serving().verdict == "verified"
    assert accuracy(context, day_of_flows(DAYS[3], apps=("game",))) > 0.98
    assert DAYS[0] in samples_of(context)["day"].to_pylist()


def test_answers_to_the_queue_are_learned(folder, tmp_path):
    context, out = context_of(folder, evolve=QUICK | {"rounds": 1}), tmp_path / "queue.csv"

    queue.run(context, ANY_DAY, 20, out)

    asked = list(csv.DictReader(out.read_text().splitlines()))
    assert {(row["label"], row["from_queue"]) for row in asked} == {("", "true")}
    answers = SECOND.filter(pc.field("flow_id").isin([row["flow_id"] for row in asked]))
    assert answers.num_rows == 20
    assert set(answers["truth"].to_pylist()) <= set(UPDATED)
    assert not any(answers["held_out"].to_pylist())
    with pytest.raises(SettingsError, match="may hold answers"):
        queue.run(context, ANY_DAY, 20, out)

    add_labels(context, answers, "analyst", from_queue=True)
    assert evolve.run(context, ANY_DAY, force=True).facts["samples"]["analyst"] == 20


@pytest.mark.slow
def test_the_command_evolves_with_two_horovod_workers(folder, cli):
    pytest.importorskip("horovod")

    result = cli("evolve", "--warehouse", folder, "--force", "--workers", 2, "--json")

    assert result.json["promoted"], result.err
    assert accuracy(context_of(folder)) > 0.98
