"""The coordinator's loop. Every method is this loop, with another rule for who is averaged with whom."""

import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput
from hushtune.base.files import write_durably
from hushtune.base.formats import array_to_json, encode_arrays, json_to_array, read_arrays
from hushtune.base.progress import progress_bar
from hushtune.models import hub
from hushtune.pipelines.federate.global_state import GlobalState, Groups
from hushtune.pipelines.federate.recipes.full.examples import DENOISE, FILL, TRAINED_PARTS
from hushtune.pipelines.federate.recipes.full.groups import (
    build_fixed_groups,
    cluster_updates,
    find_nearest_sites,
)
from hushtune.pipelines.federate.recipes.full.states import STATE_NAME
from hushtune.pipelines.federate.replies import (
    WRONG_SHAPE,
    Shapes,
    build_missing_sites_error,
    find_array_fault,
    summarize_round,
)
from hushtune.pipelines.federate.settings import Assign, Contrast, Settings, list_labels
from hushtune.sites.trainers import Trainers

_MOST_PEERS = 20
# Adam moves a weight by about the learning rate in a step. Anything near this is a fault, and could overflow.
_LARGEST = 1e6
# The encoder that a site's head was last trained with, kept while the site is left out.
_FITTING_ENCODER = "fitting encoder"
# Vaults hold unfinished runs under this name.
_CHECKPOINT = "standing.safetensors"


@dataclass(frozen=True)
class RoundPlan:
    """What the coordinator asks of the sites in one round."""

    objective: str | None
    """None is each site's own task."""
    queries: dict[str, Arrays]
    """By site, the arrays that it is sent."""
    averaged: tuple[str, ...]
    """The parts whose updates are averaged within groups."""
    shapes: dict[str, Shapes]
    """By site, of what it must send back. What is not averaged replaces the last that it sent."""


def count_steps(settings: Settings) -> dict[str, int]:
    """Return how many training steps a site takes in each of the two stages."""
    return {
        "assign": settings.assign.rounds * settings.assign.steps,
        "contrast": settings.contrast.rounds * settings.contrast.steps,
    }


def run_warm_up(
    settings: Settings, folder: Path, trainers: Trainers, checkpoints: Path | None
) -> GlobalState:
    """Run the rounds of the `assign` stage, in which the sites train on their texts without labels.

    Args:
        settings: The workspace's settings.
        folder: The pretrained BERT's folder.
        trainers: The sites.
        checkpoints: Where the last finished round is kept, so that a killed run resumes from it.

    Returns:
        Each site's `encoder` and `decoder`.
    """
    from hushtune.pipelines.federate.recipes.full.network import Network

    def plan_round(state: GlobalState) -> RoundPlan:
        """Plan a round of masked-word prediction or of denoising, by a public coin after the first."""
        number = len(state.rounds)
        coin = random.Random(f"{settings.public_seed} {number}").random() < 0.5
        objective = DENOISE if number and coin else FILL
        parts = TRAINED_PARTS[objective]
        queries = {site: {part: model[part] for part in parts} for site, model in state.models.items()}
        shapes = {site: _get_shapes(query) for site, query in queries.items()}
        return RoundPlan(objective, queries, parts, shapes)

    pretrained = Network(folder, settings.public_seed).flatten_parts(("encoder", "filler", "decoder"))
    start = GlobalState({site: dict(pretrained) for site in trainers.names})
    done = _run_rounds(settings, settings.assign, trainers, checkpoints, start, plan_round)
    models = {site: _select(model, "encoder", "decoder") for site, model in done.models.items()}
    return GlobalState(models, {}, done.rounds)


def run_task_training(
    settings: Settings, folder: Path, trainers: Trainers, checkpoints: Path | None, warmed: GlobalState
) -> GlobalState:
    """Run the rounds of the `contrast` stage, in which each site trains its own task after the warm-up.

    Args:
        settings: The workspace's settings.
        folder: The pretrained BERT's folder.
        trainers: The sites.
        checkpoints: Where the last finished round is kept, so that a killed run resumes from it.
        warmed: What `run_warm_up` returned.

    Returns:
        Each site's `encoder`. Under a budget it comes with the `head` or `decoder`, and otherwise with the
        name of the state in which the site keeps that.
    """
    held = {site: _build_held_parts(settings, folder, site, model) for site, model in warmed.models.items()}
    shapes = {site: _get_shapes(parts) for site, parts in held.items()}
    if settings.contrast.weight:
        width = hub.read_config(str(folder), Path())["hidden_size"]
        for own in shapes.values():
            own["views"] = (len(settings.data.probes or ()), width)

    def plan_round(state: GlobalState) -> RoundPlan:
        """Plan a round that sends each site its weights and its peers' views, and averages the encoder."""
        queries = {}
        for site, model in state.models.items():
            queries[site] = _select(model, *held[site]) | _collect_peer_views(site, state)
            if site not in state.states and settings.sites[site]["task"] == "summarise":
                queries[site] |= _select(warmed.models[site], "decoder")
        return RoundPlan(None, queries, ("encoder",), shapes)

    start = GlobalState({site: dict(parts) for site, parts in held.items()})
    done = _run_rounds(settings, settings.contrast, trainers, checkpoints, start, plan_round)
    models = {}
    for site, model in done.models.items():
        models[site] = {part: model[part] for part in held[site]}
        models[site]["encoder"] = model.get(_FITTING_ENCODER, model["encoder"])
    return GlobalState(models, {} if settings.is_private else done.states, done.rounds)


def _build_held_parts(settings: Settings, folder: Path, site: str, warmed: Arrays) -> Arrays:
    """Return the starting weights of the parts that the coordinator holds for a site in the `contrast` stage.

    That is the encoder. Under a budget it is the site's own part too, so that a paid release outlives the
    site and its state.
    """
    from hushtune.pipelines.federate.recipes.full.network import Network

    if not settings.is_private:
        return _select(warmed, "encoder")
    task, labels = settings.sites[site]["task"], list_labels(settings.sites[site])
    fresh = Network(folder, settings.public_seed, task, len(labels)).flatten_parts(TRAINED_PARTS[task])
    return fresh | _select(warmed, *fresh)


def build_order(site: str, state: GlobalState, run: str, **more: object) -> Arrays:
    """Return a request's `order` array, which tells a site the run, the state to go on from, and `more`."""
    return {"order": json_to_array({"run": run, "after": state.states.get(site), **more})}


def _run_rounds(
    settings: Settings,
    rule: Assign | Contrast,
    trainers: Trainers,
    checkpoints: Path | None,
    state: GlobalState,
    plan_round: Callable[[GlobalState], RoundPlan],
) -> GlobalState:
    """Run a stage's rounds from its checkpoint, or else from `state`, and write a checkpoint after each."""
    assert checkpoints is not None
    # Without the checkpoint the rounds are asked for again, and under a budget the sites resend their own.
    with suppress(BadInput, FileNotFoundError):
        state = GlobalState.from_arrays(read_arrays(checkpoints / _CHECKPOINT))
    first_groups = build_fixed_groups(
        rule.group, {name: site["task"] for name, site in settings.sites.items()}
    )
    with progress_bar(type(rule).__name__, rule.rounds) as advance:
        advance(len(state.rounds))
        while len(state.rounds) < rule.rounds:
            run_round(rule, first_groups, trainers, state, plan_round(state))
            write_durably(checkpoints / _CHECKPOINT, encode_arrays(state.to_arrays()), mode=0o600)
            advance(1)
    return state


def run_round(
    rule: Assign | Contrast, first_groups: Groups, trainers: Trainers, state: GlobalState, plan: RoundPlan
) -> None:
    """Have the sites train for one round, regroup them by their updates, and apply those to `state`.

    A site that fails or sends unsound arrays is left out, and keeps its last group.

    Raises:
        HushtuneError: If that leaves no site.
    """
    number = len(state.rounds)
    order = {"objective": plan.objective, "number": number, "rounds": rule.rounds}
    queries = {
        site: query | build_order(site, state, trainers.run, **order) for site, query in plan.queries.items()
    }
    replies = trainers.train(f"round {number}", rule.steps, queries)
    answers, rejected = {}, {}
    for site, answer in replies.answers.items():
        fault = _find_answer_fault(answer, plan.shapes[site])
        if fault:
            rejected[site] = fault
        else:
            answers[site] = answer
    if not answers:
        raise build_missing_sites_error(replies.faults | rejected)

    updates = {
        site: np.concatenate([answer[part] for part in plan.averaged]) for site, answer in answers.items()
    }
    last_groups = state.rounds[-1]["groups"] if state.rounds else first_groups
    groups = last_groups | _regroup(rule, updates)
    _apply_answers(state, plan, answers, groups)
    restarted = sorted(
        site for site, answer in answers.items() if array_to_json(answer["facts"]).get("restarted")
    )
    facts = {"objective": plan.objective or "task", "groups": groups, "restarted": restarted}
    state.rounds.append(facts | summarize_round(replies, rejected))


def _apply_answers(state: GlobalState, plan: RoundPlan, answers: dict[str, Arrays], groups: Groups) -> None:
    """Add to each site's model in `state` the mean update of its group, and record what else it sent."""
    for site, model in state.models.items():
        if site in answers:
            model.pop(_FITTING_ENCODER, None)
        else:
            model.setdefault(_FITTING_ENCODER, model["encoder"])
        group_answers = [answers[member] for member in groups[site] if member in answers]
        if group_answers:
            for part in plan.averaged:
                model[part] = model[part] + np.mean([answer[part] for answer in group_answers], axis=0)
        if site in answers:
            replaced = [name for name in plan.shapes[site] if name not in plan.averaged]
            model |= _select(answers[site], *replaced)
            state.states[site] = array_to_json(answers[site]["facts"])["state"]


def _regroup(rule: Assign | Contrast, updates: Arrays) -> Groups:
    """Return new groups for the sites that sent these updates, or none if the rule's groups are fixed."""
    if isinstance(rule, Assign):
        return cluster_updates(updates, rule.clusters or 1) if rule.group == "clusters" else {}
    return find_nearest_sites(updates, rule.neighbours or 1) if rule.group == "nearest" else {}


def _find_answer_fault(answer: Arrays, shapes: Shapes) -> str | None:
    """Return what is wrong with a site's reply, or None if its arrays and its state's name are sound."""
    arrays = {name: array for name, array in answer.items() if name != "facts"}
    fault = find_array_fault(arrays, shapes, _LARGEST)
    if fault:
        return fault
    with suppress(KeyError, TypeError, ValueError):
        if STATE_NAME.fullmatch(array_to_json(answer["facts"])["state"]):
            return None
    return WRONG_SHAPE


def _collect_peer_views(site: str, state: GlobalState) -> Arrays:
    """Return the other sites' last views of the probes, for a site's contrastive loss.

    `positive` is the mean view of the rest of its group, and `negatives` are the views of sites outside it.
    If either side has no site, the result is empty.
    """
    views = {
        name: model["views"] for name, model in state.models.items() if name != site and "views" in model
    }
    group = state.rounds[-1]["groups"][site] if state.rounds else []
    shuffled = random.Random(f"{site} {len(state.rounds)}").sample(sorted(views), len(views))
    inside = [views[name] for name in shuffled if name in group][:_MOST_PEERS]
    outside = [views[name] for name in shuffled if name not in group][:_MOST_PEERS]
    if not inside or not outside:
        return {}
    return {"positive": np.mean(inside, axis=0), "negatives": np.stack(outside)}


def _get_shapes(arrays: Arrays) -> Shapes:
    """Return each array's shape, by name."""
    return {name: array.shape for name, array in arrays.items()}


def _select(arrays: Arrays, *names: str) -> Arrays:
    """Return those of the named arrays that are present."""
    return {name: arrays[name] for name in names if name in arrays}
