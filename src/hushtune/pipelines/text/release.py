"""The release stage's generators and loop. It sees the private texts only through `Voters`."""

from pathlib import Path

from hushtune.base.arrays import Arrays
from hushtune.base.cache import Cache
from hushtune.engine.jobs import Rounds
from hushtune.pipelines.text.batches import next_batch
from hushtune.pipelines.text.evolution import Voters, evolved
from hushtune.pipelines.text.generators import generators_of
from hushtune.pipelines.text.history import arrays_of
from hushtune.pipelines.text.points import Placer
from hushtune.pipelines.text.settings import Settings


def dry_run(settings: Settings, models: dict[str, Path]) -> None:
    """Has each generator write a line, so that a broken one is found before the charge."""
    generators = generators_of(settings, models, None)
    next_batch(settings, generators, [], len(generators), seed=0)
    Placer(settings, models["embed.model"])


def released(
    voting: Voters, settings: Settings, models: dict[str, Path], checkpoints: Path | None, rounds: Rounds
) -> Arrays:
    # A resumed round gets the same batch, which the sites' stored votes are about.
    generators = generators_of(settings, models, Cache(checkpoints) if checkpoints else None)
    place = Placer(settings, models["embed.model"]).placed
    return arrays_of(evolved(settings, generators, place, voting, rounds))
