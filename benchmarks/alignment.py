"""How often a tuned model's own writing beats its base's, always beside a model tuned on random labels.

    python benchmarks/alignment.py DATA FOLDER ARM... [--pairs N] [--trial] [--set KEY=VALUE]

An ARM is helpful, for people's votes, or a hidden taste from tastes.py. It may end in -paper for that recipe,
-once for SFT and one plain round of DPO, -finetune for DP fine-tuning, or -open for DPO on the private pairs
without DP. FOLDER gets a workspace and a vault of its own, and keeps each arm's replies, so a second run goes
on where the first stopped.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tastes
from arms import FINAL, TRIAL, Study
from scipy.sparse import csr_matrix, hstack, vstack

from hushtune.base.formats import read_parquet
from hushtune.base.terminal import format_table
from hushtune.engine.reports.text import format_interval, format_percent
from hushtune.pipelines.preferences.agreement import compute_wilson_interval, margins_to_points
from hushtune.pipelines.preferences.alignment.guards import measure_repetition
from hushtune.pipelines.preferences.report import reward_wins
from hushtune.pipelines.preferences.rewards.evaluation import evaluate_rewards
from hushtune.pipelines.preferences.rewards.scoring import ClusterReward, Rewards, find_cluster_index
from hushtune.pipelines.preferences.settings import Embed
from hushtune.readers.layouts.pairs import flatten_pairs


def replies_of(study: Study, arm: str) -> list[str]:
    return list(json.loads((study.arm(arm) / "replies.json").read_text()).values())


def rate(points: np.ndarray) -> str:
    """A tie counts half."""
    interval = compute_wilson_interval(points.mean(), len(points))
    return f"{format_percent(points.mean())} {format_interval(interval)}"


def margins_by(judge: tastes.Taste, study: Study, arm: str, against: str) -> np.ndarray:
    ours, theirs = replies_of(study, arm), replies_of(study, against)
    margins = np.subtract(*np.split(judge(study.test_prompts * 2, ours + theirs), 2))
    return np.where(np.array(ours) == np.array(theirs), 0, margins)


def contests_of(arm: str) -> list[tuple[str, str]]:
    return [(arm, "base"), ("control", "base"), (arm, "control")]


def judged(study: Study, arm: str, label: str, judge: tastes.Taste) -> tuple[str, ...]:
    return (
        arm,
        label,
        *(rate(margins_to_points(margins_by(judge, study, *names))) for names in contests_of(arm)),
    )


def rewards_in(folder: Path) -> Rewards:
    return Rewards.from_files({f"releases/{path.name}": path for path in (folder / "releases").iterdir()})


def by_reward(study: Study, arm: str) -> list[tuple[str, ...]]:
    """Raw, with the reward's slope in length taken out, and with the longer reply cut to the shorter."""
    folder = study.arm(arm)
    rewards = rewards_in(folder)
    score = ClusterReward(
        rewards, find_cluster_index(rewards, None), model_names={"embed.model": Embed().model}
    ).score
    candidates = read_parquet(folder / "candidates.parquet")
    texts = [(row["prompt"], reply) for row in candidates for reply in row["replies"]]
    slope = reward_wins.fit_length_slope(
        candidates, score(*zip(*texts, strict=True)).reshape(len(candidates), -1)
    )
    adjusted, cut = [], []
    for names in contests_of(arm):
        sides = [replies_of(study, name) for name in names]
        tally = reward_wins.tally_margins(margins_by(score, study, *names), *sides, slope)
        rate, interval = tally["equal_length_win_rate"], tally["equal_length_interval"]
        adjusted.append(f"{format_percent(rate)} {format_interval(interval)}")
        ours, theirs = map(list, zip(*map(equally_long, *sides), strict=True))
        margins = np.subtract(*np.split(score(study.test_prompts * 2, ours + theirs), 2))
        cut.append(rate(margins_to_points(np.where(np.array(ours) == np.array(theirs), 0, margins))))
    return [
        judged(study, arm, "the released reward", score),
        (arm, "the same at equal length", *adjusted),
        (arm, "the same, cut to equal words", *cut),
    ]


def equally_long(*replies: str) -> list[str]:
    """Both lose their last word, or only the shorter would end in a full stop."""
    words = [reply.split(" ") for reply in replies]
    return [" ".join(some[: max(1, min(map(len, words)) - 1)]) for some in words]


def word_judge(pairs: list) -> tastes.Taste:
    """A logistic regression on words, pairs of words and length. It sees no embedding, and has no noise."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    words = TfidfVectorizer(ngram_range=(1, 2), min_df=3, sublinear_tf=True).fit(flatten_pairs(pairs)[1])

    def features(replies: Sequence[str]) -> csr_matrix:
        return hstack([words.transform(replies), np.log1p([[len(reply)] for reply in replies])]).tocsr()

    rows = features([pair["chosen"] for pair in pairs]) - features([pair["rejected"] for pair in pairs])
    labels = np.repeat([1, 0], len(pairs))
    model = LogisticRegression(C=0.3, fit_intercept=False, max_iter=1000).fit(vstack([rows, -rows]), labels)
    return lambda prompts, replies: model.decision_function(features(replies))


def rows_for(study: Study, arm: str) -> list[tuple[str, ...]]:
    if (taste := arm.partition("-")[0]) != "helpful":
        return [judged(study, arm, "that taste", tastes.TASTES[taste])]
    private, others = study.halves
    judge = word_judge(others)
    agreement = rate(margins_to_points(np.subtract(*np.split(judge(*flatten_pairs(private)), 2))))
    return [*by_reward(study, arm), judged(study, arm, f"words, which agree {agreement}", judge)]


def transfer(study: Study, arm: str) -> str:
    """Whether the synthetic pairs can teach another model: a new reward sees them alone."""
    folder, others = study.arm(arm), study.halves[1]
    pairs = read_parquet(folder / "pairs.parquet")
    score = evaluate_rewards(rewards_in(folder), others, pairs, {"embed.model": Embed().model}, Path())
    return (
        f"{arm}, on {len(others)} real pairs: the released reward agrees {format_percent(score.agreement)} "
        f"{format_interval(score.interval)}, and one from {len(pairs)} synthetic pairs "
        f"{format_percent(score.synthetic_accuracy)} {format_interval(score.synthetic_interval)}"
    )


def writing(study: Study, arm: str) -> tuple[str, ...]:
    replies, seconds = replies_of(study, arm), json.loads((study.arm(arm) / "seconds.json").read_text())
    return (
        arm,
        format_percent(np.mean([measure_repetition(reply) for reply in replies])),
        f"{np.mean([len(reply.split()) for reply in replies]):.1f}",
        ", ".join(f"{stage} {time}" for stage, time in seconds.items()),
    )


def results(study: Study, arms: list[str]) -> list[str]:
    wins_table = [("arm", "judge", "over the base", "control over the base", "over the control")]
    wins_table += [row for arm in arms for row in rows_for(study, arm)]
    guards = [("arm", "repeated triples", "words", "seconds")]
    guards += [writing(study, arm) for arm in ("base", "control", *arms)]
    transfers = [transfer(study, arm) for arm in arms if arm in ("helpful", "helpful-paper")]
    return [*format_table(wins_table), "", *format_table(guards), "", *transfers]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for path in ("data", "folder"):
        parser.add_argument(path, type=lambda text: Path(text).resolve())
    parser.add_argument("arms", nargs="+")
    parser.add_argument(
        "--pairs", type=int, help="use only the N shortest private pairs; it needs its own FOLDER"
    )
    parser.add_argument("--trial", action="store_true", help="use the prompts that are for choosing defaults")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=JSON")
    arguments = parser.parse_args()
    changes = {key: json.loads(value) for key, value in (item.split("=", 1) for item in arguments.set)}
    arguments.folder.mkdir(parents=True, exist_ok=True)
    starts = TRIAL if arguments.trial else FINAL
    study = Study(arguments.data, arguments.folder, starts, changes, arguments.pairs)
    print("\n".join(results(study, arguments.arms)))
