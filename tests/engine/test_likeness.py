"""Copies are told from chance."""

import random
from collections import Counter

import pytest

from hushtune.engine.preflight.similarity import hash_texts, shares_rows, shares_texts


def sample(rng, size, kinds):
    """Some rows are far more common than others, as in a real table."""
    return [int(kinds * rng.random() ** 3) for _ in range(size)]


@pytest.mark.parametrize("kinds", [6, 100, 3000, 10**9])
def test_samples_of_one_population_share_no_rows(kinds):
    rng = random.Random(kinds)
    for _ in range(100):
        one, other = (Counter(sample(rng, rng.choice([30, 300, 3000]), kinds)) for _ in range(2))
        assert not shares_rows(one, other)


@pytest.mark.parametrize(("kinds", "kept"), [(6, 1), (300, 0.98), (3000, 0.5), (10**9, 0.005)])
def test_a_copy_does_whole_or_in_part(kinds, kept):
    rows = sample(random.Random(0), 3000, kinds)
    assert shares_rows(Counter(rows), Counter(rows[: int(kept * len(rows))]))


PUBLIC = [f"Public question {number}?" for number in range(100)]
PRIVATE = [f"Private question {number}?" for number in range(500)]
COMMON = ["Hi", "Thanks!", "Hello", "How are you?", "What is the capital of France?"]
LONG = "My name is Zxqv Plume, and my biopsy of 3 March came back positive. What do I tell my sons?"
RULES = "You are the assistant of a clinic. Be brief and kind, and never give a diagnosis of any sort."


@pytest.mark.parametrize(
    ("added", "is_shared"),
    [
        (COMMON, False),
        ([f"\n\nSystem: {RULES}\n\nHuman: Hi"], False),
        (PRIVATE[:12], True),
        ([f"  {LONG.lower()}"], True),
    ],
)
def test_texts(added, is_shared):
    talk = f"\n\nSystem: {RULES}\n\nHuman: Hi\n\nAssistant: Yes?\n\nHuman: {LONG}"
    ours, theirs = (
        hash_texts({"prompt": p} for p in some) for some in (PUBLIC + added, [*PRIVATE, *COMMON, talk])
    )
    assert shares_texts(ours.own, theirs, one_is_enough=True) == is_shared
