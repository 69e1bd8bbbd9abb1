"""Made-up notes, points and settings for the text pipeline's tests."""

import json
import random
import re

import numpy as np

from hushtune.base.settings import set_value, validate
from hushtune.pipelines.text.points import Points, quantize_embeddings
from hushtune.pipelines.text.settings import Settings

UNTIL = ("run", "--spend", "--until", "votes")
WORDS = {"pets": ["dog", "cat", "puppy", "kitten"], "money": ["loan", "bank", "debt", "salary"]}
RELATED = {
    "pets": {*WORDS["pets"], "dogs", "cats", "animal", "animals", "species", "horse", "bird"},
    "money": {
        *WORDS["money"],
        "banks",
        "money",
        "pay",
        "paid",
        "financial",
        "cash",
        "fund",
        "income",
        "credit",
    },
}
OTHERS = ["volcano", "guitar", "planet", "bicycle", "soup", "winter"]
SITES = {"data.private": "private", "federation.sites": {name: {"file": f"{name}.jsonl"} for name in "ab"}}


def notes(count, seed=0):
    rng = random.Random(seed)
    labels = rng.choices(list(WORDS), k=count)
    return [{"text": f"My {rng.choice(WORDS[label])}, says Zxqv.", "label": label} for label in labels]


def writer():
    """A quarter of its guesses are on the topic. It follows the last good example, or a related word."""
    rng, known = random.Random(0), RELATED["pets"] | RELATED["money"]

    def answer(prompt):
        asked = re.findall(r"\w+", prompt.partition("Use the words:")[2])
        shown = re.findall(r'"My (\w+) ', prompt) or [word for word in asked if word in known]
        topic = WORDS["pets" if "pets" in prompt else "money"]
        word = shown[-1] if shown else rng.choice(topic + OTHERS * 2)
        return f'Here is one:\n"My {word} {rng.randrange(10**4)}"'

    return answer


def served(server, model="writer"):
    return {"model": model, "backend": "compatible", "url": server.url}


def written(site):
    return [json.loads(line) for line in (site.root / "out/texts.jsonl").read_text().splitlines()]


def prompts_of(server):
    return [request["messages"][0]["content"] for request in server.requests]


def on_topic(some):
    return sum(text["text"].split()[1] in RELATED[text["label"]] for text in some) / len(some)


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
