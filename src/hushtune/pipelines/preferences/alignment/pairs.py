"""Synthetic pairs: for each prompt, a taste's best candidate is set against its worst."""

from statistics import median_high

from scipy.special import expit

from hushtune.base.arrays import Floats
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.formats import encode_jsonl_lines, encode_parquet, read_parquet
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.preferences.alignment.guards import measure_repetition
from hushtune.pipelines.preferences.rewards.scoring import ClusterReward, score_candidates
from hushtune.pipelines.preferences.settings import PAPER_MIN_MARGIN, Pairs, Settings
from hushtune.readers.layouts.pairs import FIELDS

NO_CHOICE = "No prompt has two different candidates. Raise candidates.temperature or max_tokens."
_FEW = 0.25
# A reply with a greater share of repeated word triples is never the chosen one.
_MOST_REPEATS = 0.15


def run(job: PublicJob[Settings]) -> None:
    candidates, taste = read_parquet(job.inputs["candidates.parquet"]), ClusterReward.served_by(job)
    settings = job.settings.pairs
    drawn = (
        label_candidates(row, scores, taste)
        for row, scores in zip(candidates, score_candidates(job), strict=True)
    )
    labelled = [pair for pair in drawn if pair]
    pairs, notes = filter_pairs(labelled, settings, taste.rewards.recipe)
    job.notes += notes
    (job.output / "pairs.parquet").write_bytes(encode_parquet(pairs))
    lines = encode_jsonl_lines({field: pair[field] for field in FIELDS} for pair in pairs)
    (job.output / "pairs.jsonl").write_text("".join(lines))


def label_candidates(candidates: Json, scores: Floats, taste: ClusterReward) -> Json | None:
    """None unless two different replies have text. `scores` has a column a cluster."""
    slot, reward = taste.slot_for(candidates["prompt"]), taste.rewards.reward
    pair = pair_best_with_worst(candidates, scores[:, slot])
    if pair is None:
        return None
    pair["cluster"] = int(reward["clusters"][slot])
    if "slope" in reward:
        pair["confidence"] = float(expit(reward["slope"][0] * pair["margin"]))
    return pair


def pair_best_with_worst(candidates: Json, scores: Floats) -> Json | None:
    scored = {
        reply: float(score) for reply, score in zip(candidates["replies"], scores, strict=True) if reply
    }
    ranked = sorted(scored, key=lambda reply: scored[reply])
    fluent = [reply for reply in ranked[1:] if measure_repetition(reply) <= _MOST_REPEATS]
    if not fluent:
        return None
    best, worst = fluent[-1], ranked[0]
    return {
        "prompt": candidates["prompt"],
        "chosen": best,
        "rejected": worst,
        "margin": scored[best] - scored[worst],
    }


def filter_pairs(pairs: list[Json], settings: Pairs, recipe: str) -> tuple[list[Json], list[str]]:
    """With any note. The budget is spent by now, so only a filter that was tightened can stop the run."""
    if not pairs:
        raise BadInput(NO_CHOICE)
    if settings.min_margin is None:
        field, least, usual = "confidence", settings.min_confidence, Pairs().min_confidence
    else:
        field, least, usual = "margin", settings.min_margin, PAPER_MIN_MARGIN * (recipe == "paper")
    passed, key = [pair for pair in pairs if pair[field] >= least], f"pairs.min_{field}"
    if len(passed) >= _FEW * len(pairs):
        return passed, []
    few = f"Only {len(passed)} of {len(pairs)} pairs reach {key}"
    if least <= usual:
        middle = median_high(pair["margin"] for pair in pairs)
        note = f"{few}, so the half with the widest margins is kept. The report says how far to trust them."
        return [pair for pair in pairs if pair["margin"] >= middle], [note]
    if not passed:
        raise BadInput(
            f"No pair reaches {key} {least:g}; the highest has {max(pair[field] for pair in pairs):.3g}. "
            "Lower it: that costs no budget."
        )
    return passed, [f"{few}. For more, lower it, or raise candidates.per_prompt. Neither costs budget."]
