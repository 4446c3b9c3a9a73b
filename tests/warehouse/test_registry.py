from datetime import date

import pytest

from flowdrift.errors import WarehouseError
from flowdrift.warehouse.registry import Lineage, Registry


def register(context, weights, verdict, day=date(2025, 3, 1), **options):
    lineage = Lineage(
        parent_id=None,
        network="ls-lstm",
        classes=["a", "b"],
        first_day=day,
        last_day=day,
        sample_set="s",
        samples=2,
        settings="{}",
        rules_version=None,
        verdict=verdict,
        reason="It lost recall.",
    )
    return Registry(context.warehouse).register(weights, lineage, **options)


def standings(cli):
    return [model["standing"] for model in cli("models", "--json").json["models"]]


def test_rollbacks_walk_back_and_a_withdrawn_model_is_not_promoted_again(context, cli):
    for weights, verdict in ((b"1", "first"), (b"2", "verified"), (b"3", "unverified")):
        register(context, weights, verdict)
    assert cli("rollback").status == 0
    register(context, b"3", "verified")
    assert standings(cli) == ["retired", "serving", "withdrawn"]

    assert cli("rollback").status == 0
    assert standings(cli) == ["serving", "withdrawn", "withdrawn"]
    assert "No earlier model" in cli("rollback").err


def test_after_a_rollback_only_a_candidate_from_newer_days_serves_by_itself(context, cli):
    register(context, b"1", "first")
    register(context, b"2", "verified")
    cli("rollback")
    register(context, b"same days", "verified")
    assert standings(cli) == ["serving", "withdrawn", "waiting"]
    register(context, b"newer days", "verified", date(2025, 3, 9))
    assert standings(cli)[-1] == "serving"


def test_a_candidate_can_wait_for_a_person_and_a_refused_one_needs_force(context, cli):
    register(context, b"1", "first", wait_for_person=True)
    register(context, b"2", "verified", wait_for_person=True)
    register(context, b"3", "refused")
    assert standings(cli) == ["serving", "waiting", "refused"]

    assert cli("promote").status == 0
    assert "It lost recall. Add --force" in cli("promote", 3).err
    assert standings(cli) == ["retired", "serving", "refused"]
    assert cli("promote", 3, "--force").status == 0
    assert standings(cli) == ["retired", "retired", "serving"]


def test_changed_weights_are_refused(context, tmp_path):
    model = register(context, b"sound", "first")
    (tmp_path / f"warehouse/_weights/{model.model_id}.safetensors").write_bytes(b"other")
    with pytest.raises(WarehouseError, match="do not match their digest"):
        Registry(context.warehouse).weights(model)
