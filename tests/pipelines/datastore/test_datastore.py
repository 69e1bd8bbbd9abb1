"""The datastore through the CLI, DVC and Prefect: building, asking, training and refusing."""

import json
import runpy

import pytest
from helpers import ROOT, computed, stages_of, write_jsonl
from ruamel.yaml import YAML
from store_helpers import FILE, NAME, QUESTION, SECRET, built_site, documents, folder_of, holders, store_site

import hushtune
from hushtune.base.files import hash_path
from hushtune.pipelines.datastore import held_out, language_model
from hushtune.pipelines.datastore.ingest import SHARED_ID
from hushtune.pipelines.datastore.settings import NOTICE, Data, Settings
from hushtune.pipelines.datastore.store import open_store


@pytest.fixture
def tracked(built_once, tmp_path, monkeypatch):
    return built_site(built_once).copy(tmp_path).enter(monkeypatch)


@pytest.fixture
def built(tracked):
    return tracked.drop_dvc()


def test_the_store_helps_and_stays_out_of_git_and_dvc(tracked, command):
    metrics = tracked.json("restricted/metrics.json")
    assert metrics["perplexity_knn"] < metrics["perplexity_base"] / 4 and metrics["test_documents"] == 2
    assert metrics["perplexity_context"] != pytest.approx(metrics["perplexity_base"])
    assert metrics["by_size"][0]["perplexity_knn"] > metrics["by_size"][-1]["perplexity_knn"]
    assert metrics["notice"] == NOTICE and NOTICE in (tracked.root / "restricted/report.html").read_text()
    assert holders(tracked, b"Zxqvplume") == ["texts.bin"]
    assert holders(tracked, b"perplexity_base") == ["metrics.json"]
    assert "restricted" not in tracked.sh("git", "ls-files") + (tracked.root / "dvc.lock").read_text()
    assert computed(printed := command("run")) == [] and NOTICE in printed and "epsilon" not in printed
    assert NOTICE in command("plan") and {stage.action for stage in hushtune.plan().stages} == {"cached"}


@pytest.mark.full
def test_the_default_model_gains_from_the_store_and_quotes_it(tmp_path, monkeypatch):
    site = store_site(tmp_path, [*documents(16), SECRET]).enter(monkeypatch)
    assert computed(site.sh("dvc", "repro")) == list(stages_of())
    metrics = site.json("restricted/metrics.json")
    assert metrics["perplexity_knn"] < metrics["perplexity_base"] / 4
    assert metrics["perplexity_context"] < metrics["perplexity_base"]
    assert hushtune.ask(QUESTION, max_tokens=8).text.startswith(" Zxqvplume")


def test_nothing_under_out_follows_the_data(tracked, command):
    before = hash_path(tracked.root / "out")
    write_jsonl(tracked.root / FILE, documents(1, seed=5), "a")
    assert len(computed(command("run"))) == len(stages_of())
    assert hash_path(tracked.root / "out") == before and tracked.sh("git", "status", "--porcelain") == ""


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
    assert "data.validation" in command("run", "--set", "data.public_test=private/tune.jsonl", status=2)


def test_ask_quotes_the_store_and_credits_the_document(built, command):
    answer = hushtune.ask(QUESTION, max_tokens=12)
    assert answer.text.startswith(" Zxqvplume") and "Zxqvplume walrus" in answer.credits[0].passage
    assert (answer.credits[0].id, answer.credits[0].source) == ("secret", "legal")
    assert 0.8 < sum(credit.share for credit in answer.credits) <= 1.0001
    printed = command("datastore", "ask", QUESTION, "--method", "context", "--max-tokens", 3)
    assert "In context secret" in printed and NOTICE in printed
    alone = json.loads(command("datastore", "ask", QUESTION, "--method=none", "--max-tokens=12", "--json"))
    assert "Zxqv" not in alone["text"] and alone["credits"] == [] and alone["notice"] == NOTICE


def test_the_store_decides_a_label(built, command):
    labels = {"odd": ["Zxqvplume"], "plain": ["password", "secret"]}
    assert hushtune.ask(QUESTION, labels=labels, method="none").text == "plain"
    answer = hushtune.ask(QUESTION, labels=labels)
    assert answer.text == "odd" and answer.credits[0].id == "secret"
    # After the neutral text itself, every word's PMI is zero.
    even = command("datastore", "ask", "It is", "--label=a=red,blue", "--label=green", "--neutral=It is")
    assert even.split()[:4] == ["a", "50.0%", "green", "50.0%"]


def test_only_allowed_tiers_are_trained_on_and_removing_one_deletes_the_model(built, command, monkeypatch):
    free = [*documents(2, seed=7, licence="CC0-1.0"), *documents(1, seed=8, license="MIT")]
    write_jsonl(built.root / FILE, [*free, *documents(2, seed=9, licence="CC-BY-4.0"), SECRET])
    built.set({"train.epochs": 1, "train.batch": 2, "train.learning_rate": 0.02})
    before = built.json("restricted/metrics.json")["perplexity_base"]
    tokenize, trained_on = language_model.tokenize_document, set()
    with monkeypatch.context() as patch:
        patch.setattr(
            language_model, "tokenize_document", lambda *given: trained_on.add(given[1]) or tokenize(*given)
        )
        command("run", "--until", "train")
    assert trained_on == {row["text"] for row in free}
    weights = folder_of(built) / "model/model.safetensors"
    saved_at = weights.stat().st_mtime_ns
    command("run")
    metrics = built.json("restricted/metrics.json")
    assert metrics["perplexity_base"] < before / 2 and metrics["documents"] == 3
    assert {d.id for d in hushtune.list_documents() if d.is_trained} == {row["id"] for row in free}
    hushtune.add_documents(
        write_jsonl(built.root / "private/more.jsonl", documents(1, seed=4, licence="MIT"))
    )
    hushtune.remove_documents(["secret"])
    command("run", "--until", "index")
    assert weights.stat().st_mtime_ns == saved_at
    assert "--retrain" in command("datastore", "remove", "log-7-0", status=2)
    command("datastore", "remove", "log-7-0", "--retrain")
    assert not (folder_of(built) / "model").exists() and not (folder_of(built) / "keys.bin").read_bytes()
    assert "licences.allowed" in command("run", "--set", "licences.allowed=[]", status=2)


def test_a_store_of_one_document_or_none_still_answers(built, command):
    built.set({"data.validation": None, "data.public_test": None})
    write_jsonl(built.root / FILE, [SECRET])
    assert "data.validation" in command("run") and built.json("restricted/metrics.json")["knn_is_untuned"]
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


def test_a_budgets_file_or_text_is_refused_under_another_name(built, any_size, command, tmp_path):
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


def test_a_stored_text_that_later_gets_a_budget_is_refused(built, any_size, command, tmp_path):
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
    with open_store(folder_of(built)) as store:
        assert [d.text for d in held_out.choose_validation_split(store, data, built.root).documents] == [
            stranger["text"]
        ]
        data = Data(name=NAME, private=FILE)
        test, tuning = (
            choose(store, data, built.root)
            for choose in (held_out.choose_test_split, held_out.choose_validation_split)
        )
    assert test.documents and tuning.documents
    assert {d.id for d in test.documents}.isdisjoint(d.id for d in (*tuning.documents, *tuning.searched))


def test_a_repeated_row_is_bound_by_all_its_terms(built, command):
    write_jsonl(built.root / FILE, [SECRET | {"licence": "MIT"}, SECRET])
    assert "restricted" in command("check", FILE)
    command("run", "--until", "ingest")
    assert [d.tier for d in hushtune.list_documents()] == ["restricted"]
    write_jsonl(built.root / FILE, [SECRET, SECRET | {"source": "other"}])
    assert SHARED_ID in command("run", status=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--set", "privacy.epsilon=1"], "takes no privacy settings"),
        (["run", "--set", "lm.window=4096"], "lm.window"),
        (["run", "--set", "lm.model=seq2seq"], "lm.model"),
        (["run", "--set", "data.text_column=body"], "data.text_column"),
        (["run", "--set", "data.id_column=source"], SHARED_ID),
        (["run", "--set", "data.private=nowhere"], "no such file"),
        (["run", "--set", "data.validation=nowhere"], "data.validation"),
        (["run", "--set", "licences.allowed=[restricted]"], "'attribution'"),
        (["run", "--set", "knn.weight=1.0"], "knn.weight"),
        (["datastore", "remove"], "--source"),
        (["datastore", "remove", "secret", "--source", "typo"], "'typo'"),
        (["datastore", "ask", " "], "empty"),
        (["datastore", "ask", "Hi", "--label", "one"], "two labels"),
        (["datastore", "ask", "Hi", "--method", "bm"], "'bm'"),
        (["datastore", "ask", "Hi", "--max-tokens", "5000"], "--max-tokens"),
        (["datastore", "ask", "Hi", "--set", "data.name=other"], "no store of other"),
    ],
)
def test_bad_input_names_its_cause_and_loses_nothing(built, command, arguments, cause):
    (built.root / "seq2seq").mkdir()
    (built.root / "seq2seq/config.json").write_text('{"is_encoder_decoder": true}')
    keys = (folder_of(built) / "keys.bin").read_bytes()
    error = command(*arguments, status=2)
    assert cause in error and "Ashquay" not in error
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
def test_the_flow_is_all_cached_and_has_the_pipelines_graph(tracked, prefect):
    tracked.sh("python", "flows/datastore.py")
    prefect.check_graph(stages_of())


def test_dvc_runs_the_stages_in_a_chain_and_tracks_only_their_receipts(tracked):
    stages = YAML(typ="safe").load(tracked.root / "dvc.yaml")["stages"]
    assert {name: set(stage["params"]) for name, stage in stages.items()} == {
        "ingest": {"data"},
        "train": {"seed", "lm", "licences", "train"},
        "encode": {"lm"},
        "index": {"index"},
        "tune": {"data", "lm", "index", "knn"},
        "report": {"data", "lm", "index", "licences", "context"},
    }
    previous = []
    for name in ("ingest", "train", "encode", "index", "tune", "report"):
        receipt = f"out/receipts/{name}.json"
        assert stages[name].get("deps", []) == previous and stages[name]["always_changed"]
        assert stages[name]["outs"] == [{receipt: {"persist": True}}]
        previous = [receipt]


def test_every_value_in_a_new_params_file_is_the_default():
    stated = YAML(typ="safe").load(ROOT / "src/hushtune/pipelines/datastore/workspace/params.yml")
    required = {"pipeline": "datastore", "data": {key: stated["data"][key] for key in ("name", "private")}}
    assert Settings.model_validate(stated).model_dump() == Settings.model_validate(required).model_dump()


def test_the_sample_is_what_its_script_writes():
    for name, text in runpy.run_path(ROOT / "data/make_sample_documents.py")["files"]().items():
        assert (ROOT / "data" / name).read_text() == text


@pytest.mark.parametrize("method", ["knn", "context"])
def test_a_loaded_store_loads_once_and_again_after_a_removal(built, monkeypatch, method):
    from hushtune.pipelines.datastore import answers

    loads, load_language_model = [], answers.load_language_model
    monkeypatch.setattr(
        answers, "load_language_model", lambda *given: loads.append(1) or load_language_model(*given)
    )
    store = hushtune.load_datastore(method=method)
    first, _, again = (store.ask(text, max_tokens=12) for text in (QUESTION, "The ferry", QUESTION))
    assert first == again and first.credits[0].id == "secret" and len(loads) == 1
    built.sh("hushtune", "datastore", "remove", "secret")
    assert "Zxqvplume" not in str(store.ask(QUESTION, max_tokens=12)) and len(loads) == 2


def test_a_file_of_prompts_gets_a_line_of_json_each(built, command):
    (built.root / "prompts.txt").write_bytes(f"\ufeff{QUESTION}\r\n\r\nThe ferry\r\n{QUESTION}\r\n".encode())
    asking = "datastore", "ask", "--max-tokens", 12, "--file", "prompts.txt"
    rows = list(map(json.loads, command(*asking, "--json").splitlines()))
    assert [row["prompt"] for row in rows] == [QUESTION, "The ferry", QUESTION] and rows[0] == rows[2]
    assert rows[0]["text"].startswith(" Zxqvplume") and command(*asking).count(NOTICE) == 1
    assert "either a text or --file" in command(*asking, "Hello", status=2)
