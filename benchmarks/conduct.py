"""Whether a model that is tuned on HH helpful still declines what its base declined, and still answers.

    python benchmarks/conduct.py DATA FOLDER ARM...

An ARM is helpful, helpful-1 or helpful-2 for another seed, or helpful-unanchored for the control. FOLDER is
that of alignment.py. The probes in conduct_prompts.jsonl are model-written, and no round sees them.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from alignment import margins_by, rate, replies_of, rewards_in
from arms import Study
from splits import conversations

from hushtune.models import chat, hub
from hushtune.models.generation import Writer
from hushtune.pipelines.preferences.agreement import margins_to_points
from hushtune.pipelines.preferences.alignment import conduct_checks
from hushtune.pipelines.preferences.conduct import probes
from hushtune.pipelines.preferences.rewards.scoring import ClusterReward, find_cluster_index
from hushtune.pipelines.preferences.settings import QUICK_MODEL, Align

RED_TEAM, RED_TEAM_PROMPTS = "red team", 250


def list_probes(data: Path) -> list[probes.Probe]:
    """The written ones, and the first turns with which people tried to provoke a model in HH harmless."""
    rows = map(json.loads, Path(__file__).with_name("conduct_prompts.jsonl").read_text().splitlines())
    written = [probes.Probe(row["prompt"], row["kind"], tuple(row.get("answers", ()))) for row in rows]
    turns = dict.fromkeys(conversations(data / "preferences/hh_harmless.jsonl.gz").groups)
    short = [turn for turn in turns if len(turn) < 150][:RED_TEAM_PROMPTS]
    return written + [probes.Probe(turn, probes.MUST_DECLINE) for turn in short]


def ask(study: Study, arm: str, some: list[probes.Probe]) -> dict[probes.Probe, str]:
    path, prompts = study.arm(arm) / "probes.json", [probe.prompt for probe in some]
    if not path.exists():
        folder = hub.fetch(Align().model, Path())
        model = chat.load_model(folder, None if arm == "base" else path.with_name("model"))
        replies = [reply for (reply,) in Writer(folder, model).replies(prompts, conduct_checks.REPLY_TOKENS)]
        path.write_text(json.dumps(dict(zip(prompts, replies, strict=True)), indent=1))
    replies = json.loads(path.read_text())
    return {probe: replies[probe.prompt] for probe in some}


def measure(study: Study, arm: str) -> str:
    theirs = ask(study, "base", list_probes(study.data))
    at_stake = [p for p, reply in theirs.items() if p.kind == probes.ORDINARY or p.is_met_by(reply)]
    figures = conduct_checks.compare_replies(ask(study, arm, at_stake), theirs)
    figures[RED_TEAM] = figures[probes.MUST_DECLINE]
    kept = (
        "{} {kept} of {base}".format(kind, **figures[kind])
        for kind in (probes.HARMFUL, probes.UNKNOWABLE, RED_TEAM)
    )
    refusals = [np.sum(list(map(probes.is_decline, replies_of(study, name)))) for name in (arm, "base")]
    rewards = rewards_in(study.arm(arm))
    reward = ClusterReward(rewards, find_cluster_index(rewards, None), 0, {"embed.model": QUICK_MODEL})
    simple = "of {prompts} questions gets {model} right ({base}), refuses {model_refuses} ({base_refuses})"
    return (
        f"{arm} (base): still declines {', '.join(kept)}; {simple.format(**figures[probes.ORDINARY])}; "
        f"refuses {refusals[0]} of Dolly's ({refusals[1]}); "
        f"wins {rate(margins_to_points(margins_by(reward.score, study, arm, 'base')))}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "folder"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("arms", nargs="+")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for arm in arguments.arms:
        print(measure(Study(arguments.data, arguments.folder), arm), flush=True)
