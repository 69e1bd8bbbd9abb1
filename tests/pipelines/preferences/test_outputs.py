"""What the public stages make."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import NAME, computed, votes, write_jsonl

import hushtune
from hushtune.base.formats import read_parquet
from hushtune.engine.reports import html
from hushtune.pipelines.preferences.alignment import pairs
from hushtune.pipelines.preferences.recipes.paper.recipe import PAPER
from hushtune.pipelines.preferences.recipes.tuned.recipe import TUNED
from hushtune.pipelines.preferences.rewards.scoring import ClusterReward, Rewards, find_cluster_index
from hushtune.pipelines.preferences.settings import Pairs

MARKUP, TEXTS = "<script>{{ 7 * 7 }}", {"prompt", "chosen", "rejected", "aligned", "base"}
TWO_CLUSTERS = Rewards({}, {"clusters": np.array([1, 4]), "shares": np.array([0.7, 0.3])}, {}, PAPER)


def test_a_cluster_is_drawn_by_its_share_and_picks_best_against_worst():
    scores = np.array([[0.0, 0], [2, -1], [-1, 3], [9, 9]])
    labelled = [
        pairs.label_candidates(
            {"prompt": f"p{n}", "replies": ["middling", "warm", "brisk", ""]},
            scores,
            ClusterReward(TWO_CLUSTERS, None),
        )
        for n in range(1000)
    ]
    kinds = {(pair["cluster"], pair["chosen"], pair["rejected"], pair["margin"]) for pair in labelled}
    assert kinds == {(1, "warm", "brisk", 3), (4, "brisk", "warm", 4)}
    assert np.mean([pair["cluster"] == 1 for pair in labelled]) == pytest.approx(0.7, abs=0.04)
    assert {pair["cluster"] for pair in pairs.filter_pairs(labelled, Pairs(min_margin=3.5), PAPER)[0]} == {4}


def test_by_default_the_tuned_recipe_serves_its_largest_taste_and_the_paper_mixes():
    tuned = replace(TWO_CLUSTERS, recipe=TUNED)
    assert [find_cluster_index(tuned, cluster) for cluster in (None, 4, "all")] == [0, 1, None]
    assert find_cluster_index(TWO_CLUSTERS, None) is None


def test_a_reply_that_loops_is_never_chosen():
    row = {"prompt": "p", "replies": ["very nice, " * 9, "Fine.", "No."]}
    assert pairs.pair_best_with_worst(row, np.array([3, 2, 1]))["chosen"] == "Fine."


def test_equal_candidates_make_no_pair():
    assert (
        pairs.label_candidates(
            {"prompt": "p", "replies": ["same", "same"]}, np.zeros((2, 2)), ClusterReward(TWO_CLUSTERS, 0)
        )
        is None
    )


def test_a_margin_that_nothing_reaches_keeps_the_old_pairs(finished, command):
    before = (finished.root / "out/pairs.jsonl").read_bytes()
    assert "pairs.min_margin" in command("run", "--set", "pairs.min_margin=1000", status=2)
    assert (finished.root / "out/pairs.jsonl").read_bytes() == before


def test_pairs_jsonl_loads_in_dpo_trainer_unchanged(finished, tiny_models, tmp_path):
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    data = Dataset.from_json(str(finished.root / "out/pairs.jsonl"), cache_dir=str(tmp_path / "datasets"))
    config = DPOConfig(output_dir=str(tmp_path / "dpo"), use_cpu=True, bf16=False, report_to="none")
    trainer = DPOTrainer(tiny_models.chat, args=config, train_dataset=data)
    assert data.column_names == ["prompt", "chosen", "rejected"]
    assert len(trainer.train_dataset) == len(read_parquet(finished.root / "out/pairs.parquet")) > 0


def test_out_has_no_pickle_and_no_path_of_this_machine(site, tiny_models):
    # The settings name the models, so here they do so by relative paths.
    for name in ("embedder", "chat"):
        shutil.copytree(getattr(tiny_models, name), site.root / "models" / name)
    site.set(
        {"embed.model": "models/embedder", "candidates.model": "models/chat", "align.model": "models/chat"}
    )
    hushtune.run(spend=True)
    files = [path for path in (site.root / "out").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} <= {
        ".json",
        ".jsonl",
        ".parquet",
        ".safetensors",
        ".html",
        ".jinja",
    }
    for place in (Path.home() / ".cache", site.root.parents[1]):
        assert not [path for path in files if str(place).encode() in path.read_bytes()]
    assert site.json("out/model/adapter_config.json")["base_model_name_or_path"] == "models/chat"


def test_text_in_the_report_stays_text(finished, command, monkeypatch):
    def with_markup(path):
        rows = [row | dict.fromkeys(TEXTS & set(row), MARKUP) for row in read_parquet(path)]
        return [
            row | {"replies": [MARKUP + r for r in row["replies"]]} if "replies" in row else row
            for row in rows
        ]

    monkeypatch.setattr("hushtune.pipelines.preferences.report.page.read_parquet", with_markup)
    shutil.rmtree(finished.root / ".hushtune")
    (finished.root / "out/report.html").unlink()
    command("stage", "report")
    page = (finished.root / "out/report.html").read_text()
    assert "&lt;script&gt;{{ 7 * 7 }}" in page and "<script" not in page


def test_a_run_ends_with_the_cost_some_pairs_and_the_report(finished, command):
    printed = command("run")
    assert computed(printed) == []
    assert all(
        part in printed
        for part in ("spent epsilon 0.", "epsilon 2 of 8 spent", "chosen", "out/report.html", "What next?")
    )


def test_a_damaged_output_or_cache_is_made_again(finished, command):
    before = (finished.root / "out/pairs.jsonl").read_bytes()
    (finished.root / "out/pairs.jsonl").write_text("damaged")
    assert computed(command("stage", "pairs")) == []
    for path in finished.root.rglob("pairs.jsonl"):
        path.write_text("damaged")
    assert computed(command("stage", "pairs")) == ["pairs"]
    assert (finished.root / "out/pairs.jsonl").read_bytes() == before


def test_score_does_not_read_the_label(finished, command, tmp_path):
    rows = votes(20, seed=5)
    flipped = [{**row, "chosen": row["rejected"], "rejected": row["chosen"]} for row in rows]
    straight = json.loads(command("score", write_jsonl(tmp_path / "a", rows), "--json"))
    assert straight["pairs"] == 20
    shutil.rmtree(finished.vault)
    assert hushtune.score(write_jsonl(tmp_path / "b", flipped)).agreement == pytest.approx(
        1 - straight["agreement"]
    )


def test_score_never_spends(finished, command, no_noise):
    command("score", finished.private, "--set", "privacy.epsilon=1", status=3)


@pytest.mark.parametrize(
    ("pca", "shares", "said"),
    [
        ({"gradient": None}, [1], "too few raters"),
        ({}, [1], "cluster.count"),
        ({"basis": None}, [1], "found one"),
        ({"basis": None}, [0.6, 0.4], "found 2"),
    ],
)
def test_the_report_claims_a_search_for_tastes_only_where_there_was_one(pca, shares, said):
    arrays = {"pca": pca, "cluster": {"noisy_sizes": shares, "shares": shares}, "reward": {}}
    excerpts = {
        "pca": {"events": [{"name": "unit_count", "noise_multiplier": 20}]},
        "cluster": {"events": [{"name": "histogram", "noise_multiplier": 15}]},
    }
    summary = TUNED.summarize_clusters(arrays, excerpts)
    assert said in summary.description and ("found" in summary.description) == ("basis" in pca)
    assert summary.size_sigma == (20 if len(shares) == 1 else 15)


def test_the_report_opens_with_the_verdict_and_by_default_no_judge_is_asked(finished):
    page, metrics = (finished.root / "out/report.html").read_text(), finished.json("out/metrics.json")
    places = [page.index(part) for part in ("Is it usable?", "What did it learn?", "What next?", "<h2")]
    assert places == sorted(places) and "not independent" in page and "even bet" in page
    assert "Leave-one-out agreement" in page and "too few raters" in page
    assert (
        metrics["judge"] is None and "outcome" not in read_parquet(finished.root / "out/verdicts.parquet")[0]
    )


def test_the_last_stage_ends_with_the_verdict_and_the_path_as_under_dvc(finished, command):
    said = command("stage", "report")
    assert "Is it usable?" in said and said.rstrip().endswith("out/report.html")
    assert "Is it usable?" not in command("stage", "judge")


def test_public_stages_log_their_progress_and_private_ones_do_not(site, monkeypatch, capsys):
    monkeypatch.setattr("hushtune.base.progress.LOG_SECONDS", 0)
    hushtune.run(spend=True, until="pairs")
    logged = {line.partition(":")[0] for line in capsys.readouterr().err.splitlines() if " of " in line}
    assert {"candidates", "pairs"} <= logged <= {"prompts", "candidates", "pairs"}


def test_the_summary_has_the_verdict_and_the_length_rule_and_the_page_names_the_base(finished, tiny_models):
    summary, metrics = finished.json("out/summary.json"), finished.json("out/metrics.json")
    assert metrics["reward"]["prompts"] < 30 and summary["usable"] == 0
    assert summary["longer_wins"] == pytest.approx(metrics["longer_wins"]["value"], abs=1e-4)
    assert f"The base model is <b>{tiny_models.chat}</b>" in (finished.root / "out/report.html").read_text()


def test_a_reply_is_shown_as_in_a_chat_but_brings_no_tag_link_or_image():
    shown = html._render_reply(
        "**Hi**\n\n1. <script>x</script>\n2. ![a](http://a.example/b) <http://a.example>"
    )
    assert "<strong>Hi</strong>" in shown and "<li>&lt;script&gt;" in shown
    assert set(re.findall(r"<(\w+)", shown)) == {"p", "strong", "ol", "li"}


def test_the_report_and_the_ledger_say_how_many_more_runs_fit(finished, command):
    # At epsilon 2 and delta 1e-6 a run has mu 0.448, and a cap of 8 and 1e-5 allows 1.622 in all.
    room = "The cap has room for 12 more runs at epsilon 2"
    assert room in (finished.root / "out/report.html").read_text() and room in command("budget", "show", NAME)
