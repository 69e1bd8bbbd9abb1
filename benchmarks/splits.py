"""The public preference sets, each with the fifth that was set aside before any tuning."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hushtune.base.files import hash_json
from hushtune.pipelines.preferences.benchmark.sweep import read_split_groups
from hushtune.pipelines.preferences.feature_models import FeatureModels
from hushtune.pipelines.preferences.settings import Embed
from hushtune.readers.layouts.pairs import read_pairs


def fetch_quick_models() -> FeatureModels:
    """MiniLM alone, with no reader."""
    return FeatureModels.from_settings(Embed(prompt="auto"), Path())


@dataclass
class Labelled:
    pairs: list
    groups: np.ndarray
    """A conversation or a topic. None is on both sides of any split."""
    aside: np.ndarray
    folds: np.ndarray
    unit: str


def conversations(path: Path) -> Labelled:
    pairs = read_pairs(path)
    groups = np.array(read_split_groups(path, pairs, None), object)
    lots = np.array([int(hash_json(group), 16) % 25 for group in groups])
    return Labelled(pairs, groups, lots % 5 == 0, lots // 5, "record")


def debates(path: Path) -> Labelled:
    """Three of the sixteen topics are set aside, and the rest make four folds."""
    pairs = read_pairs(path, "user_id")
    groups = np.array(read_split_groups(path, pairs, "topic"), object)
    topics = sorted(set(groups), key=hash_json)
    places = np.array([topics.index(group) for group in groups]) - len(topics) // 5
    return Labelled(pairs, groups, places < 0, places % 4, "user")
