"""Workspaces of the text pipeline."""

import pytest
from helpers import NAME, Site, write_jsonl
from mock_judge import mock_judge
from text_helpers import WORDS, notes, served, writer

import hushtune


@pytest.fixture
def server():
    with mock_judge() as server:
        server.answer = writer()
        yield server


@pytest.fixture(scope="session")
def new_texts(built_once, tiny_models):
    def build(folder):
        site = Site(hushtune.init(folder / "workspace", pipeline="text"), folder / "vault")
        site.set({"data.name": NAME, "data.private": "private/a.jsonl", "data.labels": list(WORDS)})
        site.set({"data.about": "a note", "data.public_test": None, "generate.batch": 24})
        site.set({"texts.drop_strays": False, "embed.model": tiny_models.embedder})
        site.drop_dvc()
        for seed, name in enumerate("ab"):
            write_jsonl(site.root / f"private/{name}.jsonl", notes(300, seed))

    return built_once("new-texts", build)


@pytest.fixture
def texts(new_texts, server, any_size, tmp_path, monkeypatch):
    """A workspace with 300 private notes, a mock generator, the tiny embedder and a cap of epsilon 12."""
    site = new_texts.copy(tmp_path).enter(monkeypatch)
    site.set({"generators": [served(server)]})
    hushtune.open_budget(NAME, epsilon=12, delta=1e-5, unit="record")
    return site
