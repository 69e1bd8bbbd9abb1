"""The sets of votes on which readers are compared, each cut to at most 3,000 votes by a hash."""

import gzip
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from hushtune.base.files import hash_json
from hushtune.pipelines.preferences.benchmark.sweep import read_split_groups
from hushtune.readers.layouts.pairs import read_pairs

FILES = {
    "pandalm": "pandalm_votes.jsonl.gz",
    "ukp": "ukp_votes.parquet",
    "hh_helpful": "hh_helpful.jsonl.gz",
    "hh_harmless": "hh_harmless.jsonl.gz",
    "oasst1": "oasst1_votes.jsonl.gz",
    "tulu": "tulu_votes.jsonl.gz",
    "finegrained": "finegrained_votes.jsonl.gz",
    "pariksha": "pariksha_votes.jsonl.gz",
    "rmb": "rmb_helpful.jsonl.gz",
    "llmbar": "llmbar.jsonl.gz",
}
# RMB's replies are ten times as long as the others'.
MOST_VOTES = defaultdict(lambda: 3000, rmb=400, right_answers=1000)


class Votes(NamedTuple):
    pairs: list[dict]
    groups: list[str]
    """A conversation, a topic or a passage. None is on both sides of a split."""


def load(data: Path, name: str, most: int | None = None) -> Votes:
    if name == "right_answers":
        pairs, groups = right_answers(data / "text/squad2_train.jsonl.gz")
    elif name == "right_answers_test":
        pairs, groups = right_answers(data / "text/squad2_test.jsonl.gz")
    else:
        pairs = read_pairs(path := data / "preferences" / FILES[name])
        groups = read_split_groups(path, pairs, "topic" if name == "ukp" else None)
    kept = sorted(sorted(range(len(pairs)), key=hash_json)[: most or MOST_VOTES[name]])
    fields = "prompt", "chosen", "rejected"
    return Votes([{field: pairs[n][field] for field in fields} for n in kept], [groups[n] for n in kept])


def right_answers(path: Path) -> Votes:
    """A sentence and a question on it. The rejected reply answers another question on that sentence."""
    asked = defaultdict(list)
    for row in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
        if not row["is_impossible"]:
            answer, passage = row["answers"][0], row["context"]
            ends = [0, *(found.end() for found in re.finditer(r"(?<=[a-z)][.?!]) +", passage)), len(passage)]
            start = max(end for end in ends if end <= answer["answer_start"])
            sentence = passage[start : min(end for end in ends if end > start)].strip()
            asked[passage, sentence].append((row["question"], answer["text"]))
    votes = Votes([], [])
    for (passage, sentence), questions in asked.items():
        for question, right in questions:
            if wrong := [other for _, other in questions if other not in right and right not in other]:
                rejected = min(wrong, key=lambda other: hash_json([question, other]))
                votes.pairs.append(
                    {"prompt": f"{sentence}\n{question}", "chosen": right, "rejected": rejected}
                )
                votes.groups.append(passage)
    return votes
