"""Folders, globs and saved Hugging Face data sets, and what a change of source costs."""

import json
import os

import datasets
import pytest
from helpers import RELEASES, spent, votes, write_jsonl
from savers import CONTAINERS, delimited, grid, saved

import hushtune
from hushtune import BadInput
from hushtune.base.formats import read_arrays
from hushtune.readers.layouts.pairs import read_pairs

VOTES = votes(6)
PAIRS = [{name: row[name] for name in ("prompt", "chosen", "rejected")} for row in VOTES]


def test_a_folder_and_a_glob_of_shards(tmp_path):
    folder = tmp_path / "export [1]"
    for name, rows in {"a.jsonl": VOTES[:2], "b.csv.gz": VOTES[2:4], "more/c.parquet": VOTES[4:]}.items():
        saved(folder, CONTAINERS[name.partition(".")[2]](rows), name)
    for name in ("README.md", ".DS_Store", "_SUCCESS", "~$a.xlsx"):
        saved(folder, "no data", name)
    (folder / "link.jsonl").symlink_to(folder / "a.jsonl")
    assert sorted(map(json.dumps, read_pairs(folder))) == sorted(map(json.dumps, PAIRS))
    assert read_pairs(folder / "**/[bc].*") == PAIRS[2:]
    with pytest.raises(BadInput, match="no file matches"):
        read_pairs(folder / "*.tsv")
    write_jsonl(folder / "more/d.jsonl", [VOTES[0], {**VOTES[0], "chosen": 1}])
    with pytest.raises(BadInput, match=r"more/d.jsonl, line 2"):
        read_pairs(folder)


def test_one_file_in_two_formats_is_not_read_twice(tmp_path):
    for name in ("csv", "jsonl"):
        saved(tmp_path, CONTAINERS[name](VOTES), f"votes.{name}")
    with pytest.raises(BadInput, match=r"votes.csv and votes.jsonl"):
        read_pairs(tmp_path)


def test_a_data_set_saved_to_disk(tmp_path):
    train, test = (datasets.Dataset.from_list(rows) for rows in (VOTES[:4], VOTES[4:]))
    datasets.DatasetDict(test=test, train=train).save_to_disk(tmp_path, num_shards={"train": 2})
    # This leaves a cache of the same rows beside the shards.
    datasets.load_from_disk(tmp_path)["train"].map(lambda row: {"seen": True})
    assert (read_pairs(tmp_path), read_pairs(tmp_path / "test")) == (PAIRS[:4], PAIRS[4:])


def test_a_winner_that_is_a_class_goes_by_its_name(tmp_path):
    rows = datasets.Dataset.from_list([{"prompt": "Q", "response_a": "No", "response_b": "Yes", "winner": 0}])
    rows.cast_column("winner", datasets.ClassLabel(names=["model_b", "model_a"])).save_to_disk(tmp_path)
    assert read_pairs(tmp_path)[0]["chosen"] == "Yes"


@pytest.mark.parametrize("through_dvc", [False, pytest.param(True, marks=pytest.mark.full)])
def test_the_same_votes_in_another_form_cost_nothing(finished, no_noise, command, through_dvc):
    rows, before = votes(60)[::-1], finished.releases()
    renamed = [
        {"Ask": r["prompt"], "x": r["rejected"], "y": r["chosen"], "Pick": "y", "User ID": r["user_id"]}
        for r in rows
    ]
    saved(
        finished.root,
        delimited([["Export"], *grid(renamed[:9])], ";").encode("utf-16"),
        "private/parts/a.csv",
    )
    saved(finished.root, CONTAINERS["xlsx"](renamed[9:]), "private/parts/b.xlsx")
    columns = {"prompt": "ask", "first": "x", "second": "y", "winner": "pick"}
    finished.set({"data.private": "private/parts/*", "data.columns": columns, "data.encoding": "utf-16"})
    assert hushtune.plan().notes == []
    command("approve", "--inputs")
    if through_dvc:
        finished.sh("dvc", "repro")
    else:
        finished.drop_dvc()
        command("run")
    assert (finished.releases(), spent()) == (before, 2)


def test_a_file_that_can_no_longer_be_read_replays_and_buys_nothing(finished, no_noise, command):
    finished.private.write_bytes(finished.private.read_text().encode("utf-16"))
    assert "data.encoding" in command("plan") and "spent epsilon 0." in command("run")
    assert "data.encoding" in command("run", "--spend", "--set", "privacy.epsilon=1", status=2)
    assert hushtune.plan(overrides={"data.encoding": "utf-16"}).notes == []


def test_an_unchanged_file_is_not_parsed_again_and_a_changed_one_is(finished, command, monkeypatch):
    command("stage", "ingest")
    with monkeypatch.context() as patch:
        patch.setattr(
            "hushtune.readers.layouts.pairs.read_records",
            lambda *given: pytest.fail("it was parsed"),
        )
        assert "spent epsilon 0." in command("run")
    before = finished.private.stat()
    finished.private.write_text(finished.private.read_text().replace("Look it up.", "Look it in.", 1))
    os.utime(finished.private, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert all("has changed" in command("plan") for _ in range(2))
    stamps = [path.name.encode() for path in finished.vault.rglob("stamps/*")]
    outside = b"".join(path.read_bytes() for path in finished.root.rglob("*") if path.is_file())
    assert stamps and not any(stamp in outside for stamp in stamps)
    command("vault", "purge", "clinic")
    assert not list(finished.vault.rglob("stamps/*"))


def test_a_new_system_column_is_a_change_like_any_other(finished, command):
    write_jsonl(finished.private, [{**row, "system": "Be kind."} for row in votes(60)])
    assert "has changed" in command("plan")
    assert "spends epsilon 2" in command("approve", "--refresh")


def test_the_pairs_of_a_record_reach_the_mechanisms_as_one_unit(unopened, any_size):
    rows = [{"prompt": f"Q{n}", "ranked": list("abcd"[: 2 + n % 3])} for n in range(9)]
    write_jsonl(unopened.private, rows)
    unopened.drop_dvc().set({"privacy.unit": "record"})
    hushtune.open_budget("clinic", epsilon=8, delta=1e-5, unit="record")
    hushtune.run(until="pca", spend=True)
    # With the file gone, the units can come only from the stored snapshot.
    unopened.private.unlink()
    for path in unopened.vault.rglob("intermediates/*"):
        path.unlink()
    assert [result.stage for result in hushtune.run(until="reward")][2:] == RELEASES
    (embedded,) = unopened.vault.rglob("intermediates/*")
    units = read_arrays(embedded)["units"].tolist()
    assert sorted(map(units.count, set(units))) == [1, 1, 1, 3, 3, 3, 6, 6, 6]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data.private": "data"}, "data.prompts is the private file"),
        ({"data.private": "data/p*.jsonl"}, "data.prompts is the private file"),
        ({"data.prompts": "private"}, "data.prompts is the private file"),
        (
            {"data.private": "hf://a/b", "data.public_test": "hf://datasets/a/B@main/data"},
            "data.public_test is the private",
        ),
        ({"data.private": "."}, "under out/"),
        ({"data.private": "**/*.parquet"}, "under out/"),
    ],
)
def test_a_folder_or_glob_cannot_mix_private_with_public(site, changes, cause):
    with pytest.raises(BadInput, match=cause):
        hushtune.plan(overrides=changes)


def test_private_files_are_known_through_links_and_the_hubs_cache(site, tmp_path):
    cached = write_jsonl(tmp_path / "hub/datasets--a--b/snapshots/0/train.jsonl", VOTES)
    (site.root / "private/week").symlink_to(cached.parent)
    (site.root / "private/loop").symlink_to("loop")
    for private in ("private", "hf://a/b"):
        with pytest.raises(BadInput, match=r"data\.prompts is the private file"):
            hushtune.plan(overrides={"data.private": private, "data.prompts": str(cached)})


def test_the_benchmark_refuses_the_private_file_before_it_reads_it(site, tmp_path, command):
    site.set({"data.private": str(saved(tmp_path, "Ann Lee,cancer\n", "store/votes.csv"))})
    assert "Lee" not in command("benchmark", tmp_path / "store", "--public", status=3)


def test_a_run_names_neither_a_shard_nor_a_column(site, command):
    saved(site.root, "Ann Lee,cancer,yes\nBo Wu,flu,no\n", "private/parts/ann-lee.csv")
    said = command("run", "--spend", "--set", "data.private=private/parts", status=2)
    assert "data.columns: {prompt" in said and "hushtune check" in said
    assert not any(word in said.lower() for word in ("lee", "cancer", "line 1"))


def test_prompts_in_shards_are_followed(site, command):
    write_jsonl(site.root / "data/p/0.jsonl", [{"ask": "Say hello."}, {"ask": "Name a fruit."}])
    site.set({"data.prompts": "data/p/*.jsonl", "data.prompt_column": "ask"})
    command("approve")
    assert "hushtune upgrade" in command("run", "--until", "ingest")
    assert "dvc.yaml" in command("upgrade") and "upgrade" not in command("run", "--until", "ingest")
    assert "candidates" in site.sh("dvc", "repro", "--dry", "--single-item", "candidates")
    assert [command("stage", "candidates").split()[1] for _ in range(2)] == ["done", "cached"]
    write_jsonl(site.root / "data/p/1.jsonl", [{"ask": "Describe rain."}])
    command("approve", "--inputs")
    assert command("stage", "candidates").split()[1] == "done"
