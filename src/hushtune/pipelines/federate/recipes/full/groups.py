"""Whose updates each site takes. A group includes the site itself."""

from collections.abc import Mapping, Sequence

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.federate.global_state import Groups


def build_fixed_groups(rule: str | None, tasks: Mapping[str, str]) -> Groups:
    """Return the groups that need no updates: of `all` sites, by `tasks`, or else each site alone.

    So under a rule that looks at updates, each site is alone until it has sent one.
    """
    names = sorted(tasks)
    if rule == "all":
        return {name: list(names) for name in tasks}
    if rule == "tasks":
        return {name: [other for other in names if tasks[other] == tasks[name]] for name in tasks}
    return {name: [name] for name in tasks}


def cluster_updates(updates: Mapping[str, Floats], count: int) -> Groups:
    """Group the sites into `count` clusters, by average linkage on the cosines of their updates."""
    names = sorted(updates)
    if count >= len(names):
        return {name: [name] for name in names}
    from sklearn.cluster import AgglomerativeClustering

    clustering = AgglomerativeClustering(count, metric="precomputed", linkage="average")
    numbers = clustering.fit_predict(_compute_cosine_distances([updates[name] for name in names]))
    clusters = dict(zip(names, numbers, strict=True))
    return {name: [other for other in names if clusters[other] == clusters[name]] for name in names}


def find_nearest_sites(updates: Mapping[str, Floats], count: int) -> Groups:
    """Return for each site the `count` sites whose updates are nearest to its own by cosine, itself included.

    This is not symmetric: a site may take from one that takes nothing from it.
    """
    names = sorted(updates)
    # A site comes before any other that has the very same update.
    distances = _compute_cosine_distances([updates[name] for name in names]) - np.eye(len(names))
    return {
        name: sorted(names[other] for other in np.argsort(row, kind="stable")[:count])
        for name, row in zip(names, distances, strict=True)
    }


def _compute_cosine_distances(vectors: Sequence[Floats]) -> Floats:
    """Return 1 less the cosine of every two vectors. A vector of zeros is equally far from all."""
    rows = np.array(vectors, np.float64)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
    return np.maximum(0, 1 - rows @ rows.T) * (1 - np.eye(len(rows)))
