"""The public files that the settings name."""

from pathlib import Path

from hushtune.base.files import Json
from hushtune.pipelines.preferences.settings import Settings
from hushtune.readers.layouts.pairs import read_pairs
from hushtune.readers.layouts.prompts import Prompts, read_prompts
from hushtune.readers.sources import located


def public_prompts(settings: Settings, root: Path) -> Prompts:
    return read_prompts(located(settings.data.prompts, root), settings.data.prompt_column)


def public_test_pairs(settings: Settings, root: Path) -> list[Json]:
    return read_pairs(located(settings.data.public_test, root), columns=settings.data.columns)
