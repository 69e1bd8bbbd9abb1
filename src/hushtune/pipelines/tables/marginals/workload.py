"""The marginals that should come out well, and the candidates that a round chooses among."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from hushtune.pipelines.tables.marginals.measurements import compute_expected_noise
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.mechanisms.marginals import Clique

# Of a default workload, so that a wide table stays quick.
_MOST = 1000


def build_workload(
    names: Sequence[str], listed: Sequence[Sequence[str]] | None, target: str | None
) -> list[Clique]:
    """Return the marginals that should come out well, as cliques of column numbers.

    They are the `listed` ones, or else pairs of columns, each together with the target if there is one.
    """
    if listed is not None:
        return sorted({tuple(sorted({names.index(name) for name in marginal})) for marginal in listed})
    always = (names.index(target),) if target is not None else ()
    others = [column for column in range(len(names)) if column not in always]
    pairs = list(combinations(others, min(2, len(others))))
    return sorted(
        tuple(sorted(always + pair)) for pair in random.Random(0).sample(pairs, min(len(pairs), _MOST))
    )


def weigh_candidates(workload: Sequence[Clique]) -> dict[Clique, float]:
    """Return every subset of the workload's marginals, weighted by how often its columns occur in them."""
    mentions = Counter(column for clique in workload for column in clique)
    parts = {p for clique in workload for n in range(len(clique)) for p in combinations(clique, n + 1)}
    return {part: float(sum(mentions[column] for column in part)) for part in sorted(parts)}


def build_candidates(settings: Settings, names: Sequence[str]) -> dict[Clique, float]:
    """Return the marginals that a round may select under these settings, each with its weight."""
    return weigh_candidates(
        build_workload(names, settings.marginals.workload, _get_steering_target(settings))
    )


def _get_steering_target(settings: Settings) -> str | None:
    """Return `data.target` if it shapes the workload, and None if a workload is listed.

    Beside a listed workload the target is free to change, so it must steer no release.
    """
    return settings.data.target if settings.marginals.workload is None else None


def list_target_pairs(settings: Settings, names: Sequence[str]) -> list[Clique]:
    """Pair each column with the target, or return nothing if there is none or a workload is listed.

    Selection favours errors that cover many rows, and would pass over a column that tells much of few.
    """
    if (name := _get_steering_target(settings)) is None:
        return []
    target = names.index(name)
    return [tuple(sorted((column, target))) for column in range(len(names)) if column != target]


def select_measurable(
    candidates: dict[Clique, float], sizes: tuple[int, ...], sigma: float, rows: float, megabytes: float
) -> dict[Clique, float]:
    """Drop the candidates that are too large for the model, or whose noise would exceed any error.

    Single columns always stay.
    """
    most = min(2 * rows / compute_expected_noise(sigma, 1), megabytes * 2**17)
    return {c: w for c, w in candidates.items() if len(c) == 1 or math.prod(sizes[j] for j in c) <= most}
