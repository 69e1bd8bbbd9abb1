"""The coordinator's part of the `heads` recipe. It sees the sites' noisy sums, and nothing else.

It keeps no checkpoint: a run that resumes asks for every round again, and the sites resend their own bytes.
"""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.base.progress import progress_bar
from hushtune.pipelines.federate.global_state import GlobalState, Groups
from hushtune.pipelines.federate.recipes.heads.likeness import NoisySum, cluster_noisy_sums
from hushtune.pipelines.federate.recipes.heads.private import (
    COUNT_WEIGHT,
    DOMAIN_CLIP_NORM,
    GRADIENT_CLIP_NORM,
)
from hushtune.pipelines.federate.recipes.heads.tasks import StepLimits, build_task
from hushtune.pipelines.federate.replies import (
    Shapes,
    build_missing_sites_error,
    find_array_fault,
    summarize_round,
)
from hushtune.pipelines.federate.settings import Settings, list_labels
from hushtune.sites.trainers import Trainers

_MOMENTUM = 0.8
# Of the rounds. Later, a group's members undo each other's noise, and their gradients no longer agree.
_SHARE_ALONE = 0.25
# Cosines, once the noise is taken out.
_SAME_DOMAIN_COSINE = 0.8
_SAME_GRADIENT_COSINE = 0.3
# A sum over units, each of length 1 or so.
_LARGEST = 1e9


def find_domains(settings: Settings, folder: Path, trainers: Trainers, multiplier: float) -> GlobalState:
    """Ask each site for its noisy sum of embeddings, and group the sites into domains by those sums.

    Args:
        settings: The workspace's settings.
        folder: The encoder's folder.
        trainers: The sites, all of which must answer.
        multiplier: The noise multiplier of their sums.

    Returns:
        For each site, its noisy `count` of units and the `centre` of its domain's embeddings.
    """
    names = trainers.names
    width = build_task(settings, names[0], folder).check_encoder()
    shapes: Shapes = dict.fromkeys(names, (width + 1,))
    sums, facts = _request_sums(trainers, 0, {name: {} for name in names}, shapes, needs_all=True)
    sigma = multiplier * DOMAIN_CLIP_NORM

    rule = settings.assign.group
    kinds = {name: settings.sites[name]["task"] if rule == "tasks" else None for name in names}
    embeddings = {name: NoisySum(sums[name][:-1], sigma) for name in names}
    groups = _group_sites(rule, kinds, embeddings, _SAME_DOMAIN_COSINE)
    models = {
        name: {
            "count": np.array([max(sums[name][-1], sigma) / COUNT_WEIGHT]),
            "centre": _estimate_centre([sums[member] for member in group], sigma),
        }
        for name, group in groups.items()
    }
    return GlobalState(models, {}, [facts | {"objective": "domain", "groups": groups}])


def _estimate_centre(sums: list[Floats], sigma: float) -> Floats:
    """Return a group's mean embedding from its noisy sums, shrunk toward zero to allow for the noise."""
    total = np.sum(sums, axis=0)
    vector, count = total[:-1], total[-1] / COUNT_WEIGHT
    noise_power = len(sums) * sigma**2 * len(vector)
    trusted = max(0.0, 1 - noise_power / max(vector @ vector, 1e-9))
    centre = trusted * vector / max(count, 1)
    return centre / max(float(np.linalg.norm(centre)), 1)


class _Descent:
    """One site's steps so far, with momentum. A group's head follows from the total of its members' steps."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.total_steps: Floats = np.zeros(shape)
        self._velocity: Floats = np.zeros(shape)
        self._total_gradients: Floats = np.zeros(shape)
        self._rounds = 0

    def add_gradient(self, gradient: Floats) -> None:
        """Take one step with momentum along a noisy gradient."""
        self._velocity = _MOMENTUM * self._velocity + (1 - _MOMENTUM) * gradient
        self.total_steps = self.total_steps + self._velocity
        self._total_gradients = self._total_gradients + gradient
        self._rounds += 1

    def sum_gradients(self, multiplier: float) -> NoisySum:
        """Return the plain sum of the gradients so far, with the noise that it has at this multiplier."""
        sigma = multiplier * GRADIENT_CLIP_NORM * math.sqrt(self._rounds)
        return NoisySum(self._total_gradients.ravel(), sigma)


def _move_head(
    start: Floats, total_steps: Floats, units: float, limits: StepLimits, rounds: int, multiplier: float
) -> Floats:
    """Return the head that a group's summed steps lead to from `start`, given its noisy number of units.

    Among few units the steps are shorter, so that the noise in a weight stays within a bound.
    """
    reach = min(limits.reach, limits.most_noise * units * math.sqrt(rounds) / multiplier)
    return start - reach * total_steps / (units * rounds * GRADIENT_CLIP_NORM)


def train_heads(
    settings: Settings, folder: Path, trainers: Trainers, multiplier: float, domains: GlobalState
) -> GlobalState:
    """Train each site's head on its noisy gradients: first alone, and then with sites whose gradients agree.

    Args:
        settings: The workspace's settings.
        folder: The encoder's folder.
        trainers: The sites.
        multiplier: The noise multiplier of each gradient.
        domains: What `find_domains` returned.

    Returns:
        For each site, its `head` and its domain's `centre`.
    """
    names, rounds = trainers.names, settings.heads.rounds
    tasks = {name: build_task(settings, name, folder) for name in names}
    centres = {name: domains.models[name]["centre"] for name in names}
    starts = {name: tasks[name].build_initial_head(centres[name]) for name in names}
    shapes = {name: starts[name].shape for name in names}
    descents = {name: _Descent(shapes[name]) for name in names}

    def compute_models(groups: Groups) -> dict[str, Arrays]:
        """Return each site's head after the steps that its group has taken so far, with its centre."""
        models = {}
        for name in names:
            group = groups[name]
            total_steps = np.sum([descents[member].total_steps for member in group], axis=0)
            units = sum(domains.models[member]["count"][0] for member in group)
            noise = multiplier * math.sqrt(len(group))
            head = _move_head(starts[name], total_steps, units, tasks[name].step_limits, rounds, noise)
            models[name] = {"head": head.astype(np.float32), "centre": centres[name]}
        return models

    rule = settings.contrast.group
    # Only sites with the same task and labels can share a head.
    kinds = {
        name: (settings.sites[name]["task"], sorted(list_labels(settings.sites[name]))) for name in names
    }
    groups = _group_sites("alone" if rule == "nearest" else rule, kinds, {}, _SAME_GRADIENT_COSINE)
    history = []
    with progress_bar("Contrast", rounds) as advance:
        for number in range(rounds):
            gradients, facts = _request_sums(trainers, number, compute_models(groups), shapes)
            for name, gradient in gradients.items():
                descents[name].add_gradient(gradient)
            if number + 1 == math.ceil(_SHARE_ALONE * rounds):
                sums = {name: descents[name].sum_gradients(multiplier) for name in names}
                groups = _group_sites(rule, kinds, sums, _SAME_GRADIENT_COSINE)
            history.append(facts | {"objective": "task", "groups": groups})
            advance(1)
    return GlobalState(compute_models(groups), {}, history)


def _group_sites(
    rule: str | None, kinds: Mapping[str, object], sums: Mapping[str, NoisySum], least_cosine: float
) -> Groups:
    """Group the sites of each kind: by their noisy sums, all together, or each alone, as `rule` says."""
    groups: Groups = {}
    for name, kind in kinds.items():
        if name in groups:
            continue
        same_kind = [other for other in kinds if kinds[other] == kind]
        if rule in ("clusters", "nearest"):
            clusters = cluster_noisy_sums({other: sums[other] for other in same_kind}, least_cosine)
        elif rule == "alone":
            clusters = [[other] for other in same_kind]
        else:
            clusters = [same_kind]
        groups |= {member: cluster for cluster in clusters for member in cluster}
    return groups


def _request_sums(
    trainers: Trainers, number: int, queries: Mapping[str, Arrays], shapes: Shapes, needs_all: bool = False
) -> tuple[Arrays, Json]:
    """Send each site its query for a round, and return the sound noisy sums by site, and the round's facts.

    Raises:
        HushtuneError: If no site sent a sound sum or, with `needs_all`, if any did not.
    """
    replies = trainers.train(f"round {number}", 1, queries)
    sums, rejected = {}, {}
    for name, answer in replies.answers.items():
        fault = find_array_fault(answer, {"sum": shapes[name]}, _LARGEST)
        if fault:
            rejected[name] = fault
        else:
            sums[name] = answer["sum"].astype(np.float64)
    if not sums or (needs_all and len(sums) < len(queries)):
        raise build_missing_sites_error(replies.faults | rejected)
    return sums, summarize_round(replies, rejected) | {"restarted": []}
