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
from hushtune.pipelines.preferences.alignment.policies import find_tuned_models
from hushtune.pipelines.preferences.alignment.prompts import read_stage_prompts
from hushtune.pipelines.preferences.report.judge_wins import POINTS
from hushtune.pipelines.preferences.settings import Settings

T = TypeVar("T")


def write_verdicts(job: PublicJob[Settings]) -> None:
    """Run the judge stage: write each model's replies to the held-out prompts, with any judge's verdicts."""
    held_out = read_stage_prompts(job).judging
    prompts, models = held_out[: job.settings.judge.max_prompts], find_tuned_models(job)
    contests = [(name, "base") for name in models]
    contests += [("aligned", name) for name in models if name != "aligned"]
    models["base"] = models["aligned"].without_adapter()
    replies = {
        name: model.generate_greedily(prompts, job.settings.judge.max_tokens)
        for name, model in models.items()
    }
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
    if job.settings.judge.is_on:
        rows = _add_verdicts(job, rows)
    (job.output / "verdicts.parquet").write_bytes(encode_parquet(rows))


def _add_verdicts(job: PublicJob[Settings], rows: list[Json]) -> list[Json]:
    """Return the rows with the judge's verdict on each, and add notes on its usage and failures."""
    judge = build_judge(job)

    def decide(number: int) -> Json:
        """Return the row at this index with the judge's verdict added."""
        row = rows[number]
        return row | judge_both_orders(judge, job.cache, row["prompt"], row["aligned"], row["base"])

    verdicts = _decide_all(judge, decide, list(range(len(rows))))
    if isinstance(judge, ApiJudge):
        job.notes.append(judge.endpoint.usage())
    if failures := sum(row["outcome"] == "failed" for row in verdicts):
        job.notes.append(f"The judge gave no verdict on {failures} of {len(verdicts)} prompts.")
        job.complete = isinstance(judge, ApiJudge) and not judge.may_answer_later
    return verdicts


def _decide_all(judge: Judge, decide: Callable[[T], Json], cases: list[T]) -> list[Json]:
    """Call `decide` on every case, several at once for a served judge, and return the results in order."""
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
    """Return the judge's verdict on two replies: a win, loss or tie for `aligned`, or `same` or `failed`.

    It asks in both orders, so that a liking for the first answer cancels out.
    """

    def ask(first: str, second: str) -> float | None:
        """Return the chance that the judge prefers the first reply, from the cache if it was asked before."""
        question = ["verdict", judge.identity, QUESTION, prompt, first, second]
        return cache.get_or_compute(question, lambda: judge.compare_replies(prompt, first, second))

    aligned_first, base_first = (None, None) if aligned == base else (ask(aligned, base), ask(base, aligned))
    if aligned == base:
        outcome = "same"
    elif aligned_first is None or base_first is None:
        outcome = "failed"
    elif aligned_first == base_first:
        outcome = "tie"
    else:
        outcome = "win" if aligned_first > base_first else "loss"
    texts = {"prompt": prompt, "aligned": aligned, "base": base}
    return {
        **texts,
        "outcome": outcome,
        "aligned_first": aligned_first,
        "base_first": base_first,
        "judge": judge.name,
    }


def measure_judge_agreement(judge: Judge, cache: Cache, pairs: Sequence[Json]) -> Agreement:
    """Measure how often the judge picks the reply that people picked, asking in both orders."""
    points = []
    with progress_bar("Testing the judge", len(pairs)) as advance:
        for pair in pairs:
            verdict = judge_both_orders(judge, cache, pair["prompt"], pair["chosen"], pair["rejected"])
            points.append(POINTS[verdict["outcome"]])
            advance(1)
    margins = np.array(points)[:, None] - 0.5
    return summarize_agreement(tabulate_agreement(margins, np.ones(1), measure_reply_lengths(pairs)))


def build_judge(job: PublicJob[Settings]) -> Judge:
    """Return the local or served judge that the settings name."""
    settings = job.settings.judge
    if settings.backend == "local":
        assert settings.model
        return LocalJudge(settings.model, job.root)
    return ApiJudge(settings.model or DEFAULT_API_MODEL, settings.url)
