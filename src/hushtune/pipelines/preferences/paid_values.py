"""The values that an older preferences workspace has paid for."""

from collections.abc import Iterator

from hushtune.base.errors import BadInput
from hushtune.base.settings import is_stated
from hushtune.engine.paid_values import History, PaidValue, find_paid_embed_prompt
from hushtune.models import hub
from hushtune.pipelines.preferences.feature_models import has_reader
from hushtune.pipelines.preferences.model_choice import choose_values
from hushtune.pipelines.preferences.settings import AUTO, Settings


def find_paid_values(history: History[Settings]) -> Iterator[PaidValue]:
    """Yield the models, their prompt and the recipe, where the releases had others than the settings mean."""
    yield from find_paid_embed_prompt(history)
    yield from _find_paid_models(history)
    # Each recipe has one event that the other lacks. Unlike the releases, the lock file has all events.
    names = (event["name"] for charge in history.charges for event in charge["events"])
    first = next((name for name in names if name in ("second_moment", "unit_count")), None)
    if first == "second_moment" and not is_stated(history.params, "reward.recipe"):
        yield PaidValue("reward.recipe", "paper")


def _find_paid_models(history: History[Settings]) -> Iterator[PaidValue]:
    """Yield the paid model if `auto` would take another, and a null encoder for a reader that had none."""
    paid = [each["inputs"]["embed"]["settings"] for each in history.releases if "embed" in each["inputs"]]
    embed = history.settings.embed
    if embed.model == AUTO and "embed.model" in history.kept_choices:
        embed = embed.model_copy(update={"model": history.kept_choices["embed.model"]})
    elif paid and embed.model == AUTO:
        names = [name for name, revision in history.revisions.items() if revision == paid[-1]["embed.model"]]
        if names:
            embed = embed.model_copy(update={"model": names[0]})
            if embed.model != choose_values(history.settings)["embed.model"]:
                yield PaidValue("embed.model", embed.model)
    alone = {each["embed.model"] for each in paid if "embed.encoder" not in each}
    alone -= {each["embed.model"] for each in paid if "embed.encoder" in each}
    if not alone or embed.model == AUTO:
        return
    try:
        is_paid_reader = has_reader(embed, history.root) and (
            (history.revisions.get(embed.model) or hub.resolve_revision(embed.model, history.root)) in alone
        )
    except BadInput:
        # The model cannot be had. A plan says so, and commands that need no model go on.
        if history.revisions.get(embed.model) in alone:
            yield PaidValue("embed.encoder", None, f"{embed.model} cannot be had.")
        return
    if is_paid_reader and not is_stated(history.params, "embed.encoder"):
        yield PaidValue("embed.encoder", None)
