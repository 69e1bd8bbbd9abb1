"""What the preflight needs of preference data under any recipe: its public inputs, and a size check."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from hushtune.base.files import Json
from hushtune.engine.findings import (
    PreflightFinding,
    PrivateData,
    PublicReaders,
    RecordLayout,
    find_too_few_units,
)
from hushtune.pipelines.preferences.forecast import forecast_quality
from hushtune.pipelines.preferences.inputs import (
    read_own_probes,
    read_people_reviews,
    read_public_prompts,
    read_public_test_pairs,
)
from hushtune.pipelines.preferences.settings import Settings
from hushtune.pipelines.preferences.units import number_record_units
from hushtune.readers.layouts.records import ReadOptions, build_header_filter


def check_enough_units(
    settings: Settings, private: Sequence[PrivateData], columns: set[str]
) -> Iterable[PreflightFinding]:
    """Return a finding if the private file has too few units for the budget to buy a useful reward."""
    count = len(set(number_record_units(private[0].records)))
    return find_too_few_units(settings, forecast_quality(settings, count))


def _list_public_readers(settings: Settings, root: Path) -> PublicReaders:
    """Return a function that reads each public input as records, by the setting that names the input."""
    readers: PublicReaders = {"data.prompts": partial(_read_prompt_records, settings, root)}
    if settings.data.public_test:
        readers["data.public_test"] = partial(read_public_test_pairs, settings, root)
    if settings.data.review:
        readers["data.review"] = partial(read_people_reviews, settings, root)
    if settings.data.must_hold:
        readers["data.must_hold"] = partial(_read_probe_records, settings, root)
    return readers


def _read_probe_records(settings: Settings, root: Path) -> list[Json]:
    """Read the prompts of `data.must_hold` as records, for comparison with the private ones."""
    return [{"prompt": probe.prompt, "kind": probe.kind} for probe in read_own_probes(settings, root)]


def _read_prompt_records(settings: Settings, root: Path) -> list[Json]:
    """Read the public prompts as records, for comparison with the private ones."""
    prompts = read_public_prompts(settings, root)
    return [{"prompt": prompt} for prompt in (*prompts.tuning, *prompts.judging)]


LAYOUT = RecordLayout[Settings](
    header=lambda settings, site: build_header_filter(ReadOptions(settings.data.columns)),
    public=_list_public_readers,
)
