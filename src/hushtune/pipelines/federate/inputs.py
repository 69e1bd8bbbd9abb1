"""What the stages read besides each other: the sites' files, the probes, public tests and the model."""

from pathlib import Path

from hushtune.base import extras, libraries
from hushtune.base.errors import BadInput
from hushtune.base.files import Json, hash_json
from hushtune.engine import budgeted_data
from hushtune.engine.pipeline import PrivateFile
from hushtune.engine.preflight.similarity import PROBE_LENGTH
from hushtune.models import hub
from hushtune.pipelines.federate.records import read_records
from hushtune.pipelines.federate.settings import Member, Settings
from hushtune.readers import sources
from hushtune.readers.layouts.prompts import iter_prompts
from hushtune.readers.sources import Source, resolve_source

_HELD_OUT = 10


def at_site(settings: Settings, given: PrivateFile) -> list[Json]:
    """Runs on the site's machine. Without a budget, test rows come too, and are marked."""
    source, root, member = given.source, given.root, settings.sites[given.site]
    if settings.is_private:
        return read_records(source, member, settings.protected_column())
    records = _unbudgeted(source, member)
    if name := member.get("test"):
        file = resolve_source(
            settings.join_to_private(name), root, private=True, encoding=sources.get_encoding(source)
        )
        return records + [row | {"is_test": True} for row in _unbudgeted(file, member)]
    if member.get("public_test"):
        return records
    # By text, so that two questions on one passage stay together.
    return [row | {"is_test": int(hash_json(row["text"]), 16) % _HELD_OUT == 0} for row in records]


def _unbudgeted(source: Source, member: Member) -> list[Json]:
    # First, since a fault in reading would be a fact about a file that may have a budget.
    budgeted_data.require_cleared(source)
    return read_records(source, member)


def completed(settings: Settings, root: Path) -> Settings:
    """With the method's values, and the probes in place of their file, so that keys follow the content."""
    settings = settings.with_method()
    probes = _probes(settings, root) if settings.contrast.weight and not settings.trains_heads else None
    data = settings.data.model_copy(update={"probes": probes})
    is_by_passage = settings.has_passages and settings.privacy.by_passage is not False
    # The default stands for "by row" from here on, and so stays out of the keys of such releases.
    privacy = settings.privacy.model_copy(update={"by_passage": is_by_passage or None})
    return settings.model_copy(update={"data": data, "privacy": privacy})


def _probes(settings: Settings, root: Path) -> list[str]:
    if (given := settings.data.probes) is None:
        raise BadInput("The contrastive loss needs data.probes: a file of public or generated texts.")
    if isinstance(given, str):
        source = resolve_source(given, root)
        if any(sources.sources_overlap(source, private) for private in settings.private_sources(root)):
            raise BadInput("data.probes is a site's private file, and every site would be sent its texts.")
        given = list(iter_prompts(source, None))
    if not (texts := sorted({text[:PROBE_LENGTH] for text in given if text.strip()}, key=hash_json)):
        raise BadInput("data.probes holds no text.")
    return texts[: settings.contrast.probes]


def public_tests(settings: Settings, root: Path) -> dict[str, list[Json]]:
    files = {name: site.get("public_test") for name, site in settings.sites.items()}
    return {
        name: read_records(resolve_source(f, root), settings.sites[name]) for name, f in files.items() if f
    }


def check(settings: Settings, root: Path) -> None:
    extras.require("federate", "The federate pipeline")
    libraries.check_versions([*libraries.NUMERICS, *libraries.LANGUAGE_MODELS, "opacus"])
    public_tests(settings, root)
    if settings.trains_heads:
        heads = settings.heads
        hub.check_model_limit(
            heads.encoder, root, "max_position_embeddings", "heads.max_tokens", heads.max_tokens
        )
        return
    name = settings.model.name
    if hub.read_config(name, root).get("model_type", "bert") != "bert":
        raise BadInput(f"model.name must be a BERT, which can be both encoder and decoder. {name} is none.")
    for key in ("max_tokens", "max_output"):
        hub.check_model_limit(
            name, root, "max_position_embeddings", f"model.{key}", getattr(settings.model, key)
        )
