"""How well synthetic texts stand in for real, public ones."""

from collections.abc import Sequence

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json
from hushtune.pipelines.text.points import Points
from hushtune.pipelines.text.records import join_fields


def measure_accuracy(train: Sequence[Json], test: Sequence[Json], fields: Sequence[str]) -> float:
    """Train a classifier of labels on `train`, and return its accuracy on `test`.

    It is logistic regression on the TF-IDF of character n-grams, so it shares no model with the release.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    labels = [text["label"] for text in train]
    truth = [text["label"] for text in test]
    if len(set(labels)) < 2:
        return truth.count(labels[0]) / len(truth)
    ngrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, max_features=50_000)
    model = make_pipeline(ngrams, LogisticRegression(C=10, max_iter=1000))
    model.fit([join_fields(text, fields) for text in train], labels)
    return float(model.score([join_fields(text, fields) for text in test], truth))


def compute_frechet_distance(one: Points, other: Points) -> float:
    """Return the squared Fréchet distance between Gaussians fitted to two sets of embeddings.

    Fewer texts give a larger distance.
    """
    shift = np.sum((one.embeddings.mean(axis=0) - other.embeddings.mean(axis=0)) ** 2)
    a, b = _factor_covariance(one.embeddings), _factor_covariance(other.embeddings)
    return max(0.0, float(shift + np.sum(a**2) + np.sum(b**2) - 2 * np.linalg.norm(a @ b.T, "nuc")))


def _factor_covariance(rows: Floats) -> Floats:
    """Return a triangular R for which R'R is the rows' covariance. It has no more rows than columns."""
    return np.asarray(np.linalg.qr((rows - rows.mean(axis=0)) / np.sqrt(len(rows)), "r"))
