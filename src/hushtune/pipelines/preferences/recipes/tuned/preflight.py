"""The tuned recipe's check on the private file, which an operator's command runs before a charge."""

from collections.abc import Iterator, Sequence

from hushtune.engine.findings import PreflightFinding, PrivateData
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.boundary.checks import SETTINGS
from hushtune.readers.cells import normalize_name
from hushtune.readers.layouts.roles import is_argilla_column


def check_rater_column(
    settings: Settings, private: Sequence[PrivateData], columns: set[str]
) -> Iterator[PreflightFinding]:
    """Yield a finding if `data.rater_column` looks like a mistake for `data.user_column`.

    The mistake would turn the search for tastes off, and to turn it on later costs a whole charge.
    """
    raters, users = settings.data.rater_column, settings.data.user_column or ""
    could_cluster = settings.cluster.count > 1 and settings.privacy.unit == "user"
    if not could_cluster or raters is None or raters == users:
        return
    may_hold_raters = {normalize_name(raters), normalize_name(raters.partition(".")[0]), "annotations"}
    if normalize_name(raters) == normalize_name(users):
        problem = "data.rater_column is data.user_column, spelt in another way."
    elif any(normalize_name(column) in may_hold_raters or is_argilla_column(column) for column in columns):
        return
    else:
        problem = f"data.rater_column is {raters!r}, and the file has no such column."
    advice = (
        f"If the users are the raters, set it to {users}, so that they are grouped by taste. If not, to null."
    )
    yield PreflightFinding(SETTINGS, f"{problem} {advice}")
