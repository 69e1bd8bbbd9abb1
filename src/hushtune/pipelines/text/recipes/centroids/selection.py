"""Which of the written texts stand for each label, given its centroid."""

import math

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.pipelines.text.points import Points
from hushtune.privacy.rows import normalize_rows

DROPPED = -1
# Herding is quadratic, so it takes this many candidates at a time.
_CHUNK_SIZE = 1000


def relabel_strays(points: Points, centroids: Floats) -> Integers:
    """Return each text's label, after moving or dropping those that are nearest to another label's centroid.

    Such a stray takes the other label if it is nearer to that centroid than most texts are to their own. If
    not, it gets `DROPPED`. Each label keeps at least its least stray text.
    """
    similarity = points.embeddings @ normalize_rows(centroids).T
    own = similarity[np.arange(len(similarity)), points.labels]
    best = similarity.max(axis=1)
    labels = np.where((own == best) | (best > np.median(own)), similarity.argmax(axis=1), DROPPED)
    for label in np.unique(points.labels):
        rows = np.flatnonzero(points.labels == label)
        labels[rows[np.argmax((own - best)[rows])]] = label
    return labels


def select_by_label(points: Points, labels: Integers, centroids: Floats, share: float) -> list[Integers]:
    """Return the rows that each label keeps, chosen by herding among those that `labels` gives it.

    A label keeps at most `share` of as many texts as were written for it.
    """
    embeddings = points.embeddings
    written = np.bincount(points.labels, minlength=len(centroids))
    selected = []
    for label, centroid in enumerate(centroids):
        rows = np.flatnonzero(labels == label)
        selected.append(
            rows[select_by_herding(embeddings[rows], centroid, math.ceil(share * written[label]))]
        )
    return selected


def select_by_herding(
    embeddings: Floats, centroid: Floats, count: int, chunk_size: int = _CHUNK_SIZE
) -> Integers:
    """Choose `count` rows one by one, each the one that brings their mean nearest to the centroid.

    This is herding (Welling, ICML 2009). The rows that are nearest to the centroid would all say the same
    thing. Each turn looks at up to `chunk_size` rows.
    """
    chunks = math.ceil(len(embeddings) / chunk_size)
    chosen = []
    is_taken = np.zeros(len(embeddings), bool)
    lacking = np.zeros_like(centroid)
    for turn in range(min(count, len(embeddings))):
        chunk = slice(turn % chunks, None, chunks)
        lacking += centroid
        scores = np.where(is_taken[chunk], -np.inf, embeddings[chunk] @ lacking)
        row = chunk.start + chunks * int(scores.argmax())
        chosen.append(row)
        is_taken[row] = True
        lacking -= embeddings[row]
    return np.array(chosen, np.int64)
