"""What the preflight asks of preference data."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from hushtune.base.files import Json
from hushtune.engine.checks import (
    RecordsCheck,
    StageCheck,
)
from hushtune.engine.findings import (
    PreflightFinding,
    PrivateData,
    PublicReaders,
    RecordLayout,
    find_too_few_units,
)
from hushtune.pipelines.preferences.forecast import forecast_quality
from hushtune.pipelines.preferences.inputs import read_public_prompts, read_public_test_pairs
from hushtune.pipelines.preferences.settings import Settings
from hushtune.pipelines.preferences.units import number_record_units
from hushtune.privacy.boundary.checks import SETTINGS
from hushtune.readers.cells import normalize_name
from hushtune.readers.layouts.records import ReadOptions, build_header_filter
from hushtune.readers.layouts.roles import is_argilla_column


def _public(settings: Settings, root: Path) -> PublicReaders:
    test = {"data.public_test": partial(read_public_test_pairs, settings, root)}
    return {"data.prompts": partial(_prompts, settings, root), **(test if settings.data.public_test else {})}


def _prompts(settings: Settings, root: Path) -> list[Json]:
    prompts = read_public_prompts(settings, root)
    return [{"prompt": prompt} for prompt in (*prompts.tuning, *prompts.judging)]


def _in_records(
    settings: Settings, private: Sequence[PrivateData], columns: set[str]
) -> Iterator[PreflightFinding]:
    yield from _lacking_raters(settings, columns)
    yield from find_too_few_units(
        settings, forecast_quality(settings, len(set(number_record_units(private[0].records))))
    )


def _lacking_raters(settings: Settings, columns: set[str]) -> Iterator[PreflightFinding]:
    """It would turn the search for tastes off, and to turn it on later costs a whole charge."""
    raters, users = settings.data.rater_column, settings.data.user_column or ""
    could_cluster = settings.reward.recipe == "tuned" and settings.cluster.count > 1
    if not (could_cluster and settings.privacy.unit == "user") or raters is None or raters == users:
        return
    advice = (
        f"If the users are the raters, set it to {users}, so that they are grouped by taste. If not, to null."
    )
    if normalize_name(raters) == normalize_name(users):
        yield PreflightFinding(
            SETTINGS, f"data.rater_column is data.user_column, spelt in another way. {advice}"
        )
    elif {normalize_name(raters), normalize_name(raters.partition(".")[0]), "annotations"}.isdisjoint(
        map(normalize_name, columns)
    ) and not any(map(is_argilla_column, columns)):
        yield PreflightFinding(
            SETTINGS, f"data.rater_column is {raters!r}, and the file has no such column. {advice}"
        )


CHECKS: tuple[StageCheck[Settings], ...] = (RecordsCheck(_in_records),)
"""For the ingest stage."""

LAYOUT = RecordLayout[Settings](
    header=lambda settings, site: build_header_filter(ReadOptions(settings.data.columns)),
    public=_public,
)
