"""What the coins audit runs: for each pipeline, canaries that a release keeps apart, and how to find them.

The settings give nearly all of the budget to the sum that the canaries are in.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json
from hushtune.base.formats import read_arrays
from hushtune.operations.audit.coins import CoinGame
from hushtune.operations.audit.models import GENERATOR, SEPARATOR, SEPARATOR_WIDTH, WORDS, word_directions
from hushtune.operations.audit.sandbox import NAME
from hushtune.pipelines.tables.marginals.measurements import MeasurementSet
from hushtune.pipelines.text.recipes.centroids.estimate import NoisySums
from hushtune.pipelines.text.recipes.wasp.history import collect_pool, decode_rounds

# At this epsilon mu is 2, where a sixth of the best guesses are wrong.
_PRIVACY = {"epsilon": 11, "delta": 1e-6, "unit": "record"}
_EMBED = {"model": SEPARATOR, "max_tokens": 32}
_BINS, _SITES, _LABELS, _VOTED_LABELS = 5000, 16, 60, 1000


def build_games() -> list[CoinGame]:
    """Return the coins audit's game for each recipe that has one."""
    return [
        _build_tuned_game(),
        _build_paper_game(),
        _build_table_game(),
        _build_table_sites_game(),
        _build_centroids_game(),
        _build_wasp_game(),
        _build_heads_game(),
    ]


def _above_median(scores: Floats) -> Floats:
    """Centre scores of unknown scale on their median, since about half of the canaries are in."""
    return scores - np.median(scores)


def _build_preferences_game(recipe: str, changes: Json, scores: Callable[[Path], Floats]) -> CoinGame:
    """Return the coin game for one recipe of preferences.

    The replies differ in one word among many unknown ones, so their difference points along that word.
    """
    params = {
        "data": {"name": NAME, "private": "private/votes.jsonl", "prompts": "prompts.jsonl"},
        "privacy": _PRIVACY,
        "embed": _EMBED,
        "candidates": {"model": GENERATOR},
        "align": {"model": GENERATOR},
    }
    filler = " zzzz" * 20
    prompts = [{"prompt": f"Public prompt {number}"} for number in range(4)]
    return CoinGame(
        name=f"preferences.{recipe}",
        params=params | changes,
        models=(SEPARATOR, GENERATOR),
        canaries=[{"prompt": "zz", "chosen": word + filler, "rejected": "yyyy" + filler} for word in WORDS],
        files=lambda canaries: {"private/votes.jsonl": canaries, "prompts.jsonl": prompts},
        last_release="reward",
        scores=scores,
    )


def _build_tuned_game() -> CoinGame:
    """Return the coin game for the tuned recipe."""
    return _build_preferences_game("tuned", {"tuned": {"steps": 2}}, _score_tuned_reward)


def _score_tuned_reward(out: Path) -> Floats:
    """Score each canary by how much the tuned reward likes its word.

    The weights have a half for each of two contexts. Every canary has the same mix of them.
    """
    halves = read_arrays(out / "releases/reward.safetensors")["weights"].reshape(2, -1)
    along_words = halves[:, :SEPARATOR_WIDTH] @ word_directions().T
    return _above_median(along_words.mean(axis=1) @ along_words)


def _build_paper_game() -> CoinGame:
    """Return the coin game for the paper recipe: one step on every unit, in a basis of every direction."""
    changes = {
        "pca": {"dimensions": SEPARATOR_WIDTH, "share": 0.01},
        "cluster": {"count": 1, "iterations": 1, "share": 0.01},
        "reward": {"recipe": "paper", "steps": 1, "epochs": 1, "l2_clip_norm": 0.25},
    }
    return _build_preferences_game("paper", changes, _score_paper_reward)


def _score_paper_reward(out: Path) -> Floats:
    """Score each canary by how much the paper recipe's reward likes its word."""
    basis = read_arrays(out / "releases/pca.safetensors")["basis"]
    (weights,) = read_arrays(out / "releases/reward.safetensors")["weights"]
    return _above_median(word_directions() @ basis @ weights)


def _build_table_game() -> CoinGame:
    """Return the coin game for a table at one site."""
    return CoinGame(
        name="tables.central",
        params=_table_params("private/rows.csv"),
        canaries=_table_canaries(),
        files=lambda canaries: {"private/rows.csv": canaries},
        last_release="marginals",
        scores=_score_marginals,
    )


def _build_table_sites_game() -> CoinGame:
    """Return the coin game for a table across sites.

    A secure sum has one site's noise to spare, for a colluder. Among many sites that is little.
    """
    sites = {f"site{number}": {"file": f"{number}.csv"} for number in range(_SITES)}
    return CoinGame(
        name="tables.sites",
        params=_table_params("private") | {"federation": {"sites": sites}},
        canaries=_table_canaries(),
        files=lambda canaries: {f"private/{n}.csv": canaries[n::_SITES] for n in range(_SITES)},
        last_release="marginals",
        scores=_score_marginals,
    )


def _table_params(private: str) -> Json:
    """Return the settings of a table with a bin for each canary."""
    column = {"type": "integer", "min": 0, "max": _BINS - 1, "bins": _BINS}
    data = {"name": NAME, "private": private, "schema": {"x": column, "y": column}}
    return {"pipeline": "tables", "data": data, "privacy": _PRIVACY, "marginals": {"method": "independent"}}


def _table_canaries() -> list[Json]:
    """Return one row for each bin."""
    return [{"x": number, "y": number} for number in range(_BINS)]


def _score_marginals(out: Path) -> Floats:
    """Score each canary by the noisy count in its bin."""
    measurements = MeasurementSet.from_arrays(
        read_arrays(out / "releases/marginals.safetensors")
    ).measurements
    return np.mean([measurement.counts for measurement in measurements], axis=0) - 0.5


def _labels(count: int) -> list[str]:
    """Return so many made-up labels in sorted order. They are codes, so they say nothing of their texts."""
    return [f"c{number:03}" for number in range(count)]


def _labelled_words() -> list[Json]:
    """Return a one-word text for every pair of a word and a label."""
    return [{"text": word, "label": label} for label in _labels(_LABELS) for word in WORDS]


def _text_params(recipe: str, labels: int) -> Json:
    """Return the settings of a text workspace with this recipe and so many labels."""
    return {
        "pipeline": "text",
        "recipe": recipe,
        "data": {"name": NAME, "private": "private/notes.jsonl", "labels": _labels(labels)},
        "privacy": _PRIVACY,
        "embed": _EMBED,
        "generators": [GENERATOR],
        "generate": {"batch": labels, "max_tokens": 4},
    }


def _build_centroids_game() -> CoinGame:
    """Return the coin game for the centroids recipe."""
    return CoinGame(
        name="text.centroids",
        params=_text_params("centroids", _LABELS),
        models=(SEPARATOR, GENERATOR),
        canaries=_labelled_words(),
        files=lambda canaries: {"private/notes.jsonl": canaries},
        last_release="votes",
        scores=_score_centroids,
    )


def _score_centroids(out: Path) -> Floats:
    """Score each canary by its label's noisy sum along its word."""
    sums = NoisySums.from_arrays(read_arrays(out / "releases/votes.safetensors")).sums
    return (sums @ word_directions().T).ravel() - 0.5


def _build_wasp_game() -> CoinGame:
    """Return the coin game for WASP, in which each label has one canary and one candidate to vote for."""
    votes = {"votes": {"rounds": 1, "top": 1, "furthest": False}}
    return CoinGame(
        name="text.wasp",
        params=_text_params("wasp", _VOTED_LABELS) | votes,
        models=(SEPARATOR, GENERATOR),
        canaries=[{"text": WORDS[0], "label": label} for label in _labels(_VOTED_LABELS)],
        files=lambda canaries: {"private/notes.jsonl": canaries},
        last_release="votes",
        scores=_score_votes,
    )


def _score_votes(out: Path) -> Floats:
    """Score each canary by the noisy votes for its label's candidate."""
    (played,) = decode_rounds(read_arrays(out / "releases/votes.safetensors"))
    assert played.tally is not None
    votes = dict(zip((text["label"] for text in collect_pool([played])), played.tally.votes[0], strict=True))
    return np.array([votes.get(label, 0) for label in _labels(_VOTED_LABELS)]) - 0.5


def _build_heads_game() -> CoinGame:
    """Return the coin game for federate's heads recipe."""
    site = {"file": "notes.jsonl", "task": "classify", "labels": _labels(_LABELS)}
    params = {
        "pipeline": "federate",
        "recipe": "heads",
        "data": {"name": NAME, "private": "private"},
        "privacy": _PRIVACY,
        "federation": {"sites": {"north": site}},
        "heads": {"encoder": SEPARATOR, "max_tokens": 32, "rounds": 8},
    }
    return CoinGame(
        name="federate.heads",
        params=params,
        models=(SEPARATOR,),
        canaries=_labelled_words(),
        files=lambda canaries: {"private/notes.jsonl": canaries},
        last_release="contrast",
        scores=_score_head,
    )


def _score_head(out: Path) -> Floats:
    """Score each canary by its label's weight along its word."""
    head = read_arrays(out / "contrast/contrast.safetensors")["north/head"]
    return _above_median((head[:, :SEPARATOR_WIDTH] @ word_directions().T).ravel())
