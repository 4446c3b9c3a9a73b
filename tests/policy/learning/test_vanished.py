from collections import Counter

import pytest

from flowdrift.policy.learning.vanished import vanished_apps
from tests.training.made_up_flows import DAYS

USUAL = Counter(chat=200, mail=200, unknown=600)


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (Counter(chat=3, mail=200, unknown=790), {"chat": DAYS[2]}),
        (Counter(chat=3, mail=400, unknown=600), {}),  # a rival took its flows
        (Counter(chat=150, mail=200, unknown=2000), {}),  # a new app beside it
        (Counter(chat=150, mail=200, unknown=5000), {}),  # one so large that it dilutes the rest
        (Counter(chat=20, mail=20, unknown=60), {}),  # a quiet day
    ],
)
def test_an_app_has_vanished_if_unknown_gains_what_it_lost(later, expected):
    assert vanished_apps(dict(zip(DAYS, [USUAL, USUAL, later, later], strict=True))) == expected


def test_an_app_that_came_back_has_not_vanished():
    days = [USUAL, Counter(mail=200, unknown=800), USUAL]

    assert vanished_apps(dict(zip(DAYS, days, strict=False))) == {}
