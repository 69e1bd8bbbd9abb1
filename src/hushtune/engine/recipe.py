"""A recipe: one method by which a pipeline spends its budget and makes its results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from hushtune.engine.forecast import Duration, Forecast
from hushtune.engine.jobs import S
from hushtune.engine.stage import Stage
from hushtune.privacy.audit.experiments import Experiment
from hushtune.privacy.events import GaussianEvent


@dataclass(frozen=True, kw_only=True)
class Recipe(Generic[S]):
    """All that the engine needs of a method. A pipeline's subclass adds what its shared stages need."""

    name: str
    stages: Callable[[S], Sequence[Stage[S]]]
    """Returns every stage in running order, with those that the settings switch off."""
    events: Callable[[S], Mapping[str, list[GaussianEvent]]] = lambda settings: {}
    """Returns each release's noise. Together they cost at most what their stages' `epsilon` allows."""
    batch_events: Callable[[S], Mapping[str, list[GaussianEvent]]] = lambda settings: {}
    """Returns the noise of each release that merges in a batch of new units."""
    forecast: Callable[[S, int], Forecast] | None = None
    """Returns what the budget would buy from so many units."""
    durations: Callable[[S, Path], Mapping[str, Duration]] = lambda settings, root: {}
    """Estimates the time of each stage that takes more than a few seconds."""
    describe_needs: Callable[[S, Path], list[str]] = lambda settings, root: []
    """Returns what a plan with work to do says of its models' speed and memory on this machine."""
    remarks: Callable[[S], list[str]] = lambda settings: []
    """Returns what a plan and a run say of the settings under this recipe, such as which it ignores."""
    experiments: Callable[[], list[Experiment]] = list
    """Returns the audit's experiments, one or more for each of the recipe's events."""
