"""Nothing is deleted before its replacement exists, and a backup holds what cannot be made again."""

import shutil
import threading
import zipfile

import pytest
from federate_helpers import NAME as ALLIANCE
from federate_helpers import small_site
from helpers import NAME, charged, computed, spent, write_jsonl
from store_helpers import FILE, SECRET, built_site, documents, folder_of
from store_helpers import NAME as ARCHIVE
from table_helpers import ACROSS_SITES

import hushtune
from hushtune.base.files import hash_path
from hushtune.operations import backups


def broken(*arguments, **options):
    raise hushtune.HushtuneError("It broke.")


def digests(site, *names):
    return [hash_path(site.root / name) for name in names]


@pytest.fixture
def table(table):
    """The shared table, without the second that DVC adds to each run."""
    return table.drop_dvc()


def test_a_stopped_run_leaves_the_last_results_under_a_true_statement(toy_finished, command):
    before = digests(toy_finished, "out/scores.json", "out/report.html")
    toy_finished.set({"privacy.epsilon": 6, "scores.least": 2})
    assert "scores.least" in command("run", "--spend", status=2)
    assert digests(toy_finished, "out/scores.json", "out/report.html") == before
    privacy = toy_finished.json("out/privacy.json")
    assert privacy["epsilon"] == spent() > 6 and len(privacy["releases"]) == 6 and privacy["note"]

    toy_finished.set({"privacy.epsilon": 2, "scores.least": 0})
    command("run")
    privacy = toy_finished.json("out/privacy.json")
    assert (privacy["epsilon"], privacy["budget"]["epsilon_spent"], privacy.get("note")) == (2, spent(), None)


def test_the_samples_statement_never_stands_for_real_data(table, command):
    sample = {
        "name": "sample-tables",
        "private": "data/sample_table.csv",
        "schema": "data/sample_table_schema.yaml",
    }
    hushtune.open_budget("sample-tables", epsilon=8, delta=1e-5)
    hushtune.run(overrides={"data": sample, "marginals.method": "independent", "fit.steps": 50})
    command("run", "--spend", "--until", "marginals", "--set", "privacy.epsilon=6")
    privacy = table.json("out/privacy.json")
    assert (privacy["data_set"], privacy["epsilon"], privacy["earlier"]["data_set"]) == (
        NAME,
        6,
        "sample-tables",
    )


def test_a_release_is_never_used_beside_a_newer_parent(toy_finished, command):
    toy_finished.set({"privacy.epsilon": 1})
    command("run", "--until", "histogram", "--spend")
    assert "--until mean" in command("stage", "scores", status=2)


@pytest.fixture
def federation(built_once, tmp_path, monkeypatch):
    site = small_site(built_once).copy(tmp_path).enter(monkeypatch)
    site.set({"method": "isolated", "assign.rounds": 0, "contrast.rounds": 1})
    hushtune.run()
    return site


@pytest.mark.parametrize("step", ["recipes.full.rounds.run_task_training", "report.render_page"])
def test_a_federations_models_outlive_a_run_that_fails(federation, command, monkeypatch, step):
    before = digests(federation, "restricted")
    with monkeypatch.context() as patch:
        patch.setattr(f"hushtune.pipelines.federate.{step}", broken)
        command("run", "--set", "seed=1", status=1)
    assert digests(federation, "restricted") == before
    command("run", "--set", "seed=1")
    assert digests(federation, "restricted") != before


def test_a_purge_keeps_a_nodes_only_copy_until_it_is_asked_for(federation, command):
    site_folder = next(federation.vault.glob("unprotected/federate/*/sites/*"))
    shutil.copytree(federation.root / "restricted/models/desk", site_folder / "model", dirs_exist_ok=True)
    assert "--models" in federation.sh("hushtune", "vault", "purge", ALLIANCE)
    assert {path.name for path in site_folder.iterdir()} - {"lock"} == {"model"}
    command("vault", "purge", ALLIANCE, "--models")
    assert not list(federation.vault.rglob("*.safetensors"))


@pytest.fixture
def store(built_once, tmp_path, monkeypatch):
    return built_site(built_once).copy(tmp_path).enter(monkeypatch).drop_dvc()


def test_a_stores_model_and_report_outlive_a_training_that_fails(store, command, monkeypatch):
    write_jsonl(store.root / FILE, documents(1, seed=5, licence="MIT"), "a")
    store.set({"train.epochs": 1})
    command("run", "--until", "train")
    before = digests(store, folder_of(store) / "model", "restricted/report.html")
    monkeypatch.setattr("hushtune.pipelines.datastore.training._step", broken)
    command("run", "--set", "train.epochs=2", status=1)
    assert digests(store, folder_of(store) / "model", "restricted/report.html") == before


@pytest.mark.parametrize("way", ["backup", "older backup", "move", "live vault"])
def test_a_removal_outlives_the_vault(store, command, monkeypatch, tmp_path, way):
    archive, new = tmp_path / "archive.zip", tmp_path / "new"
    if way == "older backup":
        command("vault", "backup", archive)
    if way == "live vault":
        shutil.copytree(store.vault, new)
    command("datastore", "remove", "secret")
    if way == "move":
        with monkeypatch.context() as there:
            there.setenv("HUSHTUNE_HOME", str(new))
            target = command("vault", "id").strip()
        command("vault", "export", ARCHIVE, archive, "--to", target)
    elif way != "older backup":
        command("vault", "backup", archive)
    if way != "older backup":
        shutil.rmtree(store.root / "restricted")
    assert b"Zxqv" not in archive.read_bytes()

    monkeypatch.setenv("HUSHTUNE_HOME", str(new))
    command("vault", "import" if way == "move" else "restore", archive)
    if way != "live vault":
        write_jsonl(store.root / FILE, [SECRET | {"id": "renamed"}], "a")
        command("run", "--until", "ingest")
    assert {document.source for document in hushtune.list_documents()} == {"logs"}


def test_a_removal_outlives_a_new_name(store, command):
    command("datastore", "remove", "secret")
    store.set({"data.name": "renamed"})
    command("run", "--until", "ingest")
    assert {document.source for document in hushtune.list_documents()} == {"logs"}


def test_the_samples_store_takes_only_the_sample(store, command):
    store.set({"data.name": "sample-datastore", "data.validation": None, "data.public_test": None})
    for arguments in (["run"], ["stage", "ingest"]):
        assert "only the bundled sample" in command(*arguments, status=3)
    store.set({"data.private": "data/sample_documents.jsonl"})
    command("run", "--until", "ingest")
    assert "only the bundled sample" in command("datastore", "add", FILE, status=3)

    shutil.rmtree(shared := folder_of(store).with_name("sample-datastore"))
    folder_of(store).rename(shared)
    assert "vault purge sample-datastore" in command("datastore", "ask", "The password", status=3)


def test_a_store_is_not_taken_over_in_silence(store, command, monkeypatch, tmp_path):
    command("run", "--until", "ingest", "--allow", "store-owner", "--reason", "Copied for this test")
    monkeypatch.chdir(shutil.copytree(store.root, tmp_path / "clone"))
    assert "cached" in command("stage", "ingest")
    write_jsonl(tmp_path / "clone" / FILE, documents(3, seed=7))
    assert f"from {store.root}" in command("stage", "ingest", status=3)
    assert len(hushtune.list_documents()) == 17
    command("approve", "--allow", "store-owner", "--reason", "The archive has moved")
    command("stage", "ingest")
    assert len(hushtune.list_documents()) == 3


@pytest.mark.parametrize("changes", [{}, ACROSS_SITES])
def test_neither_a_backup_nor_a_move_holds_a_record(table, command, tmp_path, monkeypatch, changes):
    table.set(changes)
    command("run", "--spend", "--until", "marginals")
    command("vault", "backup", tmp_path / "backup.zip")
    with monkeypatch.context() as there:
        there.setenv("HUSHTUNE_HOME", str(tmp_path / "new"))
        target = command("vault", "id").strip()
    command("vault", "export", NAME, tmp_path / "move.zip", "--to", target)
    for name in ("backup.zip", "move.zip"):
        kinds = {
            member.rpartition(".")[2].rpartition("/")[2]
            for member in zipfile.ZipFile(tmp_path / name).namelist()
        }
        assert kinds <= {"json", "sqlite", "safetensors", "secret", "journal"}
    shutil.rmtree(table.vault)
    command("vault", "restore", tmp_path / "backup.zip")
    assert computed(command("run", "--until", "marginals")) == []
    command("run", "--spend", "--until", "marginals", "--set", "privacy.epsilon=1")
    assert charged() == 3


def test_a_backup_between_two_releases_waits_for_the_plan(toy, command, tmp_path):
    command("run", "--until", "histogram", "--spend")
    is_waiting = threading.Event()
    arguments = tmp_path / "backup.zip", False, lambda line: is_waiting.set()
    (backup := threading.Thread(target=backups.back_up, args=arguments)).start()
    assert is_waiting.wait(60)
    command("run", "--until", "mean")
    backup.join()
    shutil.rmtree(toy.vault)
    command("vault", "restore", tmp_path / "backup.zip")
    assert hushtune.plan().epsilon == 0


def test_a_backup_does_not_wait_for_ever(toy, command, tmp_path, monkeypatch):
    command("run", "--until", "histogram", "--spend")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    assert "--now" in command("vault", "backup", tmp_path / "backup.zip", status=3)
    assert not (tmp_path / "backup.zip").exists()
    command("vault", "backup", tmp_path / "backup.zip", "--now")
