"""Workspaces of the toy pipeline, which `toy_pipeline/__init__.py` describes."""

import os
from pathlib import Path

from helpers import PROMPTS, Site, votes, write_jsonl

import hushtune

RELEASES = ["histogram", "count", "mean"]
PUBLIC_STAGES = ["drafts", "scores", "report"]
TO_MEAN = ("run", "--until", "mean")

_TESTS = Path(__file__).parent


class ToySite(Site):
    """A site whose subprocesses know the toy pipeline too."""

    @classmethod
    def create(cls, folder):
        """Write a workspace with 60 votes by 30 users, under Git and DVC."""
        site = cls(hushtune.init(folder / "workspace", pipeline="toy"), folder / "vault")
        write_jsonl(site.private, votes(60))
        write_jsonl(site.root / "data/prompts.jsonl", [{"prompt": prompt} for prompt in PROMPTS])
        return site

    @property
    def env(self):
        env = super().env
        return env | {
            "PATH": os.pathsep.join([str(_TESTS / "toy_pipeline/bin"), env["PATH"]]),
            "PYTHONPATH": os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(_TESTS)])),
        }
