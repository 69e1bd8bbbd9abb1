"""Adding and removing documents: what stays on disk, what the store answers, and kills."""

import os
import signal
import sqlite3

import numpy as np
import pytest
from helpers import write_jsonl
from store_helpers import APPROXIMATE, FILE, QUESTION, SECRET, built_site, documents, folder_of, holders

import hushtune
from hushtune.base.files import hash_path
from hushtune.pipelines.datastore.flat_file import FlatFile
from hushtune.pipelines.datastore.language_model import LanguageModel
from hushtune.pipelines.datastore.store import open_store


@pytest.fixture
def built(built_once, tmp_path, monkeypatch):
    return built_site(built_once).copy(tmp_path).drop_dvc().enter(monkeypatch)


def traces(site, name):
    """A document's text and tokens, and the key of its last token, which no other document has."""
    with open_store(folder_of(site)) as store:
        entry, size = store.catalogue.find_entry(name), 2 * store.catalogue.get_fact("width")
        key = store.keys.read((entry.row + entry.rows - 1) * size, size)
        wide = (np.frombuffer(key, "<u2").astype("<u4") << 16).tobytes()
        tokens = store.values.read(entry.row * 4, entry.rows * 4)
        return [store.read_text(entry).encode(), entry.digest.encode(), tokens, key, wide]


def answers(site):
    hushtune.run()
    asked = [hushtune.ask(QUESTION, max_tokens=4, method=method) for method in ("knn", "context")]
    labelled = hushtune.ask("The Wren lost its", labels=["pump", "horn"])
    return asked, labelled, site.json("restricted/metrics.json")


@pytest.mark.parametrize("changes", [{}, APPROXIMATE])
def test_after_a_removal_the_store_is_one_built_without_the_documents(built, changes, monkeypatch, tmp_path):
    built.set(changes)
    before = answers(built)
    with open_store(folder_of(built)) as store:
        # The quantiser learns from the first, and not from the last.
        leaving = ["secret", next(e.id for e in store.list_searchable() if e.id != "secret")]
    needles = [needle for name in leaving for needle in traces(built, name)]
    (folder_of(built) / "private.log").write_text(f"An error quoted {SECRET['text']}")
    assert {"keys.bin", "values.bin", "texts.bin", "catalogue.sqlite"} <= set(holders(built, *needles))
    assert (folder_of(built) / "quantiser.faiss").exists() == bool(changes)

    with monkeypatch.context() as patch:
        patch.setattr(LanguageModel, "compute_keys", lambda *_: pytest.fail("a document was encoded again"))
        hushtune.remove_documents(leaving[1:], sources=["legal"])
        assert holders(built, *needles) == [] and not (folder_of(built) / "quantiser.faiss").exists()
        assert not (built.root / "restricted/metrics.json").exists()
        after = answers(built)
    assert holders(built, *needles) == [] and after != before

    kept = [row for row in documents(16) if row["id"] not in leaving]
    write_jsonl(built.root / FILE, reversed(kept))
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "fresh"))
    assert answers(built) == after and after[2]["index"] == ("IVF-PQ" if changes else "exact")


def test_a_removed_document_stays_out_until_it_is_added(built, command):
    assert "Documents removed: 1" in command("datastore", "remove", "--source", "legal")
    assert "Documents removed: 0" in command("datastore", "remove", "--id", "secret")
    write_jsonl(built.root / FILE, documents(1, seed=6, source="legal"), "a")
    write_jsonl(built.root / FILE, [SECRET | {"id": "renamed", "source": "moved"}], "a")
    assert "stay out of the store" in command("run", "--until", "ingest")
    assert len(hushtune.list_documents()) == 16 and "legal" not in command("datastore", "list")
    assert "are back: secret" in command(
        "datastore", "add", write_jsonl(built.root / "private/s.jsonl", [SECRET])
    )
    write_jsonl(built.root / FILE, documents(3))
    command("run", "--until", "ingest")
    assert len(hushtune.list_documents()) == 4 and holders(built, b"Log 015") == []
    assert hushtune.ask(QUESTION, max_tokens=3).credits[0].id == "secret"


def test_add_encodes_only_the_new_and_is_all_or_nothing(built, command, monkeypatch):
    compute_keys, encoded = LanguageModel.compute_keys, []

    def record_text(model, tokens, new):
        encoded.append(model.detokenize(tokens))
        return compute_keys(model, tokens, new)

    monkeypatch.setattr(LanguageModel, "compute_keys", record_text)
    notes = built.root / "private/notes"
    notes.mkdir()
    (notes / "copy.txt").write_text(f"As agreed: {SECRET['text']}")
    assert hushtune.add_documents(notes).ids == ["copy.txt"]
    assert "".join(encoded) == (notes / "copy.txt").read_text()
    before = hash_path(folder_of(built) / "texts.bin")
    clash = write_jsonl(
        built.root / "private/c.jsonl", [*documents(2, seed=6), SECRET | {"text": "Another."}]
    )
    assert "'secret'" in command("datastore", "add", clash, status=2)
    assert hash_path(folder_of(built) / "texts.bin") == before and hushtune.add_documents(notes).ids == []
    moved = write_jsonl(built.root / "private/m.jsonl", [SECRET | {"source": "elsewhere"}])
    assert "'secret'" in command("datastore", "add", moved, status=2)
    command("run", "--until", "ingest", "--set", "data.name=twin")
    printed = command("datastore", "remove", "secret")
    assert "other documents: copy.txt" in printed and "other data sets: twin" in printed


def killed_at(step, work):
    """Runs `work` in a child that gets SIGKILL before its n-th sync or commit. False if it finished first."""
    if not (child := os.fork()):
        left = iter(range(step, -1, -1))

        def counted(function):
            return lambda *given: function(*given) if next(left) else os.kill(os.getpid(), signal.SIGKILL)

        try:
            os.fsync, FlatFile.write = counted(os.fsync), counted(FlatFile.write)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_point_of_a_removal_leaves_all_or_none(built, monkeypatch, tmp_path):
    needles, others, outcomes = traces(built, "secret"), traces(built, "log-0-3"), []
    for step in range(100):
        site = built.copy(tmp_path / str(step)).enter(monkeypatch)
        if not killed_at(step, lambda: hushtune.remove_documents(["secret", "log-0-1"])):
            break
        outcomes.append(count := len(hushtune.list_documents()))
        assert traces(site, "secret") == needles if count == 17 else holders(site, *needles) == []
        assert count == 17 or hushtune.plan().stages[-2].action == "run"
        assert traces(site, "log-0-3") == others
    assert set(outcomes) == {15, 17} and step < 99


@pytest.mark.parametrize(("target", "call"), [("store.Store.insert", 2), ("flat_file.FlatFile.write", 6)])
def test_a_killed_add_is_finished_by_the_next(built, target, call):
    file = write_jsonl(built.root / "private/more.jsonl", documents(2, seed=6))
    owner, _, name = f"hushtune.pipelines.datastore.{target}".rpartition(".")
    script = f"""
import os, pkgutil, hushtune
owner, left = pkgutil.resolve_name({owner!r}), iter(range({call - 1}, -1, -1))
real = owner.{name}
owner.{name} = lambda *a, **k: real(*a, **k) if next(left) else os.kill(os.getpid(), 9)
hushtune.add_documents({str(file)!r})
"""
    built.sh("python", "-c", script, status=-signal.SIGKILL)
    assert (folder_of(built) / "unswept").exists() and len(hushtune.list_documents()) in (17, 19)
    hushtune.add_documents(file)
    with open_store(folder_of(built)) as store:
        assert store.catalogue.compute_total(where="rows") == 19
        assert store.values.size == 4 * store.catalogue.compute_total("rows")
        assert store.texts.size == store.catalogue.compute_total("text_bytes")


def test_a_store_of_a_later_format_is_refused(built, command):
    sqlite3.connect(folder_of(built) / "catalogue.sqlite").execute(
        "PRAGMA user_version = 99"
    ).connection.close()
    assert "Upgrade hushtune" in command("datastore", "list", status=3)
