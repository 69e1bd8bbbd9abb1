"""The results in words, for the terminal, the report and Prefect's UI. They come from out/ alone."""

import textwrap
from pathlib import Path

from hushtune.base.files import Json, read_document
from hushtune.base.formats import read_parquet
from hushtune.base.terminal import format_table
from hushtune.engine.reports.text import (
    escape_markdown,
    format_batches_page,
    format_interval,
    format_percent,
    format_rate,
    format_verdict_page,
)
from hushtune.pipelines.preferences.agreement import Score
from hushtune.pipelines.preferences.report import headline
from hushtune.pipelines.preferences.report.judge_wins import group_by_contest
from hushtune.pipelines.preferences.settings import Settings

_WIDTH = 100
_EXAMPLES = 5


def summarize_run(out: Path) -> list[str]:
    """Return the lines printed at the end of a run: a pair, some replies, the verdict, and the files."""
    metrics, pair = read_document(out / "metrics.json"), read_parquet(out / "pairs.parquet")[0]
    said = [
        "Kept {kept} synthetic pairs from {prompts} public prompts. The first:".format(**metrics["pairs"]),
        *_format_texts({key: pair[key] for key in ("prompt", "chosen", "rejected")}),
        "",
        "The first replies to prompts that the model was not tuned on:",
    ]
    for row in group_by_contest(read_parquet(out / "verdicts.parquet"))["aligned", "base"][:2]:
        said += [*_format_texts({"prompt": row["prompt"], "base": row["base"], "tuned": row["aligned"]}), ""]
    files = [f"Pairs:  {out / 'pairs.jsonl'}", f"Model:  {out / 'model'}", f"Report: {out / 'report.html'}"]
    return [*said, *_format_verdict(metrics), "", *files]


def _format_texts(texts: dict[str, str]) -> list[str]:
    """Return an indented line for each label and its text, shortened to fit the terminal."""
    return [f"  {label:<9}{textwrap.shorten(text, _WIDTH)}" for label, text in texts.items()]


def _format_verdict(metrics: Json) -> list[str]:
    """Return the verdict as lines: the three headline answers, the agreements, and any judge's record."""
    said = [f"{headline.TITLES[name]} {line}" for name, line in headline.compose_headline(metrics).items()]
    said += _format_agreements(metrics)
    if judge := metrics["judge"]:
        said.append(
            "Judge: {name}, with {ties} ties and {failures} failures. ".format(**judge)
            + describe_judge_record(judge)
        )
    return said


def format_score(score: Score) -> list[str]:
    """Return the lines that `hushtune score` prints of its result."""
    rows = [
        ("the longer reply wins", format_percent(score.longer_wins)),
        (
            f"the rewards, on {score.equal_length_pairs} pairs of about equal length",
            format_percent(score.equal_length_agreement),
        ),
    ]
    if len(score.by_cluster) > 1:
        rows += [
            (f"cluster {number} alone", format_percent(rate)) for number, rate in score.by_cluster.items()
        ]
    if score.synthetic_accuracy is not None and score.synthetic_interval:
        figure = format_rate(score.synthetic_accuracy, score.synthetic_interval)
        rows.append(("a new reward, trained on the synthetic pairs", figure))
    agreement, interval = format_percent(score.agreement), format_interval(score.interval)
    return [
        f"The rewards agree with {agreement} of {score.pairs} pairs {interval}. Chance is 50%.",
        *(f"  {row}" for row in format_table(rows)),
    ]


def describe_judge_record(judge: Json) -> str:
    """Say how well the judge agrees with people, and whether its verdict is left out for that reason."""
    record = judge["agreement_with_people"]
    if record is None:
        untested = "Its agreement with people has not been measured."
        if judge["served"]:
            return untested
        return f"{untested} Until data.public_test does that, it is left out of the verdict."
    rate = format_rate(record["agreement"], record["interval"])
    tested = f"It agrees with people on {rate} of {record['pairs']} pairs from data.public_test."
    if record["interval"][0] <= 0.5:
        return f"{tested} That is no better than chance, so it is left out of the verdict."
    return tested


def _format_agreements(metrics: Json) -> list[str]:
    """Return a line each on the rewards' agreement with the holdout and the public test, if they exist."""
    said = []
    if held := metrics.get("holdout"):
        rate = format_rate(held["agreement"]["value"], held["agreement"]["interval"])
        said.append(
            f"Noisy agreement with held-out units: {rate}; "
            f"{_format_equal_length(held['equal_length_agreement']['value'])}"
            f"the longer reply wins {format_percent(held['longer_wins']['value'])}."
        )
    if test := metrics.get("public_test"):
        said.append(
            f"Agreement with the public test: {format_rate(test['agreement'], test['interval'])}; "
            f"{_format_equal_length(test['equal_length_agreement'])}"
            f"the longer reply wins {format_percent(test['longer_wins'])}."
        )
    return said


def _format_equal_length(share: float | None) -> str:
    """Return a clause on the agreement at equal length, or nothing if no pair had such replies."""
    return "" if share is None else f"{format_percent(share)} at equal length; "


def build_highlights(stage: str, settings: Settings, root: Path) -> dict[str, str]:
    """Return Markdown pages for Prefect's UI, by name: example pairs or the verdict, after their stages."""
    out = root / "out"
    if stage == "pairs":
        pairs = read_parquet(out / "pairs.parquet")
        head = f"# Example pairs\n\nThe first of {len(pairs)} synthetic pairs."
        return {"example-pairs": _append_examples(head, pairs, Chosen="chosen", Rejected="rejected")}
    if stage == "report":
        metrics = read_document(out / "metrics.json")
        page = format_verdict_page("Verdict", _format_verdict(metrics), root / "out/report.html")
        rows = group_by_contest(read_parquet(out / "verdicts.parquet"))["aligned", "base"]
        return {
            "verdict": _append_examples(
                f"{page}\n\n## The first replies", rows, Tuned="aligned", Base="base"
            ),
            **_build_batches_page(metrics),
        }
    return {}


def _build_batches_page(metrics: Json) -> dict[str, str]:
    """Return the page of batches, with the reward's agreement on each before it learnt from it."""
    tests = [batch["agreement"] for batch in metrics.get("history", ())]
    cells = [format_rate(test["value"], test["interval"]) if test else "" for test in tests]
    return format_batches_page(metrics, {"Agreement beforehand": cells})


def _append_examples(head: str, rows: list[Json], **fields: str) -> str:
    """Return the Markdown `head` followed by the first few rows. `fields` maps labels to reply fields."""

    def format_example(row: Json) -> str:
        """Return one row's prompt and labelled replies as Markdown."""
        replies = (f"- **{label}:** {escape_markdown(row[field])}" for label, field in fields.items())
        return "\n".join([f"**Prompt:** {escape_markdown(row['prompt'])}\n", *replies])

    return "\n\n".join([head, *map(format_example, rows[:_EXAMPLES])])
