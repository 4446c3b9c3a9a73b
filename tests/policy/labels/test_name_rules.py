import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from flowdrift.policy.labels.name_rules import NameRules, Rule

names = st.lists(st.sampled_from(["a", "b", "ab"]), min_size=1, max_size=4).map(".".join)


@given(st.sets(st.tuples(names, st.sampled_from(["exact", "suffix"]))), names)
def test_the_longest_match_wins_and_exact_beats_suffix(patterns, name):
    rules = [Rule(text, match, f"{match} {text}") for text, match in patterns]
    matching = [
        rule
        for rule in rules
        if name == rule.name or (rule.match == "suffix" and name.endswith("." + rule.name))
    ]
    best = max(matching, key=lambda rule: (len(rule.name), rule.match == "exact"), default=None)
    assert NameRules(rules).label_of(name) == (best and best.label)


def test_a_cover_name_gets_no_label_even_under_a_suffix():
    rules = NameRules(
        [Rule("cdn.example", "suffix", "cdn"), Rule("ech.cdn.example", "cover", None)]
    )
    labels = rules.labels_of(pa.array(["ech.cdn.example", "www.cdn.example", None]))
    assert labels.to_pylist() == [None, "cdn", None]


def test_the_version_follows_the_content_and_not_the_order():
    one, two = Rule("a.example", "exact", "a"), Rule("b.example", "exact", "b")
    assert (
        NameRules([one, two]).version == NameRules([two, one]).version != NameRules([one]).version
    )


def test_a_final_dot_spells_the_same_name():
    rules = NameRules([Rule("a.example", "exact", "a"), Rule("b.example", "suffix", "b")])
    assert rules.labels_of(pa.array(["a.example.", "x.b.example."])).to_pylist() == ["a", "b"]
