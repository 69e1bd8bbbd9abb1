"""Features that an earlier version stored, without the replies' lengths."""

import shutil

import hushtune
from hushtune.base.formats import encode_arrays, read_arrays
from hushtune.pipelines.preferences.recipes.tuned import budget


def drop_lengths_from_stored_features(site):
    (path,) = site.vault.rglob("intermediates/*")
    arrays = read_arrays(path)
    path.write_bytes(encode_arrays({name: rows for name, rows in arrays.items() if name != "lengths"}))


def test_features_stored_without_lengths_are_made_again_before_a_new_charge(finished):
    drop_lengths_from_stored_features(finished)
    hushtune.run(overrides={"tuned.steps": 5}, until="reward", spend=True)
    assert "longer_wins" in read_arrays(finished.root / "out/releases/reward.safetensors")


def test_a_charge_without_the_length_rule_finishes_on_its_stored_features(site, monkeypatch):
    share_out = budget._share_out_budget

    def without_length_rule(settings, sums):
        kept = [each for each in sums["reward"] if each.name != "longer_wins"]
        return share_out(settings, sums | {"reward": kept})

    with monkeypatch.context() as earlier:
        earlier.setattr(budget, "_share_out_budget", without_length_rule)
        hushtune.run(until="pca", spend=True)
    drop_lengths_from_stored_features(site)
    (snapshots,) = site.vault.rglob("snapshots")
    shutil.rmtree(snapshots)
    site.private.unlink()
    assert not any(result.epsilon_charged for result in hushtune.run(until="reward"))
    released = read_arrays(site.root / "out/releases/reward.safetensors")
    assert "weights" in released and "longer_wins" not in released
