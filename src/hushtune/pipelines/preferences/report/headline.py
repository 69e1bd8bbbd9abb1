"""The three lines that open the report: is this usable, what did it learn, and what to do next.

They are made from `metrics.json` alone.
"""

from collections.abc import Sequence

from hushtune.base.files import Json
from hushtune.engine.reports.text import format_interval, format_percent
from hushtune.pipelines.preferences.alignment.guards import FAULTS

TITLES = {"usable": "Is it usable?", "learnt": "What did it learn?", "next": "What next?"}
_MOST_TRAITS = 3
_GOOD_AGREEMENT = 0.65
_MORE_PROMPTS = "Give data.prompts more prompts, or raise align.rounds. Neither costs budget."


def compose_headline(metrics: Json) -> dict[str, str]:
    """Return the report's three opening answers from the metrics, under `usable`, `learnt` and `next`."""
    usable, advice = _find_doubt(metrics) or _describe_success(metrics)
    return {"usable": usable + _quote_judge(metrics), "learnt": _describe_learning(metrics), "next": advice}


def is_judge_trusted(judge: Json | None) -> bool:
    """Return whether a language model's verdict belongs in the headline: it is served, or beat chance."""
    if judge is None or judge["win_rate"] is None:
        return False
    record = judge["agreement_with_people"]
    return bool(judge["served"] or (record and record["interval"][0] > 0.5))


def pick_agreement(metrics: Json) -> Json | None:
    """Return the most telling estimate of how often the reward agrees with people, or None if none exists.

    The holdout and the public test measure the mixture of clusters, and so may not describe the one that
    labelled the pairs.
    """
    held, test = metrics.get("holdout", {}).get("agreement"), metrics.get("public_test")
    is_mixture = metrics["taste"]["cluster"] is None or metrics["taste"]["clusters"] == 1
    private = (held if is_mixture else None) or metrics.get("calibration") or held
    known = []
    if private:
        known.append({**private, "with": "your raters"})
    if test and (not known or _is_vague(known[0])):
        known.append({"value": test["agreement"], "interval": test["interval"], "with": "the public test"})
    return min(known, key=lambda figure: figure["interval"][1] - figure["interval"][0], default=None)


def _is_vague(agreed: Json) -> bool:
    """Return whether an agreement's interval is so wide that it holds both chance and a good reward."""
    return bool(agreed["interval"][0] <= 0.5 and agreed["interval"][1] >= _GOOD_AGREEMENT)


def _find_doubt(metrics: Json) -> tuple[str, str] | None:
    """Return the first reason to think the model unusable and the advice for it, or None if all is well."""
    agreed = pick_agreement(metrics)
    contest = metrics["reward"]
    control = metrics["reward_baselines"].get("aligned_vs_control")
    if agreed and _is_vague(agreed):
        low, high = agreed["interval"]
        return (
            f"Not known. The reward's agreement with {agreed['with']} may be anywhere from {low:.0%} to "
            f"{high:.0%}, for want of votes. Treat the pairs and the model as untested.",
            "Run hushtune score on a hundred labelled pairs that it has not seen. That costs no budget.",
        )
    if agreed and agreed["interval"][0] <= 0.5:
        return (
            f"No. The reward {_describe_agreement(agreed)}, which cannot be told from chance.",
            "More data, a larger privacy.epsilon or a better embed.model would help. Each is a new charge.",
        )
    if failed := metrics["guards"]["failed"]:
        return (
            f"No. The tuned model fails a guard: {'; '.join(FAULTS[name] for name in failed)}.",
            "Set a lower align.max_drift, and run again. That costs no budget.",
        )
    if is_judge_trusted(metrics["judge"]) and metrics["judge"]["interval"][1] < 0.5:
        return (
            "No. The judge finds the tuned model worse than its base.",
            "Read its replies. A lower align.max_drift keeps the model nearer its base, at no cost.",
        )
    if contest["interval"][0] <= 0.5:
        return f"Not yet. {_describe_wins(contest)}, which is no detectable gain.", _MORE_PROMPTS
    if control and control["interval"][0] <= 0.5:
        return (
            f"Not yet. {_describe_wins(contest)}, but it has no detectable gain over random labels.",
            _MORE_PROMPTS,
        )
    if agreed is None:
        return (
            f"Perhaps. {_describe_wins(contest)}, but the reward has not been tested against people.",
            "Set data.public_test, or run hushtune score on labelled pairs. Neither costs budget.",
        )
    return None


def _describe_success(metrics: Json) -> tuple[str, str]:
    """Return the verdict and the advice for a model that passes every test."""
    agreed, taste = pick_agreement(metrics), metrics["taste"]
    assert agreed
    advice = ["Try it with hushtune chat. Then hushtune export hands on the model, the reward or the pairs."]
    if _is_mostly_length(metrics):
        advice.append("If length is all that your raters want, an instruction in the prompt may do as well.")
    if taste["clusters"] > 1:
        advice.append("For another taste, set pairs.cluster, at no cost.")
    if not is_judge_trusted(metrics["judge"]):
        advice.append("For an independent verdict, set judge.backend to a served model.")
    wins = _describe_wins(metrics["reward"])
    usable = f"Yes. {wins}, and passes the guards. The reward {_describe_agreement(agreed)}."
    return usable, " ".join(advice)


def _quote_judge(metrics: Json) -> str:
    """Return a sentence with the judge's win rate, or nothing if no trusted judge ran."""
    judge = metrics["judge"]
    if not is_judge_trusted(judge):
        return ""
    return f" By {judge['name']}, it wins {_format_rate(judge['win_rate'], judge['interval'])}."


def _describe_learning(metrics: Json) -> str:
    """Say whose taste the model was tuned for, and how its replies differ from its base's."""
    changes, words = metrics["learnt"]["changes"][:_MOST_TRAITS], metrics["learnt"]["new_words"]
    said = [f"It was tuned for {_describe_taste(metrics['taste'])}."]
    if prefers := metrics["taste"].get("prefers"):
        said.append(f"That taste prefers replies that are {prefers}.")
    if _is_mostly_length(metrics):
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


def _is_mostly_length(metrics: Json) -> bool:
    """Return whether the model beats its base, and reply length explains over half of the gain in reward."""
    contest = metrics["reward"]
    return bool(contest["interval"][0] > 0.5 and (contest["share_from_length"] or 0) > 0.5)


def _describe_wins(contest: Json) -> str:
    """Return a clause on how often the model beats its base, by the reward."""
    return (
        "By the reward that it was tuned for, the model beats its base on "
        f"{_format_rate(contest['win_rate'], contest['interval'])} of {contest['prompts']} new prompts"
    )


def _describe_agreement(agreed: Json) -> str:
    """Return a phrase on how often the reward agrees with people, and with whom."""
    return f"agrees with {agreed['with']} {_format_rate(agreed['value'], agreed['interval'])} of the time"


def _format_rate(rate: float, interval: Sequence[float]) -> str:
    """Return a rate as a percentage, followed by its interval."""
    return f"{format_percent(rate)} {format_interval(interval)}"


def join_with_and(items: Sequence[str]) -> str:
    """Join words as in a sentence: "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
