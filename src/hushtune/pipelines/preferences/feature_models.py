"""Which models a reward's features come from: a sentence encoder, and perhaps a reader beside it."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import dump_settings
from hushtune.models import hub
from hushtune.pipelines.preferences.settings import READER_TOKENS, Embed, Settings

MODEL_KEYS = ("embed.model", "embed.encoder")
READER_KEYS = ("embed.encoder", "embed.reader_tokens")
EMBED_KEYS = ("embed.model", "embed.max_tokens", "embed.prompt", *READER_KEYS)


class FeatureModels(NamedTuple):
    """The models' folders, and how each is given its text."""

    encoder: Path
    max_tokens: int
    prompt: str | None = None
    reader: Path | None = None
    reader_tokens: int = READER_TOKENS

    @classmethod
    def from_job(cls, settings: Settings, folders: Mapping[str, Path]) -> "FeatureModels":
        """Return the models of a private stage, from its settings and the folders that it was handed."""
        return cls._assemble(folders, dump_settings(settings, EMBED_KEYS))

    @classmethod
    def from_release(cls, recorded: Json, names: Mapping[str, str | None], root: Path) -> "FeatureModels":
        """Fetch the models that a release was made with.

        Args:
            recorded: Its private stage's settings in the ledger, where a model stands as its revision.
            names: Where to find each model, by setting.
            root: Where a relative folder starts.

        Raises:
            BadInput: A model is not named, or cannot be had at its revision.
        """
        folders = {}
        for key in (key for key in MODEL_KEYS if key in recorded):
            if not (name := names.get(key)):
                raise BadInput(f"The releases were made with an {key}, and none is named now.")
            folders[key] = hub.fetch(name, root, recorded[key])
        return cls._assemble(folders, recorded)

    @classmethod
    def from_settings(cls, embed: Embed, root: Path) -> "FeatureModels":
        """Fetch the models that the `embed` section names, at their present revisions."""
        values = {f"embed.{name}": value for name, value in embed}
        keys = MODEL_KEYS if has_reader(embed, root) else ("embed.model",)
        return cls._assemble({key: hub.fetch(values[key], root) for key in keys}, values)

    @classmethod
    def _assemble(cls, folders: Mapping[str, Path], values: Json) -> "FeatureModels":
        """Return the models in these folders. `embed.model` is the reader if an encoder stands beside it."""
        text = values["embed.max_tokens"], values.get("embed.prompt")
        if "embed.encoder" not in folders:
            return cls(folders["embed.model"], *text)
        reader_tokens = values.get("embed.reader_tokens", READER_TOKENS)
        return cls(folders["embed.encoder"], *text, folders["embed.model"], reader_tokens)


def has_reader(embed: Embed, root: Path) -> bool:
    """Return whether `embed.model` serves as a reader, with `embed.encoder` beside it."""
    return embed.encoder not in (None, embed.model) and hub.is_reader(embed.model, root)


def name_encoder(embed: Embed, root: Path) -> str:
    """Return the name of the model that serves as the sentence encoder."""
    return embed.encoder if embed.encoder and has_reader(embed, root) else embed.model


def list_unused_keys(settings: Settings, root: Path) -> tuple[str, ...]:
    """Return the reader's settings if there is no reader, since they then have no effect."""
    return () if has_reader(settings.embed, root) else READER_KEYS


def get_model_names(settings: Settings) -> Json:
    """Return the settings that say where the features' models are."""
    return dump_settings(settings, MODEL_KEYS)
