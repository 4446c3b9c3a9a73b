"""Models, their weights, and which of them serves."""

import hashlib
import json
from dataclasses import asdict, dataclass
from datetime import date
from typing import Literal

from flowdrift.errors import MissingInputError, SettingsError, WarehouseError
from flowdrift.files.location import Location
from flowdrift.policy.promotion import Verdict, serves_at_once
from flowdrift.tables.history import MODELS, PROMOTIONS
from flowdrift.warehouse.deliveries import Deliveries
from flowdrift.warehouse.store import Warehouse

Standing = Literal["serving", "waiting", "refused", "withdrawn", "retired"]


@dataclass(frozen=True, kw_only=True)
class Lineage:
    """What the trainer knows of a model; tables/history.py explains each field."""

    parent_id: str | None
    network: str
    classes: list[str]
    first_day: date
    last_day: date
    sample_set: str
    samples: int
    settings: str
    rules_version: str | None
    verdict: Verdict
    reason: str


@dataclass(frozen=True, kw_only=True)
class ModelRecord(Lineage):
    model_id: str
    number: int
    digest: str

    @property
    def knows_background(self) -> bool:
        return json.loads(self.settings).get("knows_background", False)


@dataclass(frozen=True, kw_only=True)
class Promotion:
    number: int
    day: date
    model_id: str
    previous_id: str | None
    kind: str
    reason: str


def model_id_of(weights: bytes) -> str:
    return "m-" + hashlib.sha256(weights).hexdigest()[:10]


class Registry:
    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        # Promotions first: a model is written before its promotion, so none can be missing.
        changes = warehouse.read(PROMOTIONS).sort_by("number").to_pylist()
        self.promotions = [Promotion(**row) for row in changes]
        records = warehouse.read(MODELS).sort_by("number").to_pylist()
        self.models = {row["model_id"]: ModelRecord(**row) for row in records}

    def serving(self) -> ModelRecord | None:
        return self.models[self.promotions[-1].model_id] if self.promotions else None

    def require_serving(self) -> ModelRecord:
        serving = self.serving()
        if serving is None:
            raise MissingInputError(
                "There is no model yet. Label some flows with `flowdrift label`, "
                "then run `flowdrift train`."
            )
        return serving

    def find(self, id_or_number: str) -> ModelRecord:
        for model in self.models.values():
            if id_or_number in (model.model_id, str(model.number)):
                return model
        raise SettingsError(f"There is no model {id_or_number!r}. `flowdrift models` lists them.")

    def standing(self, model: ModelRecord) -> Standing:
        for change in reversed(self.promotions):
            if change.model_id == model.model_id:
                return "serving"
            if change.previous_id == model.model_id:
                return "withdrawn" if change.kind == "rollback" else "retired"
        return "refused" if model.verdict == "refused" else "waiting"

    def weights(self, model: ModelRecord) -> bytes:
        file = self._weights_file(model.model_id)
        weights = file.read_bytes() if file.exists() else b""
        if hashlib.sha256(weights).hexdigest() != model.digest:
            raise WarehouseError(
                f"The weights of model {model.model_id} at {file} are missing or do not match "
                "their digest. Restore the file from a backup, or run `flowdrift rollback`."
            )
        return weights

    def register(
        self, weights: bytes, lineage: Lineage, *, wait_for_person: bool = False
    ) -> ModelRecord:
        """Store a model, and serve it unless it was refused, must wait or has served before."""
        model_id = model_id_of(weights)
        known = self.models.get(model_id)
        if known and any(change.model_id == model_id for change in self.promotions):
            return known
        model = ModelRecord(
            **asdict(lineage),
            model_id=model_id,
            number=known.number if known else len(self.models) + 1,
            digest=hashlib.sha256(weights).hexdigest(),
        )
        self._weights_file(model_id).write_bytes(weights)
        models = self.models | {model_id: model}
        self._warehouse.replace(MODELS, map(asdict, models.values()))
        self.models = models
        withdrawn = [other for other in models.values() if self.standing(other) == "withdrawn"]
        if serves_at_once(model, withdrawn, wait_for_person=wait_for_person):
            self.promote(model, kind=model.verdict, reason=model.reason)
        return model

    def promote(self, model: ModelRecord, *, kind: str, reason: str) -> None:
        self.weights(model)
        previous = self.serving()
        change = Promotion(
            number=len(self.promotions) + 1,
            day=Deliveries.read(self._warehouse).newest_day or model.last_day,
            model_id=model.model_id,
            previous_id=previous.model_id if previous else None,
            kind=kind,
            reason=reason,
        )
        self._warehouse.replace(PROMOTIONS, map(asdict, [*self.promotions, change]))
        self.promotions.append(change)

    def predecessor(self) -> ModelRecord | None:
        """The newest earlier model to have served that was not itself withdrawn."""
        served = (self.models[change.model_id] for change in reversed(self.promotions))
        return next((model for model in served if self.standing(model) == "retired"), None)

    def _weights_file(self, model_id: str) -> Location:
        return self._warehouse.location / "_weights" / f"{model_id}.safetensors"
