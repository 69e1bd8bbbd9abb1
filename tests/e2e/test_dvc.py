"""The real DVC, from a finished `dvc repro`."""

import json
import re
import shutil

import pytest
from helpers import RELEASES, STAGES, SWITCHED_OFF, computed, public_votes, votes, write_jsonl

from hushtune.base.formats import read_parquet


def started(log):
    return re.findall(r"Running stage '(\w+)'", log)


def stale(site):
    return set(json.loads(site.sh("dvc", "status", "--json"))) - {"ingest"}


@pytest.fixture
def unchanged(finished):
    """The test must end with the same bytes in out/releases, and the same ledger but for its log."""

    def state():
        return finished.releases(), finished.budget() | {"log": None}

    before = state()
    yield finished
    assert state() == before


def test_repro_goes_from_the_file_to_the_verdict(reproduced_site, reproduced):
    finished = reproduced
    assert sorted(started((reproduced_site.root.parent / "repro.log").read_text())) == sorted(
        STAGES + SWITCHED_OFF
    )
    assert finished.budget()["epsilon_spent"] == 2
    (shown,) = json.loads(finished.sh("dvc", "metrics", "show", "--json"))[""]["data"].values()
    assert len(figures := shown["data"]) == 10 and figures["epsilon_total"] == 2
    assert figures["win_rate_low"] <= figures["win_rate"] <= figures["win_rate_high"]
    plots = json.loads(finished.sh("dvc", "plots", "show", "--json"))["data"]
    assert set(plots) == {"out/plots/sft.json", "out/plots/dpo.json"}
    assert started(finished.sh("dvc", "repro")) == ["ingest"]
    assert finished.sh("git", "status", "--porcelain") == ""


def test_forced(unchanged):
    log = unchanged.sh("dvc", "repro", "--force")
    assert sorted(started(log)) == sorted(STAGES + SWITCHED_OFF) and computed(log) == []


def test_after_gc(unchanged):
    lock = unchanged.root / "dvc.lock"
    shutil.rmtree(unchanged.root / "out")
    lock.unlink()
    unchanged.sh("dvc", "gc", "--workspace", "--force")
    assert not [path for path in (unchanged.root / ".dvc/cache/files").rglob("*") if path.is_file()]
    assert set(RELEASES) <= set(started(unchanged.sh("dvc", "repro")))
    assert unchanged.sh("git", "status", "--porcelain") == ""


def test_after_deleting_out(unchanged):
    shutil.rmtree(unchanged.root / "out")
    assert computed(unchanged.sh("dvc", "repro")) == []


def test_a_fresh_clone_beside_the_vault(unchanged, tmp_path):
    clone = unchanged.clone(tmp_path / "clone", unchanged.vault)
    assert set(RELEASES) <= set(started(clone.sh("dvc", "repro", "reward")))
    assert clone.releases() == unchanged.releases()


def test_a_colleague_with_no_vault_changes_public_stages(unchanged, tmp_path):
    clone = unchanged.clone(tmp_path / "clone", tmp_path / "no-vault")
    clone.sh("dvc", "pull")
    assert started(clone.sh("dvc", "repro")) == ["ingest"]
    clone.set({"candidates.max_prompts": 2, "align.dpo_epochs": 0, "judge.max_tokens": 3})
    assert computed(clone.sh("dvc", "repro", "--force")) == STAGES[5:]
    assert clone.releases() == unchanged.releases() and not clone.vault.exists()
    assert clone.json("out/privacy.json") == unchanged.json("out/privacy.json")
    clone.set({"privacy.epsilon": 1})
    assert "exited with 3" in clone.sh("dvc", "repro", status=None)
    assert clone.releases() == unchanged.releases()


def test_a_new_margin_reruns_pairs_and_what_follows(unchanged):
    margins = sorted(pair["margin"] for pair in read_parquet(unchanged.root / "out/pairs.parquet"))
    log = unchanged.sh("dvc", "exp", "run", "-S", f"pairs.min_margin={sum(margins[-2:]) / 2:.12f}")
    assert started(log) == ["ingest", "pairs", "align", "judge", "report"]
    assert computed(log) == ["pairs", "align", "judge", "report"]
    assert unchanged.json("out/metrics.json")["pairs"]["kept"] == 1


def test_an_experiment_in_a_temporary_copy_replays_the_releases(unchanged):
    log = unchanged.sh("dvc", "exp", "run", "--temp", "--force", "reward")
    assert set(RELEASES) <= set(started(log)) and computed(log) == []


def test_a_grown_file_waits_for_an_approved_refresh(finished):
    before = finished.releases()
    write_jsonl(finished.private, votes(10, seed=1), "a")
    log = finished.sh("dvc", "repro")
    assert started(log) == ["ingest"] and "refresh" not in log
    assert finished.releases() == before and finished.budget()["epsilon_spent"] == 2
    finished.sh("hushtune", "approve", "--refresh")
    assert computed(finished.sh("dvc", "repro", "reward")) == ["embed", *RELEASES]
    assert finished.budget()["epsilon_spent"] == pytest.approx(2.83, abs=0.01)
    assert all(content != before[name] for name, content in finished.releases().items())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"privacy.epsilon": 1}, "not approved"),
        ({"privacy.epsilon": 8.5}, "left of its cap"),
        ({"data.name": "other"}, "No budget is open"),
    ],
)
def test_refusals_reach_dvc(unchanged, change, cause):
    unchanged.set(change)
    log = unchanged.sh("dvc", "repro", status=None)
    assert cause in log and "exited with 3" in log


def test_hushtune_run_updates_the_lock_except_for_what_it_overrode(unchanged, command):
    unchanged.set({"data.public_test": "data/test.jsonl"})
    write_jsonl(unchanged.root / "data/test.jsonl", public_votes(4, seed=2))
    command("approve", "--inputs")
    assert stale(unchanged) == {"report"}
    assert computed(command("run")) == ["report"]
    assert stale(unchanged) == set()

    write_jsonl(unchanged.root / "data/test.jsonl", public_votes(2, seed=3), "a")
    command("approve", "--inputs")
    command("stage", "ingest")
    assert stale(unchanged) == {"report"}

    command("run", "--until", "pairs", "--set", "seed=1", "--set", "candidates.max_prompts=1")
    assert {"candidates", "pairs"} <= stale(unchanged)
