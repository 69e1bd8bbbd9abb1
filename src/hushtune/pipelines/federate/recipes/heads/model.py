"""A site's finished model under the `heads` recipe: a copy of the encoder, and the head."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.base.formats import encode_arrays, read_arrays
from hushtune.pipelines.federate.recipes.heads.tasks import TASKS, Task
from hushtune.pipelines.federate.saved_model import report_damage, write_model_description

_HEAD_FILE = "head.safetensors"
_ENCODER_FOLDER = "encoder"
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class HeadModel:
    """A linear head with the frozen encoder whose features it scores."""

    task: str
    chooser: Task
    """Lists a record's options, and turns their scores into an output."""
    arrays: Arrays
    """The `head`, and the `centre` of its domain's embeddings."""
    notice: str

    @classmethod
    def load(cls, folder: Path, facts: Json) -> Self:
        """Load the model that `save` wrote, given its `hushtune.json`. Raise `BadInput` if it is damaged."""
        with report_damage(folder):
            chooser = TASKS[facts["task"]](folder / _ENCODER_FOLDER, facts["max_tokens"], facts["labels"])
            chooser.check_encoder()
            return cls(facts["task"], chooser, read_arrays(folder / _HEAD_FILE), facts["notice"])

    def save(self, folder: Path) -> None:
        """Write the head, a copy of the encoder and a description to a folder."""
        from sentence_transformers import SentenceTransformer

        chooser = self.chooser
        encoder = SentenceTransformer(
            str(chooser.folder), device="cpu", model_kwargs={"use_safetensors": True}
        )
        encoder.save(str(folder / _ENCODER_FOLDER), create_model_card=False)
        (folder / _HEAD_FILE).write_bytes(encode_arrays(self.arrays))
        facts = {
            "recipe": "heads",
            "task": self.task,
            "labels": chooser.labels,
            "notice": self.notice,
            "max_tokens": chooser.max_tokens,
        }
        usage = (
            f"Its task is to {self.task}, with a linear head on a frozen encoder. Run it with "
            "`hushtune predict` or `hushtune.predict`."
        )
        write_model_description(folder, facts, usage)

    def predict(self, records: Sequence[Json]) -> list[str]:
        """Return a label, an answer or a summary for each record."""
        chooser = self.chooser
        outputs = []
        for start in range(0, len(records), _ROWS_AT_ONCE):
            batch = records[start : start + _ROWS_AT_ONCE]
            for record, options in zip(batch, chooser.list_options(batch), strict=True):
                features = chooser.centre_features(options.features, self.arrays["centre"])
                outputs.append(chooser.choose_output(record, options, features @ self.arrays["head"].T))
        return outputs
