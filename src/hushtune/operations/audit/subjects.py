"""What the replay audit runs: each recipe of each pipeline with a budget, on a small made-up data set."""

import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count

from hushtune.base import extras
from hushtune.base.files import Json
from hushtune.operations.audit.histories import CANARY_ID, Subject
from hushtune.operations.audit.models import ENCODER, GENERATOR, WORDS
from hushtune.operations.audit.sandbox import NAME
from hushtune.pipelines.preferences.units import hash_units
from hushtune.pipelines.tables.cells.reading import USER
from hushtune.pipelines.tables.recipes.aim import holdout

_CANARY_ROWS, _HOLDOUT = 50, 0.1
_LABELS = ["first", "second"]
_BY_USER = {"epsilon": 2, "unit": "user"}
_EMBED = {"model": ENCODER, "max_tokens": 32}


def build_subjects() -> list[Subject]:
    """Return every set-up on which the replay audit runs its histories."""
    finetune = {"epsilon": 1, "steps": 2, "max_tokens": 64, "lora_rank": 1}
    if not extras.is_installed("finetune"):
        finetune = {}
    paper = {"recipe": "paper", "steps": 4, "epochs": 2, "l2_clip_norm": 0.1}
    heads = {"encoder": ENCODER, "max_tokens": 32, "rounds": 4}
    return [
        # This epsilon lets so few raters form clusters.
        _build_preferences_subject("tuned", {"privacy": _BY_USER | {"epsilon": 16}, "tuned": {"steps": 4}}),
        # With one cluster, the canary cannot land in one that is dropped.
        _build_preferences_subject(
            "paper", {"reward": paper, "cluster": {"count": 1, "iterations": 2}, "finetune": finetune}
        ),
        _build_table_subject(),
        _build_table_sites_subject("flaim"),
        _build_table_sites_subject("distaim"),
        _build_text_subject("centroids"),
        _build_text_subject("wasp"),
        _build_text_by_record_subject(),
        _build_text_sites_subject(),
        _build_federate_subject("heads", {"heads": heads}),
        _build_federate_subject("full", _FULL),
    ]


def _sentence(seed: str, words: int = 20) -> str:
    """Return a sentence of made-up words that depends on `seed` alone."""
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def _find_canary_id(is_wanted: Callable[[str], bool]) -> str:
    """Return the first numbered id for the canary that `is_wanted` accepts."""
    return next(filter(is_wanted, (f"{CANARY_ID}-{number}" for number in count())))


def _build_preferences_subject(recipe: str, changes: Json) -> Subject:
    """Return the replay audit's set-up for one recipe of preferences."""
    data = {"name": NAME, "private": "private/votes.jsonl", "prompts": "prompts.jsonl", "holdout": _HOLDOUT}
    params = {
        "data": data,
        "privacy": _BY_USER,
        "embed": _EMBED,
        "pca": {"dimensions": 2},
        "cluster": {"count": 2, "iterations": 2},
        "topics": {"share": 0.1},
        "prompts": {"count": 4},
        "candidates": {"model": GENERATOR, "per_prompt": 2, "max_tokens": 3},
        "pairs": {"min_margin": 0},
        "align": {"model": GENERATOR, "rounds": 1, "max_drift": None, "lora_rank": 1, "max_tokens": 64},
        "judge": {"max_tokens": 3},
    }
    return Subject(
        name=f"preferences.{recipe}",
        params=params | changes,
        models=(ENCODER, GENERATOR),
        file="private/votes.jsonl",
        crowd=lambda batches: [
            _vote(f"rater-{row // 2}", str(row % 20)) for row in range(120 + 40 * batches)
        ],
        canary=lambda edits: [_vote(CANARY_ID, f"edit {edits}")] * _CANARY_ROWS,
        held_out_id=_find_canary_id(lambda user: hash_units([{"user": user}], "holdout")[0] < _HOLDOUT),
        public_file="prompts.jsonl",
        public_rows=[{"prompt": _sentence(f"public {number}")} for number in range(6)],
        public_stage="prompts",
        takes_batches=recipe == "tuned",
    )


def _vote(user: str, seed: str) -> Json:
    """Return a made-up preference pair by this user."""
    return {"user_id": user} | {
        role: _sentence(f"{role} {seed}") for role in ("prompt", "chosen", "rejected")
    }


def _build_table_subject() -> Subject:
    """Return the replay audit's set-up for a table of records with an estimated schema."""
    data: Json = {
        "name": NAME,
        "private": "private/stays.csv",
        "record_column": "stay",
        "public_test": "test.csv",
    }
    data |= {"holdout": _HOLDOUT, "target": "ward"}
    params = {"pipeline": "tables", "data": data, "privacy": {"epsilon": 2, "unit": "record"}}
    return Subject(
        name="tables.central",
        params=params | {"estimate": {"bins": 4}, "fit": {"steps": 50}},
        file="private/stays.csv",
        crowd=_growing_stays,
        canary=lambda edits: [{"stay": CANARY_ID} | _odd_stay(edits)],
        id_column="stay",
        held_out_id=_find_canary_id(lambda stay: bool(holdout.split_rows([{USER: stay}], _HOLDOUT)[1])),
        public_file="test.csv",
        public_rows=_PUBLIC_STAYS,
        public_stage="report",
        takes_batches=True,
    )


def _build_table_sites_subject(method: str) -> Subject:
    """Return the replay audit's set-up for a table at three sites."""
    schema = {
        "age": {"type": "integer", "min": 20, "max": 99, "bins": 4},
        "ward": {"type": "category", "values": ["east", "west"]},
    }
    params = {
        "pipeline": "tables",
        "data": {"name": NAME, "private": "private", "schema": schema, "public_test": "test.csv"},
        "privacy": _BY_USER,
        "marginals": {"method": method},
        "federation": {"rounds": 2},
        "fit": {"steps": 50},
    }
    return Subject(
        name=f"tables.{method}",
        params=params,
        file="private/north.csv",
        crowd=lambda batches: _stays("user_id", "north", 100),
        canary=lambda edits: [{"user_id": CANARY_ID} | _odd_stay(edits)] * _CANARY_ROWS,
        public_file="test.csv",
        public_rows=_PUBLIC_STAYS,
        public_stage="report",
        other_files={f"private/{site}.csv": _stays("user_id", site, 100) for site in ("south", "west")},
    )


def _stays(id_column: str, prefix: str, size: int) -> list[Json]:
    """Return made-up rows of hospital stays, each with its own id."""
    rng = random.Random(prefix)
    return [
        {id_column: f"{prefix}-{number}", "age": rng.randrange(20, 60), "ward": rng.choice(["east", "west"])}
        for number in range(size)
    ]


def _growing_stays(batches: int) -> list[Json]:
    """Return the made-up table after so many batches of newcomers.

    Each batch brings a twin of every form of the canary's row, so no count of rows shows its edits.
    """
    rows = _stays("stay", "stay", 600)
    for batch in range(batches):
        rows += _stays("stay", f"batch{batch}", 300)
        rows += [{"stay": f"twin{batch}-{edits}"} | _odd_stay(edits) for edits in range(3)]
    return rows


def _odd_stay(edits: int) -> Json:
    """Return the canary's row after so many edits. At first it alone has its age, and each edit moves it."""
    return {"age": 99 - 41 * edits % 80, "ward": ["east", "west"][edits % 2]}


_PUBLIC_STAYS: list[Json] = [{"age": age, "ward": "west"} for age in range(70, 80)]


def _build_text_subject(recipe: str) -> Subject:
    """Return the replay audit's set-up for one recipe of text."""
    params = {
        "pipeline": "text",
        "recipe": recipe,
        "data": {
            "name": NAME,
            "private": "private/notes.jsonl",
            "labels": _LABELS,
            "public_test": "test.jsonl",
        },
        "privacy": _BY_USER,
        "embed": _EMBED,
        "generators": [GENERATOR],
        "generate": {"batch": 6, "max_tokens": 3},
        "votes": {"rounds": 2},
    }
    return Subject(
        name=f"text.{recipe}",
        params=params,
        models=(ENCODER, GENERATOR),
        file="private/notes.jsonl",
        crowd=partial(_notes, "writer"),
        canary=_odd_notes,
        public_file="test.jsonl",
        public_rows=_public_notes(),
        public_stage="report",
    )


def _build_text_by_record_subject() -> Subject:
    """Return the replay audit's set-up for texts with no ids, which the engine knows by content."""
    by_user = _build_text_subject("centroids")
    params = by_user.params | {"privacy": {"epsilon": 2, "unit": "record"}}
    return replace(by_user, name="text.by-record", params=params, canary=lambda edits: _odd_notes(edits)[:1])


def _build_text_sites_subject() -> Subject:
    """Return the replay audit's set-up for texts at two sites."""
    central = _build_text_subject("centroids")
    sites = {"north": {"file": "notes.jsonl"}, "south": {"file": "south.jsonl"}}
    changes = {"data": central.params["data"] | {"private": "private"}, "federation": {"sites": sites}}
    others = {"private/south.jsonl": _notes("south", 0)}
    return replace(central, name="text.sites", params=central.params | changes, other_files=others)


_FULL = {
    "model": {"name": ENCODER, "max_tokens": 32, "max_output": 8, "beams": 1},
    "train": {"batch": 2},
    "assign": {"rounds": 1, "steps": 1},
    "contrast": {"rounds": 2, "steps": 1},
}


def _build_federate_subject(recipe: str, changes: Json) -> Subject:
    """Return the replay audit's set-up for one recipe of federate."""
    task = {"task": "classify", "labels": _LABELS}
    sites = {
        "north": task | {"file": "north.jsonl", "public_test": "test.jsonl"},
        "south": task | {"file": "south.jsonl"},
    }
    params = {
        "pipeline": "federate",
        "recipe": recipe,
        "data": {
            "name": NAME,
            "private": "private",
            "probes": [_sentence("probe"), _sentence("other probe")],
        },
        "privacy": _BY_USER,
        "federation": {"sites": sites},
    }
    return Subject(
        name=f"federate.{recipe}",
        params=params | changes,
        models=(ENCODER,),
        file="private/north.jsonl",
        crowd=partial(_notes, "north"),
        canary=_odd_notes,
        public_file="test.jsonl",
        public_rows=_public_notes(),
        public_stage="report",
        other_files={"private/south.jsonl": _notes("south", 0)},
    )


def _notes(prefix: str, batches: int) -> list[Json]:
    """Return made-up labelled texts, one for each user, after so many batches of newcomers."""
    return [
        {
            "user_id": f"{prefix}-{number}",
            "text": _sentence(f"{prefix} {number}"),
            "label": _LABELS[number % 2],
        }
        for number in range(8 * (1 + batches))
    ]


def _odd_notes(edits: int) -> list[Json]:
    """Return the canary's labelled texts after so many edits."""
    return [{"user_id": CANARY_ID, "text": _sentence(f"edit {edits}"), "label": _LABELS[0]}] * _CANARY_ROWS


def _public_notes() -> list[Json]:
    """Return made-up labelled texts for a public test."""
    return [{"text": note["text"], "label": note["label"]} for note in _notes("public", 0)]
