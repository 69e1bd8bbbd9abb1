"""Each model's replies to public prompts that none was tuned on, and a language model's verdicts on them.

This stage is not handed the rewards, so its verdicts are independent of them.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from hushtune.base.cache import Cache
from hushtune.base.files import Json
from hushtune.base.formats import encode_parquet
from hushtune.base.progress import progress_bar
from hushtune.engine.jobs import PublicJob
from hushtune.models.judges import DEFAULT_API_MODEL, QUESTION, ApiJudge, Judge, LocalJudge
from hushtune.pipelines.preferences.agreement import (
    Agreement,
    measure_reply_lengths,
    summarize_agreement,
    tabulate_agreement,
)
from hushtune.pipelines.preferences.alignment.policies import base_of, find_tuned_models
from hushtune.pipelines.preferences.alignment.prompts import prompts_for
from hushtune.pipelines.preferences.report.judge_wins import POINTS
from hushtune.pipelines.preferences.settings import Settings

T = TypeVar("T")


def run(job: PublicJob[Settings]) -> None:
    held_out = prompts_for(job).judging
    prompts, models = held_out[: job.settings.judge.max_prompts], find_tuned_models(job)
    contests = [(name, "base") for name in models] + [
        ("aligned", name) for name in models if name != "aligned"
    ]
    models["base"] = base_of(models["aligned"])
    replies = {name: model.replies(prompts, job.settings.judge.max_tokens) for name, model in models.items()}
    rows = [
        {
            "prompt": prompt,
            "aligned": replies[model][prompt],
            "base": replies[against][prompt],
            "model": model,
            "against": against,
        }
        for model, against in contests
        for prompt in prompts
    ]
    (job.output / "verdicts.parquet").write_bytes(
        encode_parquet(_judged(job, rows) if job.settings.judge.is_on else rows)
    )


def _judged(job: PublicJob[Settings], rows: list[Json]) -> list[Json]:
    judge = build_judge(job)

    def decide(number: int) -> Json:
        row = rows[number]
        return row | judge_both_orders(judge, job.cache, row["prompt"], row["aligned"], row["base"])

    verdicts = _decided(judge, decide, list(range(len(rows))))
    if isinstance(judge, ApiJudge):
        job.notes.append(judge.endpoint.usage())
    if failures := sum(row["outcome"] == "failed" for row in verdicts):
        job.notes.append(f"The judge gave no verdict on {failures} of {len(verdicts)} prompts.")
        job.complete = isinstance(judge, ApiJudge) and not judge.may_answer_later
    return verdicts


def _decided(judge: Judge, decide: Callable[[T], Json], cases: list[T]) -> list[Json]:
    """A server is asked several at once."""
    if isinstance(judge, ApiJudge):
        results = judge.endpoint.map_unordered(decide, cases)
    else:
        results = ((case, decide(case)) for case in cases)
    by_case = {}
    with progress_bar("Judging", len(cases)) as advance:
        for case, result in results:
            by_case[case] = result
            advance(1)
    return [by_case[case] for case in cases]


def judge_both_orders(judge: Judge, cache: Cache, prompt: str, aligned: str, base: str) -> Json:
    """Asks in both orders, so that a liking for the first answer cancels out."""

    def ask(first: str, second: str) -> float | None:
        question = ["verdict", judge.identity, QUESTION, prompt, first, second]
        return cache.get_or_compute(question, lambda: judge.compare_replies(prompt, first, second))

    aligned_first, base_first = (None, None) if aligned == base else (ask(aligned, base), ask(base, aligned))
    if aligned == base:
        outcome = "same"
    elif aligned_first is None or base_first is None:
        outcome = "failed"
    else:
        outcome = "tie" if aligned_first == base_first else "win" if aligned_first > base_first else "loss"
    texts = {"prompt": prompt, "aligned": aligned, "base": base}
    return {
        **texts,
        "outcome": outcome,
        "aligned_first": aligned_first,
        "base_first": base_first,
        "judge": judge.name,
    }


def measure_judge_agreement(judge: Judge, cache: Cache, pairs: Sequence[Json]) -> Agreement:
    """Asked in both orders, as in a contest."""
    points = []
    with progress_bar("Testing the judge", len(pairs)) as advance:
        for pair in pairs:
            points.append(
                POINTS[
                    judge_both_orders(judge, cache, pair["prompt"], pair["chosen"], pair["rejected"])[
                        "outcome"
                    ]
                ]
            )
            advance(1)
    return summarize_agreement(
        tabulate_agreement(np.array(points)[:, None] - 0.5, np.ones(1), measure_reply_lengths(pairs))
    )


def build_judge(job: PublicJob[Settings]) -> Judge:
    settings = job.settings.judge
    if settings.backend == "local":
        assert settings.model
        return LocalJudge(settings.model, job.root)
    return ApiJudge(settings.model or DEFAULT_API_MODEL, settings.url)
