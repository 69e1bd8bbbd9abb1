"""Using a site's model. It needs no workspace and no vault."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.files import read_document


@dataclass(frozen=True)
class Predictions:
    outputs: list[str]
    """A label, an answer or a summary for each text."""
    notice: str
    """What privacy the model has."""


def predict(
    model: str | os.PathLike[str], texts: Sequence[str], *, question: str | None = None
) -> Predictions:
    """`model` is a site's folder. One that answers needs `question`, which is asked of each text."""
    texts = [texts] if isinstance(texts, str) else list(texts)
    if not all(text.strip() for text in texts):
        raise BadInput("A text is empty.")
    from hushtune.pipelines.federate.recipes.full.models import FACTS, SiteModel
    from hushtune.pipelines.federate.recipes.heads.model import HeadModel

    if not ((folder := Path(model)) / FACTS).is_file():
        raise BadInput(f"{folder} is not a site's model: it has no {FACTS}.")
    facts = read_document(folder / FACTS)
    loaded = (HeadModel if facts.get("recipe") == "heads" else SiteModel).load(folder, facts)
    if (loaded.task == "answer") != bool(question and question.strip()):
        needs = "needs a question" if loaded.task == "answer" else "takes no question"
        raise BadInput(f"This model's task is to {loaded.task}, so it {needs}.")
    return Predictions(
        loaded.predict([{"text": text, "question": question} for text in texts]), loaded.notice
    )
