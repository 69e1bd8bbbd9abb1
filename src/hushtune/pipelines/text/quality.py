"""How well synthetic texts stand in for real, public ones."""

from collections.abc import Sequence

import numpy as np

from hushtune.base.files import Json
from hushtune.pipelines.text.points import Points
from hushtune.pipelines.text.records import joined


def measure_accuracy(train: Sequence[Json], test: Sequence[Json], fields: Sequence[str]) -> float:
    """Of logistic regression on the TF-IDF of pieces of words. It shares no model with the release."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    labels, truth = ([text["label"] for text in texts] for texts in (train, test))
    if len(set(labels)) < 2:
        return truth.count(labels[0]) / len(truth)
    pieces = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, max_features=50_000)
    model = make_pipeline(pieces, LogisticRegression(C=10, max_iter=1000))
    model.fit([joined(text, fields) for text in train], labels)
    return float(model.score([joined(text, fields) for text in test], truth))


def compute_frechet_distance(one: Points, other: Points) -> float:
    """Squared, between Gaussians fitted to the embeddings. Fewer texts give a larger one."""
    a, b = (points.embeddings for points in (one, other))
    shift = np.sum((a.mean(axis=0) - b.mean(axis=0)) ** 2)
    # The triangular factors have the covariances of the rows, in at most as many rows as there are columns.
    a, b = (np.asarray(np.linalg.qr((x - x.mean(axis=0)) / np.sqrt(len(x)), "r")) for x in (a, b))
    return max(0.0, float(shift + np.sum(a**2) + np.sum(b**2) - 2 * np.linalg.norm(a @ b.T, "nuc")))
