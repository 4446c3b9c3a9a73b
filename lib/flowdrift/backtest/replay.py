"""Each way to adapt, replayed forward in time with the nightly job's own code."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.backtest.flows import Calendar, on_days
from flowdrift.backtest.results import Measures, measure, measure_silver
from flowdrift.model.model import Model
from flowdrift.model.scorer import Scorer
from flowdrift.policy.learning.draw import draw_labelled, draw_visits
from flowdrift.policy.learning.material import (
    LABELLED_SCHEMA,
    MAX_HELD_OUT,
    RECENT_SCHEMA,
    Material,
    divide,
    in_order,
)
from flowdrift.policy.learning.queue import POOL_PER_QUESTION, pick_questions
from flowdrift.settings import Settings
from flowdrift.settings.learning import PAPER_RECIPE, GateSettings
from flowdrift.training import evolution
from flowdrift.training.fitting import fit
from flowdrift.training.samples import SampleSet

WAYS = ("frozen", "paper", "default", "budget", "ceiling")

log = logging.getLogger(__name__)


@dataclass
class Replay:
    flows: pa.Table
    calendar: Calendar
    settings: Settings
    budget: int = 1000

    def first_model(self) -> Model:
        labels = _labelled(on_days(self.flows, self.calendar.train), "gold")
        material = self._material(labels, self.settings.train.max_samples)
        return evolution.train(material, None, self.settings, self.fit).model

    def run(self, way: str, model: Model) -> list[Measures]:
        """One row for each step. An evolution sees no flow of a later day than its own."""
        settings = self._settings_of(way)
        labels = _labelled(on_days(self.flows, self.calendar.train), "gold")
        fresh_days: tuple[date, ...] = ()
        rows = []
        for step in self.calendar.steps:
            row: Measures = {"way": way, "seed": settings.train.seed, "day": step.test[0]}
            if step.adapt and way != "frozen":
                log.info("Seed %d, %s: evolving after %s.", row["seed"], way, step.adapt[-1])
                fresh_days = (*fresh_days, *step.adapt)
                flows = on_days(self.flows, fresh_days[-settings.evolve.max_days :])
                given = self._given_labels(
                    way, model, on_days(flows, step.adapt) if way == "ceiling" else flows, labels
                )
                labels = pa.concat_tables([labels, given])
                recent = self._recent(model, flows, labels)
                material = self._material(
                    labels,
                    settings.evolve.max_labelled,
                    recent=recent,
                    fresh_days=fresh_days,
                    has_new_labels=given.num_rows > 0,
                )
                candidate = evolution.evolve(material, model, settings, self.fit)
                row["verdict"] = candidate.decision.verdict if candidate else "no evidence"
                if candidate:
                    row["reason"] = candidate.decision.reason
                    row |= measure_silver(candidate.samples.rows, flows, model.classes)
                    if candidate.decision.verdict != "refused":
                        model, fresh_days = candidate.model, ()
            tested = on_days(self.flows, step.test)
            rows.append(row | measure(tested["truth"], Scorer(model).score(tested), model.classes))
        return rows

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
        scores = scorer.score(flows)
        runner_up = pc.list_element(scores["next_probabilities"], 0).to_numpy()
        margins = scores["confidence"].to_numpy() - runner_up
        pool = flows.take(np.argsort(margins, kind="stable")[: self.budget * POOL_PER_QUESTION])
        return _labelled(
            pool.take(pick_questions(scorer.features(pool).numpy(), self.budget)), "analyst"
        )

    def _recent(self, model: Model, flows: pa.Table, labels: pa.Table) -> pa.Table:
        flows = flows.filter(~pc.field("held_out"))
        flows = flows.append_column("best_label", Scorer(model).score(flows)["best_label"])
        drawn = draw_visits(flows, self.settings.evolve.max_silver)
        known = labels["label"].take(
            pc.index_in(drawn["flow_id"], labels["flow_id"].combine_chunks())
        )
        return in_order(drawn.append_column("label", known), RECENT_SCHEMA)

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


def _labelled(flows: pa.Table, source: str) -> pa.Table:
    flows = flows.filter(pc.field("truth").is_valid()).rename_columns({"truth": "label"})
    return flows.append_column("source", pa.repeat(source, flows.num_rows))
