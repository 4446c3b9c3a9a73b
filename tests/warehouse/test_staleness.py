from datetime import date

import pytest

from flowdrift.settings import Settings
from flowdrift.settings.drift import InferSettings
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import CAPTURE_QUALITY, FLOWS
from flowdrift.warehouse.ledger import Ledger
from flowdrift.warehouse.staleness import Basis, Staleness

DAYS = DAY, NEXT_DAY = date(2025, 3, 1), date(2025, 3, 2)
BASIS = Basis(tables=(FLOWS,), settings=("infer", "drift.bands"), facts={"rules": "r-1"})


def reread(context, settings=None):
    return Staleness(Ledger(context.warehouse), settings or context.settings)


@pytest.fixture
def labelled(context):
    with context.staleness.attempt("label", DAYS, BASIS, [LABELS]):
        assert reread(context).stale_days("label", DAYS, BASIS) == list(DAYS)
    assert reread(context).stale_days("label", DAYS, BASIS) == []
    return context


def test_a_change_that_broke_off_still_makes_its_day_stale(labelled):
    changes = {DAY: [FLOWS], NEXT_DAY: [CAPTURE_QUALITY]}
    with pytest.raises(OSError, match="disk"), labelled.ledger.attempt("ingest", DAYS, changes):
        raise OSError("disk")

    assert reread(labelled).stale_days("label", DAYS, BASIS) == [DAY]
    assert Ledger(labelled.warehouse).latest("ingest", DAY).message.startswith("disk")


@pytest.mark.parametrize(
    ("settings", "is_current"),
    [
        ({"infer": {"slice_minutes": 5}}, False),
        ({"drift": {"bands": [{"below": 0.5}]}}, False),
        ({"infer": {"slice_minutes": InferSettings().slice_minutes}}, True),
        ({"drift": {"min_flows": 5}}, True),
    ],
)
def test_only_a_change_of_the_named_settings_counts(labelled, settings, is_current):
    assert reread(labelled, Settings(**settings)).is_current("label", DAY, BASIS) == is_current


def test_a_new_setting_makes_nothing_stale_until_it_is_set(labelled):
    class LaterInfer(InferSettings):
        new: int = 1

    class Later(Settings):
        infer: LaterInfer = LaterInfer()

    assert reread(labelled, Later()).is_current("label", DAY, BASIS)
    assert not reread(labelled, Later(infer={"new": 2})).is_current("label", DAY, BASIS)


def test_work_on_many_days_is_stale_with_other_days_facts_or_a_change_to_any(context):
    def basis(days=DAYS, serving="m-1"):
        return Basis(tables=(LABELS,), days=days, facts={"serving": serving})

    for serving in ("m-1", "m-2"):
        with context.staleness.attempt("evolve", [None], basis(serving=serving)):
            pass
    assert reread(context).was_ever_done("evolve", basis())
    assert not reread(context).is_current("evolve", None, basis())
    assert not reread(context).was_ever_done("evolve", basis(days=[DAY]))

    with context.ledger.attempt("label", [NEXT_DAY], [LABELS]):
        pass
    assert not reread(context).was_ever_done("evolve", basis())


def test_forgetting_old_runs_changes_no_staleness(labelled):
    for _ in range(3):
        with labelled.ledger.attempt("ingest", [DAY], [FLOWS]):
            pass

    labelled.ledger.forget_before(date.max)

    assert [run.run_id for run in Ledger(labelled.warehouse).runs] == [1, 1, 4]
    assert reread(labelled).stale_days("label", DAYS, BASIS) == [DAY]
