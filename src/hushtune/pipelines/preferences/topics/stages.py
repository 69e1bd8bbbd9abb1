"""The two stages behind the topics release, and what it is charged."""

import math

from hushtune.engine.checks import InputCheck
from hushtune.engine.settings import PRIVACY_KEYS
from hushtune.engine.stage import PrivateStage, ReleaseStage, Stage, Switch
from hushtune.pipelines.preferences import inputs
from hushtune.pipelines.preferences.feature_models import (
    EMBED_KEYS,
    MODEL_KEYS,
    READER_KEYS,
    list_unused_keys,
)
from hushtune.pipelines.preferences.settings import Settings
from hushtune.pipelines.preferences.topics import private
from hushtune.privacy.accounting import calibrate_whole_budget
from hushtune.privacy.events import GaussianEvent


def build_stages() -> list[Stage[Settings]]:
    """Return the embed_prompts and topics stages, which `topics.share` turns on."""
    switch = Switch(("topics.share",))
    return [
        PrivateStage(
            "embed_prompts",
            "embed each prompt, in the vault",
            private.embed_prompts,
            after=("ingest",),
            reads=EMBED_KEYS,
            optional=("embed.prompt", *READER_KEYS),
            find_unused=list_unused_keys,
            models=MODEL_KEYS,
            checks=(InputCheck(inputs.check_embedder),),
            switch=switch,
        ),
        ReleaseStage(
            "topics",
            "what the prompts are about, as their mean embedding",
            private.release_mean_prompt,
            # It reads nothing of pca. Redrawing both keeps an older charge out of the output's epsilon.
            after=("embed_prompts", "pca"),
            reads=(*PRIVACY_KEYS, "topics.share"),
            switch=switch,
            merge_batch=private.update_mean_prompt,
        ),
    ]


def plan_events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    """Return the topics stage's one privacy event under that stage's name, or nothing if it is off."""
    share = settings.topics.share
    if not share:
        return {}
    return {
        "topics": [
            GaussianEvent(
                "topics",
                calibrate_whole_budget(settings.privacy.epsilon, settings.privacy.delta) / math.sqrt(share),
            )
        ]
    }
