"""What the stages read besides each other: the probes and the public tests."""

from pathlib import Path

from hushtune.base import extras, libraries
from hushtune.base.errors import BadInput
from hushtune.base.files import Json, hash_json
from hushtune.engine.preflight.similarity import PROBE_LENGTH
from hushtune.pipelines.federate.records import read_records
from hushtune.pipelines.federate.settings import Settings
from hushtune.readers import sources
from hushtune.readers.layouts.prompts import iter_prompts


def read_probes(settings: Settings, root: Path) -> list[str]:
    """Return up to `contrast.probes` distinct texts of `data.probes`, in an order that ignores the file's.

    Raises:
        BadInput: If there are no probes, or they are a site's private file.
    """
    given = settings.data.probes
    if given is None:
        raise BadInput("The contrastive loss needs data.probes: a file of public or generated texts.")
    if isinstance(given, str):
        source = sources.resolve_source(given, root)
        if any(sources.sources_overlap(source, private) for private in settings.private_sources(root)):
            raise BadInput("data.probes is a site's private file, and every site would be sent its texts.")
        given = list(iter_prompts(source, None))
    texts = sorted({text[:PROBE_LENGTH] for text in given if text.strip()}, key=hash_json)
    if not texts:
        raise BadInput("data.probes holds no text.")
    return texts[: settings.contrast.probes]


def read_public_tests(settings: Settings, root: Path) -> dict[str, list[Json]]:
    """Read the `public_test` file of each site that has one, and return the records by site."""
    tests = {}
    for name, site in settings.sites.items():
        if file := site.get("public_test"):
            tests[name] = read_records(sources.resolve_source(file, root), site)
    return tests


def check_libraries_and_tests(settings: Settings, root: Path) -> None:
    """Raise an error unless the pipeline's libraries are installed, and every public test can be read."""
    extras.require("federate", "The federate pipeline")
    libraries.check_versions([*libraries.NUMERICS, *libraries.LANGUAGE_MODELS, "opacus"])
    read_public_tests(settings, root)
