"""A reward with a reader: its features, its common sense, its names for tastes, and the choice of model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import NAME, votes, write_jsonl

import hushtune
from hushtune.base import machine
from hushtune.base.files import hash_json, read_document
from hushtune.base.formats import read_arrays
from hushtune.engine.paid_values import History
from hushtune.engine.workspace import Workspace
from hushtune.models import gpus, hub
from hushtune.models.reader import Reader
from hushtune.pipelines.preferences import model_choice
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.pipelines.preferences.contrasts import junk, written
from hushtune.pipelines.preferences.embedding import PUBLIC, join_blocks
from hushtune.pipelines.preferences.feature_models import FeatureModels
from hushtune.pipelines.preferences.paid_values import find_paid_values
from hushtune.pipelines.preferences.recipes.reader_features import fit_scaling
from hushtune.pipelines.preferences.recipes.registry import RECIPES
from hushtune.pipelines.preferences.recipes.tuned import clusters, common_sense, reply_features
from hushtune.pipelines.preferences.report import tastes
from hushtune.pipelines.preferences.settings import QUICK_MODEL
from hushtune.privacy.noise import Noise

SMALL_READER, LARGE_READER = "HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@pytest.fixture
def few_contrasts(monkeypatch):
    """Give the reader the contrasts of twenty prompts, since all of them take seconds to read."""
    some = written.read_written_contrasts()[:80]
    for module in ("contrasts.junk", "recipes.reader_features"):
        monkeypatch.setattr(f"hushtune.pipelines.preferences.{module}.read_written_contrasts", lambda: some)


@pytest.fixture
def with_reader(site, tiny_models, few_contrasts):
    site.set({"embed.model": tiny_models.chat, "embed.encoder": tiny_models.embedder})
    return site


def draw(features, **changes):
    settings = trials.build_trial_settings({"privacy.unit": "record", **changes})
    return trials.draw_releases(settings, features, Noise(np.random.default_rng(0).bytes))


def make_features(rows, units=None, **public):
    units = np.arange(len(rows)) if units is None else units
    return {
        "differences": rows,
        "units": units,
        "angles": 0.0 * units,
        "calibrating": units % 5 == 0,
        "lengths": np.ones((len(units), 2), np.int64),
    } | public


def test_the_contrasts_are_those_that_stored_rewards_were_scaled_by():
    # A batch scales its features anew. If this changes, the embed stage needs a new variant.
    assert (
        hash_json([*written.read_written_contrasts(), *junk.make_junk_contrasts()])
        == "c352e98c72fcf53b7624923cd17ab4cb638c4adbe35e2df5ec06b631f845b53d"
    )


@pytest.mark.parametrize(("recipe", "reader"), [("tuned", "chat"), ("tuned", "reward"), ("paper", "chat")])
def test_a_record_moves_neither_the_public_arrays_nor_another_record(
    tiny_models, few_contrasts, recipe, reader
):
    models = FeatureModels(Path(tiny_models.embedder), 64, reader=Path(getattr(tiny_models, reader)))
    contrast = written.read_written_contrasts()[0]
    pairs = [{"prompt": contrast.prompt, "chosen": contrast.reply, "rejected": "No."}, *votes(9)]
    every, last, none = (
        join_blocks(RECIPES[recipe].embed_pairs(models, some, None)) for some in (pairs, pairs[-1:], [])
    )
    public = [name for name in every if name.startswith(PUBLIC)]
    assert public and all(np.array_equal(every[name], none[name]) for name in public)
    assert np.array_equal(every["differences"][-1:], last["differences"]) and last["differences"].any()


def test_the_junk_score_finds_junk_and_ignores_other_differences():
    rng = np.random.default_rng(0)
    spreads, is_junk = np.geomspace(0.01, 100, 12), np.arange(400) % 2 == 0
    replies = rng.normal(size=(400, 12))
    variants = replies + 0.3 * rng.normal(size=(400, 12)) + 4 * np.eye(12)[np.where(is_junk, 0, 11)]
    replies, variants = (np.float32(50 + spreads * rows) for rows in (replies, variants))
    scaling = fit_scaling(replies, variants, is_junk, scores=0, state_width=12)
    gains = scaling.apply(variants) - scaling.apply(replies)
    assert gains[is_junk, -1].mean() > 0.7 and abs(gains[~is_junk, -1].mean()) < 0.15
    assert np.square(gains[:, :-1]).sum(axis=1).mean() == pytest.approx(1, rel=1e-3)


def test_public_pairs_teach_what_the_votes_leave_open_and_the_votes_can_overrule_them():
    # The columns are length, two that do not matter, and the junk score. Junk makes a reply longer.
    rng, junk_added = np.random.default_rng(0), np.array([[0.5, 0, 0, 1]])
    public = {common_sense.JUNK_PAIRS: -junk_added + 0.1 * rng.normal(size=(50, 4))}
    scatter = rng.normal(size=(2000, 4)) * [1, 1, 1, 0.1]

    def gain_from_junk(taste, **arrays):
        weights = draw(make_features(scatter + taste, **arrays))["reward"]["weights"]
        return (junk_added @ weights[0, :4]).item()

    assert gain_from_junk([0.5, 0, 0, 0]) > 0 > gain_from_junk([0.5, 0, 0, 0], **public)
    assert gain_from_junk([0, 0, 0, 1], **public) > 0


def test_opposed_tastes_are_found_in_the_public_space_where_the_whole_width_would_hide_them():
    rng, units = np.random.default_rng(0), np.repeat(np.arange(200), 6)
    rows = 0.02 * rng.normal(size=(len(units), 600))
    rows[:, 3] += np.where(units % 2, 1, -1)
    spaces = {}, {clusters.TASTE_SPACE: np.eye(600)[:, :20]}
    whole, narrow = (draw(make_features(rows, units, **s), **{"privacy.unit": "user"}) for s in spaces)
    assert len(whole["reward"]["shares"]) == 1 and len(narrow["reward"]["shares"]) == 2
    assert sorted(np.sign(narrow["reward"]["weights"][:, 3])) == [-1, 1]


def test_tastes_are_named_by_what_the_reward_picks():
    kinds = {(each.prompt, each.variant): each.kind for each in written.read_written_contrasts()}

    def score(prompts, replies):
        found = [kinds.get(text) for text in zip(prompts, replies, strict=True)]
        return np.array([[(kind == "warm") - (kind == "wrong"), 0] for kind in found], float)

    opinionated, indifferent = tastes.measure_traits(score)
    assert tastes.name_taste(opinionated) == "correct and warm" and tastes.name_taste(indifferent) is None
    assert sum(trait["pairs"] for trait in opinionated) == len(written.read_written_contrasts())
    assert opinionated[0]["strength"] == 1 and 0.9 < opinionated[0]["interval"][0] < 1


def test_a_run_with_a_reader_gives_a_reward_that_scores_alike_wherever_it_goes(
    with_reader, command, tmp_path, monkeypatch
):
    with_reader.set({"topics.share": 0.1, "data.holdout": 0.1})
    assert any("tokens a second" in note for note in hushtune.plan().notes)
    loads, load = [], Reader._load_model
    monkeypatch.setattr(Reader, "_load_model", lambda *given: loads.append(given) or load(*given))
    hushtune.run(spend=True, until="reward")
    assert len(loads) == 1
    hushtune.run()
    assert read_arrays(with_reader.root / "out/releases/reward.safetensors")["weights"].shape[1] == 2 * (
        64 + 19 + 3 * 32 + 1
    )
    assert len(read_document(with_reader.root / "out/metrics.json")["taste"]["traits"]) == 19

    command("export", tmp_path / "reward", "--format", "reward")
    moved = shutil.move(tmp_path / "reward", tmp_path / "moved")
    monkeypatch.setattr("hushtune.pipelines.preferences.recipes.reader_features.fit_scaling", None)
    texts = ["How do I cook?"] * 2, ["Gladly! Start small.", "No."]
    assert hushtune.load_reward(moved)(*texts) == hushtune.load_reward(with_reader.root)(*texts)
    assert hushtune.score(write_jsonl(tmp_path / "test.jsonl", votes(20, seed=5))).agreement > 0.9


def test_a_batch_builds_on_a_reward_with_a_reader(with_reader, tmp_path):
    hushtune.run(spend=True, until="reward")
    write_jsonl(with_reader.private, votes(60, seed=1), mode="a")
    hushtune.approve(new_only=True, allow=["changed-units"], reason="The made-up votes are all alike.")
    hushtune.run(until="reward")
    assert "evidence" in read_arrays(with_reader.root / "out/releases/reward.safetensors")
    assert hushtune.score(write_jsonl(tmp_path / "test.jsonl", votes(20, seed=5))).agreement > 0.9


def test_the_readers_settings_cost_nothing_without_a_reader(finished, tiny_models):
    assert hushtune.plan(overrides={"embed.encoder": "no/such", "embed.reader_tokens": 99}).epsilon == 0
    reader = {"embed.model": tiny_models.chat, "embed.encoder": tiny_models.embedder}
    assert hushtune.plan(overrides=reader).epsilon == 2


@pytest.mark.parametrize("model", ["chat", "reward"])
def test_a_model_that_was_paid_for_as_the_encoder_stays_the_encoder(
    site, tiny_models, model, command, monkeypatch
):
    site.set({"embed.model": getattr(tiny_models, model), "embed.encoder": None})
    hushtune.run(spend=True, until="reward")
    texts = ["How do I cook?"] * 2, ["Gladly! Start small.", "No."]
    before, params = hushtune.load_reward(site.root)(*texts), site.root / "params.yaml"
    lines = params.read_text().splitlines(keepends=True)
    params.write_text("".join(line for line in lines if not line.startswith("  encoder:")))
    assert "embed.encoder" not in json.dumps(read_document(site.root / "out/releases/reward.json"))
    assert hushtune.plan().epsilon == 0 and hushtune.load_reward(site.root)(*texts) == before
    assert hushtune.plan(overrides={"embed.encoder": tiny_models.embedder}).epsilon == 2
    # A colleague who has neither the vault nor the releases must not write an encoder in.
    with monkeypatch.context() as patch:
        patch.setenv("HUSHTUNE_HOME", str(site.root.parent / "other vault"))
        shutil.rmtree(site.root / "out")
        command("upgrade")
    assert hushtune.plan().epsilon == 0


def test_a_release_made_without_a_classifiers_head_scores_as_it_did(tiny_models, monkeypatch):
    models, texts = FeatureModels(Path(tiny_models.reward), 64), (["How do I cook?"], ["Start small."])
    wide = join_blocks(reply_features.embed_pairs(models, votes(8), None))
    with monkeypatch.context() as patch:
        patch.setattr(hub, "is_classifier", lambda folder: False)
        narrow = join_blocks(reply_features.embed_pairs(models, votes(8), None))
        weights = np.random.default_rng(0).normal(size=(1, 2 * narrow["differences"].shape[1]))
        before = reply_features.build_scorer(models, {}, weights)(*texts)
    assert wide["differences"].shape[1] == narrow["differences"].shape[1] + 1 + 32
    assert reply_features.build_scorer(models, {}, weights)(*texts) == pytest.approx(before)
    assert reply_features.compute_margins(wide, {}, weights) == pytest.approx(
        reply_features.compute_margins(narrow, {}, weights)
    )


@pytest.mark.parametrize(
    ("gpu", "cores", "memory", "model"),
    [
        (0, 2, 4e9, QUICK_MODEL),
        (0, 2, 24e9, SMALL_READER),
        (0, 32, 16e9, SMALL_READER),
        (0, 32, 64e9, LARGE_READER),
        (8e9, 2, 24e9, "Skywork/Skywork-Reward-V2-Qwen3-0.6B"),
        (85e9, 32, 64e9, "Skywork/Skywork-Reward-V2-Qwen3-8B"),
    ],
)
def test_auto_suits_the_machine_and_the_sample_stays_quick(unopened, monkeypatch, gpu, cores, memory, model):
    monkeypatch.setattr(gpus, "measure_memory", lambda: gpu)
    monkeypatch.setattr(machine, "count_cores", lambda: cores)
    monkeypatch.setattr(machine, "measure_memory", lambda: memory)
    unopened.set({"embed.model": "auto"})
    assert Workspace.load(".").settings.embed.model == model
    assert Workspace.load(".", {"data.name": "sample-preferences"}).settings.embed.model == QUICK_MODEL


def test_an_approval_keeps_the_choice_on_any_later_machine(site, tiny_models, monkeypatch):
    site.set({"embed.model": "auto"})
    monkeypatch.setattr(model_choice, "choose_for_machine", lambda: tiny_models.embedder)
    hushtune.approve()
    monkeypatch.setattr(model_choice, "choose_for_machine", lambda: "another/model")
    hushtune.run(until="reward")
    kept = read_document(site.root / "hushtune.lock")["data_sets"][NAME]["chosen"]
    assert kept == {"embed.model": tiny_models.embedder} and hushtune.plan().epsilon == 0


def test_a_reward_loads_with_the_model_that_was_chosen_for_its_own_data_set(site, tiny_models, monkeypatch):
    site.set({"embed.model": "auto"})
    monkeypatch.setattr(model_choice, "choose_for_machine", lambda: tiny_models.embedder)
    hushtune.run(spend=True, until="reward")
    texts = ["How do I cook?"] * 2, ["Gladly! Start small.", "No."]
    expected = hushtune.load_reward(site.root)(*texts)
    site.set({"data.name": "another"})
    monkeypatch.setattr(model_choice, "choose_for_machine", lambda: "another/model")
    assert hushtune.load_reward(site.root)(*texts) == expected


def test_a_paid_model_reaches_the_lock_file_and_replays_without_its_files(site, tiny_models, monkeypatch):
    name, folder = "paid/encoder", Path(tiny_models.embedder)
    with monkeypatch.context() as patch:
        patch.setattr(hub, "_fetch_small_file", lambda name, root, file="config.json": folder / file)
        patch.setattr(hub, "download", lambda repository, folder: None)
        site.set({"embed.model": name})
        hushtune.run(spend=True, until="reward")

    def refuse(name, *rest):
        raise hushtune.BadInput(f"{name} cannot be had.")

    monkeypatch.setattr(hub, "_fetch_small_file", refuse)
    site.set({"embed.model": "auto"})
    assert sum(stage.epsilon_charged for stage in hushtune.run(until="reward")) == 0
    assert Workspace.load(".").settings.embed.model == name


@pytest.mark.parametrize(
    ("name", "expected"), [("clinic", [("embed.model", QUICK_MODEL)]), ("sample-preferences", [])]
)
def test_the_paid_model_needs_an_upgrade_only_if_auto_would_take_another(monkeypatch, name, expected):
    monkeypatch.setattr(model_choice, "choose_for_machine", lambda: SMALL_READER)
    settings = trials.build_trial_settings({"embed.model": "auto", "data.name": name})
    release = {"settings": {}, "inputs": {"embed": {"settings": {"embed.model": "abc"}}}}
    revisions = {"a/generator": "def", QUICK_MODEL: "abc"}
    paid = find_paid_values(History(Path(), {}, settings, [release], [], {}, revisions))
    assert [(each.key, each.value) for each in paid] == expected
