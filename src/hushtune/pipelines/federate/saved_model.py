"""What every site's finished model can do, whichever recipe trained it, and the files that describe it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from hushtune.base.errors import BadInput
from hushtune.base.files import Json, write_document

FACTS_FILE = "hushtune.json"


class SiteModel(Protocol):
    """A site's model, which predicts without a workspace or a vault."""

    @property
    def task(self) -> str:
        """`classify`, `answer` or `summarise`."""

    @property
    def notice(self) -> str:
        """A sentence on what privacy the model has."""

    def predict(self, records: Sequence[Json]) -> list[str]:
        """Return a label, an answer or a summary for each record."""

    def save(self, folder: Path) -> None:
        """Write the model to a folder that `hushtune predict` can load."""


def write_model_description(folder: Path, facts: Json, usage: str) -> None:
    """Write a model folder's `hushtune.json`, and a README with its privacy notice and then `usage`."""
    write_document(folder / FACTS_FILE, facts)
    (folder / "README.md").write_text(f"# A site's model from hushtune\n\n**{facts['notice']}**\n\n{usage}\n")


@contextmanager
def report_damage(folder: Path) -> Iterator[None]:
    """Turn an error in loading a model's files into a `BadInput` that names its folder."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise BadInput(f"The model in {folder} is damaged: {reason}") from None
