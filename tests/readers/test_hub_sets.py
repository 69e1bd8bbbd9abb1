"""Which files an `hf://` name stands for, and where their copies lie. The Hub is a mock on loopback."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from helpers import votes
from mock_hub import point_client_at, serving
from savers import CONTAINERS
from table_helpers import stays

from hushtune.readers.faults import HUB_DOWNLOAD_FAILED, UnreadableFile
from hushtune.readers.layouts.pairs import read_pairs
from hushtune.readers.sources import resolve_source

VOTES = votes(6)
PAIRS = [{name: row[name] for name in ("prompt", "chosen", "rejected")} for row in VOTES]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Return a context manager that serves files as team/votes. The shared cache is `tmp_path / "hf"`."""
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "vault"))

    @contextmanager
    def serve(files):
        with serving("team/votes", files) as url:
            point_client_at(url, tmp_path / "hf", monkeypatch)
            yield

    return serve


def read(name, private=True):
    return read_pairs(resolve_source(name, private=private))


def card(*configs):
    return f"---\n{json.dumps({'configs': configs})}\n---\n".encode()


def jsonl_files(parts):
    return {name: CONTAINERS["jsonl"](rows) for name, rows in parts.items()}


def test_a_data_set_is_found_by_its_files_names(hub, tmp_path):
    parts = {"a/train.csv.gz": VOTES[:2], "b/train.csv.gz": VOTES[2:4], "b/test.csv.gz": VOTES[4:]}
    files = {name: CONTAINERS["csv.gz"](rows) for name, rows in parts.items()}
    with hub(files | {"train.py": b"raise", "votes.py": b"raise", "README.md": b"It has no configs."}):
        assert read("hf://datasets/team/votes/b/test*") == PAIRS[4:]
        assert read("hf://team/votes") == PAIRS[:4]
        assert read("hf://team/votes/b") == PAIRS[2:4]
        assert read("hf://team/votes/b/*.gz") == PAIRS[2:4]
        assert read("hf://team/votes/b/test") == PAIRS[4:]
        with pytest.raises(UnreadableFile) as error:
            read("hf://team/other")
    assert error.value.cause == HUB_DOWNLOAD_FAILED
    assert not list(tmp_path.rglob("*.py"))


def test_private_data_follows_the_hub_and_public_data_is_downloaded_once(hub):
    files = jsonl_files({"a/train.jsonl": VOTES[:2], "b/train.jsonl": VOTES[2:4]})
    with hub(files):
        assert read("hf://team/votes") == read("hf://team/votes", private=False) == PAIRS[:4]
        del files["a/train.jsonl"]
        assert (read("hf://team/votes"), read("hf://team/votes", private=False)) == (PAIRS[2:4], PAIRS[:4])
    assert (read("hf://team/votes"), read("hf://team/votes", private=False)) == (PAIRS[2:4], PAIRS[:4])


def test_a_data_set_is_found_by_its_card_and_none_of_it_reaches_the_shared_cache(hub, tmp_path):
    readme = (
        "---\nconfigs:\n- config_name: small\n  data_files: small.jsonl\n"
        "- config_name: 2024\n  data_dir: old\n  data_files: [x.jsonl]\n"
        "- config_name: folder\n  data_dir: old\n"
        "- config_name: default\n  data_files:\n"
        "  - {split: test, path: data/b-*}\n  - {split: train, path: data/a-*}\n---\n"
    )
    parts = {"data/a-0": VOTES[:2], "data/b-0": VOTES[2:4], "small.jsonl": VOTES[4:]}
    parts |= {"old/x.jsonl": VOTES[:1], "old/train.jsonl": VOTES[1:2]}
    with hub(jsonl_files(parts) | {"README.md": readme.encode()}):
        assert read("hf://team/votes") == PAIRS[:2]
        assert read("hf://team/votes/small") == read("hf://team/votes/small/train") == PAIRS[4:]
        assert read("hf://team/votes/default/test") == PAIRS[2:4]
        assert read("hf://team/votes/2024") == PAIRS[:1]
        assert read("hf://team/votes/folder") == PAIRS[1:2]
    assert read("hf://team/votes") == PAIRS[:2]
    assert not (tmp_path / "hf").exists()


@pytest.mark.parametrize("has_card", [True, False])
def test_a_split_can_be_named_and_test_rows_must_be(hub, has_card):
    parts = {"train_prefs": VOTES[:2], "test_prefs": VOTES[2:4]}
    files = {f"data/{name}-0.parquet": CONTAINERS["parquet"](rows) for name, rows in parts.items()}
    if has_card:
        splits = [{"split": name, "path": f"data/{name}-*"} for name in parts]
        files["README.md"] = card({"config_name": "default", "data_files": splits})
    with hub(files):
        assert read("hf://team/votes/train_prefs") == PAIRS[:2]
        assert read("hf://team/votes/test_prefs") == PAIRS[2:4]
        del files["data/train_prefs-0.parquet"]
        with pytest.raises(UnreadableFile, match="/SPLIT"):
            read("hf://team/votes")


@pytest.mark.parametrize(
    ("readme", "named"),
    [
        (card(*({"config_name": name, "data_files": "train.jsonl"} for name in "ab")), "/CONFIG"),
        (card({"config_name": "default", "data_files": "../*"}), "outside"),
        (card({"config_name": "default", "data_files": {"Ann Lee": 1}}), "README.md"),
        (b"---\nconfigs: [Ann Lee\n---\n", "README.md"),
    ],
    ids=["no default", "a path that leaves", "no list of files", "no YAML"],
)
def test_a_card_that_names_no_files_to_read_is_refused_and_not_quoted(hub, readme, named):
    with hub(jsonl_files({"train.jsonl": VOTES}) | {"README.md": readme}):
        with pytest.raises(UnreadableFile, match=named) as error:
            read("hf://team/votes")
        assert "Lee" not in str(error.value)


def test_convert_prints_no_progress_bar_and_no_line_of_the_libraries(tmp_path):
    """It has a process of its own, since the libraries set up their logs when they are imported."""
    files = jsonl_files({"train.jsonl": VOTES}) | {"README.md": b"It has no configs."}
    with serving("team/votes", files) as url:
        env = os.environ | {
            "HF_ENDPOINT": url,
            "HUSHTUNE_HOME": str(tmp_path / "vault"),
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_CACHE": str(tmp_path / "hf/hub"),
        }
        command = [sys.executable, "-m", "hushtune", "convert", "hf://team/votes"]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True)
    assert list(map(json.loads, done.stdout.splitlines())) == PAIRS
    assert len(done.stderr.splitlines()) == 1, done.stderr


def test_a_private_data_set_lies_in_the_vault_until_a_purge(hub, table, tmp_path, command):
    def find_copies():
        return [path for path in tmp_path.rglob("train.jsonl") if path.exists()]

    with hub(jsonl_files({"train.jsonl": stays(500)})):
        command("approve", "--set", "data.private=hf://team/votes")
    assert [path.is_relative_to(table.vault) for path in find_copies()] == [True]
    command("vault", "purge", "clinic")
    assert not find_copies() and not list(table.vault.rglob("blobs"))
