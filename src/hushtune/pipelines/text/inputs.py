"""What is checked and read before anything is spent."""

from pathlib import Path

from hushtune.base import libraries
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.models import hub
from hushtune.models.endpoints import read_api_key
from hushtune.pipelines.text.generators import build_generators
from hushtune.pipelines.text.records import read_texts
from hushtune.pipelines.text.settings import Settings
from hushtune.pipelines.text.steering import build_initial_guidance
from hushtune.pipelines.text.writing import write_batch
from hushtune.readers import sources


def check_embedder(settings: Settings, root: Path) -> None:
    """Raise an error unless the embedding libraries fit, and the embedder can read `embed.max_tokens`."""
    libraries.check_versions(libraries.EMBEDDING)
    model, tokens = settings.embed.model, settings.embed.max_tokens
    hub.check_model_limit(model, root, "max_position_embeddings", "embed.max_tokens", tokens)


def check_generators(settings: Settings, root: Path) -> None:
    """Raise `BadInput` if a local generator has no room for its reply, or a served one lacks its API key."""
    for generator in settings.generators:
        if generator.backend == "local":
            hub.check_room_for_reply(
                generator.model, root, "generate.max_tokens", settings.generate.max_tokens
            )
        else:
            read_api_key(generator.role, generator.url)


def dry_run_generators(settings: Settings, folders: dict[str, Path]) -> None:
    """Have each generator write one line, so that a broken one raises its error before the charge."""
    generators = build_generators(settings, folders, None)
    write_batch(settings, generators, [], build_initial_guidance(settings), 0, len(generators), seed=0)


def read_test_texts(settings: Settings, root: Path) -> list[Json]:
    """Read the texts of `data.public_test` that have a listed label. Without that file there are none.

    Raises:
        BadInput: If the file cannot be read, or none of its texts has a listed label.
    """
    name = settings.data.public_test
    if name is None:
        return []
    texts = read_texts(sources.resolve_source(name, root), settings.data)
    listed = [text for text in texts if text["label"] in settings.labels]
    if not listed:
        raise BadInput(f"No text of {name} (data.public_test) has a label of data.labels.")
    return listed
