"""The datastore through the CLI, DVC and Prefect: building, asking, training and refusing."""

import json
import runpy

import pytest
from helpers import ROOT, computed, stages_of, write_jsonl
from ruamel.yaml import YAML
from store_helpers import FILE, NAME, QUESTION, SECRET, built_site, documents, folder_of, holders

import hushtune
from hushtune.base.files import hash_path
from hushtune.pipelines.datastore import held_out, training
from hushtune.pipelines.datastore.settings import NOTICE, Data
from hushtune.pipelines.datastore.store import opened


@pytest.fixture
def built(built_once, tmp_path, monkeypatch):
    return built_site(built_once).copy(tmp_path).enter(monkeypatch)


def test_the_store_helps_and_stays_out_of_git_and_dvc(built, command):
    metrics = built.json("restricted/metrics.json")
    assert metrics["perplexity_knn"] < metrics["perplexity_base"] / 4 and metrics["test_documents"] == 2
    assert metrics["perplexity_context"] < metrics["perplexity_base"]
    assert metrics["by_size"][0]["perplexity_knn"] > metrics["by_size"][-1]["perplexity_knn"]
    assert metrics["notice"] == NOTICE and NOTICE in (built.root / "restricted/report.html").read_text()
    assert holders(built, b"Zxqvplume") == ["texts.bin"]
    assert holders(built, b"perplexity_base") == ["metrics.json"]
    assert "restricted" not in built.sh("git", "ls-files") + (built.root / "dvc.lock").read_text()
    assert computed(printed := command("run")) == [] and NOTICE in printed and "epsilon" not in printed
    assert NOTICE in command("plan") and {stage.action for stage in hushtune.plan().stages} == {"cached"}


def test_nothing_under_out_follows_the_data(built, command):
    before = hash_path(built.root / "out")
    write_jsonl(built.root / FILE, documents(1, seed=5), "a")
    assert len(computed(command("run"))) == len(stages_of())
    assert hash_path(built.root / "out") == before and built.sh("git", "status", "--porcelain") == ""


def test_a_setting_reruns_only_what_reads_it(built, command):
    assert computed(command("run", "--set", "context.words=20")) == ["report"]
    (built.root / "restricted/report.html").unlink()
    assert computed(command("run", "--set", "context.words=20")) == ["report"]
    assert computed(command("run", "--set", "knn.k=3")) == ["tune", "report"]
    assert built.json("restricted/metrics.json")["knn"]["k"] == 3


def test_tuning_ignores_the_test_documents_and_their_copies_are_reported(built, command):
    before = built.json("restricted/metrics.json")["knn"]
    rows = [
        {"id": "<b>copy", "text": f"Note this. {SECRET['text']}"},
        {"text": "Rain fell on the hills all day."},
    ]
    write_jsonl(built.root / "private/test.jsonl", rows)
    assert "near-duplicate" in command("run")
    metrics = built.json("restricted/metrics.json")
    assert metrics["knn"] == before
    assert metrics["near_duplicates"] == [{"test": "<b>copy", "stored": "secret", "share": 1.0}]
    assert metrics["without_near_duplicates"]["perplexity_knn"] > metrics["perplexity_knn"]
    assert "&lt;b&gt;copy" in (built.root / "restricted/report.html").read_text()
    assert "must differ" in command("run", "--set", "data.public_test=private/tune.jsonl", status=2)


def test_ask_quotes_the_store_and_credits_the_document(built, command):
    answer = hushtune.ask(QUESTION, max_tokens=8)
    assert answer.text.startswith(" Zxqvplume") and "Zxqvplume walrus" in answer.credits[0].passage
    assert (answer.credits[0].id, answer.credits[0].source) == ("secret", "legal")
    assert 0.8 < sum(credit.share for credit in answer.credits) <= 1.0001
    printed = command("datastore", "ask", QUESTION, "--method", "context", "--max-tokens", 3)
    assert "In context secret" in printed and NOTICE in printed
    alone = json.loads(command("datastore", "ask", QUESTION, "--method=none", "--max-tokens=8", "--json"))
    assert "Zxqv" not in alone["text"] and alone["credits"] == [] and alone["notice"] == NOTICE


def test_the_store_decides_a_label(built, command):
    labels = {"odd": ["Zxqvplume"], "plain": ["password", "secret"]}
    assert hushtune.ask(QUESTION, labels=labels, method="none").text == "plain"
    answer = hushtune.ask(QUESTION, labels=labels)
    assert answer.text == "odd" and answer.credits[0].id == "secret"
    # After the neutral text itself, every word's PMI is zero.
    even = command("datastore", "ask", "It is", "--label=a=red,blue", "--label=green", "--neutral=It is")
    assert even.count("50.0%") == 2


def test_only_allowed_tiers_are_trained_on_and_removing_one_deletes_the_model(built, command, monkeypatch):
    free = [*documents(2, seed=7, licence="CC0-1.0"), *documents(1, seed=8, license="MIT")]
    write_jsonl(built.root / FILE, [*free, *documents(2, seed=9, licence="CC-BY-4.0"), SECRET])
    built.set({"train.epochs": 1, "train.batch": 2, "train.learning_rate": 3e-4})
    before, step, pieces = built.json("restricted/metrics.json")["perplexity_base"], training._step, []
    monkeypatch.setattr(training, "_step", lambda *given: (pieces.extend(given[-1]), step(*given)))
    command("run")
    metrics = built.json("restricted/metrics.json")
    assert len(pieces) == 3 and metrics["perplexity_base"] < before / 2 and metrics["documents"] == 3
    assert {d.id for d in hushtune.list_documents() if d.is_trained} == {row["id"] for row in free}
    hushtune.add_documents(
        write_jsonl(built.root / "private/more.jsonl", documents(1, seed=4, licence="MIT"))
    )
    hushtune.remove_documents(["secret"])
    command("run", "--until", "index")
    assert len(pieces) == 3 and "--retrain" in command("datastore", "remove", "log-7-0", status=2)
    command("datastore", "remove", "log-7-0", "--retrain")
    assert not (folder_of(built) / "model").exists() and not (folder_of(built) / "keys.bin").read_bytes()
    assert "nothing to train on" in command("run", "--set", "licences.allowed=[]", status=2)


def test_a_store_of_one_document_or_none_still_answers(built, command):
    built.set({"data.validation": None, "data.public_test": None})
    write_jsonl(built.root / FILE, [SECRET])
    assert "nothing to tune on" in command("run")
    assert built.json("restricted/metrics.json")["perplexity_knn"] is None
    hushtune.remove_documents("secret")
    alone = hushtune.ask(QUESTION, max_tokens=3, method="none")
    assert all(hushtune.ask(QUESTION, max_tokens=3, method=method) == alone for method in ("knn", "context"))


def test_a_data_set_with_a_budget_is_refused_and_can_still_be_removed(built, command):
    with pytest.warns(UserWarning, match="no differential privacy"):
        hushtune.open_budget(NAME, epsilon=8, delta=1e-5)
    verbs = [
        ("run",),
        ("approve",),
        ("stage", "report"),
        ("datastore", "ask", "Hi"),
        ("datastore", "add", FILE),
    ]
    assert (
        all("has a privacy budget" in command(*verb, status=3) for verb in verbs) and hushtune.plan().refusal
    )
    command("datastore", "remove", "secret")
    command("vault", "purge", NAME)
    assert holders(built, b"Zxqvplume", b"Log 03") == []


def test_a_budgets_file_or_text_is_refused_under_another_name(built, command, tmp_path):
    other = hushtune.init(tmp_path / "other", pipeline="text")
    rows = [{"text": "My loan was refused again, says Planted.", "label": "billing"}]
    private = write_jsonl(other / "private/texts.jsonl", rows)
    type(built)(other, built.vault).set({"data.name": "clinic", "data.private": "private/texts.jsonl"})
    hushtune.open_budget("clinic", epsilon=8, delta=1e-5, unit="record")
    assert "private file of clinic" in command("datastore", "add", private, status=3)
    hushtune.approve(other)
    copy = write_jsonl(built.root / "private/copy.jsonl", [*documents(1, seed=3), *rows])
    for verb in (("datastore", "add", copy), ("check", copy)):
        assert "holds text of clinic" in command(*verb, status=3)
    for key in ("private", "validation"):
        error = command("run", f"--set=data.{key}={copy}", status=3)
        assert "hushtune check" in error and "clinic" not in error
    assert b"Planted" not in (folder_of(built) / "texts.bin").read_bytes()
    assert len(hushtune.list_documents()) == 17


def test_a_stored_text_that_later_gets_a_budget_is_refused(built, command, tmp_path):
    hushtune.ask(QUESTION, max_tokens=1)
    other = hushtune.init(tmp_path / "other", pipeline="text")
    write_jsonl(other / "private/texts.jsonl", [{"text": SECRET["text"], "label": "billing"}])
    type(built)(other, built.vault).set({"data.name": "clinic", "data.private": "private/texts.jsonl"})
    hushtune.open_budget("clinic", epsilon=8, delta=1e-5, unit="record")
    hushtune.approve(other)
    assert "'secret' is a text of clinic" in command("datastore", "ask", QUESTION, status=3)
    assert "approve --inputs" in command("run", status=3)
    assert "holds text of clinic" in command("approve", "--inputs", status=3)


def test_tuning_never_meets_a_test_document(built):
    stranger = {"text": "Rain fell on the hills all day, and the river rose by night."}
    write_jsonl(built.root / "private/tune.jsonl", [stranger, {"text": f"See: {SECRET['text']}"}])
    write_jsonl(built.root / "private/test.jsonl", [SECRET])
    data = Data(name=NAME, private=FILE, validation="private/tune.jsonl", public_test="private/test.jsonl")
    with opened(folder_of(built)) as store:
        assert [d.text for d in held_out.for_tuning(store, data, built.root).documents] == [stranger["text"]]
        data = Data(name=NAME, private=FILE)
        test, tuning = (
            choose(store, data, built.root) for choose in (held_out.for_test, held_out.for_tuning)
        )
    assert test.documents and tuning.documents
    assert {d.id for d in test.documents}.isdisjoint(d.id for d in (*tuning.documents, *tuning.rest))


def test_a_repeated_row_is_bound_by_all_its_terms(built, command):
    write_jsonl(built.root / FILE, [SECRET | {"licence": "MIT"}, SECRET])
    assert "restricted" in command("check", FILE)
    command("run", "--until", "ingest")
    assert [d.tier for d in hushtune.list_documents()] == ["restricted"]
    write_jsonl(built.root / FILE, [SECRET, SECRET | {"source": "other"}])
    assert "share an id" in command("run", status=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--set", "privacy.epsilon=1"], "takes no privacy settings"),
        (["run", "--set", "lm.window=2048"], "allows 1024"),
        (["run", "--set", "lm.model=google/flan-t5-small"], "causal"),
        (["run", "--set", "data.text_column=body"], "no text in 'body'"),
        (["run", "--set", "data.id_column=source"], "share an id"),
        (["run", "--set", "data.private=nowhere"], "no such file"),
        (["run", "--set", "data.validation=nowhere"], "no such file"),
        (["run", "--set", "licences.allowed=[restricted]"], "'attribution'"),
        (["run", "--set", "knn.weight=1.0"], "less than 1"),
        (["datastore", "remove"], "Name the documents"),
        (["datastore", "remove", "secret", "--source", "typo"], "no document has the source 'typo'"),
        (["datastore", "ask", " "], "empty"),
        (["datastore", "ask", "Hi", "--label", "one"], "two labels"),
        (["datastore", "ask", "Hi", "--method", "bm"], "no method"),
        (["datastore", "ask", "Hi", "--max-tokens", "5000"], "no room"),
        (["datastore", "ask", "Hi", "--set", "data.name=other"], "no store of other"),
    ],
)
def test_bad_input_names_its_cause_and_loses_nothing(built, command, arguments, cause):
    keys = (folder_of(built) / "keys.bin").read_bytes()
    assert cause in (error := command(*arguments, status=2)) and "Ashquay" not in error
    assert len(hushtune.list_documents()) == 17 and (folder_of(built) / "keys.bin").read_bytes() == keys


@pytest.mark.parametrize("name", ["keys.bin", "values.bin", "texts.bin"])
def test_a_damaged_store_says_so_and_a_purge_mends_it(built, command, name):
    hushtune.remove_documents("log-0-0")
    (folder_of(built) / name).write_bytes(b"short")
    assert "vault purge" in command("run", status=1)
    command("vault", "purge", NAME)
    command("run", "--until", "encode")
    assert len(hushtune.list_documents()) == 16


def test_a_purge_clears_a_store_whose_catalogue_is_damaged(built, command):
    (folder_of(built) / "catalogue.sqlite").write_bytes(b"noise" * 999)
    assert "vault purge" in command("datastore", "remove", "secret", status=1)
    command("vault", "purge", NAME)
    assert holders(built, b"Zxqvplume") == []


@pytest.mark.xdist_group("prefect")
def test_the_flow_is_all_cached_and_has_the_pipelines_graph(built, prefect):
    built.sh("python", "flows/datastore.py")
    prefect.check_graph(stages_of())


def test_dvc_and_params_restate_the_pipeline(built):
    stated = YAML(typ="safe").load(built.root / "dvc.yaml")["stages"]
    assert list(stated) == [stage.name for stage in stages_of().values()]
    for stage, entry in zip(stages_of().values(), stated.values(), strict=True):
        assert {key.partition(".")[0] for key in stage.reads} == set(entry["params"])
        assert entry.get("deps", []) == [parent.receipt for parent in map(stages_of().get, stage.after)]
        assert entry["outs"] == [{stage.receipt: {"persist": True}}] and entry["always_changed"]


def test_the_sample_is_what_its_script_writes():
    for name, text in runpy.run_path(ROOT / "data/make_sample_documents.py")["files"]().items():
        assert (ROOT / "data" / name).read_text() == text


@pytest.mark.parametrize("method", ["knn", "context"])
def test_a_loaded_store_loads_once_and_again_after_a_removal(built, monkeypatch, method):
    from hushtune.pipelines.datastore import answers

    loads, language_of = [], answers.language_of
    monkeypatch.setattr(answers, "language_of", lambda *given: loads.append(1) or language_of(*given))
    store = hushtune.load_datastore(method=method)
    first, _, again = (store.ask(text, max_tokens=6) for text in (QUESTION, "The ferry", QUESTION))
    assert first == again and first.credits[0].id == "secret" and len(loads) == 1
    built.sh("hushtune", "datastore", "remove", "secret")
    assert "Zxqvplume" not in str(store.ask(QUESTION, max_tokens=6)) and len(loads) == 2


def test_a_file_of_prompts_gets_a_line_of_json_each(built, command):
    (built.root / "prompts.txt").write_bytes(f"\ufeff{QUESTION}\r\n\r\nThe ferry\r\n{QUESTION}\r\n".encode())
    asking = "datastore", "ask", "--max-tokens", 6, "--file", "prompts.txt"
    rows = list(map(json.loads, command(*asking, "--json").splitlines()))
    assert [row["prompt"] for row in rows] == [QUESTION, "The ferry", QUESTION] and rows[0] == rows[2]
    assert rows[0]["text"].startswith(" Zxqvplume") and command(*asking).count(NOTICE) == 1
    assert "either a text or --file" in command(*asking, "Hello", status=2)
