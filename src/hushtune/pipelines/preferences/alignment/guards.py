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
    """Return the text's words in lower case, keeping contractions whole."""
    return re.findall(r"\w+(?:'\w+)?", text.lower().replace("\u2019", "'"))


def measure_repetition(reply: str) -> float:
    """Return the share of a reply's word triples that already occurred earlier in it."""
    words = split_words(reply)
    triples = list(zip(words, words[1:], words[2:], strict=False))
    return 1 - len(set(triples)) / len(triples) if triples else 0.0


def measure_guards(model: Policy, base: Policy, ours: Mapping[str, str], theirs: Mapping[str, str]) -> Json:
    """Return the model's drift from its base, and the repetition, length and perplexity of both.

    `ours` and `theirs` are the model's and the base's replies, by prompt.
    """
    figures: Json = {name: {} for name in FAULTS}
    for name, writer, replies in (("base", base, theirs), ("model", model, ours)):
        drift = writer.measure_drift_from(base, take_first(replies))
        figures["repeats"][name] = _average(map(measure_repetition, replies.values()))
        figures["length"][name] = _average(map(len, replies.values()))
        figures["perplexity"][name] = drift["perplexity"]
    return {"drift": drift["kl"], **figures}


def take_first(replies: Mapping[str, str], count: int = _MEASURED_REPLIES) -> dict[str, str]:
    """Return the first `count` prompts with their replies."""
    return dict(list(replies.items())[:count])


def find_failed_guards(figures: Json, most_more_repeats: float = MOST_MORE_REPEATS) -> list[str]:
    """Return the names of the guards whose limits the figures from `measure_guards` break."""
    repeats, length, perplexity = (figures[name] for name in FAULTS)
    shortest, longest = LENGTH_RATIOS[0] * length["base"], LENGTH_RATIOS[1] * max(length["base"], 1)
    holds = {
        "repeats": repeats["model"] <= repeats["base"] + most_more_repeats,
        "length": shortest <= length["model"] <= longest,
        "perplexity": perplexity["model"] <= MOST_PERPLEXITY_RATIO * perplexity["base"],
    }
    return [name for name in FAULTS if not holds[name]]


def _average(values: Iterable[float]) -> float:
    """Return the mean of the values."""
    return float(np.mean(list(values)))
