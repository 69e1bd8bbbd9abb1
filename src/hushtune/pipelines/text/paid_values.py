"""The values that an older text workspace has paid for."""

from collections.abc import Iterator

from hushtune.engine.paid_values import History, PaidValue, find_paid_colluders, find_paid_embed_prompt
from hushtune.pipelines.text.recipes import choose_recipe
from hushtune.pipelines.text.settings import Settings


def find_paid_values(history: History[Settings]) -> Iterator[PaidValue]:
    """Yield the first charge's recipe where `auto` means the other, with the prompt and the colluders."""
    yield from find_paid_embed_prompt(history)
    yield from find_paid_colluders(history)
    if history.settings.recipe == "auto" and history.releases:
        # Only WASP's release reads the number of rounds.
        paid_recipe = "wasp" if "votes.rounds" in history.paid_settings[0] else "centroids"
        if paid_recipe != choose_recipe(history.settings).name:
            yield PaidValue("recipe", paid_recipe)
