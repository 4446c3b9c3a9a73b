"""The flows most worth asking a person about."""

import numpy as np

POOL_PER_QUESTION = 8
"""Questions are picked from this many times as many flows with the smallest margins."""
MAX_QUESTIONS = 10_000
_PASSES = 4
_ROWS_AT_ONCE = 2048


def pick_questions(features: np.ndarray, size: int) -> np.ndarray:
    """One typical flow from each of `size` clusters of doubtful flows, largest cluster first.

    The smallest margins alone would ask about the same repeated flow again and again. The rows
    come in order of doubt, and so do the ones that fill the list if there are too few clusters.
    """
    if len(features) <= size:
        return np.arange(len(features))
    points = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-9)
    centres = points[np.linspace(0, len(points) - 1, size).astype(int)]
    for _ in range(_PASSES):
        blocks = np.split(points, range(_ROWS_AT_ONCE, len(points), _ROWS_AT_ONCE))
        cluster = np.concatenate([(block @ centres.T).argmax(1) for block in blocks])
        centres = np.zeros_like(centres)
        np.add.at(centres, cluster, points)
        centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-9)
    most_typical_first = np.argsort(-(points * centres[cluster]).sum(1), kind="stable")
    _, first, members = np.unique(
        cluster[most_typical_first], return_index=True, return_counts=True
    )
    picked = most_typical_first[first[np.argsort(-members, kind="stable")]]
    rest = np.setdiff1d(np.arange(len(points)), picked)
    return np.concatenate([picked, rest[: size - len(picked)]])
