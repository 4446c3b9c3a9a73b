import csv
import hashlib
from datetime import date

import pytest
from chispa import assert_df_equality
from pyspark.sql import functions as F

from flowdrift.files.label_files import read_rules
from flowdrift.files.location import Location
from flowdrift.policy.learning.holdout import is_held_out
from flowdrift.synthetic.samples import write_capture
from flowdrift.synthetic.traffic import Scenario
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.transforms.labels import held_out, winning_labels
from flowdrift.warehouse.rule_sets import categories
from flowdrift.warehouse.staleness import retirement_stage
from flowdrift.warehouse.store import Warehouse
from tests.snapshots import snapshot

pytestmark = pytest.mark.usefixtures("spark")

NAMED_FLOWS = """flow_id,start_time,client,server_ip,server_name,sizes,label
f1,2025-03-01T10:00:00Z,10.0.0.7,203.0.113.9,a.video.example,517 -1400,
f2,2025-03-01T17:00:00Z,10.0.0.7,10.0.0.99,api.chat.example,517 -90,Mail
f3,2025-03-01T10:00:00Z,,,cloudflare-ech.com,517 -70,
"""


def labels_in(folder):
    rows = Warehouse.open(folder).read(LABELS).to_pylist()
    return sorted((row["flow_id"], row["source"], row["label"]) for row in rows)


def test_import_keeps_ids_hides_subscribers_and_refuses_a_taken_id(cli, tmp_path):
    (tmp_path / "flows.csv").write_text(NAMED_FLOWS)
    (tmp_path / "zone.toml").write_text("time_zone = 'Asia/Shanghai'")
    assert cli("import", "flows.csv", "--config", "zone.toml").status == 0

    stored = snapshot("warehouse")
    one, two, three = Warehouse.open("warehouse").read(FLOWS).sort_by("flow_id").to_pylist()
    assert (one["flow_id"], one["day"], two["day"]) == ("f1", date(2025, 3, 1), date(2025, 3, 2))
    assert one["client"] == two["client"] != three["client"] is None
    assert one["server_ip"] == "203.0.113.9"
    assert "10.0.0." not in str(stored)
    assert labels_in("warehouse") == [("f2", "gold", "Mail")]

    (tmp_path / "other.csv").write_text(
        "flow_id,start_time,sizes\nf9,2025-04-01,100\nf1,2025-04-01,200\n"
    )
    refused = cli("import", "other.csv")
    assert (refused.status, "'f1' belongs to two different flows" in refused.err) == (1, True)
    assert cli("import", "flows.csv", "--json").json["flows_known"] == 3
    assert snapshot("warehouse") == stored


def test_equal_rows_without_ids_are_several_flows_and_a_second_file_adds_to_the_day(cli, tmp_path):
    (tmp_path / "one.csv").write_text("start_time,sizes\n2025-03-01,100\n2025-03-01,100\n")
    (tmp_path / "two.csv").write_text("start_time,sizes\n2025-03-01,200\n")
    assert cli("import", "one.csv", "--json").json["flows_added"] == 2
    assert cli("import", "two.csv", "one.csv", "--json").json["flows_added"] == 1
    assert len(Warehouse.open("warehouse").read(FLOWS)["flow_id"].unique()) == 3


def test_a_made_id_is_the_same_flow_when_a_file_names_it(cli, tmp_path):
    rows = ["2025-03-01,100", "2025-03-01,100", "2025-03-01,200"]
    (tmp_path / "plain.csv").write_text("\n".join(["start_time,sizes", *rows]))
    cli("import", "plain.csv", "--sensor", "north")
    content = '{"sensor":"north","col2":1740787200000000,"sizes":[%d]}'
    twice, once = (hashlib.sha256((content % n).encode()).hexdigest()[:32] for n in (100, 200))
    ids = sorted([twice, f"{twice}-2", once])
    assert sorted(Warehouse.open("warehouse").read(FLOWS)["flow_id"].to_pylist()) == ids

    (tmp_path / "named.csv").write_text(f"flow_id,start_time,sizes\n{twice}-2,{rows[1]}\n")
    cli("import", "named.csv", "plain.csv", "--sensor", "north", "--warehouse", "other")
    assert sorted(Warehouse.open("other").read(FLOWS)["flow_id"].to_pylist()) == ids


def test_a_file_imported_again_under_other_pseudonyms_adds_nothing(cli, tmp_path):
    row = "2025-03-01,2001:db8:1::5,2001:db8:2::9,100\n"
    (tmp_path / "flows.csv").write_text(f"start_time,client_ip,server_ip,sizes\n{row}{row}")
    as_in_0_2_0 = '[ingest]\nipv6_prefixes = { "::/0" = 128 }\nserver_networks = ["::/0"]'
    (tmp_path / "old.toml").write_text(as_in_0_2_0)
    assert cli("import", "flows.csv", "--config", "old.toml", "--json").json["flows_added"] == 2
    assert cli("import", "flows.csv", "--json").json["flows_known"] == 2


def test_flows_of_the_future_and_of_retired_days_are_set_aside(cli, context, tmp_path):
    with context.ledger.attempt(retirement_stage(FLOWS), [date(2025, 2, 1)]):
        pass
    times = ["2025-02-01", "2025-03-01", "2099-03-01", "2099-03-01"]
    (tmp_path / "flows.csv").write_text("start_time,sizes\n" + "".join(f"{t},5\n" for t in times))
    imported = cli("import", "flows.csv", "--json")

    assert (imported.status, list(context.warehouse.rows_by_day(FLOWS))) == (3, [date(2025, 3, 1)])
    assert imported.json["set_aside"] == [
        {"day": "2025-02-01", "flows": 1, "why": "retired"},
        {"day": "2099-03-01", "flows": 2, "why": "future"},
    ]


def test_rules_are_replaced_whole_and_leave_given_labels_alone(cli, tmp_path):
    (tmp_path / "flows.csv").write_text(NAMED_FLOWS)
    (tmp_path / "rules.csv").write_text("name,label\n*.example,mail\n*.com,web\n")
    (tmp_path / "asked.csv").write_text("flow_id,label,from_queue\nf2,chat,true\nf8,chat,true\n")
    cli("import", "flows.csv")

    given = cli("label", "--rules", "rules.csv", "--file", "asked.csv", "--json")
    assert (given.status, given.json["unmatched_labels"][0]["flow_id"]) == (3, "f8")
    people = [("f2", "analyst", "chat"), ("f2", "gold", "Mail")]
    assert labels_in("warehouse") == [("f1", "rule", "Mail"), *people, ("f2", "rule", "Mail")]

    stored = snapshot("warehouse")
    cli("label", "--file", "asked.csv", "--day", "2025-03-01")
    assert snapshot("warehouse") == stored

    (tmp_path / "rules.csv").write_text("name,label\n*.video.example,video\n")
    cli("label", "--rules", "rules.csv")
    assert labels_in("warehouse") == [("f1", "rule", "video"), *people]


def test_a_folder_of_captures_for_each_app_gives_labels_and_suggested_rules(cli, tmp_path):
    scenario = Scenario(clients=200)
    connections = list(scenario.connections(scenario.first_day))
    for app in ("chat", "maps"):
        own = [connection for connection in connections if connection.app == app]
        write_capture(tmp_path / "apps" / app / "session.pcap.gz", own, app)
    assert cli("import", "--by-app", "apps").status == 0

    labels = Warehouse.open("warehouse").read(LABELS).to_pandas()
    assert (labels.label == "chat").sum() == sum(c.app == "chat" for c in connections)
    assert 0.05 < labels.held_out.mean() < 0.15

    (tmp_path / "cover.toml").write_text("[label]\ncover_names = ['ech.cdn.example']")
    assert cli("label", "--suggest", "draft.csv", "--config", "cover.toml").status == 0
    drafted = {rule.name: rule.label for rule in read_rules(Location.parse("draft.csv"))}
    assert drafted == {"chat.example": "chat", "maps.example": "maps"}


REAL_NAMES = """flow_id,start_time,client,server_name,inferred_name,sizes
f1,2025-03-01T10:00:00Z,a,rr1.googlevideo.com,,517
f2,2025-03-01T10:00:00Z,a,,www.reddit.com,517
f3,2025-03-01T10:00:00Z,a,t.appsflyer.com,,517
f4,2025-03-01T10:00:00Z,a,cloudflare-ech.com,api.bank.example,517
"""


def test_the_catalogue_labels_below_the_rules_and_every_app_has_a_category(cli, tmp_path):
    (tmp_path / "flows.csv").write_text(REAL_NAMES)
    cli("import", "flows.csv")
    cli("label")
    trackers = ("f3", "rule", "ads_and_analytics")
    assert labels_in("warehouse") == [("f1", "rule", "youtube"), ("f2", "rule", "reddit"), trackers]

    rules = "name,label,category\n*.googlevideo.com,Clips,\n*.bank.example,bank,money\n"
    (tmp_path / "rules.csv").write_text(rules)
    cli("label", "--rules", "rules.csv")
    assert [label for _, _, label in labels_in("warehouse")] == [
        *("Clips", "reddit", "ads_and_analytics", "bank")
    ]
    assert categories(Warehouse.open("warehouse")) == {
        "Clips": "media",
        "ads_and_analytics": "ads_and_analytics",
        "bank": "money",
        "reddit": "social_network",
        "youtube": "media",
    }


def test_suggested_domains_that_clients_use_together_are_one_app(cli, tmp_path):
    visits = [
        ["www.shop.example", "img.shopcdn.example", "t.appsflyer.com"],
        ["www.shop.example", "t.appsflyer.com"],
        ["www.reddit.com", "files.threads-cdn.example", "t.appsflyer.com"],
        ["api.bank.example"],
    ]
    rows = [
        f"2025-03-01T1{hour}:00:00Z,client{number},{name},100 -900"
        for hour in range(3)
        for number, names in enumerate(visits)
        for name in names
    ]
    (tmp_path / "flows.csv").write_text("\n".join(["start_time,client,server_name,sizes", *rows]))
    cli("import", "flows.csv")
    assert cli("label", "--suggest", "draft.csv").status == 0

    with (tmp_path / "draft.csv").open() as file:
        assert [(row["name"], row["label"], row["bytes"]) for row in csv.DictReader(file)] == [
            ("*.shop.example", "shop", "6000"),
            ("*.shopcdn.example", "shop", "3000"),
            ("*.bank.example", "bank", "3000"),
            ("*.threads-cdn.example", "reddit", "3000"),
        ]


def test_the_most_trusted_source_wins(spark):
    schema = "flow_id string, source string, label string"
    given = [("a", "rule", "x"), ("a", "analyst", "y"), ("a", "gold", "z"), ("b", "rule", "x")]
    rest = dict.fromkeys(set(LABELS.column_names) - {"flow_id", "source", "label"}, F.lit(1))
    winners = winning_labels(spark.createDataFrame(given, schema).withColumns(rest))
    expected = spark.createDataFrame([given[1], given[3]], schema)
    assert_df_equality(winners.select(*expected.columns), expected, ignore_row_order=True)


def test_spark_and_python_hold_out_the_same_clients(spark):
    flows = [(f"客户{n}" if n % 2 else None, f"flow{n}") for n in range(200)]
    marked = spark.createDataFrame(flows, "client string, flow_id string").select(held_out())
    assert [row[0] for row in marked.collect()] == [is_held_out(c or f) for c, f in flows]
