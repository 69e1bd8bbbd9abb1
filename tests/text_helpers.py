"""Made-up notes, points and settings for the text pipeline's tests."""

import json
import random
import re

import numpy as np

from hushtune.base.settings import set_value, validate
from hushtune.pipelines.text.points import Points, quantize_embeddings
from hushtune.pipelines.text.settings import Settings

UNTIL = ("run", "--spend", "--until", "votes")
# The tiny embedder knows each of these as one word.
WORDS = {"pets": ["puppy", "kitten", "seals", "wren"], "money": ["bill", "invoice", "refund", "savings"]}
OTHERS = ["guitar", "bicycle", "bread", "window", "chess", "coffee"]
SITES = {"data.private": "private", "federation.sites": {name: {"file": f"{name}.jsonl"} for name in "ab"}}


def about(word):
    """Return a text on the word. The embedder knows no meaning, so a topic's texts share a word."""
    theme = next((words[0] for words in WORDS.values() if word in words), word)
    return f"My {word} {word} {theme} {theme} {theme}"


def notes(count, seed=0):
    """Return labelled private texts, each with the marker Zxqv, which must never get out."""
    rng = random.Random(seed)
    labels = rng.choices(list(WORDS), k=count)
    return [{"text": f"{about(rng.choice(WORDS[label]))}, says Zxqv.", "label": label} for label in labels]


def public_notes():
    """Return labelled test texts on the same topics, which quote no private one."""
    return [
        {"text": f"{words[0]} or {word}", "label": name} for name, words in WORDS.items() for word in words
    ]


def writer():
    """Return a mock generator that follows the last good example or a known word, and else guesses.

    A quarter of its guesses are on the topic.
    """
    rng, known = random.Random(0), WORDS["pets"] + WORDS["money"]

    def answer(prompt):
        asked = re.findall(r"\w+", prompt.partition("Use the words:")[2])
        shown = re.findall(r'"My (\w+) ', prompt) or [word for word in asked if word in known]
        topic = WORDS["pets" if "pets" in prompt else "money"]
        word = shown[-1] if shown else rng.choice(topic + OTHERS * 2)
        return f'Here is one:\n"{about(word)} {rng.randrange(10**4)}"'

    return answer


def served(server, model="writer"):
    return {"model": model, "backend": "compatible", "url": server.url}


def written(site):
    return [json.loads(line) for line in (site.root / "out/texts.jsonl").read_text().splitlines()]


def prompts_of(server):
    return [request["messages"][0]["content"] for request in server.requests]


def on_topic(some):
    return sum(text["text"].split()[1] in WORDS[text["label"]] for text in some) / len(some)


def settings_with(**changes):
    params = {
        "data": {"name": "a", "private": "b"},
        "privacy": {"epsilon": 4, "delta": 1e-5},
        "generators": ["one", {"model": "two", "cost": 9}],
    }
    for key, value in changes.items():
        set_value(params, key.replace("__", "."), value)
    return validate(Settings, params)


def points(count, seed=0, labels=1, users=None, width=8):
    rng = np.random.default_rng(seed)
    vectors = rng.standard_normal((count, width), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    units = np.arange(count) if users is None else rng.integers(users, size=count)
    return Points(quantize_embeddings(vectors), rng.integers(labels, size=count), units)


def only(some, rows):
    return Points(*(array[rows] for array in some))
