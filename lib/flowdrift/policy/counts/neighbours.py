"""Which class a misjudged flow really belongs to, told from its client's other flows.

A *session* is one client's flows in one period. An app opens many connections at once, and an
update changes only some of them. So a stray answer that keeps turning up beside sure answers for
one app is that app's flow. One session cannot say which of its apps is to blame, but many can.

The model is a Poisson mixture, fitted by expectation-maximisation (Dempster, Laird and Rubin,
1977). With `anchors[s, c]` the sure answers for class c in session s, each of them brings
`rate[c, k]` answers of kind k, a kind being an answer and whether it was sure. A flow of kind k
is divided among the classes as

    part[s, k, c] = anchors[s, c] * rate[c, k] / sum over d of anchors[s, d] * rate[d, k]

and each round sets `rate[c, k]` to the parts that c got of kind k in the *other* sessions, over
its anchors there, smoothed by a prior of 50 flows. A flow's own answer counts as a quarter of an
anchor, and the other constants below guard the fit against rare classes and repeated sessions.

Here classes 0, 1 and 2 come in pairs, with four sure flows each. Wherever class 0 is, an unsure
answer for class 3 turns up. Classes 1 and 2 also meet without it, so 99 of 100 go to class 0:

>>> rows = []
>>> for session in range(300):
...     pair = [(0, 1), (0, 2), (1, 2), (3, 4), (4, 5), (3, 5)][session % 6]
...     rows += [(session, label, True, 4) for label in pair]
...     rows += [(session, 3, False, 1)] * (0 in pair)
>>> answers = Answers(*map(np.array, zip(*rows)))
>>> blame = assign_by_neighbours(answers)
>>> of_strays = ~answers.sure[blame.answer]
>>> np.bincount(blame.label[of_strays], blame.flows[of_strays]).round().tolist()
[99.0, 0.0, 0.0, 0.0]
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from flowdrift.policy.drift.witnesses import Numbers

SURE_FROM = 0.9

_ROUNDS = 15
_OWN_SUPPORT = 0.25  # what a flow's answer counts for in its own favour, in sure flows
_FIRST_RATE = 0.1
_PRIOR_FLOWS = 50
_TRUST_BY_PRESENCE = 2
_LEAST_TRUST = 0.25
_MAX_APPS_IN_SESSION = 6
_MAX_FLOWS_IN_SESSION = 1000
_MIN_LIFT = 1.5
_KINDS_OF_A_TWIN = 5


@dataclass(frozen=True)
class Answers:
    """How many flows of each session got each answer. Sessions and classes are numbered from 0."""

    session: NDArray[np.int64]
    label: NDArray[np.int64]
    sure: NDArray[np.bool_]
    flows: NDArray[np.int64]


@dataclass(frozen=True)
class Blame:
    """`flows` of the flows in row `answer` of the Answers belong to class `label`."""

    answer: NDArray[np.int64]
    label: NDArray[np.int64]
    flows: Numbers


def assign_by_neighbours(answers: Answers) -> Blame | None:
    """None where a client's flows say too little about each other, as behind a shared address."""
    classes = int(answers.label.max()) + 1
    anchors = sparse.csr_array((answers.flows * answers.sure, (answers.session, answers.label)))
    anchors.eliminate_zeros()
    usable = _usable_sessions(answers, anchors)
    if not _flows_keep_company(anchors[np.flatnonzero(usable)]):
        return None

    rows = np.flatnonzero(usable[answers.session])
    given, sure, flows = answers.label[rows], answers.sure[rows], answers.flows[rows]
    in_own_favour = sparse.csr_array(
        (_OWN_SUPPORT - sure, (np.arange(len(rows)), given)), shape=(len(rows), classes)
    )
    candidates = (anchors[answers.session[rows]] + in_own_favour).tocoo()
    row, label, support = candidates.row, candidates.col.astype(np.int64), candidates.data

    # A session is judged by the others' rates, or a rare class would explain anything.
    session = answers.session[rows][row]
    sure_here = anchors[session, label]
    votes = usable / _twins(answers)
    vote, sure_in_all = votes[session], votes @ anchors
    sure_elsewhere = sure_in_all[label] - sure_here + _PRIOR_FLOWS
    kind = given[row].astype(np.int64) * 2 + sure[row]
    kind_and_label, session_and_label = (
        np.unique(key * classes + label, return_inverse=True)[1] for key in (kind, session)
    )
    stray = given[row] != label
    sure_and_right = ~stray & sure[row]

    # Several sure answers for a rare app prove little if they come with the same larger app every
    # time. But sure answers are never a smaller app's, or two classes would explain each other.
    sessions_with_class = (anchors[np.flatnonzero(usable)] >= 2).sum(axis=0) / usable.sum()
    trust = np.clip(_TRUST_BY_PRESENCE * sessions_with_class, _LEAST_TRUST, 1)[label]
    own_flows = anchors[session, given[row]]
    trust = np.where(own_flows > 1, trust, 1)
    support = np.where(stray & sure[row] & (sure_here < own_flows), 0, support)

    def divided(rates: Numbers) -> Numbers:
        weight = support * np.where(sure_and_right, trust, rates)
        return weight * (flows / np.bincount(row, weight))[row]

    parts = divided(np.where(stray, _FIRST_RATE / classes, _FIRST_RATE))
    for _ in range(_ROUNDS):
        strays = parts * stray * vote
        usual_rate = (strays.sum() + 1) / (sure_in_all.sum() + 1)
        strays_elsewhere = _total(strays, label) - _total(parts * stray, session_and_label)
        class_rate = (strays_elsewhere + _PRIOR_FLOWS * usual_rate) / sure_elsewhere
        of_this_kind = (_total(strays, kind) + 0.1) / (strays.sum() + 1)
        prior = np.where(stray, class_rate * of_this_kind, _FIRST_RATE)
        seen_elsewhere = _total(parts * vote, kind_and_label) - parts
        parts = divided((seen_elsewhere + _PRIOR_FLOWS * prior) / sure_elsewhere)
    return Blame(rows[row], label, parts)


def _total(values: Numbers, key: NDArray[np.int64]) -> Numbers:
    """For each value, the sum of all that have its key."""
    return np.bincount(key, values).astype(np.float64, copy=False)[key]


def _twins(answers: Answers) -> NDArray[np.int64]:
    """For each session, how many are its exact copies, itself included.

    Devices that run one script, or a client that is seen twice, are a single piece of evidence.
    Sessions with few kinds of answer are alike by chance, so they have no twins.
    """
    cell = (
        answers.label.astype(np.int64) * 2 + answers.sure
    ) * _MAX_FLOWS_IN_SESSION + answers.flows
    kinds, cell = np.unique(cell, return_inverse=True)
    digests = np.random.default_rng(0).integers(2**40, size=len(kinds))
    _, which, copies = np.unique(
        np.bincount(answers.session, digests[cell]), return_inverse=True, return_counts=True
    )
    return np.where(np.bincount(answers.session) >= _KINDS_OF_A_TWIN, copies[which], 1)


def _usable_sessions(answers: Answers, anchors: sparse.csr_array) -> NDArray[np.bool_]:
    """Sessions that look like one device: several flows, of a few apps."""
    flows = np.bincount(answers.session, answers.flows)
    sure, squares = anchors.sum(axis=1), anchors.power(2).sum(axis=1)
    few_apps = sure**2 <= _MAX_APPS_IN_SESSION * squares
    return few_apps & (flows >= 2) & (flows <= _MAX_FLOWS_IN_SESSION)


def _flows_keep_company(anchors: sparse.csr_array) -> bool:
    """Whether sure answers agree within a session far more often than chance has them agree.

    Classes count equally, so that one giant app cannot hide the others' company.
    """
    cells = anchors.tocoo()
    others = anchors.sum(axis=1)[cells.row] - 1
    totals = anchors.sum(axis=0)
    pairs = np.bincount(cells.col, cells.data * others, len(totals))
    alike = np.bincount(cells.col, cells.data * (cells.data - 1), len(totals))
    seen = pairs > 0
    if not seen.any():
        return False
    return bool(np.median(alike[seen] / pairs[seen] / totals[seen] * totals.sum()) >= _MIN_LIFT)
