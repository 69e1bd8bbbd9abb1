"""Whose updates each site takes. A group includes the site itself."""

from collections.abc import Mapping, Sequence

import numpy as np

from hushtune.base.arrays import Floats

Groups = dict[str, list[str]]


def fixed(rule: str, tasks: Mapping[str, str]) -> Groups:
    """For a rule that looks at updates, each site is alone until it has sent one."""

    def is_with(one: str, other: str) -> bool:
        return one == other or rule == "all" or (rule == "tasks" and tasks[one] == tasks[other])

    return {name: [other for other in sorted(tasks) if is_with(name, other)] for name in tasks}


def clusters(updates: Mapping[str, Floats], count: int) -> Groups:
    names = sorted(updates)
    if count >= len(names):
        return {name: [name] for name in names}
    from sklearn.cluster import AgglomerativeClustering

    clustering = AgglomerativeClustering(count, metric="precomputed", linkage="average")
    of = dict(zip(names, clustering.fit_predict(_distances([updates[n] for n in names])), strict=True))
    return {name: [other for other in names if of[other] == of[name]] for name in names}


def nearest(updates: Mapping[str, Floats], count: int) -> Groups:
    """Not symmetric: a site may take from one that takes nothing from it."""
    names = sorted(updates)
    distances = _distances([updates[name] for name in names]) - np.eye(len(names))
    return {
        name: sorted(names[other] for other in np.argsort(row, kind="stable")[:count])
        for name, row in zip(names, distances, strict=True)
    }


def _distances(vectors: Sequence[Floats]) -> Floats:
    """By cosine. An update of zeros is equally far from all."""
    rows = np.array(vectors, np.float64)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
    return np.maximum(0, 1 - rows @ rows.T) * (1 - np.eye(len(rows)))
