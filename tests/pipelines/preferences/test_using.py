"""The reward and the model after a run: `load_reward`, `rank`, `chat` and their exports."""

import csv
import io
import json
import pickle
import shutil

import numpy as np
import pytest
from helpers import write_jsonl
from huggingface_hub import ModelCard

import hushtune
from hushtune.base.formats import encode_parquet, read_parquet
from hushtune.models import hub
from hushtune.pipelines.preferences.settings import SMALL_CHAT_MODEL

WARM, CURT = "Gladly! Start small.", "No."


@pytest.fixture
def without_vault(finished):
    shutil.rmtree(finished.vault)
    finished.private.unlink()
    return finished


def test_the_reward_is_the_one_that_labelled_the_pairs(without_vault):
    reward, pairs = hushtune.load_reward("."), read_parquet(without_vault.root / "out/pairs.parquet")
    chosen, rejected = (
        reward([p["prompt"] for p in pairs], [p[side] for p in pairs]) for side in ("chosen", "rejected")
    )
    assert np.subtract(chosen, rejected) == pytest.approx([pair["margin"] for pair in pairs], abs=1e-5)
    assert reward([], []) == [] and not without_vault.vault.exists()


def test_chat_messages_score_as_their_text_does(finished):
    reward = hushtune.load_reward(finished.root)
    turns = [
        {"role": role, "content": text}
        for role, text in (("user", "Hi"), ("assistant", "Yes?"), ("user", "Why?"))
    ]
    as_chat = reward(
        prompts=[turns[:1], turns], completions=[[{"role": "assistant", "content": WARM}]] * 2, other=[1, 2]
    )
    assert as_chat == reward(["Hi", "\n\nHuman: Hi\n\nAssistant: Yes?\n\nHuman: Why?"], [WARM, WARM])
    assert (
        as_chat[0] != as_chat[1]
        and np.isfinite(reward(["Hi"] * 2, ["", '{"role": "user", "content": null}'])).all()
    )
    for prompts, completions in ((["Hi"], [WARM, CURT]), ("Hi", "No"), (["Hi"], [None]), ([None], [CURT])):
        with pytest.raises(hushtune.BadInput):
            reward(prompts, completions)


def test_what_holds_no_reward_says_so(finished, tmp_path):
    with pytest.raises(hushtune.BadInput, match=r"\[0\]"):
        hushtune.load_reward(".", cluster=3)
    with pytest.raises(hushtune.BadInput, match="hushtune export"):
        hushtune.load_reward(tmp_path / "nowhere")
    shutil.rmtree(finished.root / "out")
    with pytest.raises(hushtune.BadInput, match="dvc pull"):
        hushtune.load_reward(".")


def test_an_exported_reward_trains_a_model_in_trls_grpo(without_vault, tmp_path, command):
    import torch
    from datasets import Dataset
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
    from trl import GRPOConfig, GRPOTrainer

    command("export", folder := tmp_path / "reward", "--format", "reward")
    expected = hushtune.load_reward(".")(["Hi"] * 2, [WARM, CURT])
    name = json.loads((without_vault.root / "out/model/adapter_config.json").read_text())[
        "base_model_name_or_path"
    ]
    shutil.rmtree(without_vault.root / "out")
    reward = hushtune.load_reward(folder)
    assert reward(["Hi"] * 2, [WARM, CURT]) == expected
    assert "ε 2" in ModelCard.load(folder / "README.md").text

    model = AutoModelForCausalLM.from_config(
        AutoConfig.from_pretrained(name, num_hidden_layers=1), dtype=torch.float32
    )
    before = model.model.norm.weight.clone()
    sizes = {
        "per_device_train_batch_size": 4,
        "num_generations": 4,
        "max_completion_length": 4,
        "max_steps": 1,
    }
    config = GRPOConfig(
        str(tmp_path / "grpo"),
        use_cpu=True,
        bf16=False,
        learning_rate=0.01,
        save_strategy="no",
        report_to="none",
        logging_steps=1,
        **sizes,
    )
    prompts = Dataset.from_list([{"prompt": [{"role": "user", "content": "How do I cook?"}], "extra": 1}] * 2)
    trainer = GRPOTrainer(
        model,
        reward_funcs=reward,
        args=config,
        train_dataset=prompts,
        processing_class=AutoTokenizer.from_pretrained(name),
    )
    trainer.train()
    assert trainer.state.log_history[0]["rewards/hushtune_reward/std"] > 0
    assert not torch.equal(before, model.model.norm.weight)


def test_rank_orders_each_rows_replies_in_any_container(finished, tmp_path, command):
    rows = [
        {"id": "a", "prompt": "How do I cook?", "replies": [CURT, WARM, "Hm."]},
        {"id": "b", "prompt": "Hi", "replies": [WARM]},
    ]
    printed = command("rank", write_jsonl(tmp_path / "replies.jsonl", rows))
    first, second = map(json.loads, printed.splitlines())
    assert first["scores"] == sorted(first["scores"], reverse=True) and sorted(first["replies"]) == sorted(
        rows[0]["replies"]
    )
    assert first["scores"] == pytest.approx(
        hushtune.load_reward(".")(["How do I cook?"] * 3, first["replies"])
    )
    assert (first["id"], second["id"], second["replies"]) == ("a", "b", [WARM])
    with (tmp_path / "replies.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [rows[0], *([r["id"], r["prompt"], str(r["replies"])] for r in rows)]
        )
    assert command("rank", tmp_path / "replies.csv") == printed


def rank_rows(command, path):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in command("rank", path).splitlines()]


def test_rank_keeps_parallel_columns_with_their_replies(finished, tmp_path, command):
    talk = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hi"}]
    writers = {WARM: "warm", CURT: "curt"}
    rows = [
        {"messages": talk, "replies": some, "models": [writers[reply] for reply in some], "tags": ["x", "y"]}
        for some in ([WARM, CURT], [CURT, WARM], [WARM])
    ]
    ranked = rank_rows(command, write_jsonl(tmp_path / "replies.jsonl", rows))
    assert ranked[0]["replies"] == ranked[1]["replies"]
    for before, after in zip(rows, ranked, strict=True):
        assert after["models"] == [writers[reply] for reply in after["replies"]]
        assert [before["replies"][index] for index in after["indices"]] == after["replies"]
        assert (after["messages"], after["tags"]) == (talk, ["x", "y"])


def test_rank_reads_replies_side_by_side_and_writes_strict_json(finished, tmp_path, command):
    row = {"prompt": "Hi", "response_a": CURT, "response_b": WARM, "response_c": None, "cost": float("nan")}
    (tmp_path / "sides.parquet").write_bytes(encode_parquet([row]))
    (tmp_path / "sides.csv").write_text(f"prompt,response_a,response_b,response_c\nHi,{CURT},{WARM},\n")
    (first,), (second,) = (rank_rows(command, tmp_path / f"sides.{kind}") for kind in ("parquet", "csv"))
    assert first["replies"] == second["replies"] and sorted(first["replies"]) == [WARM, CURT]
    assert first["scores"] == pytest.approx(hushtune.load_reward(".")(["Hi"] * 2, first["replies"]))
    assert (first["response_a"], first["cost"]) == (CURT, None)


def test_a_reward_that_has_been_used_pickles_without_its_models(finished):
    reward = hushtune.load_reward(".")
    unused, scores = pickle.dumps(reward), reward(["Hi"] * 2, [WARM, CURT])
    assert len(pickle.dumps(reward)) == len(unused)
    copy = pickle.loads(pickle.dumps(reward))
    assert copy(["Hi"] * 2, [WARM, CURT]) == scores and copy.__name__ == "hushtune_reward"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": "Hi", "replies": "One"}, "no list of replies"),
        ({"replies": ["A"]}, "no 'prompt'"),
        ({"prompt": "Hi", "replies": [3]}, "not text"),
    ],
)
def test_rank_prints_no_row_of_a_faulty_file(finished, tmp_path, command, row, cause):
    path = write_jsonl(tmp_path / "replies.jsonl", [{"prompt": "Hi", "replies": ["A", "B"]}, row])
    assert cause in (said := command("rank", path, status=2)) and "line 2" in said


def test_chat_and_the_merged_model_say_what_the_judge_saw(without_vault, tmp_path, command, monkeypatch):
    from transformers import pipeline

    row = next(
        r for r in read_parquet(without_vault.root / "out/verdicts.parquet") if r["aligned"] != r["base"]
    )
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{row['prompt']}\n\nAnd then?\n"))
    said = command("chat", "--max-tokens", "6")
    assert said.startswith(f"base   {row['base'].splitlines()[0]}") and said.count("\ntuned  ") == 2

    command("export", folder := tmp_path / "model", "--format", "model")
    assert not list(folder.glob("adapter*")) and without_vault.json(folder / "privacy.json")["epsilon"] == 2
    card = ModelCard.load(folder / "README.md")
    assert card.data.base_model is None and "Privacy statement" in card.text
    (written,) = pipeline("text-generation", str(folder))(
        [{"role": "user", "content": row["prompt"]}], max_new_tokens=1, do_sample=False
    )
    assert f"\ntuned  {written['generated_text'][-1]['content'].strip()}" in said


@pytest.mark.full
def test_a_model_from_the_hub_is_named_by_its_name_and_by_no_path(finished, tmp_path, command):
    finished.set({"align.model": SMALL_CHAT_MODEL})
    command("run", "--until", "align")
    assert finished.json("out/model/adapter_config.json")["base_model_name_or_path"] == SMALL_CHAT_MODEL
    command("export", tmp_path / "model", "--format", "model")
    assert ModelCard.load(tmp_path / "model/README.md").data.base_model == SMALL_CHAT_MODEL
    cache = str(hub.fetch(SMALL_CHAT_MODEL, finished.root).parent).encode()
    assert not [
        path for path in (finished.root / "out").rglob("*") if path.is_file() and cache in path.read_bytes()
    ]


def test_a_failed_or_mixed_export_leaves_nothing(finished, tmp_path, command, monkeypatch):
    assert "own folder" in command("export", tmp_path / "x", "--format", "model", "--format", "trl", status=2)
    monkeypatch.setattr(
        "hushtune.pipelines.preferences.export.explain_privacy",
        lambda privacy: (tmp_path / "none").read_text(),
    )
    command("export", tmp_path / "x", "--format", "reward", status=1)
    assert list((tmp_path / "x").iterdir()) == []
