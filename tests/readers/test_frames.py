"""What a Python caller holds: frames where a file could stand, and NumPy's values as settings."""

import pickle

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import PROMPTS, spent, votes
from store_helpers import built_site, documents
from table_helpers import ACROSS_SITES, stays

import hushtune
from hushtune.engine.workspace import Workspace
from hushtune.pipelines.tables.cells.reading import read_table
from hushtune.readers.sources import resolve_source

FRAMES = {
    "pandas": pd.DataFrame,
    "indexed": lambda rows: pd.DataFrame(rows).set_index("user_id"),
    "arrow": pa.Table.from_pylist,
    "filtered": lambda rows: datasets.Dataset.from_list(rows + votes(3, seed=9)).select(range(len(rows))),
    "splits": lambda rows: datasets.DatasetDict(
        test=datasets.Dataset.from_list(votes(3, seed=9)), train=datasets.Dataset.from_list(rows)
    ),
}


@pytest.mark.parametrize("name", FRAMES)
def test_a_frame_is_the_same_snapshot_as_its_file(finished, name):
    frame = FRAMES[name](votes(60))
    plan = hushtune.plan(overrides={"data.private": frame})
    assert (plan.epsilon, plan.notes) == (0, [])
    assert "60 pairs" in hushtune.check(frame) and "30 users" in hushtune.check(frame)


def test_a_frame_is_scored_as_its_file_is(finished):
    assert hushtune.score(pd.DataFrame(votes(60))) == hushtune.score(finished.private)


def test_a_frame_is_paid_for_once_and_none_of_it_leaves(table):
    rows = pd.DataFrame([row | {"name": "Zxqvplume"} for row in stays(500)])
    overrides = {
        "data.private": rows[rows.coin == "1"],
        "data.public_test": pa.Table.from_pylist(stays(50, 7)),
    }
    assert "hushtune.approve(overrides=" in hushtune.plan(overrides=overrides).refusal
    hushtune.approve(overrides=overrides)
    hushtune.run(overrides=overrides)
    assert all(result.cached for result in hushtune.run(overrides=overrides)) and spent() == 2
    assert table.json("out/metrics.json")["test_rows"] == 50
    assert "has changed" in hushtune.plan(overrides=overrides | {"data.private": rows}).notes[0]
    files = [path.read_bytes() for path in table.root.rglob("*") if path.is_file()]
    settings = Workspace.load(".", overrides).settings
    assert not any(
        b"Zxqvplume" in content for content in (*files, pickle.dumps(settings), repr(settings).encode())
    )


def test_a_frame_of_prompts_is_checked_like_a_file(site):
    assert (
        "not approved" in hushtune.plan(overrides={"data.prompts": pd.DataFrame({"prompt": PROMPTS})}).refusal
    )
    assert "[public-input]" in hushtune.plan(overrides={"data.prompts": pd.DataFrame(votes(60))}).refusal


def test_a_frame_of_documents_is_added(built_once, tmp_path, monkeypatch):
    built_site(built_once).copy(tmp_path).enter(monkeypatch)
    hushtune.add_documents(pd.DataFrame(documents(1, seed=5)))
    assert "log-5-0" in [document.id for document in hushtune.list_documents()]


def test_periods_and_ranges_are_read_as_they_print():
    frame = pd.DataFrame(
        {"month": pd.period_range("2020-01", periods=1, freq="M"), "band": pd.cut([3], [0, 5])}
    )
    assert read_table(resolve_source(frame), None) == [{"month": "2020-01", "band": "(0, 5]"}]


def test_sites_need_files(table):
    with pytest.raises(hushtune.BadInput, match="Each site reads its own file"):
        hushtune.plan(overrides=ACROSS_SITES | {"data.private": pd.DataFrame(stays(9))})


@pytest.mark.parametrize("given", [pd.DataFrame({"a": [1, "Ann Lee"]}), ["Ann Lee"]], ids=type)
def test_what_is_no_table_is_not_quoted(given, tmp_path):
    with pytest.raises(hushtune.BadInput, match=type(given).__name__) as error:
        hushtune.check(given, tmp_path)
    assert "Lee" not in str(error.value) and not error.value.__context__


def test_paths_and_numpys_values_are_settings(table):
    overrides = {
        "privacy.epsilon": np.float32(0.1),
        "seed": np.int64(3),
        "data.private": table.root / "private/rows.csv",
    }
    overrides["marginals.workload"] = np.array([["age", "ill"]])
    plan = hushtune.plan(overrides=overrides)
    assert plan.epsilon == 0.1 and "--set privacy.epsilon=0.1 --set seed=3" in plan.refusal


def test_dir_lists_the_api():
    assert {"check", "run", "BadInput"} <= set(dir(hushtune))
    assert all(hasattr(hushtune, name) for name in dir(hushtune))
