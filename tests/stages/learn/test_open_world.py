# ruff: noqa: F811 (the imported fixture is named again as an argument)
"""What starts an evolution in an operator's network, and what it must not learn."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from flowdrift.stages.learn import evolve
from tests.stages.open_warehouse import RULES, SETTINGS, operator, write_flows  # noqa: F401
from tests.training.made_up_flows import DAYS, open_day

SAMPLES = "silver_samples WHERE sample_set = (SELECT max_by(sample_set, number) FROM models)"


def night(operator, *days):
    operator("import", write_flows("more.parquet", *days))
    return operator("nightly")["stages"]


def configure(more):
    Path("flowdrift.toml").write_text(f'warehouse = "warehouse"\n{SETTINGS}{more}')


def test_a_model_that_has_yet_to_learn_the_background_evolves_with_no_drift(operator):
    assert "has not drifted enough" in operator("evolve")["summary"][0]
    Path("closed.toml").write_text(
        'warehouse = "closed"\n'
        + SETTINGS.replace("[evolve]", "learn_background = false\n[evolve]")
    )
    for arguments in (
        ["import", "flows.parquet"],
        ["label", "--rules", "rules.csv"],
        ["train", "--to", DAYS[0]],
    ):
        operator(*arguments, "--config", "closed.toml")

    told = operator("nightly", "--config", "closed.toml")

    assert any("new flows to learn from" in line for line in told["summary"])
    evolved = told["stages"]["evolve"]
    assert (evolved["promoted"], evolved["samples"]["presence"] > 5000) == (True, True)


def test_a_corrected_rule_starts_an_evolution_that_forgets_the_old_labels(operator):
    configure("label_days = 1\n")
    Path("rules.csv").write_text(RULES.replace("s1.chat.example,chat", "s1.chat.example,mail"))
    operator("label", "--rules", "rules.csv")

    told = operator("evolve")

    assert "The rules were corrected for chat." in told["summary"]
    learned = operator(
        "sql",
        f"""SELECT DISTINCT s.day, s.label FROM (FROM {SAMPLES}) AS s JOIN flows USING (flow_id)
        WHERE server_name = 's1.chat.example' ORDER BY ALL""",
    )
    assert learned == [{"day": str(day), "label": "mail"} for day in DAYS[:2]]


def test_only_the_faulty_sensors_day_is_left_out(operator, monkeypatch):
    south = open_day(DAYS[1], clients=30)
    south = south.set_column(0, "flow_id", pa.array(f"south {n}" for n in range(len(south))))
    operator("import", write_flows("south.parquet", south), "--sensor", "south")
    operator("label")
    operator("infer")
    real = evolve.read_open_drift
    faults = {DAYS[1]: ("south",)}
    monkeypatch.setattr(evolve, "read_open_drift", lambda *a: replace(real(*a), fault_days=faults))

    told = operator("evolve", "--force")

    assert f"Left out for a capture fault: south on {DAYS[1]}." in told["summary"]
    used = f"SELECT DISTINCT sensor FROM (FROM {SAMPLES}) JOIN flows USING (flow_id, day)"
    assert operator("sql", f"{used} WHERE day = '{DAYS[1]}'") == [{"sensor": "default"}]


def test_an_app_that_an_update_changes_wholly_is_not_learned_as_unknown(operator):
    configure('when = "always"\n')

    evolved = night(operator, open_day(DAYS[2], clients=180, updated=["mail"], hidden=["mail"]))

    assert "mail" in evolved["evolve"]["needs_labels"]
    unknown = operator(
        "sql", f"SELECT DISTINCT day FROM {SAMPLES} AND label = 'unknown' ORDER BY 1"
    )
    assert unknown == [{"day": str(day)} for day in DAYS[:2]]
