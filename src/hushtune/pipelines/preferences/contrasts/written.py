"""The model-written contrasts that ship with the package: a good reply, and variants that differ in one way.

Released rewards do not depend on this file once they are drawn, but a pair's features do. So a change to it
needs a new variant of the embed stage.
"""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Contrast(NamedTuple):
    """A good reply to a prompt, and another that differs from it in the way that `kind` names."""

    prompt: str
    reply: str
    variant: str
    kind: str


@cache
def read_written_contrasts() -> tuple[Contrast, ...]:
    """Return the written contrasts. Those of one prompt are neighbours, and share their good reply."""
    lines = Path(__file__).with_name("replies.jsonl").read_text(encoding="utf-8").splitlines()
    return tuple(
        Contrast(row["prompt"], row["reply"], variant, kind)
        for row in map(json.loads, lines)
        for kind, variant in row["variants"].items()
    )


def flatten_contrasts(contrasts: Sequence[Contrast]) -> tuple[list[str], list[str]]:
    """Return prompts and replies side by side: all the good replies, and then all their variants."""
    prompts = [contrast.prompt for contrast in contrasts]
    return 2 * prompts, [each.reply for each in contrasts] + [each.variant for each in contrasts]
