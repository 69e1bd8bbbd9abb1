"""How two sets of replies to the same prompts differ, in words. The word lists are English."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, stdtr

from hushtune.base.files import Json
from hushtune.pipelines.preferences.alignment.guards import split_words

# A dozen traits are tested at once.
_SIGNIFICANCE = 0.01
_MOST_WORDS = 6


@dataclass(frozen=True)
class Trait:
    """A habit of writing that a regular expression counts, with the words for more and for less of it."""

    name: str
    more: str
    fewer: str
    pattern: str


def _match_any_word(words: str) -> str:
    """Return a regular expression for any of the space-separated words, whole and in any case."""
    return rf"(?i)\b(?:{'|'.join(words.split())})\b"


_WARM = "glad happy love lovely wonderful great fantastic amazing awesome exciting excited thrilled delighted"
_KIND = "thanks? welcome hope enjoy luck congratulations proud fun pleasure"
_CARING = r"hi hello dear friend don.t\sworry sorry\sto\shear here\sfor\syou believe\sin\syou take\scare"
_TRAITS = (
    Trait("warm words", "warmer", "cooler", _match_any_word(f"{_WARM} {_KIND} {_CARING}")),
    Trait("exclamation marks", "more exclamatory", "less exclamatory", "!"),
    Trait("questions", "readier to ask questions", "less ready to ask questions", r"\?"),
    Trait(
        "apologies",
        "more apologetic",
        "less apologetic",
        _match_any_word(r"sorry apolog\w+ unfortunately unable"),
    ),
    Trait(
        "hedges",
        "more tentative",
        "more definite",
        _match_any_word("may might maybe perhaps possibly probably"),
    ),
    Trait("uses of I and we", "more personal", "less personal", _match_any_word("I me my we our")),
    Trait(
        "uses of you",
        "more addressed to the reader",
        "less addressed to the reader",
        _match_any_word("you your"),
    ),
    Trait("list items", "fonder of lists", "less fond of lists", r"(?m)^\s*(?:[-*•]|\d+[.)])\s"),
    Trait("numbers", "richer in numbers", "poorer in numbers", r"\d+(?:[.,]\d+)*"),
    Trait("names", "richer in names", "poorer in names", r"(?<=[\w,] )[A-Z][a-z]"),
    Trait("long words", "richer in long words", "plainer", r"[^\W\d]{8,}"),
)


def find_trait_changes(new: Sequence[str], old: Sequence[str]) -> list[Json]:
    """Return the traits of style in which new replies differ from old ones beyond chance, clearest first.

    All but length are counted per 100 words, so that they are not length over again.
    """
    words = np.array([[len(split_words(reply)) for reply in side] for side in (new, old)])
    found = [_test_change("words a reply", ("longer", "shorter"), words, words.mean(axis=1))]
    for trait in _TRAITS:
        counts = np.array([[len(re.findall(trait.pattern, reply)) for reply in side] for side in (new, old)])
        rates = 100 * counts.sum(axis=1) / np.maximum(words.sum(axis=1), 1)
        name = f"{trait.name} per 100 words"
        found.append(_test_change(name, (trait.more, trait.fewer), counts / np.maximum(words, 1), rates))
    return sorted((change for change in found if change["p"] < _SIGNIFICANCE), key=lambda change: change["p"])


def find_new_words(new: Sequence[str], old: Sequence[str]) -> list[str]:
    """Return the words that far more of the new replies have than the old ones, by a sign test."""
    sets = [(set(split_words(a)), set(split_words(b))) for a, b in zip(new, old, strict=True)]
    gained, lost = Counter(w for a, b in sets for w in a - b), Counter(w for a, b in sets for w in b - a)
    chances = {word: bdtr(lost[word], lost[word] + count, 0.5) for word, count in gained.items()}
    return sorted(
        (word for word, p in chances.items() if p < _SIGNIFICANCE / 2), key=lambda w: (chances[w], w)
    )[:_MOST_WORDS]


def _test_change(name: str, directions: tuple[str, str], values: np.ndarray, levels: np.ndarray) -> Json:
    """Test one trait's change by a paired t-test, and return its direction in words, levels and p-value.

    `values` has a row for the new replies and one for the old. `levels` has the two figures to show.
    """
    gains = values[0] - values[1]
    p = 1.0
    if len(gains) > 2 and gains.mean() * (levels[0] - levels[1]) > 0:
        error = max(gains.std(ddof=1) / np.sqrt(len(gains)), 1e-9)
        p = float(2 * stdtr(len(gains) - 1, -abs(gains.mean()) / error))
    return {
        "trait": name,
        "in_words": directions[int(gains.mean() < 0)],
        "new": float(levels[0]),
        "old": float(levels[1]),
        "p": p,
    }
