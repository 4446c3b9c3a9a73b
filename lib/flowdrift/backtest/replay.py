"""Each way to adapt, replayed forward in time with the nightly job's own code."""

import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.backtest.flows import Calendar, on_days
from flowdrift.backtest.results import Measures, measure, measure_silver
from flowdrift.backtest.totals import measure_totals
from flowdrift.model.model import Model
from flowdrift.model.scorer import Scorer
from flowdrift.policy.context.answers import answer, with_ranking
from flowdrift.policy.learning.draw import draw_labelled, draw_visits
from flowdrift.policy.learning.material import (
    LABELLED_SCHEMA,
    MAX_HELD_OUT,
    RECENT_SCHEMA,
    Material,
    divide,
    in_order,
)
from flowdrift.policy.learning.queue import POOL_PER_QUESTION, least_sure, pick_questions
from flowdrift.policy.learning.vanished import DAYS_COMPARED, vanished_apps
from flowdrift.settings import Settings
from flowdrift.settings.learning import PAPER_RECIPE, GateSettings
from flowdrift.tables.classification import UNKNOWN
from flowdrift.training import evolution
from flowdrift.training.fitting import fit
from flowdrift.training.samples import SampleSet

WAYS = ("frozen", "paper", "default", "budget", "ceiling")
_LABEL_COLUMNS = [*LABELLED_SCHEMA.names, "held_out"]

log = logging.getLogger(__name__)


@dataclass
class Replay:
    flows: pa.Table
    """With a `rule_label`, that is all that is known. Without, the training days' truth is."""
    calendar: Calendar
    settings: Settings
    budget: int = 1000

    def first_model(self) -> Model:
        labels = self._first_labels()
        days = self.calendar.train[-self.settings.evolve.max_days :]
        recent = self._recent(None, days if self.settings.train.learn_background else (), labels)
        material = self._material(labels, self.settings.train.max_samples, recent=recent)
        return evolution.train(material, None, self.settings, self.fit).model

    def run(self, way: str, model: Model) -> list[Measures]:
        """One row for each step. An evolution sees no flow of a later day than its own."""
        settings, labels = self._settings_of(way), self._first_labels()
        seen, most = self.calendar.train, settings.evolve.max_days
        fresh_days: tuple[date, ...] = ()
        answered = self._answer_counts(model, seen)
        rows = []
        for step in self.calendar.steps:
            row: Measures = {"way": way, "seed": settings.train.seed, "day": step.test[0]}
            if step.adapt and way != "frozen":
                log.info("Seed %d, %s: evolving after %s.", row["seed"], way, step.adapt[-1])
                fresh_days, seen = (*fresh_days, *step.adapt), (*seen, *step.adapt)
                flows = on_days(self.flows, fresh_days[-most:])
                given = self._given_labels(
                    way, model, on_days(flows, step.adapt) if way == "ceiling" else flows, labels
                )
                if way != "ceiling":
                    given = _first_of(given, self._rule_labels(step.adapt))
                labels = _first_of(given, labels)
                answered |= self._answer_counts(model, step.adapt)
                vanished = vanished_apps({day: answered[day] for day in seen[-DAYS_COMPARED:]})
                days = seen[-most:] if self._has_rules else fresh_days[-most:]
                material = self._material(
                    labels,
                    settings.evolve.max_labelled,
                    recent=self._recent(model, days, labels),
                    fresh_days=fresh_days,
                    learned_days=tuple(day for day in days if day not in fresh_days),
                    vanished_on=min(vanished.values(), default=None),
                    has_new_labels=given.num_rows > 0,
                )
                candidate = evolution.evolve(material, model, settings, self.fit)
                row["verdict"] = candidate.decision.verdict if candidate else "no evidence"
                if candidate:
                    row["reason"] = candidate.decision.reason
                    row |= measure_silver(candidate.samples.rows, flows, model.classes)
                    if candidate.decision.verdict != "refused":
                        model, fresh_days = candidate.model, ()
            rows.append(row | self.test(model, step.test))
        return rows

    def test(self, model: Model, days: Collection[date]) -> Measures:
        scorer, answered = Scorer(model), []
        for day in days:
            flows = on_days(self.flows, [day])
            scores, nothing = scorer.score(flows), pa.nulls(len(flows), pa.string())
            columns = {"bytes": nothing.cast(pa.int64())} | {
                n: flows[n] for n in flows.column_names
            }
            columns |= {name: scores[name] for name in scores.schema.names}
            columns |= {"sensor": pa.repeat("default", len(flows)), "unscorable": nothing}
            flows = pa.table(columns | {"known_label": columns.get("rule_label", nothing)})
            flows = with_ranking(flows, model.classes)
            answered.append((flows, answer(flows, model.classes)))
        tested = pa.concat_tables(
            flows.append_column("app", answers.columns()["app"]) for flows, answers in answered
        )
        measures = measure(tested.filter(pc.field("known_label").is_null()), model.classes)
        return measures | measure_totals(answered) if self._has_rules else measures

    @property
    def _has_rules(self) -> bool:
        return "rule_label" in self.flows.column_names

    def _first_labels(self) -> pa.Table:
        if self._has_rules:
            return self._rule_labels(self.calendar.train)
        return _labelled(on_days(self.flows, self.calendar.train), "gold")

    def _rule_labels(self, days: Collection[date]) -> pa.Table:
        if not self._has_rules:
            return _labelled(self.flows[:0], "rule")
        return _labelled(on_days(self.flows, days), "rule", "rule_label")

    def _answer_counts(self, model: Model, days: Collection[date]) -> dict[date, Counter[str]]:
        scorer = Scorer(model)
        said = {day: scorer.score(on_days(self.flows, [day]))["label"] for day in days}
        return {day: Counter(labels.to_pylist()) for day, labels in said.items()}

    def _settings_of(self, way: str) -> Settings:
        ungated = {"gate": GateSettings(enabled=False)}
        changes: dict[str, dict[str, Any]] = {
            "paper": ungated | {"evolve": PAPER_RECIPE},
            "ceiling": ungated,
        }
        return self.settings.model_copy(update=changes.get(way, {}))

    def _given_labels(self, way: str, model: Model, flows: pa.Table, labels: pa.Table) -> pa.Table:
        if way == "ceiling":
            return _labelled(flows, "gold")
        if way != "budget":
            return labels.slice(0, 0)
        is_open = ~pc.field("held_out") & ~pc.field("flow_id").isin(
            labels["flow_id"].combine_chunks()
        )
        flows, scorer = flows.filter(is_open), Scorer(model)
        scores = pa.table(scorer.score(flows)).append_column("flow_id", flows["flow_id"])
        unsure = least_sure(scores, self.budget * POOL_PER_QUESTION)["flow_id"]
        pool = flows.take(pc.index_in(unsure, flows["flow_id"].combine_chunks()))
        return _labelled(
            pool.take(pick_questions(scorer.features(pool).numpy(), self.budget)), "analyst"
        )

    def _recent(self, model: Model | None, days: Collection[date], labels: pa.Table) -> pa.Table:
        flows = on_days(self.flows, days)
        if not flows.num_rows:
            return RECENT_SCHEMA.empty_table()
        found = pc.index_in(flows["flow_id"], labels["flow_id"].combine_chunks())
        for name in ("label", "source"):
            flows = flows.append_column(name, labels[name].take(found))
        likely = Scorer(model).score(flows)["label"] if model else flows["label"].fill_null(UNKNOWN)
        drawn = draw_visits(flows.append_column("likely", likely), self.settings.evolve.max_silver)
        return in_order(drawn, RECENT_SCHEMA)

    def _material(self, labels: pa.Table, cap: int, **rest: Any) -> Material:
        labelled, held_out = (
            in_order(labels.filter(pc.field("held_out") == side), LABELLED_SCHEMA)
            for side in (False, True)
        )
        labelled, held_out = divide(labelled, held_out, self.settings.train.min_class_flows)
        fresh_days: Collection[date] = rest.get("fresh_days", ())
        return Material(
            labelled=draw_labelled(labelled, cap, fresh_days),
            held_out=draw_labelled(held_out, 2 * MAX_HELD_OUT, fresh_days),
            **rest,
        )

    def fit(self, start: Model, samples: SampleSet) -> Model:
        return fit(start, samples.rows, samples.plan, self.settings.train)


def _labelled(flows: pa.Table, source: str, column: str = "truth") -> pa.Table:
    flows = flows.filter(pc.field(column).is_valid())
    flows = flows.append_column("label", flows[column])
    return flows.append_column("source", pa.repeat(source, flows.num_rows)).select(_LABEL_COLUMNS)


def _first_of(better: pa.Table, worse: pa.Table) -> pa.Table:
    """One label for each flow."""
    is_new = ~pc.field("flow_id").isin(better["flow_id"].combine_chunks())
    return pa.concat_tables([better.select(_LABEL_COLUMNS), worse.filter(is_new)])
