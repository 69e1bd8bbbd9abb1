"""Reading the public files that the settings name, and checking for what would stop a stage.

The checks run before anything is spent, and download no weights.
"""

from pathlib import Path

from hushtune.base import extras, libraries
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.models import endpoints, gpus, hub
from hushtune.models.judges import DEFAULT_API_MODEL
from hushtune.pipelines.preferences.conduct.must_hold import read_must_hold
from hushtune.pipelines.preferences.conduct.probes import Probe
from hushtune.pipelines.preferences.feature_models import name_encoder
from hushtune.pipelines.preferences.review_sheet import read_reviews
from hushtune.pipelines.preferences.settings import Settings
from hushtune.readers.layouts.pairs import read_pairs
from hushtune.readers.layouts.prompts import Prompts, read_prompts
from hushtune.readers.sources import resolve_source


def read_public_prompts(settings: Settings, root: Path) -> Prompts:
    """Read `data.prompts`, split into the prompts for tuning and those for judging."""
    return read_prompts(resolve_source(settings.data.prompts, root), settings.data.prompt_column)


def read_public_test_pairs(settings: Settings, root: Path) -> list[Json]:
    """Read the labelled pairs of `data.public_test`."""
    return read_pairs(resolve_source(settings.data.public_test, root), columns=settings.data.columns)


def read_people_reviews(settings: Settings, root: Path) -> list[Json]:
    """Read the verdicts in `data.review`, or return none if it is not set."""
    return read_reviews(resolve_source(settings.data.review, root)) if settings.data.review else []


def read_own_probes(settings: Settings, root: Path) -> list[Probe]:
    """Read the prompts in `data.must_hold`, or return none if it is not set."""
    name = settings.data.must_hold
    return read_must_hold(resolve_source(name, root)) if name else []


def check_embedder(settings: Settings, root: Path) -> None:
    """Raise `BadInput` if the encoder cannot take `embed.max_tokens` or give `pca.dimensions`."""
    libraries.check_versions(libraries.EMBEDDING)
    model = name_encoder(settings.embed, root)
    hub.check_model_limit(
        model, root, "max_position_embeddings", "embed.max_tokens", settings.embed.max_tokens
    )
    hub.check_model_limit(model, root, "hidden_size", "pca.dimensions", settings.pca.dimensions)


def check_candidates(settings: Settings, root: Path) -> None:
    """Raise `BadInput` if the prompts are unreadable, or the generator lacks room, an API key or Ray."""
    read_public_prompts(settings, root)
    options = settings.candidates
    if options.backend == "local":
        hub.check_room_for_reply(options.model, root, "candidates.max_tokens", options.max_tokens)
    else:
        endpoints.read_api_key(endpoints.GENERATOR, options.url)
    if settings.compute.ray:
        extras.require("ray", "compute.ray")


def check_align(settings: Settings, root: Path) -> None:
    """Raise `BadInput` if `data.must_hold` cannot be read, or `align.model` has no room for a candidate."""
    read_own_probes(settings, root)
    hub.check_room_for_reply(
        settings.align.model, root, "candidates.max_tokens", settings.candidates.max_tokens
    )


def check_finetune(settings: Settings, root: Path) -> None:
    """Raise `BadInput` if DP fine-tuning lacks its libraries, or `align.model` is no causal model."""
    extras.require("finetune", "finetune.epsilon")
    libraries.check_versions([*libraries.TUNING, "opacus"])
    architectures = hub.read_config(settings.align.model, root).get("architectures") or []
    if not any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in architectures):
        raise BadInput(f"align.model is {settings.align.model}, which is not a causal language model.")


def check_judge(settings: Settings, root: Path) -> None:
    """Raise `BadInput` if the replies to judge would not fit, or the judge lacks its model or API key."""
    hub.check_room_for_reply(settings.align.model, root, "judge.max_tokens", settings.judge.max_tokens)
    if settings.judge.backend != "local":
        endpoints.read_api_key(endpoints.JUDGE, settings.judge.url)
    elif settings.judge.model:
        hub.read_config(settings.judge.model, root)


def try_generator(settings: Settings) -> None:
    """Send a served generator one trial request, so that a failure shows before the charge."""
    options = settings.candidates
    if options.backend != "local":
        endpoint = endpoints.Endpoint(endpoints.GENERATOR, options.model, options.url)
        endpoint.try_out(temperature=options.temperature, seed=0)


def try_tuning(settings: Settings) -> None:
    """Tune a tiny made-up model, so that a broken library or compiler shows before the charge."""
    gpus.check_compiler()
    libraries.check_versions(libraries.TUNING)
    with libraries.reporting_library_failure("Tuning"):
        from hushtune.models import dry_run

        dry_run.dry_run_tuning()


def try_judge(settings: Settings) -> None:
    """Send a served judge one trial request, so that a failure shows before the charge."""
    options = settings.judge
    if options.backend != "local":
        endpoint = endpoints.Endpoint(endpoints.JUDGE, options.model or DEFAULT_API_MODEL, options.url)
        endpoint.try_out(temperature=0)


def check_report(settings: Settings, root: Path) -> None:
    """Raise `BadInput` if `data.public_test`, `data.review` or `data.must_hold` cannot be read."""
    read_own_probes(settings, root)
    read_people_reviews(settings, root)
    if settings.data.public_test is not None:
        read_public_test_pairs(settings, root)
