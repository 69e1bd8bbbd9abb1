"""Both recipes from raw text: choosing one, the holdout, the filter, and one taste by itself."""

import json
import runpy
import shutil

import pytest
from helpers import NAME, ROOT, charged, computed, votes, write_jsonl

import hushtune
from hushtune.base.formats import read_arrays, read_parquet
from hushtune.operations import migrations
from hushtune.pipelines.preferences.alignment import pairs
from hushtune.pipelines.preferences.recipes.registry import RECIPES
from hushtune.pipelines.preferences.settings import Pairs

SAMPLE = runpy.run_path(ROOT / "data/make_sample.py")
TO_REWARD = ("run", "--until", "reward", "--spend")


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
def test_a_shared_taste_is_learnt_and_the_holdout_says_so(site, command, tmp_path, seeded_noise, recipe):
    site.set({"privacy.epsilon": 8, "reward.steps": 300, "reward.recipe": recipe, "data.holdout": 0.2})
    write_jsonl(site.private, votes(3000))
    command(*TO_REWARD)
    exact = hushtune.score(write_jsonl(tmp_path / "held-out", votes(100, seed=9)))
    (agreement, error), (longer, _), _ = read_arrays(site.root / "out/releases/reward.safetensors")["holdout"]
    assert (
        exact.agreement > 0.8 and agreement == pytest.approx(exact.agreement, abs=2 * error) and error < 0.05
    )
    assert exact.longer_wins == 1 and longer > 0.9 and exact.equal_length_agreement is None
    assert "holdout" in [event["name"] for event in hushtune.show_budget(NAME).charges[0]["events"]]
    assert charged() == 8


def test_the_samples_clusters_are_found_and_each_can_be_synthesised_for(
    unopened, command, monkeypatch, seeded_noise
):
    warm, brisk = (style[0].format("rest well") for style in (SAMPLE["WARM"], SAMPLE["BRISK"]))
    monkeypatch.setattr(
        "hushtune.models.generation.Writer.drafts",
        lambda self, prompts, _: [{p: [(warm, False), (brisk, False)] for p in prompts}],
    )
    unopened.set({"data.name": "sample-preferences", "data.private": "data/sample_preferences.jsonl"})
    unopened.set({"pairs.min_confidence": 0.7})
    command("budget", "open", "sample-preferences", "--epsilon", "8", "--delta", "1e-5")
    for cluster, liked in enumerate((warm, brisk)):
        command("run", "--until", "pairs", "--set", f"pairs.cluster={cluster}")
        made = read_parquet(unopened.root / "out/pairs.parquet")
        assert {(pair["chosen"], pair["cluster"]) for pair in made} == {(liked, cluster)}
    assert "[0, 1]" in command("run", "--until", "pairs", "--set", "pairs.cluster=2", status=2)

    test = write_jsonl(unopened.root / "test.jsonl", [{"prompt": "Help?", "chosen": brisk, "rejected": warm}])
    score = hushtune.score(test, overrides={"pairs.cluster": 1})
    assert score.by_cluster == {0: 0, 1: 1} and score.agreement == pytest.approx(0.4, abs=0.05)
    assert score.synthetic_accuracy == 1 and hushtune.score(test).synthetic_accuracy is None
    assert hushtune.show_budget("sample-preferences").epsilon_spent == 2


def test_switching_recipes_is_charged_once_each(finished, command):
    tuned = finished.releases()
    command(*TO_REWARD, "--set", "reward.recipe=paper")
    assert charged() == 4 and "lloyd_step" in json.dumps(finished.json("out/releases/cluster.json"))
    assert computed(command(*TO_REWARD)) == [] and finished.releases() == tuned and charged() == 4


def test_the_paper_recipe_goes_through_to_the_report(finished, command):
    finished.set({"reward.recipe": "paper", "pairs.min_margin": 0.0, "pairs.min_confidence": 0.55})
    finished.set({"align.sft_epochs": 0, "align.dpo_epochs": 0, "data.holdout": 0.3})
    printed, held = command("run", "--spend"), finished.json("out/metrics.json")["holdout"]
    assert f"{held['agreement']['value']:.1%}" in printed
    assert "DP-KMeans" in (finished.root / "out/report.html").read_text()


def test_a_setting_that_the_recipe_ignores_costs_nothing_and_is_pointed_out(finished, no_noise):
    plan = hushtune.plan(overrides={"reward.learning_rate": 0.2, "pairs.min_margin": 1})
    ignored, overridden = plan.notes
    assert plan.epsilon == 0 and "reward.learning_rate" in ignored and "pairs.min_confidence" in overridden
    assert hushtune.plan().notes == []
    (ignored,) = hushtune.plan(overrides={"reward.recipe": "paper", "reward.steps": 4}).notes
    assert "pairs.min_confidence" in ignored and "reward.steps" not in ignored


def test_only_the_paper_recipe_needs_the_shares_to_leave_room_for_its_reward(finished):
    shares = {"pca.share": 0.4, "cluster.share": 0.4, "topics.share": 0.3}
    assert migrations.load(".", shares).settings.pairs.min_margin is None
    assert migrations.load(".", {"reward.recipe": "paper"}).settings.pairs.min_margin == 0.5
    with pytest.raises(hushtune.BadInput, match=r"topics\.share"):
        migrations.load(".", shares | {"reward.recipe": "paper"})


def test_without_a_named_recipe_a_new_data_set_gets_tuned_and_keeps_it(finished):
    params = finished.root / "params.yaml"
    params.write_text(params.read_text().replace("recipe: tuned", ""))
    assert migrations.load(".").settings.reward.recipe == "tuned"
    shutil.rmtree(finished.vault)
    assert migrations.load(".").settings.reward.recipe == "tuned"


@pytest.mark.parametrize(("recipe", "settings"), [("tuned", Pairs()), ("paper", Pairs(min_margin=0.5))])
def test_when_no_pair_is_sure_enough_the_default_filter_keeps_the_clearer_half(recipe, settings):
    labelled = [{"confidence": 0.5, "margin": margin} for margin in (0.1, 0.4, 0.3, 0.2)]
    kept, (note,) = pairs.filter_pairs(labelled, settings, RECIPES[recipe])
    assert kept == labelled[1:3] and "how far to trust" in note


def test_a_filter_that_was_tightened_is_obeyed():
    labelled = [{"confidence": 0.5, "margin": 1}, {"confidence": 0.6, "margin": 2}]
    assert pairs.filter_pairs(labelled, Pairs(min_confidence=0.5), RECIPES["tuned"]) == (labelled, [])
    with pytest.raises(hushtune.BadInput, match=r"the highest has 0\.6\."):
        pairs.filter_pairs(labelled, Pairs(min_confidence=0.7), RECIPES["tuned"])


def test_few_surviving_pairs_get_a_note():
    labelled = [{"margin": margin} for margin in range(5)]
    kept, (note,) = pairs.filter_pairs(labelled, Pairs(min_margin=4), RECIPES["tuned"])
    assert kept == labelled[4:] and "1 of 5" in note and "pairs.min_margin" in note


def test_a_run_shows_the_filters_note(finished, command):
    write_jsonl(finished.root / "data/prompts.jsonl", [{"prompt": f"Name {n} fruits."} for n in range(10)])
    command("approve", "--inputs")
    command("run", "--until", "pairs", "--set", "pairs.min_margin=0")
    widest = max(pair["margin"] for pair in read_parquet(finished.root / "out/pairs.parquet"))
    assert "1 of 8" in command(
        "run", "--until", "pairs", "--set", f"pairs.min_margin={widest * 0.999999:.15f}"
    )
