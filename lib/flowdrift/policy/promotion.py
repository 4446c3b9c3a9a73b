"""The last rule before a model serves: whether it may do so with no person's word."""

from collections.abc import Iterable
from datetime import date
from typing import Literal, Protocol

Verdict = Literal["first", "verified", "unverified", "refused"]


class Trained(Protocol):
    @property
    def parent_id(self) -> str | None: ...
    @property
    def first_day(self) -> date: ...
    @property
    def last_day(self) -> date: ...
    @property
    def verdict(self) -> Verdict: ...


def serves_at_once(model: Trained, withdrawn: Iterable[Trained], *, wait_for_person: bool) -> bool:
    if model.verdict in ("first", "refused"):
        return model.verdict == "first"
    # One more day of samples changes the weights, but not what a person objected to.
    repeats_a_withdrawn_model = any(
        other.parent_id == model.parent_id and model.first_day <= other.last_day
        for other in withdrawn
    )
    return not (wait_for_person or repeats_a_withdrawn_model)
