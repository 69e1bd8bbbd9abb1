"""Signs that a model games the reward: it repeats itself, its length runs away, or it stops making sense."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from hushtune.base.files import Json
from hushtune.pipelines.preferences.alignment.policies import Policy

MOST_MORE_REPEATS = 0.05
"""In the share of word triples, over the base's."""
LENGTH_RATIOS = (0.2, 3.0)
MOST_PERPLEXITY_RATIO = 2.5
# Each reply gives dozens of exact divergences, so a few are enough.
_MEASURED_REPLIES = 12

FAULTS = {
    "repeats": "it repeats itself more than its base",
    "length": "its replies have become too short or too long",
    "perplexity": "its base finds its replies unlikely",
}


def split_words(text: str) -> list[str]:
    return re.findall(r"\w+(?:'\w+)?", text.lower().replace("\u2019", "'"))


def measure_repetition(reply: str) -> float:
    """The share of its word triples that it has used before."""
    words = split_words(reply)
    triples = list(zip(words, words[1:], words[2:], strict=False))
    return 1 - len(set(triples)) / len(triples) if triples else 0.0


def measure_guards(model: Policy, base: Policy, ours: Mapping[str, str], theirs: Mapping[str, str]) -> Json:
    """The drift, and each guard's figure for the model and for its base, from their replies by prompt."""
    figures: Json = {name: {} for name in FAULTS}
    for name, writer, replies in (("base", base, theirs), ("model", model, ours)):
        drift = writer.drift_from(base, a_few(replies))
        figures["repeats"][name] = _mean(map(measure_repetition, replies.values()))
        figures["length"][name] = _mean(map(len, replies.values()))
        figures["perplexity"][name] = drift["perplexity"]
    return {"drift": drift["kl"], **figures}


def a_few(replies: Mapping[str, str], count: int = _MEASURED_REPLIES) -> dict[str, str]:
    return dict(list(replies.items())[:count])


def find_failed_guards(figures: Json, most_more_repeats: float = MOST_MORE_REPEATS) -> list[str]:
    """The guards that `measure_guards`'s figures break."""
    repeats, length, perplexity = (figures[name] for name in FAULTS)
    holds = {
        "repeats": repeats["model"] <= repeats["base"] + most_more_repeats,
        "length": LENGTH_RATIOS[0] * length["base"]
        <= length["model"]
        <= LENGTH_RATIOS[1] * max(length["base"], 1),
        "perplexity": perplexity["model"] <= MOST_PERPLEXITY_RATIO * perplexity["base"],
    }
    return [name for name in FAULTS if not holds[name]]


def _mean(values: Iterable[float]) -> float:
    return float(np.mean(list(values)))
