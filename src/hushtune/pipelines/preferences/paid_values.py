"""The values that an older preferences workspace has paid for."""

from collections.abc import Iterator

from hushtune.base.settings import is_stated
from hushtune.engine.paid_values import History, PaidValue, find_paid_embed_prompt
from hushtune.pipelines.preferences.settings import Settings


def find_paid_values(history: History[Settings]) -> Iterator[PaidValue]:
    """Yield the embedder's prompt and the recipe, where the releases had others than the settings mean."""
    yield from find_paid_embed_prompt(history)
    # Each recipe has one event that the other lacks. Unlike the releases, the lock file has all events.
    names = (event["name"] for charge in history.charges for event in charge["events"])
    first = next((name for name in names if name in ("second_moment", "unit_count")), None)
    if first == "second_moment" and not is_stated(history.params, "reward.recipe"):
        yield PaidValue("reward.recipe", "paper")
