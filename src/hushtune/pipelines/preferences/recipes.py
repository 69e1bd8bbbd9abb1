"""Settings whose meaning depends on the recipe."""

from collections.abc import Sequence

from hushtune.base.files import Json
from hushtune.base.settings import default_of, value_of
from hushtune.engine.workspace import Workspace
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.boundary.vault import ledger_path
from hushtune.privacy.ledger.accounts import find_account

PAPER_MIN_MARGIN = 0.5
_PAPER_ONLY = (
    "pca.share",
    "cluster.share",
    "reward.steps",
    "reward.epochs",
    "reward.learning_rate",
    "reward.l2_clip_norm",
)
_TUNED_ONLY = ("tuned.steps", "pairs.min_confidence")


def with_defaults(workspace: Workspace) -> Settings:
    settings = workspace.settings
    assert isinstance(settings, Settings)
    if "recipe" not in settings.reward.model_fields_set and _began_with_paper(_charges(workspace)):
        settings = _changed(settings, "reward", recipe="paper")
    if settings.reward.recipe == "paper" and settings.pairs.min_margin is None:
        settings = _changed(settings, "pairs", min_margin=PAPER_MIN_MARGIN)
    return settings


def remarks(settings: Settings) -> list[str]:
    """On settings that were changed and have no effect."""
    recipe = settings.reward.recipe
    unread = [
        key
        for key in (_PAPER_ONLY if recipe == "tuned" else _TUNED_ONLY)
        if value_of(settings, key) != default_of(settings, key)
    ]
    notes = [f"The {recipe} recipe does not read {', '.join(unread)}."] if unread else []
    if recipe == "tuned" and settings.pairs.min_margin is not None:
        notes.append("pairs.min_margin is set, so it filters the pairs in place of pairs.min_confidence.")
    return notes


def _began_with_paper(charges: Sequence[Json]) -> bool:
    """A params.yaml that names no recipe must go on replaying the paper releases that it paid for."""
    names = (event["name"] for charge in charges for event in charge["events"])
    return next((name for name in names if name in ("second_moment", "unit_count")), None) == "second_moment"


def _charges(workspace: Workspace) -> list[Json]:
    pin, account = workspace.pin(), find_account(ledger_path(), workspace.settings.data.name)
    if account and pin.get("budget_id") in (None, account.id):
        return account.budget().charges
    return list((pin.get("budget") or {}).get("charges", []))


def _changed(settings: Settings, section: str, **values: object) -> Settings:
    return settings.model_copy(update={section: getattr(settings, section).model_copy(update=values)})
