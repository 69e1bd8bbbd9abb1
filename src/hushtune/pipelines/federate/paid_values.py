"""The values that an older federate workspace has paid for."""

from collections.abc import Iterator

from hushtune.base.errors import Refused
from hushtune.engine.paid_values import History, PaidValue
from hushtune.pipelines.federate.settings import Settings

_BY_PASSAGE = "privacy.by_passage"


def find_paid_values(history: History[Settings]) -> Iterator[PaidValue]:
    """Yield the values of `recipe: auto` and an unset `privacy.by_passage` that match the first charge.

    Raises:
        Refused: If the settings state another kind of record, whose epsilons would not add up.
    """
    settings, paid = history.settings, history.paid_settings
    if settings.is_private and settings.recipe == "auto" and paid and "heads.encoder" not in paid[0]:
        yield PaidValue("recipe", "full")
    paid_by_passage = _has_paid_by_passage(history) if settings.has_passages else None
    if paid_by_passage is None:
        return
    if settings.privacy.by_passage not in (None, paid_by_passage):
        raise Refused(
            f"The first charge fixed what a record is. Set {_BY_PASSAGE} to {str(paid_by_passage).lower()}."
        )
    if settings.privacy.by_passage is None and not paid_by_passage:
        yield PaidValue(_BY_PASSAGE, False)


def _has_paid_by_passage(history: History[Settings]) -> bool | None:
    """Return whether the first charge took a passage's questions as one record, or None before any."""
    first = [release["settings"] for release in history.first_charges.get(history.settings.data.name, ())]
    with_answers = [
        settings for settings in (*first, *history.paid_settings) if "answer" in settings.values()
    ]
    if with_answers:
        return bool(with_answers[0].get(_BY_PASSAGE))
    if not history.first_charges:
        return None
    # A budget may have spent through another pipeline, or as a site's own.
    return all(
        any(release["settings"].get(_BY_PASSAGE) for release in releases)
        for releases in history.first_charges.values()
    )
