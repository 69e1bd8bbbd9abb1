"""Each gets a one-line cause and exit status 2, and nothing is spent."""

import errno
import json
from pathlib import Path

import pandas as pd
import pytest
from helpers import NAME, new_charges, spent, votes, write_jsonl

import hushtune


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("privacy.epsilom=1", "Did you mean privacy.epsilon?"),
        ("privcy.delta=1e-7", "Did you mean privacy.delta?"),
        ("epsilon=1", "Did you mean privacy.epsilon?"),
        ("privacy.epsilon=0", "privacy.epsilon is 0"),
        ("privacy.epsilon=.nan", "privacy.epsilon is nan"),
        ("privacy.epsilon=true", "privacy.epsilon is True"),
        ("privacy.epsilon='2'", "privacy.epsilon is '2'"),
        ("privacy.delta=1", "privacy.delta is 1"),
        ("privacy.delta=1e-12", "1e-10 or more"),
        ("privacy.unit=person", "'record' or 'user'"),
        ("privacy=3", "keys and values"),
        ("seed.x=1", "not a section"),
        ("seed=[", "not valid YAML"),
        ("seed", "key=value"),
        ("pipeline=other", "no pipeline 'other'"),
        ("reward.recipe=best", "reward.recipe is 'best'"),
        ("reward.epochs=1001", "cannot exceed"),
        ("finetune.epochs=51", "cannot exceed"),
        ("finetune.epsilon=0", "finetune.epsilon is 0"),
        ("data.holdout=10", "data.holdout is 10"),
        ("pairs.min_confidence=0.4", "pairs.min_confidence is 0.4"),
        ("candidates.per_prompt=1000000000", "less than or equal to 1024"),
        ("align.lora_rank=1000000000", "less than or equal to 1024"),
        ("align.dpo_epochs=1000000000", "less than or equal to 1000"),
        ("pca.share=0.9", "leaves reward nothing"),
        ("pca.dimensions=65", "64 at most"),
        ("embed.max_tokens=9000", "512 at most"),
        ("candidates.max_tokens=9000", "no room for a prompt"),
        ("data.user_column=null", "must name a column"),
        ("data.user_column=patient", "no user id"),
        ("data.private=nowhere.jsonl", "no such file"),
        ("data.private=data", "is the private file"),
        ("data.private=out/votes.jsonl", "under out/"),
        ("data.prompts=nowhere.jsonl", "no such file"),
        ("data.prompts=private/votes.jsonl", "is the private file"),
        ("data.public_test=./private/votes.jsonl", "is the private file"),
        ("data.public_test=data/prompts.jsonl", "columns are not recognised"),
        ("align.model=data", "not a model"),
        ("align.model=./no/such/folder", "not a folder"),
        ("judge.backend=openai", "OPENAI_API_KEY"),
        ("judge.backend=compatible", "judge.url and judge.model"),
        ("judge.url=http://127.0.0.1:1", "Set it to compatible"),
        ("judge={backend: compatible, model: m, url: 'http://a:b@127.0.0.1'}", "password"),
    ],
)
def test_a_bad_setting(site, command, no_noise, setting, cause):
    assert cause in command("run", "--spend", "--set", setting, status=2)
    assert spent() == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: [", "params.yaml, line 1"),
        ("", "keys and values"),
        ("seed: 1\nseed: 2", "duplicate"),
        ("seed: 1", "missing"),
    ],
)
def test_a_bad_params_file(site, command, text, cause):
    (site.root / "params.yaml").write_text(text)
    assert cause in command("plan", status=2)


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        (b'{"prompt": "SECRET', "not valid JSONL"),
        (b'{"prompt": "SECRET \x81"}', "not text in UTF-8"),
        (b'{"SECRET": 1}', "columns are not recognised"),
        (b'["SECRET"]', "not a JSON object"),
    ],
)
def test_an_unreadable_private_file_is_not_quoted(site, command, no_noise, tail, cause):
    site.private.write_bytes(site.private.read_bytes() + tail)
    for arguments in (["run", "--spend"], ["approve"], ["plan"]):
        message = command(*arguments, status=2).replace(str(site.root), "")
        assert cause in message and "SECRET" not in message and "61" not in message
    assert spent() == 0
    assert "UTF-8" in cause or "line 61" in command("check", site.private, status=2)


def test_under_dvc_a_later_stages_bad_input_stops_the_charge(site, command, no_noise):
    command("approve")
    write_jsonl(site.root / "data/prompts.jsonl", [{"ask": row["prompt"]} for row in votes(9)])
    assert "data.prompt_column" in command("stage", "pca", status=2)
    assert spent() == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("stage rewards", "Did you mean reward?"),
        ("run --until pair", "Did you mean pairs?"),
        ("run --s", "No such option"),
        ("stage align", "hushtune run --until pairs"),
        ("budget open x --epsilon nan --delta 1e-5", "epsilon"),
        ("budget open x --epsilon 1 --delta 0", "delta"),
        ("budget open ../x --epsilon 1 --delta 1e-5", "cannot name"),
        ("init .", "overwrites nothing"),
        ("init new --profile phone", "no profile"),
    ],
)
def test_a_bad_command(site, command, arguments, cause):
    assert cause in command(*arguments.split(), status=2)


def test_outside_a_workspace(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    assert "hushtune init" in command("run", status=2)


ROWS = [{"prompt": "Ann Lee", "chosen": "has", "rejected": "flu"}]


@pytest.mark.parametrize("key", ["data.private", "data.prompts", "data.columns", "seed", "pipeline"])
@pytest.mark.parametrize("data", [pd.DataFrame(ROWS), ROWS, pd.DataFrame(ROWS).to_csv()], ids=type)
def test_data_that_is_passed_as_a_setting_is_not_quoted(site, key, data):
    with pytest.raises(hushtune.BadInput) as error:
        hushtune.plan(overrides={key: data})
    assert "Lee" not in str(error.value) and not error.value.__context__
    assert key in str(error.value) or "<data frame> cannot be read" in str(error.value)


def test_a_schema_over_the_limit_is_refused_in_a_short_line(table, command):
    schema = {"ill": {"type": "category", "values": [f"code-{n}" for n in range(12_000)]}}
    (table.root / "schema.yaml").write_text(json.dumps(schema))
    said = command("plan", "--set", "data.schema=schema.yaml", status=2)
    assert "12,000, and the limit is 10,000" in said and len(said) < 200


def test_a_damaged_note_of_what_dvc_recorded_is_written_again(toy_in_dvc, command):
    note = toy_in_dvc.root / ".hushtune/recorded"
    before = note.read_bytes()
    note.write_bytes(b"\xff\xfe")
    assert not new_charges(command, "run") and note.read_bytes() == before


def test_a_lock_file_with_merge_markers_gets_its_remedy(toy_finished, command):
    lock = toy_finished.root / "hushtune.lock"
    lock.write_text(f"<<<<<<< HEAD\n{lock.read_text()}=======\n{{}}\n>>>>>>> other\n")
    assert "git checkout --ours hushtune.lock" in command("run", status=2)


def test_a_reason_that_is_not_text_is_refused(toy, command):
    for arguments in (("approve", "--allow", "restored"), ("budget", "raise", NAME, "--epsilon", "9")):
        assert "not text in UTF-8" in command(*arguments, "--reason", "caf\udce9", status=2)


def test_a_vault_that_is_read_only_is_called_that(toy, command, monkeypatch):
    def refused(path, mode):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "chmod", refused)
    assert "cannot be written: Read-only" in command("run", status=2)
