"""A site's finished model under the `heads` recipe: a copy of the encoder, and the head."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sentence_transformers import SentenceTransformer

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput
from hushtune.base.files import Json, write_document
from hushtune.base.formats import encode_arrays, read_arrays
from hushtune.pipelines.federate.recipes.full.models import FACTS
from hushtune.pipelines.federate.recipes.heads.tasks import TASKS, Task

_HEAD, _ENCODER = "head.safetensors", "encoder"
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class HeadModel:
    task: str
    chooser: Task
    arrays: Arrays
    notice: str

    @classmethod
    def load(cls, folder: Path, facts: Json) -> Self:
        try:
            chooser = TASKS[facts["task"]](folder / _ENCODER, facts["max_tokens"], facts["labels"])
            chooser.try_out()
            return cls(facts["task"], chooser, read_arrays(folder / _HEAD), facts["notice"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BadInput(f"The model in {folder} is damaged: {str(error).splitlines()[0]}") from None

    def save(self, folder: Path) -> None:
        chooser = self.chooser
        encoder = SentenceTransformer(
            str(chooser.folder), device="cpu", model_kwargs={"use_safetensors": True}
        )
        encoder.save(str(folder / _ENCODER), create_model_card=False)
        (folder / _HEAD).write_bytes(encode_arrays(self.arrays))
        about = {"recipe": "heads", "task": self.task, "labels": chooser.labels, "notice": self.notice}
        write_document(folder / FACTS, about | {"max_tokens": chooser.max_tokens})
        (folder / "README.md").write_text(
            f"# A site's model from hushtune\n\n**{self.notice}**\n\nIts task is to {self.task}, with a "
            "linear head on a frozen encoder. Run it with `hushtune predict` or `hushtune.predict`.\n"
        )

    def predict(self, records: Sequence[Json]) -> list[str]:
        chooser, head, centre = self.chooser, self.arrays["head"], self.arrays["centre"]
        parts = (records[start : start + _ROWS_AT_ONCE] for start in range(0, len(records), _ROWS_AT_ONCE))
        return [
            chooser.output(record, options, chooser.centred(options.features, centre) @ head.T)
            for some in parts
            for record, options in zip(some, chooser.options(some), strict=True)
        ]
