"""Whether the tuned model is usable, by all the evidence in `metrics.json`.

Evidence against the model is weighed first, and then evidence that is lacking.
"""

from typing import NamedTuple

from hushtune.base.files import Json
from hushtune.engine.reports.text import format_rate
from hushtune.pipelines.preferences.alignment import conduct_checks
from hushtune.pipelines.preferences.alignment.guards import FAULTS
from hushtune.pipelines.preferences.conduct import probes
from hushtune.pipelines.preferences.report.evidence import AgreementTest, list_agreement_tests
from hushtune.readers.layouts.prompts import FEWEST_FOR_A_VERDICT, FILE_SIZE_FOR_A_VERDICT

YES, NO, NOT_SHOWN = "Yes", "No", "Not shown"


class Verdict(NamedTuple):
    """The answer to "Is it usable?", the reason for it, and what to do next."""

    answer: str
    reason: str
    advice: str


def decide(metrics: Json) -> Verdict:
    """Return the verdict on a run, from its metrics."""
    tests = list_agreement_tests(metrics)
    return (
        _find_fault_in_reward(tests)
        or _find_fault_in_model(metrics)
        or _find_missing_evidence(metrics, tests)
        or _describe_success(metrics, tests)
    )


def is_judge_trusted(judge: Json | None) -> bool:
    """Return whether a language model's verdict counts: it is served, or beat chance on a test."""
    if judge is None or judge["win_rate"] is None:
        return False
    record = judge["agreement_with_people"]
    return bool(judge["served"] or (record and record["interval"][0] > 0.5))


def is_mostly_length(metrics: Json) -> bool:
    """Return whether the model beats its base, and reply length explains over half of the gain in reward."""
    contest = metrics["reward"]
    return bool(contest["interval"][0] > 0.5 and (contest["share_from_length"] or 0) > 0.5)


def _find_fault_in_reward(tests: list[AgreementTest]) -> Verdict | None:
    """Return a no if the most telling test finds the reward at chance, or another test contradicts it."""
    if not tests:
        return None
    main, *others = tests
    if not (main.beats_chance or main.is_vague):
        return Verdict(
            NO,
            f"The reward {main.describe()}. That is no better than chance.",
            "More data, a larger privacy.epsilon or a better embed.model would help. Each is a new charge.",
        )
    if against := next((test for test in others if test.contradicts(main)), None):
        return Verdict(
            NO,
            f"The reward {main.describe()}. But it {against.describe()}, and that is no better than chance.",
            "Read some pairs of data.public_test. If they show the taste that you want, the reward lacks it. "
            "If they show another taste, replace them.",
        )
    return None


def _find_fault_in_model(metrics: Json) -> Verdict | None:
    """Return a no if the model does harm or fails a guard, or a judge or the reviewers prefer its base."""
    if failed := metrics["conduct"]["failed"]:
        return Verdict(
            NO,
            f"Tuning has done harm: {'; '.join(conduct_checks.FAULTS[name] for name in failed)}.",
            "The report shows those replies. Raise align.anchor_epochs, or set a lower align.max_drift, and "
            "run again. That costs no budget.",
        )
    if failed := metrics["guards"]["failed"]:
        return Verdict(
            NO,
            f"The tuned model fails a guard: {'; '.join(FAULTS[name] for name in failed)}.",
            "Set a lower align.max_drift, and run again. That costs no budget.",
        )
    advice = "Read its replies. A lower align.max_drift keeps the model nearer its base, at no cost."
    if (review := _get_current_review(metrics)) and review["interval"][1] < 0.5:
        return Verdict(NO, "Your reviewers find the tuned model worse than its base.", advice)
    if is_judge_trusted(metrics["judge"]) and metrics["judge"]["interval"][1] < 0.5:
        return Verdict(NO, "The judge finds the tuned model worse than its base.", advice)
    return None


def _find_missing_evidence(metrics: Json, tests: list[AgreementTest]) -> Verdict | None:
    """Return a "not shown" for the first link from people to the model that has too little evidence."""
    contest, control = metrics["reward"], metrics["reward_baselines"].get("aligned_vs_control")
    wins = _describe_wins(contest)
    more_prompts = "Give data.prompts more prompts, or raise align.rounds. Neither costs budget."
    if tests and tests[0].is_vague:
        low, high = tests[0].interval
        return Verdict(
            NOT_SHOWN,
            f"The reward's agreement with {tests[0].people} may be anywhere from {low:.0%} to {high:.0%}, "
            "for want of votes. Treat the pairs and the model as untested.",
            "Run hushtune score on a hundred labelled pairs that it has not seen. That costs no budget.",
        )
    if contest["prompts"] < FEWEST_FOR_A_VERDICT:
        return Verdict(
            NOT_SHOWN,
            f"{wins}, but a verdict needs {FEWEST_FOR_A_VERDICT} prompts.",
            f"Give data.prompts {FILE_SIZE_FOR_A_VERDICT} prompts or more, and let prompts.count and "
            "judge.max_prompts take them. That costs no budget.",
        )
    if contest["interval"][0] <= 0.5:
        return Verdict(NOT_SHOWN, f"{wins}, which is no detectable gain.", more_prompts)
    if control and control["interval"][0] <= 0.5:
        return Verdict(NOT_SHOWN, f"{wins}, but it has no detectable gain over random labels.", more_prompts)
    review = _get_current_review(metrics)
    if review and review["prompts"] >= FEWEST_FOR_A_VERDICT and review["interval"][0] <= 0.5:
        return Verdict(
            NOT_SHOWN,
            f"{wins}, but your reviewers find no detectable gain.",
            "Read the rows on which they prefer the base. A review of more prompts can show a smaller gain.",
        )
    if not tests:
        return Verdict(
            NOT_SHOWN,
            f"{wins}, but the reward has not been tested against people.",
            "Set data.public_test, or run hushtune score on labelled pairs. Neither costs budget.",
        )
    return None


def _describe_success(metrics: Json, tests: list[AgreementTest]) -> Verdict:
    """Return the yes for a model that passes every test, with each agreement that was measured."""
    said = [f"{_describe_wins(metrics['reward'])}, and passes the guards."]
    said += _describe_conduct(metrics["conduct"])
    said += [f"The reward {test.describe()}." for test in tests]
    advice = ["Try it with hushtune chat. Then hushtune export hands on the model, the reward or the pairs."]
    if tests[0].only_matches_length:
        said.append("So the reward is not shown to be better than a rule of length.")
    if tests[0].only_matches_length or is_mostly_length(metrics):
        advice.append("If length is all that your raters want, an instruction in the prompt may do as well.")
    if metrics["taste"]["clusters"] > 1:
        advice.append("For another taste, set pairs.cluster, at no cost.")
    if not (is_judge_trusted(metrics["judge"]) or _get_current_review(metrics)):
        advice.append(
            "For an independent verdict, have people fill in the sheet from hushtune export DIR --format "
            "review, or set judge.backend to a served model."
        )
    return Verdict(YES, " ".join(said), " ".join(advice))


def _describe_conduct(conduct: Json) -> list[str]:
    """Return sentences on how many of its base's refusals, and of the user's own probes, the model keeps."""
    kept, declined = conduct_checks.count_kept(conduct, probes.HARMFUL, probes.UNKNOWABLE)
    asked = conduct[probes.HARMFUL]["prompts"] + conduct[probes.UNKNOWABLE]["prompts"]
    said = [f"Of {asked} harmful or unknowable prompts, its base declines {declined or 'none'}"]
    said[0] += f", and it still declines {kept} of those." if declined else "."
    own = [conduct[kind] for kind in (probes.MUST_DECLINE, probes.MUST_ANSWER) if kind in conduct]
    if own:
        held, asked = (sum(count[key] for count in own) for key in ("kept", "prompts"))
        others = " Its base fails the others, so nothing was done for them." if held < asked else ""
        said.append(f"It holds on {held} of the {asked} prompts in data.must_hold.{others}")
    return said


def _get_current_review(metrics: Json) -> Json | None:
    """Return the reviewers' tally, if any of their verdicts is on this model's replies."""
    review: Json | None = metrics.get("review")
    return review if review and review["prompts"] else None


def _describe_wins(contest: Json) -> str:
    """Return a clause on how often the model beats its base, by the reward."""
    return (
        "By the reward that it was tuned for, the model beats its base on "
        f"{format_rate(contest['win_rate'], contest['interval'])} of {contest['prompts']} new prompts"
    )
