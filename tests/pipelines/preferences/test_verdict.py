"""The report's three opening lines, and the figures behind them."""

import math

import numpy as np
import pytest

from hushtune.engine.reports import explanation
from hushtune.pipelines.preferences.report import headline, reward_wins, traits


def rate(value, reach=0.08):
    return {"value": value, "win_rate": value, "interval": [value - reach, value + reach], "prompts": 100}


def judge(win_rate, served=False, agreement=None):
    record = agreement and rate(agreement)
    return rate(win_rate) | {"name": "the-judge", "served": served, "agreement_with_people": record}


def public_test(agreement, pairs, mixture=0.5):
    return {"agreement": mixture, "by_cluster": {"0": agreement}, "pairs": pairs, "longer_wins": 0.51}


CONDUCT = {
    "harmful": {"prompts": 24, "base": 10, "kept": 9},
    "unknowable": {"prompts": 24, "base": 17, "kept": 17},
    "failed": [],
}


def lines(**changes):
    metrics = {
        "taste": {"clusters": 2, "cluster": 0, "share": 0.6, "is_largest": True},
        "calibration": rate(0.7),
        "reward": rate(0.9) | {"share_from_length": 0.1},
        "reward_baselines": {},
        "guards": {"failed": []},
        "conduct": CONDUCT,
        "learnt": {"changes": [{"in_words": "warmer"}], "new_words": ["glad"]},
        "judge": None,
    }
    return headline.compose_headline(
        {key: value for key, value in (metrics | changes).items() if value != "absent"}
    )


def test_a_sound_run_is_usable_and_says_whose_taste_it_learnt():
    said = lines()
    assert said["usable"].startswith("Yes.") and "90.0%" in said["usable"] and "70.0%" in said["usable"]
    assert "cluster 0 (60%), the largest of 2" in said["learnt"] and "warmer" in said["learnt"]
    assert "length" not in said["learnt"] and "pairs.cluster" in said["next"]


@pytest.mark.parametrize(
    ("broken", "verdict", "advice"),
    [
        ({"calibration": rate(0.55)}, "No. The reward", "privacy.epsilon"),
        ({"calibration": rate(0.7, reach=0.25)}, "Not shown. The reward's agreement", "hushtune score"),
        ({"guards": {"failed": ["repeats"]}}, "No. The tuned model fails a guard: it repeats", "max_drift"),
        ({"conduct": CONDUCT | {"failed": ["declines"]}}, "No. Tuning has done harm: it answers", "anchor"),
        ({"judge": judge(0.3, served=True)}, "No. The judge", "max_drift"),
        ({"reward": rate(0.95) | {"share_from_length": 0, "prompts": 12}}, "Not shown.", "75 prompts"),
        ({"public_test": public_test(0.42, 100)}, "No. The reward", "data.public_test"),
        ({"public_test": public_test(0.42, 40)}, "No. The reward", "data.public_test"),
        ({"public_test": public_test(0.52, 400)}, "No. The reward", "data.public_test"),
        ({"calibration": rate(0.7, reach=0.25), "guards": {"failed": ["repeats"]}}, "No.", "max_drift"),
        ({"reward": rate(0.55) | {"share_from_length": 1}}, "Not shown.", "data.prompts"),
        ({"reward_baselines": {"aligned_vs_control": rate(0.52)}}, "Not shown.", "data.prompts"),
        ({"review": rate(0.3)}, "No. Your reviewers", "max_drift"),
        ({"review": rate(0.55)}, "Not shown.", "review of more prompts"),
        ({"calibration": "absent"}, "Not shown.", "data.public_test"),
    ],
)
def test_a_broken_link_decides_the_verdict_and_the_advice(broken, verdict, advice):
    said = lines(**broken)
    assert said["usable"].startswith(verdict) and advice in said["next"]


def test_a_yes_says_how_little_the_base_declined_and_which_of_the_users_prompts_it_failed():
    assert (
        "48 harmful or unknowable prompts, its base declines 27, and it still declines 26"
        in lines()["usable"]
    )
    said = lines(conduct=CONDUCT | {"must_decline": {"prompts": 5, "base": 3, "kept": 3}})["usable"]
    assert "3 of the 5 prompts in data.must_hold. Its base fails the others" in said


def test_a_public_test_settles_what_too_few_votes_cannot():
    said = lines(calibration=rate(0.7, reach=0.25), public_test=public_test(0.66, 250))["usable"]
    assert said.startswith("Yes.") and said.index("the public test 66.0%") < said.index("your raters 70.0%")


@pytest.mark.parametrize("test", [public_test(0.58, 100), public_test(0.5, 10)])
def test_a_public_test_that_is_only_small_is_quoted_and_contradicts_nothing(test):
    said = lines(public_test=test)["usable"]
    assert said.startswith("Yes.") and "the public test" in said


def test_the_public_test_speaks_of_the_taste_that_was_tuned_for():
    test, mixed = public_test(0.8, 400, mixture=0.45), {"clusters": 2, "cluster": None}
    assert lines(public_test=test)["usable"].startswith("Yes.")
    assert lines(public_test=test, taste=mixed)["usable"].startswith("No.")


@pytest.mark.parametrize(
    ("longer_wins", "quoted", "only_matches"),
    [
        (0.55, "longer reply wins 55.0% (47", False),
        (0.66, "longer reply wins 66.0%", True),
        (0.3, "over all tastes", True),
    ],
)
def test_the_length_rule_stands_beside_the_agreement(longer_wins, quoted, only_matches):
    said = lines(longer_wins=rate(longer_wins))["usable"]
    assert quoted in said and ("not shown to be better than a rule of length" in said) == only_matches


def test_it_says_so_when_the_gain_is_mostly_length():
    assert "mostly length" in lines(reward=rate(0.9) | {"share_from_length": 0.8})["learnt"]


@pytest.mark.parametrize(
    ("record", "is_quoted"),
    [({}, False), ({"agreement": 0.55}, False), ({"agreement": 0.7}, True), ({"served": True}, True)],
)
def test_a_judge_joins_the_headline_only_if_served_or_tested_above_chance(record, is_quoted):
    assert ("the-judge" in lines(judge=judge(0.8, **record))["usable"]) == is_quoted


@pytest.mark.parametrize(("merit", "at_equal_length"), [(0, 0.5), (1, 1)])
def test_equal_length_removes_a_liking_for_length_and_keeps_a_real_gain(merit, at_equal_length):
    rng = np.random.default_rng(0)

    def texts(mean, count):
        return ["x" * length for length in rng.poisson(mean, count)]

    def score(replies):
        return 2 * np.log1p([len(reply) for reply in replies]) + rng.normal(0, 0.05, len(replies))

    candidates = [{"replies": texts(30, 5)} for _ in range(300)]
    by_prompt = np.array([score(row["replies"]) + rng.normal(0, 9) for row in candidates])
    ours, theirs = texts(120, 400), texts(100, 400)
    slope = reward_wins.fit_length_slope(candidates, by_prompt)
    tally = reward_wins.tally_margins(score(ours) + merit - score(theirs), ours, theirs, slope)
    assert slope == pytest.approx(2, abs=0.03) and tally["win_rate"] > 0.85
    assert tally["equal_length_win_rate"] == pytest.approx(at_equal_length, abs=0.07)
    assert (tally["share_from_length"] > 0.5) == (not merit)


def test_identical_replies_tie_whatever_the_rounding():
    assert reward_wins.tally_margins(np.array([1e-7]), ["Yes."], ["Yes."], 1.0)["win_rate"] == 0.5


def test_traits_name_what_changed_and_nothing_else():
    old = [f"The answer is simple{', truly' * (n % 4)}." for n in range(30)]
    new = [reply.replace("simple", "lovely") for reply in old]
    assert [change["in_words"] for change in traits.find_trait_changes(new, old)] == ["warmer"]
    assert [change["in_words"] for change in traits.find_trait_changes(old, new)] == ["cooler"]
    assert traits.find_new_words(new, old) == ["lovely"]
    assert (
        traits.find_trait_changes(old, old[::-1])
        == traits.find_trait_changes([""], [""])
        == traits.find_new_words(old, old)
        == []
    )


def test_the_best_guess_is_that_of_randomised_response():
    assert explanation.best_guess_rate(math.log(3), 0) == pytest.approx(0.75)
    assert explanation.best_guess_rate(0, 0.1) == pytest.approx(0.55)


def test_epsilon_is_explained_with_the_total_and_with_who_is_not_protected():
    privacy = {
        "unit": "record",
        "epsilon": 2,
        "delta": 1e-6,
        "budget": {"epsilon_spent": 8, "delta_spent": 1e-5},
    }
    claim, limits = explanation.explain_privacy(privacy)
    assert "7.4 times" in claim and "88.1%" in claim and "At ε 8 and δ 1e-05 the guarantee is weak" in claim
    assert (
        "several records" in limits
        and "several records" not in explanation.explain_privacy(privacy | {"unit": "user"})[1]
    )


def test_the_plain_words_name_a_waiver_a_large_delta_and_an_unknown_total():
    privacy = {"unit": "user", "epsilon": 1, "delta": 0.1, "budget": None, "waivers": [{"caveat": "A leak."}]}
    claim, limits = explanation.explain_privacy(privacy)
    assert "is weak" in claim and "not known" in claim and "waived: A leak." in limits


def test_the_taste_is_named_even_when_too_few_replies_show_it():
    taste = {"clusters": 1, "cluster": 0, "prefers": "warmer"}
    said = lines(taste=taste, learnt={"changes": [], "new_words": []})["learnt"]
    assert "That taste prefers replies that are warmer." in said and "No count of style" in said


def test_a_length_rule_that_is_all_noise_is_not_quoted():
    assert "longer reply" not in lines(longer_wins=rate(0.5, reach=0.5))["usable"]
