"""The results in words, for the terminal, the report and Prefect's UI. They come from out/ alone."""

import textwrap
from pathlib import Path

from hushtune.base.files import Json, read_document
from hushtune.base.formats import read_parquet
from hushtune.base.terminal import format_table
from hushtune.engine.reports.text import escape_markdown, format_interval, format_percent, format_verdict_page
from hushtune.pipelines.preferences.agreement import Score
from hushtune.pipelines.preferences.report import headline
from hushtune.pipelines.preferences.report.judge_wins import group_by_contest
from hushtune.pipelines.preferences.settings import Settings

_WIDTH = 100
_EXAMPLES = 5


def lines(out: Path) -> list[str]:
    """What ends a run."""
    metrics, pair = read_document(out / "metrics.json"), read_parquet(out / "pairs.parquet")[0]
    said = [
        "Kept {kept} synthetic pairs from {prompts} public prompts. The first:".format(**metrics["pairs"]),
        *_shown({key: pair[key] for key in ("prompt", "chosen", "rejected")}),
        "",
        "The first replies to prompts that the model was not tuned on:",
    ]
    for row in group_by_contest(read_parquet(out / "verdicts.parquet"))["aligned", "base"][:2]:
        said += [*_shown({"prompt": row["prompt"], "base": row["base"], "tuned": row["aligned"]}), ""]
    files = [f"Pairs:  {out / 'pairs.jsonl'}", f"Model:  {out / 'model'}", f"Report: {out / 'report.html'}"]
    return [*said, *verdict_lines(metrics), "", *files]


def _shown(texts: dict[str, str]) -> list[str]:
    return [f"  {label:<9}{textwrap.shorten(text, _WIDTH)}" for label, text in texts.items()]


def verdict_lines(metrics: Json) -> list[str]:
    said = [f"{headline.TITLES[name]} {line}" for name, line in headline.compose_headline(metrics).items()]
    said += _agreements(metrics)
    if judge := metrics["judge"]:
        said.append(
            "Judge: {name}, with {ties} ties and {failures} failures. ".format(**judge) + judges_record(judge)
        )
    return said


def format_score(score: Score) -> list[str]:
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
    if score.synthetic_accuracy is not None:
        figure = f"{format_percent(score.synthetic_accuracy)} {format_interval(score.synthetic_interval)}"
        rows.append(("a new reward, trained on the synthetic pairs", figure))
    return [
        f"The rewards agree with {format_percent(score.agreement)} of {score.pairs} pairs {format_interval(score.interval)}. "
        "Chance is 50%.",
        *(f"  {row}" for row in format_table(rows)),
    ]


def judges_record(judge: Json) -> str:
    record = judge["agreement_with_people"]
    if record is None:
        untested = "Its agreement with people has not been measured."
        return (
            untested
            if judge["served"]
            else f"{untested} Until data.public_test does that, it is left out of the verdict."
        )
    at_chance = " That is no better than chance, so it is left out of the verdict." * (
        record["interval"][0] <= 0.5
    )
    return (
        f"It agrees with people on {format_percent(record['agreement'])} {format_interval(record['interval'])} of "
        f"{record['pairs']} pairs from data.public_test.{at_chance}"
    )


def _agreements(metrics: Json) -> list[str]:
    said = []
    if held := metrics.get("holdout"):
        said.append(
            f"Noisy agreement with held-out units: {format_percent(held['agreement']['value'])} "
            f"{format_interval(held['agreement']['interval'])}; "
            f"{_at_equal_length(held['equal_length_agreement']['value'])}"
            f"the longer reply wins {format_percent(held['longer_wins']['value'])}."
        )
    if test := metrics.get("public_test"):
        said.append(
            f"Agreement with the public test: {format_percent(test['agreement'])} {format_interval(test['interval'])}; "
            f"{_at_equal_length(test['equal_length_agreement'])}the longer reply wins "
            f"{format_percent(test['longer_wins'])}."
        )
    return said


def _at_equal_length(share: float | None) -> str:
    return "" if share is None else f"{format_percent(share)} at equal length; "


def highlights(stage: str, settings: Settings, root: Path) -> dict[str, str]:
    out = root / "out"
    if stage == "pairs":
        pairs = read_parquet(out / "pairs.parquet")
        head = f"# Example pairs\n\nThe first of {len(pairs)} synthetic pairs."
        return {"example-pairs": _with_examples(head, pairs, Chosen="chosen", Rejected="rejected")}
    if stage == "report":
        page = format_verdict_page(
            "Verdict", verdict_lines(read_document(out / "metrics.json")), root / "out/report.html"
        )
        rows = group_by_contest(read_parquet(out / "verdicts.parquet"))["aligned", "base"]
        return {
            "verdict": _with_examples(f"{page}\n\n## The first replies", rows, Tuned="aligned", Base="base")
        }
    return {}


def _with_examples(head: str, rows: list[Json], **fields: str) -> str:
    def example(row: Json) -> str:
        replies = (f"- **{label}:** {escape_markdown(row[field])}" for label, field in fields.items())
        return "\n".join([f"**Prompt:** {escape_markdown(row['prompt'])}\n", *replies])

    return "\n\n".join([head, *map(example, rows[:_EXAMPLES])])
