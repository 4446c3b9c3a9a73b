import pyarrow as pa
import pytest

from flowdrift.capture import ndpi_lists
from flowdrift.policy.labels.background import is_background
from flowdrift.policy.labels.labeller import Labeller
from flowdrift.policy.labels.name_rules import NameRules, Rule
from flowdrift.policy.labels.suggestions import NameCount, Visits, draft_rules, group_into_apps
from flowdrift.settings.labels import LabelSettings
from flowdrift.warehouse.rule_sets import catalogue, complete_rules

OWN = Rule("old.reddit.com", "exact", "forum")
LABELLER = Labeller(complete_rules([OWN], LabelSettings(), None), catalogue(), ["YouTube"])
TELEGRAM_ADDRESS = "149.154.167.50"


@pytest.mark.parametrize(
    ("flow", "label"),
    [
        ({"server_name": "rr1.googlevideo.com."}, "YouTube"),
        ({"server_name": "old.reddit.com"}, "forum"),
        ({"inferred_name": "old.reddit.com"}, "forum"),
        ({"server_name": "v.redd.it", "inferred_name": "old.reddit.com"}, "reddit"),
        ({"server_name": "cloudflare-ech.com", "inferred_name": "v.redd.it"}, "reddit"),
        ({"server_name": "media-prg1-1.cdn.whatsapp.net"}, "whatsapp"),
        ({"dpi_protocol": "STUN.SignalVoip", "dpi_match": "content"}, "signal"),
        ({"server_ip": TELEGRAM_ADDRESS}, "telegram"),
        ({"server_ip": "2001:67c:4e8:f004::9"}, "telegram"),
        ({"server_name": "ad.doubleclick.net"}, "ads_and_analytics"),
        ({"server_name": "graph.facebook.com"}, "ads_and_analytics"),
        ({"server_name": "e.crashlytics.com"}, "ads_and_analytics"),
        ({"server_name": "d1.cloudfront.net", "server_ip": TELEGRAM_ADDRESS}, None),
        ({"server_name": "storage.googleapis.com"}, None),
        ({"server_name": "cloudflare-ech.com", "dpi_protocol": "TLS.Cloudflare"}, None),
        ({"server_name": "notyoutube.com", "dpi_protocol": "TLS"}, None),
        ({"server_ip": "8.8.8.8", "dpi_protocol": "QUIC.Google"}, None),
        ({"server_ip": "0123456789abcdef0123", "dpi_protocol": "WireGuard"}, None),
        ({"dpi_protocol": "Viber", "dpi_match": "port"}, None),
        ({"dpi_protocol": "DNS.YouTube", "unscorable": "network_service"}, None),
    ],
)
def test_a_flows_label(flow, label):
    assert LABELLER.labels_of(pa.Table.from_pylist([flow])).to_pylist() == [label]


def test_every_app_of_the_catalogue_has_a_category_and_no_cloud_is_an_app():
    categories = catalogue().categories
    assert all(categories.values())
    assert (categories["tiktok"], categories["webex"]) == ("social_network", "voip")
    assert not {"tls", "quic", "http", "akamai", "aws_s3", "azure", "stun"} & set(categories)
    apps = filter(None, (catalogue().app_of_protocol(s.name) for s in ndpi_lists.services()))
    assert set(apps) <= set(categories)


def test_rules_that_ran_without_the_catalogue_keep_their_version_until_it_is_asked_for():
    covers = (Rule(name, "cover", None) for name in LabelSettings().cover_names)
    old = NameRules([OWN, *covers])
    asked = complete_rules([OWN], LabelSettings(catalogue=True), old)

    assert complete_rules([OWN], LabelSettings(), old).version == old.version == "r-2e327022f5"
    assert complete_rules([], LabelSettings(), asked).uses_catalogue
    assert not complete_rules([], LabelSettings(catalogue=False), asked).uses_catalogue


def test_drafts_split_a_domain_only_where_it_holds_several_apps():
    sizes = {
        "a.shop.co.uk": 30,
        "b.shop.co.uk": 30,
        "r1.googlevideo.com": 500,
        "mail.google.com": 100,
        "drive.google.com": 90,
        "203.0.113.9": 900,
    }
    counts = [NameCount(name, False, 1, size) for name, size in sizes.items()]
    drafts = draft_rules([*counts, NameCount("own.shop.co.uk", True, 1, 999)], catalogue())
    assert [(str(draft.rule), draft.rule.label, draft.bytes) for draft in drafts] == [
        ("*.googlevideo.com", "youtube", 500),
        ("mail.google.com", "gmail", 100),
        ("drive.google.com", "googledrive", 90),
        ("*.shop.co.uk", "shop", 60),
    ]


@pytest.mark.parametrize(
    ("recorded", "sizes", "expected"),
    [
        ("Reddit", [1, 9, 99, 1], [False, True, True, False]),
        ("forum", [9, 1, 99, 1], [False, True, True, False]),
        ("bank", [1, 1, 99, 9], [True, True, True, False]),
    ],
)
def test_other_apps_in_a_recording_are_background(recorded, sizes, expected):
    apps = pa.array(["reddit", "playstore", "ads_and_analytics", None])
    assert is_background(apps, pa.chunked_array([sizes]), recorded).to_pylist() == expected


@pytest.mark.parametrize(
    ("app", "app_visits", "both", "label"),
    [
        ("reddit", 20, 9, "reddit"),
        ("reddit", 20, 5, "shop"),
        ("reddit", 90, 9, "shop"),  # as often as by chance
        ("playstore", 20, 9, "shop"),
    ],
)
def test_a_domain_joins_only_an_app_that_explains_its_use(app, app_visits, both, label):
    drafts = draft_rules([NameCount("shop.example", False, 10, 10)], catalogue())
    domain = "*.shop.example"
    visits = Visits(100, {(domain, domain): 10, (app, app): app_visits, (domain, app): both})
    assert group_into_apps(drafts, [app], visits)[0].rule.label == label
