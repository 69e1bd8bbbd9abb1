"""How good a site's model is on test rows, by the usual measure of its task."""

from collections.abc import Callable, Sequence

import numpy as np
from rouge_score.rouge_scorer import RougeScorer
from sklearn.metrics import accuracy_score
from torchmetrics.functional.text import squad

from hushtune.base.files import Json
from hushtune.pipelines.federate.recipes.full.models import SiteModel
from hushtune.pipelines.federate.recipes.heads.model import HeadModel
from hushtune.pipelines.federate.records import parse_targets

_ROUGE = RougeScorer(["rougeL"], use_stemmer=True)


def _f1(target: str, output: str) -> float:
    wanted: Json = {"id": "", "answers": {"text": [target]}}
    return float(squad({"id": "", "prediction_text": output}, wanted)["f1"]) / 100


_MEASURES: dict[str, tuple[str, Callable[[str, str], float]]] = {
    "classify": ("accuracy", lambda target, output: accuracy_score([target], [output])),
    "answer": ("f1", _f1),
    "summarise": ("rouge_l", lambda target, output: _ROUGE.score(target, output)["rougeL"].fmeasure),
}
_RESAMPLES = 1000


def scored(model: SiteModel | HeadModel, records: Sequence[Json]) -> Json:
    """A row scores by its best target. Questions without an answer are left out."""
    name, measure = _MEASURES[model.task]
    tested = [record for record in records if parse_targets(record)]
    outputs = zip(tested, model.predict(tested), strict=True)
    each = np.array(
        [max(measure(t, output) for t in parse_targets(record)) for record, output in outputs], float
    )
    facts = {"task": model.task, "metric": name, "test_rows": len(each)}
    if not len(each):
        return facts | {"value": None, "interval": None}
    rng = np.random.default_rng(0)
    resampled = [rng.choice(each, len(each)).mean() for _ in range(_RESAMPLES)]
    return facts | {"value": float(each.mean()), "interval": np.quantile(resampled, [0.025, 0.975]).tolist()}
