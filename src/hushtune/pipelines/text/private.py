"""How private texts become points, for either recipe. Each recipe's own `private.py` takes them from there.

A text's point depends on that text alone, which is up to `models.embedding`. Every claim assumes it.
"""

from collections.abc import Sequence
from pathlib import Path

from hushtune.base.arrays import Arrays
from hushtune.base.errors import Refused
from hushtune.base.files import Json
from hushtune.engine.jobs import SiteJob
from hushtune.engine.pipeline import PrivateFile
from hushtune.pipelines.text.points import QuantizedEmbedder
from hushtune.pipelines.text.records import read_texts
from hushtune.pipelines.text.settings import Settings
from hushtune.privacy.mechanisms.allowance import Allowance


def read_private_texts(settings: Settings, file: PrivateFile) -> list[Json]:
    """Read a private file into the records of a snapshot, each with its user if the unit is the user."""
    return read_texts(file.source, settings.data, settings.protected_column())


def embed_private_texts(settings: Settings, records: Sequence[Json], models: dict[str, Path]) -> list[Arrays]:
    """Embed the snapshot's records, and return the arrays of their `Points` as one block.

    The release gets these numbers, and never the texts.
    """
    points = QuantizedEmbedder(settings, models["embed.model"]).embed_records(list(records))
    return [points._asdict()]


class SiteWorker:
    """A site's embedded texts. Each recipe's subclass adds `total`, the site's term of a secure sum.

    It is first made before the charge, so that later its embeddings are in the site's cache.
    """

    def __init__(self, job: SiteJob[Settings]) -> None:
        self.settings = job.settings
        self.points = QuantizedEmbedder(job.settings, job.models["embed.model"]).embed_records(job.records)

    def answer(self, query: Arrays, allowance: Allowance, share: float) -> Arrays:
        """Refuse a request for a reply outside a secure sum, which no text recipe makes."""
        raise Refused("A site of the text pipeline sends nothing but its part of a sum.")
