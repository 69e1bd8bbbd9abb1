"""What is checked and read before anything is spent."""

from pathlib import Path

from hushtune.base import libraries
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.models import hub
from hushtune.models.endpoints import read_api_key
from hushtune.pipelines.text.generators import generators_of
from hushtune.pipelines.text.points import QuantizedEmbedder
from hushtune.pipelines.text.records import read_texts
from hushtune.pipelines.text.settings import Settings
from hushtune.pipelines.text.steering import unguided
from hushtune.pipelines.text.writing import written_batch
from hushtune.readers import sources


def completed(settings: Settings, root: Path) -> Settings:
    """Return the settings with the recipe that `auto` stands for."""
    return settings.model_copy(update={"recipe": "wasp" if settings.is_wasp else "centroids"})


def check_embedder(settings: Settings, root: Path) -> None:
    libraries.check_versions(libraries.EMBEDDING)
    model, tokens = settings.embed.model, settings.embed.max_tokens
    hub.check_model_limit(model, root, "max_position_embeddings", "embed.max_tokens", tokens)


def check_generators(settings: Settings, root: Path) -> None:
    for generator in settings.generators:
        if generator.backend == "local":
            hub.check_room_for_reply(
                generator.model, root, "generate.max_tokens", settings.generate.max_tokens
            )
        else:
            read_api_key(generator.role, generator.url)


def check_models(settings: Settings, root: Path) -> None:
    check_embedder(settings, root)
    check_generators(settings, root)


def test_texts(settings: Settings, root: Path) -> list[Json]:
    """Those of the listed labels. Empty without `data.public_test`."""
    if (name := settings.data.public_test) is None:
        return []
    texts = read_texts(sources.resolve_source(name, root), settings.data)
    if not (listed := [text for text in texts if text["label"] in settings.labels]):
        raise BadInput(f"No text of {name} (data.public_test) has a label of data.labels.")
    return listed


def dry_run(settings: Settings, models: dict[str, Path]) -> None:
    """Has each generator write a line, so that a broken one is found before the charge."""
    _try_generators(settings, models)
    QuantizedEmbedder(settings, models["embed.model"])


def try_servers(settings: Settings) -> None:
    """Under `centroids` another generator is free, so a local one is not loaded just to try it."""
    if served := [generator for generator in settings.generators if generator.backend != "local"]:
        _try_generators(settings.model_copy(update={"generators": served}), {})


def _try_generators(settings: Settings, models: dict[str, Path]) -> None:
    generators = generators_of(settings, models, None)
    written_batch(settings, generators, [], unguided(settings), 0, len(generators), seed=0)
