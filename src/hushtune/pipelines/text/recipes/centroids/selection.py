"""Which of the written texts stand for each label, given its centroid."""

import math

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.pipelines.text.points import Points
from hushtune.privacy.rows import normalize_rows

DROPPED = -1
# Herding is quadratic, so it takes this many candidates at a time.
_CHUNK = 1000


def labels_by_centroid(points: Points, centroids: Floats) -> Integers:
    """A stray, which is nearest to another label's centroid, takes that label if it is nearer to it than most
    texts are to their own. If not, it is dropped. Each label keeps at least its least stray text."""
    likeness = points.embeddings @ normalize_rows(centroids).T
    own, best = likeness[np.arange(len(likeness)), points.labels], likeness.max(axis=1)
    labels = np.where((own == best) | (best > np.median(own)), likeness.argmax(axis=1), DROPPED)
    for label in np.unique(points.labels):
        rows = np.flatnonzero(points.labels == label)
        labels[rows[np.argmax((own - best)[rows])]] = label
    return labels


def selected(points: Points, labels: Integers, centroids: Floats, share: float) -> list[Integers]:
    """For each label, the rows that it keeps of those that `labels` gives it: at most `share` of as many as
    were written for it."""
    embeddings, written = points.embeddings, np.bincount(points.labels, minlength=len(centroids))
    candidates = (np.flatnonzero(labels == label) for label in range(len(centroids)))
    return [
        rows[herded(embeddings[rows], centroid, math.ceil(share * count))]
        for rows, centroid, count in zip(candidates, centroids, written, strict=True)
    ]


def herded(embeddings: Floats, centroid: Floats, count: int) -> Integers:
    """Each row in turn is the one that brings their mean nearest to the centroid (Welling, ICML 2009).

    The rows that are nearest to the centroid would all say the same thing.
    """
    count, chunks = min(count, len(embeddings)), math.ceil(len(embeddings) / _CHUNK)
    chosen, lacking, is_taken = [], np.zeros_like(centroid), np.zeros(len(embeddings), bool)
    for turn in range(count):
        some = slice(turn % chunks, None, chunks)
        lacking += centroid
        scores = np.where(is_taken[some], -np.inf, embeddings[some] @ lacking)
        chosen.append(row := some.start + chunks * int(scores.argmax()))
        is_taken[row] = True
        lacking -= embeddings[row]
    return np.array(chosen, np.int64)
