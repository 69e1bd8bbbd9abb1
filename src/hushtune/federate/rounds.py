"""The coordinator's loop. Every method is this loop, with another rule for who is averaged with whom."""

import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hushtune import means
from hushtune.data.tables import Arrays, arrays_bytes, json_array, json_in, read_arrays
from hushtune.errors import BadInput, HushtuneError
from hushtune.federate import groups, states
from hushtune.federate.examples import DENOISE, FILL
from hushtune.federate.network import TRAINED, Network
from hushtune.federate.settings import Assign, Contrast, Settings, labels_of
from hushtune.federate.standing import Standing
from hushtune.federation.trainers import Replies, Trainers
from hushtune.files import Json, write_durably
from hushtune.models import hub
from hushtune.progress import progress_bar

_MOST_PEERS = 20
# Adam moves a weight by about the learning rate in a step. Anything near this is a fault, and could overflow.
_LARGEST = 1e6

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class _Round:
    objective: str | None
    """None is each site's own task."""
    queries: dict[str, Arrays]
    shapes: Shapes
    """Of what each site must send back."""


def assign(settings: Settings, folder: Path, trainers: Trainers) -> Standing:
    start = Network(folder, settings.public_seed).vectors(("encoder", "filler", "decoder"))

    def plan(standing: Standing) -> _Round:
        number = len(standing.rounds)
        coin = random.Random(f"{settings.public_seed} {number}").random() < 0.5
        parts = TRAINED[objective := DENOISE if number and coin else FILL]
        queries = {site: {part: model[part] for part in parts} for site, model in standing.models.items()}
        return _Round(objective, queries, {part: start[part].shape for part in parts})

    standing = Standing({site: dict(start) for site in trainers.names})
    done = _played("Assign", settings, settings.assign, trainers, standing, plan)
    return Standing(
        {site: _only(m, "encoder", "decoder") for site, m in done.models.items()}, {}, done.rounds
    )


def contrast(settings: Settings, folder: Path, trainers: Trainers, warmed: Standing) -> Standing:
    shapes: Shapes = {"encoder": warmed.models[trainers.names[0]]["encoder"].shape}
    if settings.contrast.weight:
        width = hub.config_of(str(folder), Path())["hidden_size"]
        shapes["views"] = (len(settings.data.probes or ()), width)

    def plan(standing: Standing) -> _Round:
        queries = {site: _only(m, "encoder") | _peers(site, standing) for site, m in standing.models.items()}
        for site in queries.keys() - standing.states.keys():
            if settings.sites[site]["task"] == "summarise":
                queries[site] |= _only(warmed.models[site], "decoder")
        return _Round(None, queries, shapes)

    standing = Standing({site: _only(model, "encoder") for site, model in warmed.models.items()})
    done = _played("Contrast", settings, settings.contrast, trainers, standing, plan)
    return Standing({site: _only(m, "encoder") for site, m in done.models.items()}, done.states, done.rounds)


def with_own_parts(settings: Settings, folder: Path, trainers: Trainers, done: Standing) -> Standing:
    """A site whose part is unfit gets an untrained one, since the paid release must not be lost for all."""
    queries, last = {site: order_for(site, done, trainers.run) for site in done.models}, done.rounds[-1]
    for name, answer in from_every_site(trainers, "finish", queries).answers.items():
        task, labels = settings.sites[name]["task"], labels_of(settings.sites[name])
        fresh = Network(folder, settings.public_seed, task, len(labels)).vectors(TRAINED[task][1:])
        if why := _unfit(answer, {part: vector.shape for part, vector in fresh.items()}):
            last["left_out"][name] = why
        if why or json_in(answer["facts"]).get("restarted"):
            last["restarted"].append(name)
        done.models[name] |= fresh if why else _only(answer, *fresh)
    return Standing(done.models, {}, done.rounds)


def from_every_site(trainers: Trainers, label: str, queries: Mapping[str, Arrays]) -> Replies:
    replies = trainers.train(label, 0, queries)
    if replies.faults:
        raise _stopped(replies.faults)
    return replies


def order_for(site: str, standing: Standing, run: str, **more: object) -> Arrays:
    return {"order": json_array({"run": run, "after": standing.states.get(site), **more})}


def _played(
    label: str,
    settings: Settings,
    rule: Assign | Contrast,
    trainers: Trainers,
    standing: Standing,
    plan: Callable[[Standing], _Round],
) -> Standing:
    folder = means.current().checkpoints
    assert folder is not None
    # Without the checkpoint the rounds are asked for again, and under a budget the sites resend their own.
    with suppress(BadInput, FileNotFoundError):
        standing = Standing.of(read_arrays(folder / "standing.safetensors"))
    tasks = {name: site["task"] for name, site in settings.sites.items()}
    with progress_bar(label, rule.rounds) as advance:
        advance(len(standing.rounds))
        while len(standing.rounds) < rule.rounds:
            _play(rule, tasks, trainers, standing, plan(standing))
            write_durably(folder / "standing.safetensors", arrays_bytes(standing.arrays()), mode=0o600)
            advance(1)
    return standing


def _play(
    rule: Assign | Contrast, tasks: Mapping[str, str], trainers: Trainers, standing: Standing, planned: _Round
) -> None:
    number = len(standing.rounds)
    order = {"objective": planned.objective, "number": number, "rounds": rule.rounds}
    queries = {
        s: query | order_for(s, standing, trainers.run, **order) for s, query in planned.queries.items()
    }
    replies = trainers.train(f"round {number}", rule.steps, queries)
    unfit = {site: why for site, answer in replies.answers.items() if (why := _unfit(answer, planned.shapes))}
    if not (answers := {site: a for site, a in replies.answers.items() if site not in unfit}):
        raise _stopped(replies.faults | unfit)
    parts = [part for part in planned.shapes if part != "views"]
    last = standing.rounds[-1]["groups"] if standing.rounds else groups.fixed(rule.group or "", tasks)
    grouped = last | _grouped(rule, {s: np.concatenate([a[p] for p in parts]) for s, a in answers.items()})
    facts = {site: json_in(answer["facts"]) for site, answer in answers.items()}
    for site, model in standing.models.items():
        if givers := [answers[other] for other in grouped[site] if other in answers]:
            model |= {p: model[p] + np.mean([giver[p] for giver in givers], axis=0) for p in parts}
        if site in answers:
            model |= _only(answers[site], "views")
            standing.states[site] = facts[site]["state"]
    standing.rounds.append(
        {
            "objective": planned.objective or "task",
            "groups": grouped,
            # A fault's own text names paths of the site's machine.
            "left_out": dict.fromkeys(sorted(replies.faults), "no answer") | unfit,
            "restarted": sorted(site for site in facts if facts[site].get("restarted")),
            "bytes_to_sites": replies.bytes_to_sites,
            "bytes_from_sites": replies.bytes_from_sites,
        }
    )


def _grouped(rule: Assign | Contrast, updates: Arrays) -> groups.Groups:
    if isinstance(rule, Assign):
        return groups.clusters(updates, rule.clusters or 1) if rule.group == "clusters" else {}
    return groups.nearest(updates, rule.neighbours or 1) if rule.group == "nearest" else {}


def _unfit(answer: Arrays, shapes: Shapes) -> str | None:
    arrays = {name: array for name, array in answer.items() if name != "facts"}
    if {name: (a.shape, a.dtype) for name, a in arrays.items()} != {
        n: (s, np.dtype(np.float32)) for n, s in shapes.items()
    }:
        return "a wrong shape"
    if not all((np.abs(array) < _LARGEST).all() for array in arrays.values()):
        return "NaN, or huge numbers"
    with suppress(KeyError, TypeError, ValueError):
        if states.NAME.fullmatch(json_in(answer["facts"])["state"]):
            return None
    return "a wrong shape"


def _peers(site: str, standing: Standing) -> Arrays:
    """The last round's views: the mean of the site's group, and those of the others. Empty if one lacks."""
    views = {
        name: model["views"] for name, model in standing.models.items() if name != site and "views" in model
    }
    group = standing.rounds[-1]["groups"][site] if standing.rounds else []
    names = random.Random(f"{site} {len(standing.rounds)}").sample(sorted(views), len(views))
    near, far = ([views[n] for n in names if (n in group) == side][:_MOST_PEERS] for side in (True, False))
    return {"positive": np.mean(near, axis=0), "negatives": np.stack(far)} if near and far else {}


def _only(arrays: Arrays, *names: str) -> Arrays:
    return {name: arrays[name] for name in names if name in arrays}


def _stopped(faults: Json) -> HushtuneError:
    site = min(faults)
    return HushtuneError(
        f"The run cannot go on without {', '.join(sorted(faults))}. Site {site}: {faults[site].rstrip('.')}. "
        "Run again to resume from this round, at no new charge."
    )
