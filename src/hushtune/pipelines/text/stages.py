"""The parts of the stage definitions that both recipes share.

A stage's `reads` are part of its key. A change to any list of keys here makes users pay for a release again.
"""

from collections.abc import Callable

from hushtune.engine.checks import (
    InputCheck,
)
from hushtune.engine.jobs import PublicJob
from hushtune.engine.reports.html import REPORT_FILES
from hushtune.engine.settings import SOURCE_KEYS
from hushtune.engine.stage import PrivateStage, PublicStage, Stage, Switch
from hushtune.pipelines.text import inputs, preflight, private
from hushtune.pipelines.text.settings import Settings

RECORD_KEYS = ("data.fields", "data.labels")
EMBEDDER_KEYS = ("embed.model", "embed.max_tokens", "embed.prompt")
WRITING_KEYS = (
    "data.about",
    "generate.batch",
    "generate.max_tokens",
    "generate.temperature",
    "prompts.shown",
    "prompts.per_label",
)
SELECTION_KEYS = ("seed", "votes.rounds", "texts.last_batch", "texts.keep", "texts.drop_strays")
TEXT_FILES = ("texts.jsonl", "texts.parquet")


def list_model_keys(settings: Settings) -> tuple[str, ...]:
    """Return the keys of the settings that define a record, the embedder, and the generators with shares.

    A server's address and API key are left out, so that it can move without a new charge.
    """
    parts = ("model", "cost") if settings.weights.thrift else ("model",)
    generator_keys = [
        f"generators.{number}.{part}" for number in range(len(settings.generators)) for part in parts
    ]
    return (*RECORD_KEYS, *EMBEDDER_KEYS, "weights.temperature", "weights.thrift", *generator_keys)


def build_private_stages(
    settings: Settings, forecast: preflight.Forecaster, names_only: tuple[str, ...] = ()
) -> list[Stage[Settings]]:
    """Return the `ingest` and `embed` stages, whose results stay in the vault.

    Args:
        settings: The workspace's settings.
        forecast: The recipe's forecast, by which the preflight refuses too few units.
        names_only: The mappings among the settings of which only the keys count toward a stage's key.
    """
    has_sites = settings.federation.sites is not None
    site_keys = ("federation.sites",) if has_sites else ()
    ingest = PrivateStage[Settings](
        "ingest",
        "snapshot the texts into the vault, or each site's at that site",
        reads=(*SOURCE_KEYS, *RECORD_KEYS, "data.label_column", *site_keys),
        names_only=names_only,
        variant="sites" if has_sites else "",
        checks=preflight.build_checks(forecast),
    )
    embed = PrivateStage(
        "embed",
        "embed the texts, unless each site does that itself",
        private.embed_private_texts,
        after=("ingest",),
        reads=(*RECORD_KEYS, *EMBEDDER_KEYS),
        optional=("embed.prompt",),
        names_only=names_only,
        models=("embed.model",),
        checks=(InputCheck(inputs.check_embedder),),
        switch=Switch(("federation.sites",), on_when_null=True),
    )
    return [ingest, embed]


def build_report_stage(
    settings: Settings, write_report: Callable[[PublicJob[Settings]], None], variant: str = ""
) -> PublicStage[Settings]:
    """Return the public `report` stage, which runs a recipe's `write_report`."""
    return PublicStage(
        "report",
        "metrics, the privacy statement and the report",
        write_report,
        writes=REPORT_FILES,
        after=("votes", "texts"),
        reads=("data.public_test", "data.label_column", *list_model_keys(settings)),
        optional=("embed.prompt",),
        files=("data.public_test",),
        models=("embed.model",),
        checks=(InputCheck(inputs.read_test_texts),),
        states_budget=True,
        version=3,
        variant=variant,
    )
