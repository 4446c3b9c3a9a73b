import numpy as np

from flowdrift.policy.drift.rates import rise_in_doubt
from flowdrift.policy.drift.witnesses import GroupCounts


def counts(flows, missed):
    """Each class's flows and misses, dealt round the 32 groups of clients."""

    def dealt(totals):
        return np.array([np.bincount(np.arange(n) % 32, minlength=32) for n in totals], float)

    return GroupCounts(dealt(flows), dealt(missed))


WINDOW = counts([90] * 6, [36, 0, 0, 0, 0, 0])
THIN = [3, 10, 10, 10, 10, 10]


def test_a_class_with_three_reference_labels_is_held_against_the_classes_that_it_is_like():
    reference = counts(THIN, [0] * 6)

    alone = rise_in_doubt(WINDOW, reference, 30)
    borrowing = rise_in_doubt(WINDOW, reference, 30, borrow=True)

    assert borrowing.p_value[0] < 0.001 < 0.02 < alone.p_value[0]
    assert (borrowing.p_value[1:] > 0.2).all()


def test_classes_that_differ_lend_no_certainty():
    reference = counts(THIN, [0, 0, 0, 4, 5, 7])

    assert rise_in_doubt(WINDOW, reference, 30, borrow=True).p_value[0] > 0.02
