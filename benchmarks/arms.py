"""Models tuned on HH helpful's replies, each in its own way, and what they write for unseen prompts."""

import itertools
import json
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import tastes
from splits import conversations

import hushtune
from hushtune.base.files import hash_json
from hushtune.base.formats import encode_jsonl_lines
from hushtune.models import hub
from hushtune.pipelines.preferences.settings import QUICK_MODEL, Align, Judge
from hushtune.readers.rows import read_rows

# A fifth of them is held out, which leaves 200 to tune on.
PROMPTS, TEST_PROMPTS = 250, 200
# Where in Dolly the two sets of prompts start. Defaults are chosen on the trial's alone.
FINAL, TRIAL = (0, 2000), (5000, 6000)


@dataclass
class Study:
    data: Path
    folder: Path
    starts: tuple[int, int] = FINAL
    changes: dict = field(default_factory=dict)
    """To the default settings."""
    most_pairs: int | None = None

    @cached_property
    def halves(self) -> tuple[list, list]:
        """The private pairs, and those from the other conversations."""
        data = conversations(self.data / "preferences/hh_helpful.jsonl.gz")
        sides = [int(hash_json(group), 16) % 2 for group in data.groups]
        first, second = ([p for p, side in zip(data.pairs, sides, strict=True) if side == n] for n in (0, 1))
        if self.most_pairs:
            # The baselines that train on the pairs themselves are slow, and cut long ones.
            first = sorted(first, key=lambda pair: sum(map(len, pair.values())))[: self.most_pairs]
        return first, second

    def prompts(self, start: int, count: int) -> list[str]:
        rows = read_rows(self.data / "prompts/dolly_short.jsonl.gz")
        return [row["prompt"] for _, row in itertools.islice(rows, start, start + count)]

    @cached_property
    def test_prompts(self) -> list[str]:
        return self.prompts(self.starts[1], TEST_PROMPTS)

    def votes(self, taste: str) -> Path:
        if not (path := self.folder / f"votes-{taste}.jsonl").exists():
            pairs = self.halves[0]
            votes = pairs if taste == "helpful" else tastes.votes(pairs, tastes.TASTES[taste])
            path.write_text("".join(encode_jsonl_lines(votes)))
        return path

    @cached_property
    def workspace(self) -> Path:
        os.environ["HUSHTUNE_HOME"] = str(self.folder / "vault")
        if not (workspace := self.folder / "workspace").exists():
            hushtune.init(workspace)
        prompts = ({"prompt": prompt} for prompt in self.prompts(self.starts[0], PROMPTS))
        (workspace / "data/prompts.jsonl").write_text("".join(encode_jsonl_lines(prompts)))
        hushtune.open_budget("benchmark", epsilon=100, delta=1e-3, unit="record")
        return workspace

    def run(self, taste: str, until: str, changes: dict) -> dict[str, float]:
        """The seconds that each stage took, unless it was cached."""
        workspace, seconds = self.workspace, {}
        settings = {
            "data.name": "benchmark",
            "data.private": str(self.votes(taste)),
            "data.prompts": "data/prompts.jsonl",
            "privacy.unit": "record",
            "privacy.delta": 1e-5,
            "embed.model": QUICK_MODEL,
            "topics.share": None,
        }
        hushtune.approve(workspace, overrides=settings | self.changes | changes, refresh=True)
        clock = time.monotonic()

        def note(result: hushtune.StageResult) -> None:
            nonlocal clock
            before, clock = clock, time.monotonic()
            if not result.cached:
                seconds[result.stage] = round(clock - before)

        hushtune.run(workspace, overrides=settings | self.changes | changes, until=until, on_stage=note)
        return seconds

    def arm(self, name: str) -> Path:
        """Its folder, with the adapter and `replies.json`. `name` is base, control, or TASTE[-WAY]."""
        if not (folder := self.folder / "arms" / name).joinpath("replies.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            taste, _, way = ("helpful-control" if name == "control" else name).partition("-")
            seconds = {} if name == "base" else WAYS[way](self, taste, folder)
            (folder / "seconds.json").write_text(json.dumps(seconds))
            (folder / "replies.json").write_text(json.dumps(self.replies(folder / "model"), indent=1))
        return folder

    def replies(self, adapter: Path) -> dict[str, str]:
        from hushtune.models import chat
        from hushtune.models.generation import Writer

        folder = hub.fetch(Align().model, Path())
        writer = Writer(folder, chat.load_model(folder, adapter if adapter.exists() else None))
        replies = writer.replies(self.test_prompts, Judge().max_tokens)
        return {prompt: reply for prompt, (reply,) in zip(self.test_prompts, replies, strict=True)}


def aligned(study: Study, taste: str, folder: Path, changes: dict) -> dict:
    seconds = study.run(taste, "align", changes)
    for name in ("model", "releases"):
        shutil.copytree(study.workspace / "out" / name, folder / name, dirs_exist_ok=True)
    for name in ("candidates.parquet", "pairs.parquet"):
        shutil.copy(study.workspace / "out" / name, folder)
    return seconds


def control(study: Study, taste: str, folder: Path) -> dict:
    seconds = study.run(taste, "control", {"control.enabled": True})
    shutil.copytree(study.workspace / "out/control/model", folder / "model", dirs_exist_ok=True)
    return seconds


def fine_tuned(study: Study, taste: str, folder: Path) -> dict:
    """DP-SGD on the private pairs themselves, for the default number of steps and epochs."""
    from hushtune.models.adapters import WEIGHTS, lora_config
    from hushtune.pipelines.preferences.settings import Finetune

    seconds = study.run(taste, "finetune", {"finetune.epsilon": 2})
    lora_config(Finetune().lora_rank).save_pretrained(folder / "model")
    shutil.copyfile(study.workspace / "out/finetune/finetune.safetensors", folder / "model" / WEIGHTS)
    return seconds


def without_dp(study: Study, taste: str, folder: Path) -> dict:
    """One epoch of DPO on the private pairs themselves, cut to the length that DP fine-tuning sees."""
    from hushtune.models.tuning import Phase, Tuner
    from hushtune.pipelines.preferences.settings import Finetune

    align, start = Align(), time.monotonic()
    pairs = [row for _, row in read_rows(study.votes(taste))]
    tuner = Tuner(hub.fetch(align.model, Path()), align.lora_rank, align.batch_size, Finetune().max_tokens, 0)
    tuner.train_dpo(pairs, Phase(1, 1e-4), align.beta)
    tuner.save(folder / "model", align.model, hub.resolve_revision(align.model, Path()))
    return {"dpo": round(time.monotonic() - start)}


WAYS: dict[str, Callable[[Study, str, Path], dict]] = {
    "": partial(aligned, changes={}),
    "paper": partial(aligned, changes={"reward.recipe": "paper"}),
    "once": partial(aligned, changes={"align.sft_epochs": 1, "align.rounds": 1, "align.max_drift": None}),
    "unanchored": partial(aligned, changes={"align.anchor_epochs": 0}),
    "1": partial(aligned, changes={"seed": 1}),
    "2": partial(aligned, changes={"seed": 2}),
    "control": control,
    "finetune": fine_tuned,
    "open": without_dp,
}
