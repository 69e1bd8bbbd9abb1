"""What users stored with a released format opens whole, and an upgrade spends nothing.

Each folder in tests/formats was written by the version that introduced it, from made-up data, and with tiny
random models where a real one would be stored. Never write one again.
"""

import shutil

import numpy as np
import pytest
from helpers import (
    NAME,
    ROOT,
    SMALL,
    Site,
    charged,
    computed,
    new_charges,
    pays_for_a_batch,
    spent,
    votes,
    write_jsonl,
)

import hushtune
from hushtune.base.formats import read_arrays
from hushtune.engine.account import find_spendable_account
from hushtune.engine.plan import RunPlan
from hushtune.engine.snapshots import find_current
from hushtune.operations import migrations
from hushtune.privacy.boundary import snapshots, vault
from hushtune.privacy.boundary.statement import UNPROVED_BATCHES
from hushtune.privacy.ledger import accounts

FORMATS = ROOT / "tests/formats"
KEYS = {
    "1-federate-unfinished": {"assign": "dc1b8e6f916240e3", "contrast": "3e309d3db6c5e1ca"},
    "1-federate": {"assign": "65fe0195b42d5f15", "contrast": "227f6b69c2b745d3"},
    "1-tables-sites": {"marginals": "592983de5226db87"},
    "1-tables-unfinished": {"marginals": "782ad35ca38839da"},
    "1-tables": {"schema": "10a0e53e759346d1", "marginals": "673c0353de9f599e"},
    "1-text-sites": {"votes": "e86baadab379de7b"},
    "1-text-unfinished": {"votes": "e2a6aa05ae55765a"},
    "1-text": {"votes": "26a6954c849bcacb"},
    "1-tuned": {"pca": "595f3fa9a50627a9", "cluster": "435f00dc8088ff90", "reward": "07808cd546a75848"},
    "1": {"pca": "ea8f0727ab37b919", "cluster": "e48809a241b669ef", "reward": "4608fbfe6632a6d4"},
    "2-batches-by-user": {
        "pca": "c5bf7a5bce689496",
        "cluster": "52b6a88d62e2f8ac",
        "reward": "bff97f1ea861c050",
    },
    "2-batches-by-record": {"marginals": "803593d94af54b6f"},
    "2-federate-heads": {"assign": "19b83fa0a17394e0", "contrast": "8682edfcdf9800c2"},
    "2-text-centroids": {"votes": "fba2c0261d587a31"},
}
UNFINISHED = [name for name in KEYS if name.endswith("unfinished")]
FINISHED = [name for name in KEYS if name not in UNFINISHED]
# Its three charges knew a record only by its content, so they count on top of one another.
RECOUNTED = pytest.approx(3.49, abs=0.01)


def of(*names):
    return pytest.mark.parametrize("name", names)


@pytest.fixture
def stored(name, tmp_path, monkeypatch):
    site = Site(FORMATS / name / "workspace", FORMATS / name / "vault").copy(tmp_path)
    site.vault.chmod(0o700)
    return site.enter(monkeypatch)


def to_the_last_release(name):
    return "run", "--until", list(KEYS[name])[-1]


def total_of(name):
    return RECOUNTED if name == "2-batches-by-record" else 2


def contents(folder, *patterns):
    return {path: path.read_bytes() for pattern in patterns for path in folder.rglob(pattern)}


def test_no_stored_ledger_is_left_out():
    assert {path.parts[-3] for path in FORMATS.glob("*/vault/ledger.sqlite")} == set(KEYS)


@of(*KEYS)
def test_the_keys_are_those_that_were_paid_for(stored, name):
    account = find_spendable_account(workspace := migrations.load("."))
    needed = RunPlan(workspace, account, find_current(workspace, account)).releases
    assert {stage: release.key[:16] for stage, release in needed.items()} == KEYS[name]


@of(*FINISHED)
def test_the_vault_replays_at_no_charge(stored, name, command, no_noise):
    patterns = [f"{folder}/{stage}.*" for stage in KEYS[name] for folder in ("releases", stage)]
    before = contents(stored.root / "out", *patterns)
    charges = hushtune.show_budget(NAME).charges
    shutil.rmtree(stored.root / "out")
    assert computed(command(*to_the_last_release(name))) == []
    after = contents(stored.root / "out", *patterns)
    changed = {path.name for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
    assert changed == ({"marginals.json"} if total_of(name) != 2 else set())
    assert len(before) == 2 * len(KEYS[name]) and hushtune.show_budget(NAME).charges == charges
    assert spent() == total_of(name)
    command("vault", "verify")


@of(*UNFINISHED)
def test_an_unfinished_release_is_finished_under_its_charge(stored, name, command):
    drawn = contents(stored.vault, "releases/*", "*.sent")
    # Format 1 pinned no public inputs.
    command("approve", "--inputs")
    assert computed(command("run"))[0] == list(KEYS[name])[-1]
    assert drawn and drawn.items() < contents(stored.vault, "releases/*", "*.sent").items()
    assert spent() == 2 and all(release["sha256"] for release in hushtune.show_budget(NAME).releases)


@of(*FINISHED)
def test_a_lost_lock_file_asks_for_no_charge(stored, name, command, no_noise):
    (stored.root / "hushtune.lock").unlink()
    assert not new_charges(command, *to_the_last_release(name), "--spend")


@of("1", "1-tuned", "1-text")
def test_a_new_workspaces_prompt_for_the_embedder_asks_for_no_charge(stored, name, command, no_noise):
    stored.set({"embed.prompt": "auto"})
    assert not new_charges(command, *to_the_last_release(name))
    account = find_spendable_account(own := migrations.load(".", {"embed.prompt": "own"}))
    assert RunPlan(own, account, find_current(own, account)).bill.epsilon == 2


@pytest.mark.full
@of("1", "1-tuned")
def test_todays_features_are_those_that_the_rewards_were_trained_on(stored):
    (path,) = stored.vault.rglob("intermediates/*")
    before = read_arrays(path)
    path.unlink()
    hushtune.run(until="embed", overrides={"privacy.epsilon": 1})
    after = read_arrays(path)
    assert after.keys() - {"lengths"} == before.keys()
    for name, rows in before.items():
        # These were computed in float32, and today's may be in bfloat16.
        assert np.linalg.norm(after[name] - rows.astype(float)) <= 0.03 * np.linalg.norm(rows.astype(float))


@of(*KEYS)
def test_the_file_still_equals_its_snapshot(stored):
    notes = [note for note in hushtune.run_stage("ingest").notes if not note.endswith("hushtune upgrade")]
    assert set(notes) <= {UNPROVED_BATCHES}
    assert not list(stored.vault.rglob("private.log"))


@of(*FINISHED)
def test_pulled_releases_pass_through(stored, name, command):
    shutil.rmtree(stored.vault)
    assert "spends nothing" in command(*to_the_last_release(name))


@of(*KEYS)
def test_the_backup_restores(stored, name, command):
    before = [release for release in hushtune.show_budget(NAME).releases if release["sha256"]]
    # Only the first backups held records.
    copies = contents(stored.vault, "*.parquet", "*.snapshot", "*.sent") if name.startswith("1") else {}
    shutil.rmtree(stored.vault)
    command("vault", "restore", FORMATS / name / "backup.zip")
    assert hushtune.show_budget(NAME).releases == before and spent() == total_of(name)
    assert contents(stored.vault, "*.parquet", "*.snapshot", "*.sent") == copies


def last_units():
    account = vault.require_account(NAME)
    records = snapshots.read_verified_records(account, snapshots.list_paid(account)[-1])
    return {record.get("user") or record[""] for record in records}


@of("2-batches-by-user")
def test_a_stored_standing_approval_goes_on_and_the_forgotten_user_stays_out(
    stored, tiny_models, command, monkeypatch
):
    stored.set({"candidates.model": tiny_models.chat, "align.model": tiny_models.chat})
    write_jsonl(stored.root / "votes.jsonl", votes(10, seed=3), "a")
    monkeypatch.setattr(accounts, "now", lambda: "2999-01-01")
    assert "approve --standing" in command("run", "--until", "reward", status=3) and spent() == 2
    command("approve", "--standing", "--every", "7")
    assert pays_for_a_batch(command, "run", "--until", "reward")
    assert last_units() == {row["user_id"] for row in votes(10, seed=3)} and 2 < spent() < 2.1
    assert len(stored.json("out/releases/reward.json")["earlier_charges"]) == 3
    assert stored.json("hushtune.lock")["data_sets"][NAME]["budget"]["waivers"][0]["check"] == "too-few-units"
    command("approve", "--refresh")
    command("run", "--until", "reward")
    assert "user-0-3" not in last_units() and len(last_units()) == 24


@of("2-batches-by-user")
def test_batches_go_on_from_a_stored_backup(stored, name, tiny_models, command):
    stored.set({"candidates.model": tiny_models.chat, "align.model": tiny_models.chat})
    shutil.rmtree(stored.vault)
    command("vault", "restore", FORMATS / name / "backup.zip")
    write_jsonl(stored.root / "votes.jsonl", votes(10, seed=3), "a")
    assert "[restored]" in command("approve", "--new-only", status=3)
    command("approve", "--new-only", "--allow", "restored", "--reason", "Nothing ran after the backup")
    command("run", "--until", "reward")
    assert last_units() == {row["user_id"] for row in votes(10, seed=3)} and spent() == 2


@of("2-batches-by-user")
@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_stored_batch_of_renamed_users_is_counted_on_top(stored, name, command, is_renamed):
    account = vault.require_account(NAME)
    first, batch, _ = snapshots.list_paid(account)
    rows = [row | {"user": row["user"].upper()} for row in snapshots.read_verified_records(account, first)]
    if is_renamed:
        snapshots.rewrite(account, batch, rows)
    command("upgrade")
    assert (spent() > 2.8) == (UNPROVED_BATCHES in command("budget", "show", NAME)) == is_renamed
    total = spent()
    command("stage", "ingest")
    command("vault", "restore", FORMATS / name / "backup.zip")
    shutil.rmtree(stored.vault)
    command("vault", "restore", FORMATS / name / "backup.zip")
    command("budget", "reconcile")
    assert spent() == total


@of("2-batches-by-record")
def test_stored_batches_of_records_are_recounted_and_go_on_once_they_have_keys(stored, command, monkeypatch):
    assert UNPROVED_BATCHES in command("run")
    privacy = stored.json("out/privacy.json")
    assert privacy["epsilon"] == RECOUNTED and UNPROVED_BATCHES in privacy["not_covered"]
    monkeypatch.setattr(accounts, "now", lambda: "2999-01-01")
    assert "data.record_column" in command("run", status=2)
    stored.set({"data.record_column": "stay"})
    command("budget", "open", NAME, "--epsilon", "8", "--delta", "1e-5", "--unit", "record")
    command("approve", "--refresh")
    command("run", "--until", "marginals")
    with (stored.root / "stays.csv").open("a") as file:
        file.write("600,44,east,1,yes\n")
    command("approve", "--standing", "--every", "0")
    command("run", "--until", "marginals")
    assert last_units() == {"600"} and spent() == pytest.approx(4.1, abs=0.05)


@of("1-federate")
def test_a_data_set_that_paid_by_question_keeps_that_unit(stored):
    assert "keeps that unit" in hushtune.plan(overrides={"privacy.epsilon": 1}).refusal


@of("1-tables-sites", "1-text-sites")
def test_sites_that_were_trusted_with_their_noise_are_not_trusted_again(stored):
    assert "[colluders]" in hushtune.plan(overrides={"privacy.epsilon": 1}).refusal


@of("2-text-centroids")
def test_stored_centroids_give_texts_at_no_charge(stored, command, no_noise):
    assert computed(command("run")) == ["texts", "report"] and spent() == 2
    assert stored.json("out/metrics.json")["recipe"] == "centroids"


@of("2-federate-heads")
def test_stored_heads_answer_as_they_did(stored, command, no_noise):
    """They are weights on features that today's code computes. The encoder is random, hence the nonsense."""
    assert computed(command("run")) == ["report"] and spent() == 2
    texts = [
        "On monday crew 3 loaded the ship with coal. My dog is sick. The ship is new.",
        "My loan is late.",
    ]
    outputs = {
        site: hushtune.predict(f"out/report/models/{site}", texts, question=question).outputs
        for site, question in {"desk": None, "quay": "What did the crew load?", "post": None}.items()
    }
    assert outputs == {
        "desk": ["pets", "pets"],
        "quay": [". The ship is", "is"],
        "post": ["My dog is sick.", "My loan is late."],
    }


@of("1-datastore")
def test_a_store_keeps_its_keys_and_what_was_added_and_removed(stored, command):
    keys = contents(stored.vault, "keys.bin")
    assert computed(command("run")) == []
    assert [document.id for document in hushtune.list_documents()] == [f"log-{n}" for n in "01245678"]
    assert "log-2" in [credit.id for credit in hushtune.ask("Log 2, the ship", max_tokens=3).credits]
    assert contents(stored.vault, "keys.bin") == keys


@of("1-federate-plain")
def test_a_federation_without_a_budget_is_not_trained_again(stored, command):
    stored.set({"privacy.epsilon": "none"})
    assert computed(command("run")) == []
    assert command("predict", "restricted/models/desk", "My dog is late.") == "money\n"
    assert computed(command("run", "--set", "model.beams=2")) == ["report"]


@pytest.mark.full
def test_a_workspace_with_the_first_dvc_yaml_runs_on_and_can_change_recipe(finished, tiny_models, command):
    """`template` holds the files that `hushtune init` wrote when format 1 was released."""
    for name in ("dvc.yaml", "params.yaml"):
        shutil.copy(FORMATS / "1/template" / name, finished.root)
    finished.set({key: value for key, value in SMALL.items() if key != "pairs.min_confidence"})
    finished.set(tiny_models.preferences | {"reward.steps": 40, "embed.prompt": "auto"})
    assert hushtune.run(until="reward", spend=True)[2].epsilon_charged == 2
    (note,) = hushtune.run_stage("ingest").notes
    assert hushtune.record_in_dvc() == () and "hushtune upgrade" in note
    finished.set({"reward.recipe": "tuned"})
    assert "hushtune upgrade" in finished.sh("dvc", "repro", "reward")
    assert (
        finished.json("out/releases/pca.json")["mechanism"] == "preferences.pca-raters/1" and charged() == 4
    )
