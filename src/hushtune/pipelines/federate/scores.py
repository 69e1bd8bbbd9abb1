"""How good a site's model is on test rows, by the usual measure of its task."""

from collections.abc import Callable, Sequence

import numpy as np
from rouge_score.rouge_scorer import RougeScorer
from sklearn.metrics import accuracy_score
from torchmetrics.functional.text import squad

from hushtune.base.files import Json
from hushtune.pipelines.federate.records import parse_targets
from hushtune.pipelines.federate.saved_model import SiteModel

_ROUGE = RougeScorer(["rougeL"], use_stemmer=True)
_RESAMPLES = 1000


def _score_label(target: str, output: str) -> float:
    """Return 1 if the predicted label is the true one, and else 0."""
    return float(accuracy_score([target], [output]))


def _score_answer(target: str, output: str) -> float:
    """Return SQuAD's F1 between an answer and the true one, from 0 to 1."""
    wanted: Json = {"id": "", "answers": {"text": [target]}}
    return float(squad({"id": "", "prediction_text": output}, wanted)["f1"]) / 100


def _score_summary(target: str, output: str) -> float:
    """Return the ROUGE-L F-measure between a summary and the true one."""
    return float(_ROUGE.score(target, output)["rougeL"].fmeasure)


_MEASURES: dict[str, tuple[str, Callable[[str, str], float]]] = {
    "classify": ("accuracy", _score_label),
    "answer": ("f1", _score_answer),
    "summarise": ("rouge_l", _score_summary),
}


def score_model(model: SiteModel, records: Sequence[Json]) -> Json:
    """Return a model's mean score on test records, with a 95% bootstrap interval. Both are None without any.

    A row scores by its best target. Questions without an answer are left out.
    """
    metric, measure = _MEASURES[model.task]
    tested = [record for record in records if parse_targets(record)]
    scores = [
        max(measure(target, output) for target in parse_targets(record))
        for record, output in zip(tested, model.predict(tested), strict=True)
    ]
    facts = {"task": model.task, "metric": metric, "test_rows": len(scores)}
    if not scores:
        return facts | {"value": None, "interval": None}
    values = np.array(scores)
    rng = np.random.default_rng(0)
    resampled = [rng.choice(values, len(values)).mean() for _ in range(_RESAMPLES)]
    return facts | {
        "value": float(values.mean()),
        "interval": np.quantile(resampled, [0.025, 0.975]).tolist(),
    }
