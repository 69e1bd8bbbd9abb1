"""Synthetic pairs: for each prompt a cluster is drawn, and its best candidate is set against its worst."""

import numpy as np
from scipy.special import expit

from hushtune.data.pairs import FIELDS
from hushtune.data.tables import jsonl_lines, parquet_bytes, read_parquet
from hushtune.errors import BadInput
from hushtune.files import Json, digest_of
from hushtune.preferences.scoring import Rewards, candidate_scores
from hushtune.preferences.settings import Settings
from hushtune.privacy.gaussian import Floats
from hushtune.stages.public import Job

NO_CHOICE = "No prompt has two different candidates. Raise candidates.temperature or max_tokens."
_FEW = 0.25


def run(job: Job[Settings]) -> None:
    candidates, rewards = read_parquet(job.inputs["candidates.parquet"]), Rewards.from_files(job.inputs)
    settings, clusters = job.settings.pairs, rewards.reward["clusters"].tolist()
    if settings.cluster is not None and settings.cluster not in clusters:
        raise BadInput(f"pairs.cluster is {settings.cluster}, and the released clusters are {clusters}.")
    drawn = (
        label(row, scores, rewards, job.settings.seed, settings.cluster)
        for row, scores in zip(candidates, candidate_scores(job), strict=True)
    )
    labelled = [pair for pair in drawn if pair]
    if settings.min_margin is None:
        key, pairs = "pairs.min_confidence", keep_confident(labelled, settings.min_confidence)
    else:
        key, pairs = "pairs.min_margin", keep_clear(labelled, settings.min_margin)
    if len(pairs) < _FEW * len(labelled):
        job.notes.append(
            f"Only {len(pairs)} of {len(labelled)} pairs reach {key}. For more, lower it, or raise "
            "candidates.per_prompt or candidates.max_prompts. None of these costs budget."
        )
    (job.output / "pairs.parquet").write_bytes(parquet_bytes(pairs))
    lines = jsonl_lines({field: pair[field] for field in FIELDS} for pair in pairs)
    (job.output / "pairs.jsonl").write_text("".join(lines))


def label(
    candidates: Json, scores: Floats, rewards: Rewards, seed: int, cluster: int | None = None
) -> Json | None:
    """None unless two different replies have text. A prompt's draw does not depend on other prompts."""
    shares, clusters = rewards.reward["shares"], rewards.reward["clusters"].tolist()
    drawn = generator_for(candidates["prompt"], seed).choice(len(shares), p=shares)
    slot = drawn if cluster is None else clusters.index(cluster)
    pair = best_against_worst(candidates, scores[:, slot])
    if pair is None:
        return None
    pair["cluster"] = clusters[slot]
    if "slope" in rewards.reward:
        pair["confidence"] = float(expit(rewards.reward["slope"][0] * pair["margin"]))
    return pair


def generator_for(prompt: str, seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, int(digest_of(prompt), 16)])


def best_against_worst(candidates: Json, scores: Floats) -> Json | None:
    scored = {
        reply: float(score) for reply, score in zip(candidates["replies"], scores, strict=True) if reply
    }
    if len(scored) < 2:
        return None
    worst, *_, best = sorted(scored, key=lambda reply: scored[reply])
    return {
        "prompt": candidates["prompt"],
        "chosen": best,
        "rejected": worst,
        "margin": scored[best] - scored[worst],
    }


def keep_clear(pairs: list[Json], min_margin: float) -> list[Json]:
    if not pairs:
        raise BadInput(NO_CHOICE)
    if clear := [pair for pair in pairs if pair["margin"] >= min_margin]:
        return clear
    widest = max(pair["margin"] for pair in pairs)
    raise BadInput(
        f"No pair reaches pairs.min_margin {min_margin:g}; the widest margin is {widest:.3g}. Lower it: "
        "that costs no budget."
    )


def keep_confident(pairs: list[Json], min_confidence: float) -> list[Json]:
    if not pairs:
        raise BadInput(NO_CHOICE)
    if confident := [pair for pair in pairs if pair["confidence"] >= min_confidence]:
        return confident
    if (surest := max(pair["confidence"] for pair in pairs)) > 0.5:
        raise BadInput(
            f"No pair reaches pairs.min_confidence {min_confidence:g}; the surest has {surest:.3f}. "
            "Lower it: that costs no budget."
        )
    raise BadInput(
        "No pair reaches pairs.min_confidence: at this epsilon the rewards cannot be told from chance. More "
        "private data or a larger privacy.epsilon would help. To keep every pair anyway, at no cost, set "
        "pairs.min_confidence to 0.5."
    )
