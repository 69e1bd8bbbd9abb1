"""The coordinator's loop. Every method is this loop, with another rule for who is averaged with whom."""

import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.files import Json, write_durably
from hushtune.base.formats import array_to_json, encode_arrays, json_to_array, read_arrays
from hushtune.base.progress import progress_bar
from hushtune.models import hub
from hushtune.pipelines.federate.examples import DENOISE, FILL, TRAINED
from hushtune.pipelines.federate.recipes.full import groups, states
from hushtune.pipelines.federate.settings import Assign, Contrast, Settings, labels_of
from hushtune.sites.trainers import Replies, Trainers

_MOST_PEERS = 20
# Adam moves a weight by about the learning rate in a step. Anything near this is a fault, and could overflow.
_LARGEST = 1e6
# The encoder that a site's head was last trained with, kept while the site is left out.
_FITTING = "fitting encoder"
# Vaults hold unfinished runs under this name.
_CHECKPOINT = "standing.safetensors"

Shapes = dict[str, tuple[int, ...]]


@dataclass
class GlobalState:
    models: dict[str, Arrays]
    """By site, the parts that the coordinator holds, and the site's last views of the probes."""
    states: dict[str, str] = field(default_factory=dict)
    """By site, the name of the state that belongs to its model."""
    rounds: list[Json] = field(default_factory=list)

    def arrays(self) -> Arrays:
        parts = {f"{site}/{part}": v for site, model in self.models.items() for part, v in model.items()}
        return parts | {"facts": json_to_array({"states": self.states, "rounds": self.rounds})}

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        models: dict[str, Arrays] = {}
        for name in sorted(arrays.keys() - {"facts"}):
            site, _, part = name.partition("/")
            models.setdefault(site, {})[part] = arrays[name]
        return cls(models, **array_to_json(arrays["facts"]))


@dataclass(frozen=True)
class _Round:
    objective: str | None
    """None is each site's own task."""
    queries: dict[str, Arrays]
    averaged: tuple[str, ...]
    shapes: dict[str, Shapes]
    """By site, of what it must send back. What is not averaged replaces the last that it sent."""


def assign(settings: Settings, folder: Path, trainers: Trainers, checkpoints: Path | None) -> GlobalState:
    from hushtune.pipelines.federate.recipes.full.network import Network

    start = Network(folder, settings.public_seed).vectors(("encoder", "filler", "decoder"))

    def plan(global_state: GlobalState) -> _Round:
        number = len(global_state.rounds)
        coin = random.Random(f"{settings.public_seed} {number}").random() < 0.5
        parts = TRAINED[objective := DENOISE if number and coin else FILL]
        queries = {site: {part: model[part] for part in parts} for site, model in global_state.models.items()}
        return _Round(objective, queries, parts, {site: _shapes(query) for site, query in queries.items()})

    global_state = GlobalState({site: dict(start) for site in trainers.names})
    done = _played(settings, settings.assign, trainers, checkpoints, global_state, plan)
    return GlobalState(
        {site: _only(m, "encoder", "decoder") for site, m in done.models.items()}, {}, done.rounds
    )


def contrast(
    settings: Settings, folder: Path, trainers: Trainers, checkpoints: Path | None, warmed: GlobalState
) -> GlobalState:
    start = {site: _held_parts(settings, folder, site, model) for site, model in warmed.models.items()}
    view = len(settings.data.probes or ()), hub.read_config(str(folder), Path())["hidden_size"]
    views: Shapes = {"views": view} if settings.contrast.weight else {}
    shapes = {site: _shapes(model) | views for site, model in start.items()}

    def plan(global_state: GlobalState) -> _Round:
        queries = {s: _only(m, *start[s]) | _peers(s, global_state) for s, m in global_state.models.items()}
        for site in queries.keys() - global_state.states.keys():
            if settings.sites[site]["task"] == "summarise":
                queries[site] |= _only(warmed.models[site], "decoder")
        return _Round(None, queries, ("encoder",), shapes)

    global_state = GlobalState({site: dict(model) for site, model in start.items()})
    done = _played(settings, settings.contrast, trainers, checkpoints, global_state, plan)
    models = {
        site: {part: model[part] for part in start[site]} | {"encoder": model.get(_FITTING, model["encoder"])}
        for site, model in done.models.items()
    }
    return GlobalState(models, {} if settings.is_private else done.states, done.rounds)


def _held_parts(settings: Settings, folder: Path, name: str, warmed: Arrays) -> Arrays:
    """Under a budget the site's own part too, so that a paid release outlives the site and its state."""
    from hushtune.pipelines.federate.recipes.full.network import Network

    if not settings.is_private:
        return _only(warmed, "encoder")
    task, labels = settings.sites[name]["task"], labels_of(settings.sites[name])
    fresh = Network(folder, settings.public_seed, task, len(labels)).vectors(TRAINED[task])
    return fresh | _only(warmed, *fresh)


def from_every_site(trainers: Trainers, label: str, queries: Mapping[str, Arrays]) -> Replies:
    replies = trainers.train(label, 0, queries)
    if replies.faults:
        raise stopped(replies.faults)
    return replies


def order_for(site: str, global_state: GlobalState, run: str, **more: object) -> Arrays:
    return {"order": json_to_array({"run": run, "after": global_state.states.get(site), **more})}


def _played(
    settings: Settings,
    rule: Assign | Contrast,
    trainers: Trainers,
    folder: Path | None,
    global_state: GlobalState,
    plan: Callable[[GlobalState], _Round],
) -> GlobalState:
    assert folder is not None
    # Without the checkpoint the rounds are asked for again, and under a budget the sites resend their own.
    with suppress(BadInput, FileNotFoundError):
        global_state = GlobalState.of(read_arrays(folder / _CHECKPOINT))
    tasks = {name: site["task"] for name, site in settings.sites.items()}
    with progress_bar(type(rule).__name__, rule.rounds) as advance:
        advance(len(global_state.rounds))
        while len(global_state.rounds) < rule.rounds:
            _play(rule, tasks, trainers, global_state, plan(global_state))
            write_durably(folder / _CHECKPOINT, encode_arrays(global_state.arrays()), mode=0o600)
            advance(1)
    return global_state


def _play(
    rule: Assign | Contrast,
    tasks: Mapping[str, str],
    trainers: Trainers,
    global_state: GlobalState,
    planned: _Round,
) -> None:
    number = len(global_state.rounds)
    order = {"objective": planned.objective, "number": number, "rounds": rule.rounds}
    queries = {
        s: query | order_for(s, global_state, trainers.run, **order) for s, query in planned.queries.items()
    }
    replies = trainers.train(f"round {number}", rule.steps, queries)
    unfit = {s: why for s, answer in replies.answers.items() if (why := _unfit(answer, planned.shapes[s]))}
    if not (answers := {site: a for site, a in replies.answers.items() if site not in unfit}):
        raise stopped(replies.faults | unfit)
    parts = planned.averaged
    last = global_state.rounds[-1]["groups"] if global_state.rounds else groups.fixed(rule.group or "", tasks)
    grouped = last | _grouped(rule, {s: np.concatenate([a[p] for p in parts]) for s, a in answers.items()})
    facts = {site: array_to_json(answer["facts"]) for site, answer in answers.items()}
    for site, model in global_state.models.items():
        if site not in answers:
            model.setdefault(_FITTING, model["encoder"])
        if givers := [answers[other] for other in grouped[site] if other in answers]:
            model |= {p: model[p] + np.mean([giver[p] for giver in givers], axis=0) for p in parts}
        if site in answers:
            model.pop(_FITTING, None)
            model |= _only(answers[site], *(p for p in planned.shapes[site] if p not in parts))
            global_state.states[site] = facts[site]["state"]
    restarted = sorted(site for site in facts if facts[site].get("restarted"))
    about = {"objective": planned.objective or "task", "groups": grouped, "restarted": restarted}
    global_state.rounds.append(about | facts_of(replies, unfit))


def facts_of(replies: Replies, unfit: Json) -> Json:
    return {
        # A fault's own text names paths of the site's machine.
        "left_out": dict.fromkeys(sorted(replies.faults), "no answer") | unfit,
        "bytes_to_sites": replies.bytes_to_sites,
        "bytes_from_sites": replies.bytes_from_sites,
    }


def _grouped(rule: Assign | Contrast, updates: Arrays) -> groups.Groups:
    if isinstance(rule, Assign):
        return groups.clusters(updates, rule.clusters or 1) if rule.group == "clusters" else {}
    return groups.nearest(updates, rule.neighbours or 1) if rule.group == "nearest" else {}


def unfit_arrays(arrays: Arrays, shapes: Shapes, largest: float = _LARGEST) -> str | None:
    if {name: (a.shape, a.dtype) for name, a in arrays.items()} != {
        n: (s, np.dtype(np.float32)) for n, s in shapes.items()
    }:
        return "a wrong shape"
    return None if all((np.abs(a) < largest).all() for a in arrays.values()) else "NaN, or huge numbers"


def _unfit(answer: Arrays, shapes: Shapes) -> str | None:
    if why := unfit_arrays({name: array for name, array in answer.items() if name != "facts"}, shapes):
        return why
    with suppress(KeyError, TypeError, ValueError):
        if states.NAME.fullmatch(array_to_json(answer["facts"])["state"]):
            return None
    return "a wrong shape"


def _peers(site: str, global_state: GlobalState) -> Arrays:
    """The last round's views: the mean of the site's group, and those of the others. Empty if one lacks."""
    views = {
        name: model["views"]
        for name, model in global_state.models.items()
        if name != site and "views" in model
    }
    group = global_state.rounds[-1]["groups"][site] if global_state.rounds else []
    names = random.Random(f"{site} {len(global_state.rounds)}").sample(sorted(views), len(views))
    near, far = ([views[n] for n in names if (n in group) == side][:_MOST_PEERS] for side in (True, False))
    return {"positive": np.mean(near, axis=0), "negatives": np.stack(far)} if near and far else {}


def _shapes(arrays: Arrays) -> Shapes:
    return {name: array.shape for name, array in arrays.items()}


def _only(arrays: Arrays, *names: str) -> Arrays:
    return {name: arrays[name] for name in names if name in arrays}


def stopped(faults: Json) -> HushtuneError:
    site = min(faults)
    return HushtuneError(
        f"The run cannot go on without {', '.join(sorted(faults))}. Site {site}: {faults[site].rstrip('.')}. "
        "Run again to resume from this round, at no new charge."
    )
