"""The pairs stage: for each prompt, the reward's best candidate is set against its worst."""

from statistics import median_high

from scipy.special import expit

from hushtune.base.arrays import Floats
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.formats import encode_jsonl_lines, encode_parquet, read_parquet
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.preferences.alignment.guards import measure_repetition
from hushtune.pipelines.preferences.recipes.base import RewardRecipe
from hushtune.pipelines.preferences.rewards.scoring import ClusterReward, score_candidates
from hushtune.pipelines.preferences.settings import Pairs, Settings
from hushtune.readers.layouts.pairs import FIELDS

NO_CHOICE = "No prompt has two different candidates. Raise candidates.temperature or candidates.max_tokens."
_FEW = 0.25
# A reply with a greater share of repeated word triples is never the chosen one.
_MOST_REPEATS = 0.15


def write_pairs(job: PublicJob[Settings]) -> None:
    """Run the pairs stage: label the candidates with the released reward, and write the pairs that pass."""
    candidates, reward = read_parquet(job.inputs["candidates.parquet"]), ClusterReward.from_job(job)
    scored = zip(candidates, score_candidates(job), strict=True)
    labelled = [label_candidates(row, scores, reward) for row, scores in scored]
    pairs, notes = filter_pairs(
        [pair for pair in labelled if pair], job.settings.pairs, reward.rewards.recipe
    )
    job.notes += notes
    (job.output / "pairs.parquet").write_bytes(encode_parquet(pairs))
    lines = encode_jsonl_lines({field: pair[field] for field in FIELDS} for pair in pairs)
    (job.output / "pairs.jsonl").write_text("".join(lines))


def label_candidates(candidates: Json, scores: Floats, reward: ClusterReward) -> Json | None:
    """Return one prompt's pair with its cluster and any confidence, or None if its replies give no pair.

    `scores` has a row for each reply and a column a cluster.
    """
    index, released = reward.pick_cluster_index(candidates["prompt"]), reward.rewards.reward
    pair = pair_best_with_worst(candidates, scores[:, index])
    if pair is None:
        return None
    pair["cluster"] = int(released["clusters"][index])
    if "slope" in released:
        pair["confidence"] = float(expit(released["slope"][0] * pair["margin"]))
    return pair


def pair_best_with_worst(candidates: Json, scores: Floats) -> Json | None:
    """Pair a prompt's best-scored reply that does not repeat itself with its worst, and give their margin.

    It returns None if there are no two such replies that differ and have text.
    """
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


def filter_pairs(pairs: list[Json], settings: Pairs, recipe: RewardRecipe) -> tuple[list[Json], list[str]]:
    """Return the pairs that reach the least confidence or margin, and any note for the user.

    The budget is spent by now, so only a filter that was tightened can stop the run. If few pass the usual
    filter, the half with the widest margins is kept.
    """
    if not pairs:
        raise BadInput(NO_CHOICE)
    if settings.min_margin is None:
        field, least, usual = "confidence", settings.min_confidence, Pairs().min_confidence
    else:
        field, least, usual = "margin", settings.min_margin, recipe.usual_min_margin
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
