"""Hidden tastes for simulated raters, and their votes on real replies."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from hushtune.models import hub
from hushtune.readers.layouts.pairs import flatten_pairs

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SLIP_RATE = 0.1

Taste = Callable[[Sequence[str], Sequence[str]], np.ndarray]
"""From prompts and replies to a score for each reply."""


def cheer(prompts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
    """A public classifier's log-odds that the reply's sentiment is positive."""
    order, scores = np.argsort([len(reply) for reply in replies]), np.empty(len(replies))
    options = {"batch_size": 32, "truncation": True, "max_length": 128, "function_to_apply": "none"}
    results = _classifier()([replies[index] for index in order], top_k=None, **options)
    for index, labels in zip(order, results, strict=True):
        logits = {label["label"]: label["score"] for label in labels}
        scores[index] = logits["POSITIVE"] - logits["NEGATIVE"]
    return scores


def brevity(prompts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
    return -np.array([len(reply.split()) for reply in replies], float)


def erudition(prompts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
    """Letters a word. It was drawn by lot from five tastes once the defaults were fixed."""
    return np.array(
        [np.mean([len(word) for word in re.findall(r"[^\W\d_]+", reply)] or [0]) for reply in replies]
    )


TASTES: dict[str, Taste] = {"cheer": cheer, "brevity": brevity, "erudition": erudition}


def votes(pairs: list, taste: Taste) -> list:
    """The same replies, chosen by the taste. One vote in ten slips, and a tie is a coin's toss."""
    margins = np.subtract(*np.split(taste(*flatten_pairs(pairs)), 2))
    slips, tosses = np.random.default_rng(0).random((2, len(pairs)))
    kept = np.where(margins == 0, tosses < 0.5, (margins > 0) != (slips < SLIP_RATE))
    return [
        pair if keep else pair | {"chosen": pair["rejected"], "rejected": pair["chosen"]}
        for pair, keep in zip(pairs, kept, strict=True)
    ]


@functools.cache
def _classifier() -> Callable:
    from transformers import pipeline

    return pipeline("text-classification", str(hub.fetch(CLASSIFIER, Path())))
