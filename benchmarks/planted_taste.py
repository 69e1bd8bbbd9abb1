"""Whether aligning on the sample moves the model toward the taste that was planted in it.

    python benchmarks/planted_taste.py FOLDER

The sample's raters like either warm or brisk replies. A model is aligned for each camp that was found, and
scored by how often its implicit reward prefers a warm reply to a brisk one with the same advice. The test
replies share no template and no topic with the sample. FOLDER gets a workspace and a vault of its own.
"""

import argparse
import itertools
import json
import os
from pathlib import Path

import hushtune
from hushtune.data.tables import jsonl_lines
from hushtune.preferences.summary import percent, span

ADVICE = [
    ("mend a torn shirt", "sew from the inside"),
    ("keep my bike from rusting", "dry it after rain"),
    ("cook better rice", "rinse it first"),
    ("stop losing my keys", "hang them by the door"),
    ("ski for the first time", "book a lesson"),
]
WARM = [
    "Oh, how exciting! I'd love to help: {}. Have fun!",
    "You're doing great already! Maybe {}, and be proud of yourself.",
    "Aw, I know the feeling, my friend. Do {}, and take care!",
    "Thanks so much for sharing! I hope you'll {}. Cheers!",
]
BRISK = [
    "Instruction: {}. Verify the outcome afterwards.",
    "The standard approach is to {}. This is sufficient.",
    "First, {}. Second, record the result in a log.",
    "It is necessary to {}. Check the effect at intervals.",
]


def warm_against_brisk() -> list[dict[str, str]]:
    return [
        {"prompt": f"How can I {goal}?", "chosen": warm.format(tip), "rejected": brisk.format(tip)}
        for (goal, tip), warm, brisk in itertools.product(ADVICE, WARM, BRISK)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    folder = parser.parse_args().folder
    os.environ["HUSHTUNE_HOME"] = str(folder / "vault")
    workspace = folder / "workspace"
    if not workspace.exists():
        hushtune.init(workspace)
    (workspace / "data/test.jsonl").write_text("".join(jsonl_lines(warm_against_brisk())))
    hushtune.open_budget("sample-preferences", epsilon=8, delta=1e-5)
    for cluster in (0, 1):
        settings = {"pairs.cluster": cluster, "data.public_test": "data/test.jsonl"}
        # The judge plays no part here.
        hushtune.run(workspace, overrides=settings | {"judge.max_prompts": 1})
        test = json.loads((workspace / "out/metrics.json").read_text())["public_test"]
        model = test["implicit_reward"]["aligned"]
        print(
            f"Cluster {cluster} prefers warm in {percent(test['by_cluster'][str(cluster)])}, and its model "
            f"in {percent(model['agreement'])} {span(model['interval'])}.",
            flush=True,
        )
