"""Using a site's model. It needs no workspace and no vault."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.files import read_document
from hushtune.pipelines.federate.recipes import find_model_recipe
from hushtune.pipelines.federate.saved_model import FACTS_FILE


@dataclass(frozen=True)
class Predictions:
    """What a site's model made of some texts."""

    outputs: list[str]
    """A label, an answer or a summary for each text."""
    notice: str
    """What privacy the model has."""


def predict(
    model: str | os.PathLike[str], texts: Sequence[str], *, question: str | None = None
) -> Predictions:
    """Run a site's model from the federate pipeline on some texts.

    Args:
        model: The model's folder, such as `out/report/models/SITE`.
        texts: The texts to classify, to answer from or to summarise.
        question: What to ask of each text. A model that answers needs it, and the others take none.

    Returns:
        An output for each text, and a notice of what privacy the model has.

    Raises:
        BadInput: If a text is empty, the folder holds no sound model, or `question` does not suit its task.
    """
    texts = [texts] if isinstance(texts, str) else list(texts)
    if not all(text.strip() for text in texts):
        raise BadInput("A text is empty.")
    folder = Path(model)
    if not (folder / FACTS_FILE).is_file():
        raise BadInput(f"{folder} is not a site's model: it has no {FACTS_FILE}.")
    facts = read_document(folder / FACTS_FILE)
    loaded = find_model_recipe(facts).load_model(folder, facts)
    if (loaded.task == "answer") != bool(question and question.strip()):
        needs = "needs a question" if loaded.task == "answer" else "takes no question"
        raise BadInput(f"This model's task is to {loaded.task}, so it {needs}.")
    outputs = loaded.predict([{"text": text, "question": question} for text in texts])
    return Predictions(outputs, loaded.notice)
