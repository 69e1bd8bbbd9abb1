"""The real DVC: one whole `dvc repro` of the main job, and the ways of using DVC on the toy pipeline."""

import json
import re
import shutil

import pytest
from helpers import STAGES, SWITCHED_OFF, computed, public_votes, spent, votes, write_jsonl
from ruamel.yaml import YAML
from toy_helpers import PUBLIC_STAGES, RELEASES


def started(log):
    return re.findall(r"Running stage '(\w+)'", log)


def stale(site):
    return set(json.loads(site.sh("dvc", "status", "--json"))) - {"ingest"}


@pytest.fixture
def unchanged(toy_in_dvc):
    """The test must end with the same bytes in out/releases, and the same ledger but for its log."""

    def state():
        return toy_in_dvc.releases(), toy_in_dvc.budget() | {"log": None}

    before = state()
    yield toy_in_dvc
    assert state() == before


def test_repro_goes_from_the_file_to_the_verdict(site, command):
    command("approve")
    assert sorted(started(site.sh("dvc", "repro"))) == sorted(STAGES + SWITCHED_OFF)
    site.commit()
    assert spent() == 2
    (shown,) = json.loads(site.sh("dvc", "metrics", "show", "--json"))[""]["data"].values()
    assert len(figures := shown["data"]) == 14 and figures["epsilon_total"] == 2
    assert figures["win_rate_low"] <= figures["win_rate"] <= figures["win_rate_high"]
    plots = json.loads(site.sh("dvc", "plots", "show", "--json"))["data"]
    assert set(plots) == {"out/plots/sft.json", "out/plots/dpo.json"}
    assert started(site.sh("dvc", "repro")) == ["ingest"]
    assert site.sh("git", "status", "--porcelain") == ""


@pytest.mark.full
def test_forced(unchanged):
    log = unchanged.sh("dvc", "repro", "--force")
    assert (
        set(started(log)) == {"ingest", "measure", *RELEASES, "longest", *PUBLIC_STAGES}
        and computed(log) == []
    )


@pytest.mark.full
def test_after_gc(unchanged):
    lock = unchanged.root / "dvc.lock"
    recorded = YAML(typ="safe").load(lock)
    shutil.rmtree(unchanged.root / "out")
    lock.unlink()
    unchanged.sh("dvc", "gc", "--workspace", "--force")
    assert not [path for path in (unchanged.root / ".dvc/cache/files").rglob("*") if path.is_file()]
    assert set(RELEASES) <= set(started(unchanged.sh("dvc", "repro")))
    # DVC lists the stages in the order in which it ran them.
    assert YAML(typ="safe").load(lock) == recorded
    assert set(unchanged.sh("git", "status", "--porcelain").splitlines()) <= {" M dvc.lock"}


@pytest.mark.full
def test_after_deleting_out(unchanged):
    shutil.rmtree(unchanged.root / "out")
    assert computed(unchanged.sh("dvc", "repro")) == []


@pytest.mark.full
def test_a_fresh_clone_beside_the_vault(unchanged, tmp_path):
    clone = unchanged.clone(tmp_path / "clone", unchanged.vault)
    assert set(RELEASES) <= set(started(clone.sh("dvc", "repro", "mean")))
    assert clone.releases() == unchanged.releases()


@pytest.mark.full
def test_a_colleague_with_no_vault_changes_public_stages(unchanged, tmp_path):
    clone = unchanged.clone(tmp_path / "clone", tmp_path / "no-vault")
    clone.sh("dvc", "pull")
    assert started(clone.sh("dvc", "repro")) == ["ingest"]
    clone.set({"seed": 1})
    assert computed(clone.sh("dvc", "repro", "--force")) == PUBLIC_STAGES
    assert clone.releases() == unchanged.releases() and not clone.vault.exists()
    assert clone.json("out/privacy.json") == unchanged.json("out/privacy.json")
    clone.set({"privacy.epsilon": 1})
    assert "exited with 3" in clone.sh("dvc", "repro", status=None)
    assert clone.releases() == unchanged.releases()


@pytest.mark.full
def test_an_experiment_reruns_only_what_follows_from_its_setting(unchanged):
    log = unchanged.sh("dvc", "exp", "run", "-S", "seed=1")
    assert started(log) == ["ingest", *PUBLIC_STAGES] and computed(log) == PUBLIC_STAGES
    assert "Say hello. (1)" in unchanged.json("out/scores.json")


@pytest.mark.full
def test_an_experiment_in_a_temporary_copy_replays_the_releases(unchanged):
    log = unchanged.sh("dvc", "exp", "run", "--temp", "--force", "mean")
    assert set(RELEASES) <= set(started(log)) and computed(log) == []


@pytest.mark.full
def test_a_grown_file_waits_for_an_approved_refresh(toy_in_dvc):
    before = toy_in_dvc.releases()
    write_jsonl(toy_in_dvc.private, votes(10, seed=1), "a")
    log = toy_in_dvc.sh("dvc", "repro")
    assert started(log) == ["ingest"] and "refresh" not in log
    assert toy_in_dvc.releases() == before and toy_in_dvc.budget()["epsilon_spent"] == 2
    toy_in_dvc.sh("hushtune", "approve", "--refresh")
    assert computed(toy_in_dvc.sh("dvc", "repro", "mean")) == ["measure", *RELEASES]
    assert toy_in_dvc.budget()["epsilon_spent"] == pytest.approx(2.83, abs=0.01)
    assert all(content != before[name] for name, content in toy_in_dvc.releases().items())


@pytest.mark.full
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"privacy.epsilon": 1}, "hushtune approve"),
        ({"privacy.epsilon": 8.5}, "hushtune budget raise"),
        ({"data.name": "other"}, "hushtune budget open"),
    ],
)
def test_refusals_reach_dvc(unchanged, change, cause):
    unchanged.set(change)
    log = unchanged.sh("dvc", "repro", status=None)
    assert cause in log and "exited with 3" in log


@pytest.mark.full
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

    command("run", "--until", "scores", "--set", "seed=1")
    assert {"drafts", "scores"} <= stale(unchanged)
