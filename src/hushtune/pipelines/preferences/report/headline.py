"""The three lines that open the report: is this usable, what did it learn, and what to do next.

They are made from `metrics.json` alone.
"""

from collections.abc import Sequence

from hushtune.base.files import Json
from hushtune.engine.reports.text import format_rate
from hushtune.pipelines.preferences.report import verdict

TITLES = {"usable": "Is it usable?", "learnt": "What did it learn?", "next": "What next?"}
_MOST_TRAITS = 3


def compose_headline(metrics: Json) -> dict[str, str]:
    """Return the report's three opening answers from the metrics, under `usable`, `learnt` and `next`."""
    answer, reason, advice = verdict.decide(metrics)
    usable = f"{answer}. {reason}{_quote_judge(metrics)}{_quote_reviewers(metrics)}"
    return {"usable": usable, "learnt": _describe_learning(metrics), "next": advice}


def _quote_judge(metrics: Json) -> str:
    """Return a sentence with the judge's win rate, or nothing if no trusted judge ran."""
    judge = metrics["judge"]
    if not verdict.is_judge_trusted(judge):
        return ""
    return f" By {judge['name']}, it wins {format_rate(judge['win_rate'], judge['interval'])}."


def _quote_reviewers(metrics: Json) -> str:
    """Return sentences with the reviewers' win rate and any verdicts that were left out, or nothing."""
    review, said = metrics.get("review", {}), ""
    if review.get("prompts"):
        rate = format_rate(review["win_rate"], review["interval"])
        said += f" By your reviewers, it wins {rate} of {review['prompts']} prompts."
    if outdated := review.get("outdated_verdicts"):
        said += f" Of the verdicts in data.review, {outdated} are on other replies, and were left out."
    return said


def _describe_learning(metrics: Json) -> str:
    """Say whose taste the model was tuned for, and how its replies differ from its base's."""
    changes, words = metrics["learnt"]["changes"][:_MOST_TRAITS], metrics["learnt"]["new_words"]
    said = [f"It was tuned for {_describe_taste(metrics['taste'])}."]
    if prefers := metrics["taste"].get("prefers"):
        said.append(f"That taste prefers replies that are {prefers}.")
    if verdict.is_mostly_length(metrics):
        share = metrics["reward"]["share_from_length"]
        said.append(f"It learnt mostly length, which gives {share:.0%} of its gain in reward.")
    if changes:
        said.append(
            f"Its replies are {join_with_and([change['in_words'] for change in changes])} than its base's."
        )
    if words:
        said.append(f"It says {join_with_and([f'“{word}”' for word in words])} more often.")
    if not (changes or words):
        said.append("No count of style or words tells its replies from its base's.")
    return " ".join(said)


def _describe_taste(taste: Json) -> str:
    """Return a phrase for the cluster, or the mixture of clusters, that labelled the pairs."""
    if taste["clusters"] == 1:
        return "one shared taste"
    if taste["cluster"] is None:
        return f"a mixture of {taste['clusters']} clusters, in which opposed tastes cancel"
    rank = "the largest" if taste["is_largest"] else "one"
    return f"cluster {taste['cluster']} ({taste['share']:.0%}), {rank} of {taste['clusters']} tastes"


def join_with_and(items: Sequence[str]) -> str:
    """Join words as in a sentence: "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
