"""Exports and `rank` under damage, races, kills and size. They need a reward, and no tuned model."""

import json
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from helpers import NAME, write_jsonl

import hushtune
from hushtune.pipelines.preferences import export

REWARD_FILES = ["README.md", "embedder", "hushtune.json", "privacy.json", "releases"]


@pytest.fixture(scope="module")
def rewarded_site(built_once, new_site):
    def build(folder):
        with new_site.copy(folder).drop_dvc().entered():
            hushtune.open_budget(NAME, epsilon=8, delta=1e-5)
            hushtune.run(until="reward", spend=True)

    return built_once("rewarded-for-exports", build)


@pytest.fixture
def rewarded(rewarded_site, tmp_path, monkeypatch):
    return rewarded_site.copy(tmp_path).enter(monkeypatch)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("hushtune.json", lambda document: document.pop("seed")),
        ("hushtune.json", lambda document: document.pop("cluster")),
        ("hushtune.json", lambda document: document.update(embedder=3)),
        ("hushtune.json", lambda document: document.pop("embedder")),
        ("releases/reward.json", lambda document: document.update(parents=None)),
        ("releases/reward.json", lambda document: document["inputs"]["embed"].update(settings={})),
        ("releases/reward.json", lambda document: document["settings"].update({"reward.recipe": "x"})),
    ],
)
def test_a_damaged_export_is_called_damaged(rewarded, tmp_path, command, name, damage):
    folder = tmp_path / "reward"
    hushtune.export(folder, formats=["reward"])
    document = json.loads((folder / name).read_text())
    damage(document)
    (folder / name).write_text(json.dumps(document))
    replies = write_jsonl(tmp_path / "replies.jsonl", [{"prompt": "Hi", "replies": ["Hello."]}])
    assert "damaged" in command("rank", replies, "--reward", folder, status=2).replace(str(tmp_path), "")


def test_a_damaged_adapter_is_called_damaged(rewarded, tmp_path, command):
    write_jsonl(rewarded.root / "out/model/adapter_config.json", [{}])
    assert "adapter_config.json" in command("chat", "Hi", status=2)


def test_of_two_exports_into_one_folder_one_is_refused(rewarded, tmp_path, monkeypatch):
    both_have_looked, fill = Barrier(2, timeout=60), export.fill_atomically

    def wait_for_the_other(*arguments):
        both_have_looked.wait()
        return fill(*arguments)

    def outcome(root):
        try:
            hushtune.export(tmp_path / "share", root, formats=["reward"])
        except hushtune.BadInput as error:
            return str(error)
        return "done"

    monkeypatch.setattr(export, "fill_atomically", wait_for_the_other)
    with ThreadPoolExecutor(2) as threads:
        outcomes = list(threads.map(outcome, [rewarded.root, rewarded.copy(tmp_path / "other").root]))
    assert outcomes.count("done") == 1 and "not empty" in " ".join(outcomes)
    assert names_in(tmp_path / "share") == REWARD_FILES


KILLED_EXPORT = """
import os, sys, hushtune

def die_at(event, arguments):
    if event == sys.argv[2] and str(arguments[0]).endswith("README.md"):
        os._exit(9)

sys.addaudithook(die_at)
hushtune.export(sys.argv[1], formats=["reward"])
"""


@pytest.mark.parametrize("event", ["open", "os.rename"], ids=["while writing", "while moving"])
def test_a_killed_export_can_be_repeated_and_spares_the_users_files(rewarded, tmp_path, command, event):
    folder = tmp_path / "share"
    assert subprocess.run([sys.executable, "-c", KILLED_EXPORT, folder, event]).returncode == 9
    assert not (folder / "README.md").exists()
    (folder / "mine.txt").touch()
    assert "not empty" in command("export", folder, "--format", "reward", status=2)
    (folder / "mine.txt").unlink()
    command("export", folder, "--format", "reward")
    assert names_in(folder) == REWARD_FILES and hushtune.load_reward(folder)(["Hi"], ["Hello."])


def test_a_long_prompt_is_not_copied_for_each_reply(rewarded, tmp_path, command):
    prompt = "\n\nHuman: Hi\n\nAssistant: Yes?\n\nHuman: " + "Incomprehensibilities. " * 45_000
    replies = [f"Reply {number}." for number in range(100)]
    path = write_jsonl(tmp_path / "replies.jsonl", [{"prompt": prompt, "replies": replies}])
    reward = hushtune.load_reward(".")
    # What the libraries take as they load is not to be counted.
    reward(["Hi"], ["Hello."])
    tracemalloc.start()
    try:
        ranked = json.loads(command("rank", path))
        scores = reward([prompt] * len(replies), ranked["replies"])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert scores == pytest.approx(ranked["scores"]) and peak < 40 * len(prompt)
