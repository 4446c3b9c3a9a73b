import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdrift.policy.context import answers as policy
from flowdrift.policy.context.servers import server_classes
from flowdrift.policy.context.timeline import NO_CLASS, Timeline
from tests.training.made_up_flows import DAYS, RULED, open_day, with_column

FLOWS = open_day(DAYS[0])
TRUTH = FLOWS["truth"].to_numpy()
IS_OPEN = FLOWS["rule_label"].is_null().to_numpy()
EVERY_TENTH = np.arange(len(FLOWS)) % 10 == 0


def scored(flows=FLOWS, said=None, sure=0.999):
    """As if the network gave `said`, by default the truth, with the truth as the runner-up."""
    truth = flows["truth"].to_numpy()
    said, sure = truth if said is None else said, np.broadcast_to(sure, len(flows))
    rankings = [
        sorted(RULED, key=lambda app: (app != told, app != true))
        for told, true in zip(said, truth, strict=True)
    ]
    is_unknown, is_background = said == "unknown", truth == "unknown"
    top = np.where(is_unknown | is_background, 0.999, sure)
    columns = {
        "sensor": ["tap"] * len(flows),
        "unscorable": pa.nulls(len(flows), pa.string()),
        "known_label": flows["rule_label"],
        "label": said,
        "best_label": [ranking[0] for ranking in rankings],
        "confidence": top,
        "next_labels": [ranking[1:] for ranking in rankings],
        "next_probabilities": pa.array([[1 - p, 0] for p in top], pa.list_(pa.float32())),
        "unknown_probability": np.where(is_unknown, sure, (1 - sure) * is_background).astype("f4"),
    }
    return pa.table({name: flows[name] for name in flows.column_names} | columns)


def answer(flows, classes):
    return policy.answer(policy.with_ranking(flows, classes), classes)


def apps_of(flows):
    return answer(flows, RULED).columns()["app"].to_numpy(zero_copy_only=False)


@given(st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 30), st.integers(-1, 2)), min_size=1))
def test_sums_are_over_the_clients_other_flows_nearby_in_time(flows):
    expected = np.zeros((len(flows), 3), int)
    for this, (client, second, _) in enumerate(flows):
        for other, (whose, when, vote) in enumerate(flows):
            if this != other and client == whose >= 0 and abs(second - when) <= 10 and vote >= 0:
                expected[this, vote] += 1
    clients, seconds, votes = np.array(flows).T
    timeline = Timeline.of(clients, seconds, within=10)

    sums = timeline.sums(votes, None, np.tile(np.arange(3), (len(flows), 1)))

    assert sums.tolist() == expected.tolist()
    assert timeline.total(1 * (votes == 2)).tolist() == expected[:, 2].tolist()


@pytest.mark.parametrize("has_labels", [True, False])
def test_context_mends_a_wrong_app_and_a_false_reject(has_labels):
    is_wrong = EVERY_TENTH & (TRUTH != "unknown")
    said = np.where(is_wrong, np.where(TRUTH == "chat", "mail", "unknown"), TRUTH)
    flows = FLOWS if has_labels else with_column(FLOWS, "rule_label", [None] * len(FLOWS))

    answers = answer(scored(flows, said, np.where(is_wrong, 0.7, 0.999)), RULED)

    assert np.mean(answers.columns()["app"].to_numpy(False)[is_wrong] == TRUTH[is_wrong]) > 0.95
    assert not answers.by_context[~is_wrong].any()
    assert answers.confidence[is_wrong].mean() < answers.confidence[~is_wrong].mean()
    assert answers.is_checked.all() if has_labels else not answers.is_checked.any()


def test_background_that_passes_for_an_absent_app_is_unknown():
    is_alone = np.arange(len(FLOWS)) % 24 >= 16
    said = np.where(is_alone & (np.arange(len(FLOWS)) // 24 % 4 == 0), "chat", TRUTH)

    apps = apps_of(scored(said=said, sure=np.where(said == TRUTH, 0.999, 0.9)))

    assert (said != TRUTH).sum() == 240
    assert apps.tolist() == TRUTH.tolist()


@pytest.mark.parametrize("clients", ["absent", "shuffled", "all at one address"])
def test_where_clients_say_nothing_no_answer_changes(clients):
    said = np.where(EVERY_TENTH, np.roll(TRUTH, 8), TRUTH)
    flows = scored(said=said, sure=np.where(EVERY_TENTH, 0.6, 0.999))
    if clients == "shuffled":
        order = np.random.default_rng(0).permutation(len(flows))
        for name in ("client", "start_time"):
            flows = with_column(flows, name, flows[name].take(order))
    else:
        flows = with_column(flows, "client", [None if clients == "absent" else "nat"] * len(flows))
        flows = with_column(flows, "start_time", np.arange(len(flows)))

    assert apps_of(flows).tolist() == said.tolist()


@pytest.mark.parametrize("oddity", ["alone", "hidden"])
def test_an_app_that_comes_alone_or_hides_its_names_keeps_its_flows(oddity):
    flows = open_day(DAYS[0], **{oddity: ["mail"]})
    is_mail = flows["truth"].to_numpy() == "mail"

    apps = apps_of(scored(flows, sure=np.where(EVERY_TENTH, 0.8, 0.999)))

    assert set(apps[is_mail]) == {"mail"}


def test_each_sensor_is_fitted_by_itself_and_the_order_of_flows_does_not_matter():
    is_wrong = EVERY_TENTH & (TRUTH == "chat")
    clean = scored(said=np.where(is_wrong, "mail", TRUTH), sure=np.where(is_wrong, 0.7, 0.999))
    order = np.random.default_rng(0).permutation(len(clean))
    mixed = with_column(clean, "sensor", ["nat"] * len(clean))
    mixed = with_column(mixed, "client", [f"nat {number % 3}" for number in order])

    both = answer(pa.concat_tables([clean.take(order), mixed]), RULED)

    alone = answer(clean, RULED)
    assert both.app[: len(clean)].tolist() == alone.app[order].tolist()
    assert both.confidence[: len(clean)].tolist() == alone.confidence[order].tolist()


def without_start(flows, is_cut):
    flows = with_column(flows, "unscorable", np.where(is_cut, "no_start", None))
    for name in ("label", "known_label", "server_name"):
        flows = with_column(flows, name, np.where(is_cut, None, flows[name].to_numpy()))
    return flows


def test_a_flow_with_no_start_takes_the_app_of_its_server_but_not_of_a_shared_one():
    servers = np.where(np.isin(TRUTH, ["chat", "mail"]), TRUTH, "cdn")
    flows = without_start(with_column(scored(), "server_ip", servers), EVERY_TENTH)

    answers = answer(flows, RULED)

    apps = answers.columns()["app"].to_numpy(zero_copy_only=False)
    has_own = EVERY_TENTH & (servers != "cdn")
    assert apps[has_own].tolist() == TRUTH[has_own].tolist()
    assert answers.by_context[has_own].all()
    assert answers.confidence[has_own].min() > 0.9
    assert set(apps[EVERY_TENTH & (TRUTH == "maps")]) == {None}


def test_a_server_is_pure_only_with_many_like_labels_from_several_clients():
    def class_of_server(labels, clients=range(20), others=0):
        labels = np.array([*labels, *[NO_CLASS] * (20 - len(labels))])
        is_other = np.arange(20) >= 20 - others
        return server_classes(np.zeros(20, int), np.array(clients), labels, is_other)[15]

    assert class_of_server([2] * 12) == 2
    assert class_of_server([2] * 5) == NO_CLASS
    assert class_of_server([2] * 12 + [1] * 2) == NO_CLASS
    assert class_of_server([2] * 12, clients=[7] * 20) == NO_CLASS
    assert class_of_server([2] * 12, others=4) == NO_CLASS


def test_a_pure_server_decides_for_a_flow_with_no_client():
    is_unsure = IS_OPEN & (TRUTH == "chat") & FLOWS["server_name"].is_null().to_numpy()
    flows = scored(said=np.where(is_unsure, "mail", TRUTH), sure=np.where(is_unsure, 0.7, 0.999))
    flows = with_column(flows, "server_ip", np.where(is_unsure | ~IS_OPEN, TRUTH, "cdn"))
    flows = with_column(flows, "client", np.where(is_unsure, None, flows["client"].to_numpy()))

    assert set(apps_of(flows)[is_unsure]) == {"chat"}
