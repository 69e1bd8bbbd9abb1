"""The coordinator's part of the `heads` recipe. It sees the sites' noisy sums, and nothing else.

It keeps no checkpoint: a run that resumes asks for every round again, and the sites resend their own bytes.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.base.progress import progress_bar
from hushtune.pipelines.federate.recipes.full.groups import Groups
from hushtune.pipelines.federate.recipes.full.rounds import GlobalState, facts_of, stopped, unfit_arrays
from hushtune.pipelines.federate.recipes.heads.likeness import Noisy, alike
from hushtune.pipelines.federate.recipes.heads.private import COUNT_WEIGHT, SUBJECT_NORM
from hushtune.pipelines.federate.recipes.heads.tasks import Steps, task_of
from hushtune.pipelines.federate.settings import Settings, labels_of
from hushtune.sites.trainers import Trainers

_MOMENTUM = 0.8
# Of the rounds. Later, a group's members undo each other's noise, and their gradients no longer agree.
_ALONE = 0.25
# Cosines, once the noise is taken out.
_SAME_DOMAIN, _SAME_LESSON = 0.8, 0.3
# A sum over units, each of length 1 or so.
_LARGEST = 1e9


def assign(settings: Settings, folder: Path, trainers: Trainers, multiplier: float) -> GlobalState:
    """Each site's noisy number of units, and the centre of its domain's embeddings."""
    names, width = trainers.names, task_of(settings, trainers.names[0], folder).try_out()
    sums, facts = _asked(trainers, 0, {name: {} for name in names}, dict.fromkeys(names, (width + 1,)), True)
    sigma = multiplier * SUBJECT_NORM
    counts = {name: max(sums[name][-1], sigma) / COUNT_WEIGHT for name in names}
    subjects = {name: Noisy(sums[name][:-1], sigma) for name in names}

    kinds = {name: settings.assign.group == "tasks" and settings.sites[name]["task"] for name in names}
    groups = _grouped(settings.assign.group, kinds, subjects, _SAME_DOMAIN)
    models = {
        name: {"count": np.array([counts[name]]), "centre": _centre([sums[n] for n in group], sigma)}
        for name, group in groups.items()
    }
    return GlobalState(models, {}, [facts | {"objective": "domain", "groups": groups}])


def _centre(sums: list[Floats], sigma: float) -> Floats:
    """Shrunk toward zero as far as the noise could explain it."""
    total = np.sum(sums, axis=0)
    vector, noise_power = total[:-1], len(sums) * sigma**2 * (len(total) - 1)
    trusted = max(0.0, 1 - noise_power / max(vector @ vector, 1e-9))
    centre = trusted * vector / max(total[-1] / COUNT_WEIGHT, 1)
    return centre / max(float(np.linalg.norm(centre)), 1)


@dataclass
class Descent:
    """The sum of one site's steps, with momentum. A group's head follows from the total of its members'."""

    velocity: Floats
    total: Floats
    gradients: Floats
    rounds: int = 0

    def add(self, gradient: Floats) -> None:
        self.velocity = _MOMENTUM * self.velocity + (1 - _MOMENTUM) * gradient
        self.total, self.gradients = self.total + self.velocity, self.gradients + gradient
        self.rounds += 1


def head_of(
    start: Floats, total: Floats, units: float, steps: Steps, rounds: int, multiplier: float
) -> Floats:
    """Among few units the steps are shorter, so that the noise in a weight stays within a bound."""
    reach = min(steps.reach, steps.most_noise * units * math.sqrt(rounds) / multiplier)
    return start - reach * total / (units * rounds * steps.l2_clip_norm)


def contrast(
    settings: Settings, folder: Path, trainers: Trainers, multiplier: float, warmed: GlobalState
) -> GlobalState:
    """The sites start alone. Then they train one head together, unless their gradients differ."""
    names, rounds, known = trainers.names, settings.heads.rounds, warmed.models
    tasks = {name: task_of(settings, name, folder) for name in names}
    starts = {name: tasks[name].start(known[name]["centre"]) for name in names}
    descents = {name: Descent(*np.zeros((3, *starts[name].shape))) for name in names}

    def model(name: str) -> Arrays:
        total = np.sum([descents[other].total for other in groups[name]], axis=0)
        units = sum(known[other]["count"][0] for other in groups[name])
        noise = multiplier * math.sqrt(len(groups[name]))
        head = head_of(starts[name], total, units, tasks[name].steps, rounds, noise)
        return {"head": head.astype(np.float32), "centre": known[name]["centre"]}

    def noisy(name: str) -> Noisy:
        sigma = multiplier * tasks[name].steps.l2_clip_norm * math.sqrt(descents[name].rounds)
        return Noisy(descents[name].gradients.ravel(), sigma)

    rule, kinds = settings.contrast.group, {name: _head_kind(settings, name) for name in names}
    groups = _grouped("alone" if rule == "nearest" else rule, kinds, {}, _SAME_LESSON)
    played, shapes = [], {name: starts[name].shape for name in names}
    with progress_bar("Contrast", rounds) as advance:
        for number in range(rounds):
            sums, facts = _asked(trainers, number, {name: model(name) for name in names}, shapes)
            for name, gradient in sums.items():
                descents[name].add(gradient)
            if number + 1 == math.ceil(_ALONE * rounds):
                groups = _grouped(rule, kinds, {name: noisy(name) for name in names}, _SAME_LESSON)
            played.append(facts | {"objective": "task", "groups": groups})
            advance(1)
    return GlobalState({name: model(name) for name in names}, {}, played)


def _grouped(
    rule: str | None, kinds: Mapping[str, object], sums: Mapping[str, Noisy], least: float
) -> Groups:
    """Only sites of one kind can be together."""
    groups: Groups = {}
    for name, kind in kinds.items():
        if name not in groups:
            same = [other for other in kinds if kinds[other] == kind]
            if rule in ("clusters", "nearest"):
                parts = alike({other: sums[other] for other in same}, least)
            else:
                parts = [[other] for other in same] if rule == "alone" else [same]
            groups |= {member: part for part in parts for member in part}
    return groups


def _head_kind(settings: Settings, name: str) -> tuple[str, list[str]]:
    return settings.sites[name]["task"], sorted(labels_of(settings.sites[name]))


def _asked(
    trainers: Trainers,
    number: int,
    queries: Mapping[str, Arrays],
    shapes: Mapping[str, tuple[int, ...]],
    needs_all: bool = False,
) -> tuple[Arrays, Json]:
    """The sums of the sites that sent a sound one, and the facts of the round."""
    replies = trainers.train(f"round {number}", 1, queries)
    whys = {name: unfit_arrays(a, {"sum": shapes[name]}, _LARGEST) for name, a in replies.answers.items()}
    unfit = {name: why for name, why in whys.items() if why}
    sums = {name: a["sum"].astype(np.float64) for name, a in replies.answers.items() if name not in unfit}
    if not sums or (needs_all and len(sums) < len(queries)):
        raise stopped(replies.faults | unfit)
    return sums, facts_of(replies, unfit) | {"restarted": []}
