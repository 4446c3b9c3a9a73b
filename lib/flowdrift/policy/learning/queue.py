"""The flows most worth asking a person about."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

POOL_PER_QUESTION = 8
"""Questions are picked from this many times as many flows with the smallest margins."""
_PASSES = 4


def least_sure(scored: pa.Table, count: int) -> pa.Table:
    """The flows with the smallest top-two margin. transforms.draw.least_sure is Spark's."""
    margin = pc.subtract(scored["confidence"], pc.list_element(scored["next_probabilities"], 0))
    ranked = scored.append_column("margin", margin)
    return ranked.sort_by([("margin", "ascending"), ("flow_id", "ascending")])[:count]


def pick_questions(features: np.ndarray, size: int) -> np.ndarray:
    """One typical flow from each of `size` clusters of unsure flows, largest cluster first.

    The smallest margins alone would ask about the same repeated flow again and again. The rows
    come least sure first, and so do the ones that fill the list if there are too few clusters.
    """
    if len(features) <= size:
        return np.arange(len(features))
    directions = normalize(features)
    seeds = directions[np.linspace(0, len(directions) - 1, size).astype(int)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # repeated flows give fewer clusters
        means = KMeans(size, init=seeds, n_init=1, max_iter=_PASSES).fit(directions)
    distances = np.linalg.norm(directions - means.cluster_centers_[means.labels_], axis=1)
    most_typical_first = np.argsort(distances, kind="stable")
    _, first, members = np.unique(
        means.labels_[most_typical_first], return_index=True, return_counts=True
    )
    picked = most_typical_first[first[np.argsort(-members, kind="stable")]]
    rest = np.setdiff1d(np.arange(len(directions)), picked)
    return np.concatenate([picked, rest[: size - len(picked)]])
