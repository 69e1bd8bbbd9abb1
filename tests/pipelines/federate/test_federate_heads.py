"""The heads recipe: what it charges, what sites send, whom it groups, and that it learns."""

from pathlib import Path

import numpy as np
import pytest
from federate_helpers import NAME, SITES

import hushtune
from hushtune.base.formats import read_arrays
from hushtune.engine.jobs import SiteJob
from hushtune.engine.workspace import Workspace
from hushtune.pipelines.federate.recipes.heads import likeness, private, tasks
from hushtune.pipelines.federate.records import read_records
from hushtune.pipelines.federate.settings import Heads
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms import gaussian
from hushtune.privacy.noise import Noise

SAME_TEMPLATES = "--allow", "duplicate-files", "--reason", "templates"


@pytest.fixture
def budgeted(small):
    for file in (small.root / "private").iterdir():
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:60]))
    small.set({"privacy.epsilon": 8, "heads.rounds": 8})
    hushtune.open_budget(NAME, epsilon=20, delta=1e-5, unit="record")
    return small


@pytest.fixture(scope="module")
def folder(tiny_models):
    return Path(tiny_models.embedder)


@pytest.mark.parametrize("encoder", ["tiny", pytest.param("real", marks=pytest.mark.full)])
def test_a_budget_trains_heads_that_learn_and_replay(budgeted, command, monkeypatch, encoder):
    if encoder == "real":
        budgeted.set({"heads.encoder": Heads().encoder, "heads.max_tokens": Heads().max_tokens})
    add_noise, sums = gaussian.Gaussian.add_noise, []
    monkeypatch.setattr(
        gaussian.Gaussian,
        "add_noise",
        lambda self, *given: sums.append(self.event) or add_noise(self, *given),
    )
    tests = {"ward": "clinic-answers", "quay": "ferry-summaries"}
    budgeted.set(
        {f"federation.sites.{s}.public_test": f"data/sample_sites/{n}-test.jsonl" for s, n in tests.items()}
    )
    assert (
        "untrained" in command("run", "--spend", *SAME_TEMPLATES)
        and hushtune.show_budget(NAME).epsilon_spent == 8
    )
    (charge,) = budgeted.json("out/report/privacy.json")["charges"]
    charged = [event["noise_multiplier"] for event in charge["events"] for _ in range(event["count"])]
    assert sorted(event.noise_multiplier for event in sums) == sorted(charged * len(SITES))
    scores = budgeted.json("out/report/metrics.json")["sites"]
    assert scores["desk"]["value"] > 0.6 and scores["ward"]["value"] > scores["ward"]["start"] + 0.1
    assert hushtune.predict("out/report/models/desk", "I was sent a bill to pay.").outputs == ["billing"]
    assert hushtune.predict("out/report/models/quay", "Fog. It lifted.").outputs[0] in ("Fog.", "It lifted.")
    idle = {
        "model.max_tokens": 99,
        "train.batch": 2,
        "privacy.clip": 3,
        "assign.rounds": 0,
        "data.probes": None,
    }
    assert hushtune.plan(overrides=idle).epsilon == 0
    assert all(hushtune.plan(overrides=c).epsilon for c in ({"heads.rounds": 9}, {"method": "isolated"}))


def test_the_rows_reach_the_release_only_through_the_noisy_sums(budgeted, monkeypatch, tmp_path):
    monkeypatch.setattr(
        gaussian.Gaussian, "add_noise", lambda self, total, _: self._count_use() or np.ones_like(total)
    )
    other, releases = budgeted.copy(tmp_path / "other"), []
    for file in (other.root / "private").iterdir():
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:9]))
    for site in (budgeted, other):
        site.enter(monkeypatch)
        hushtune.run(spend=True, until="contrast", allow=["duplicate-files"], reason="templates")
        releases.append(
            [(site.root / f"out/{n}/{n}.safetensors").read_bytes() for n in ("assign", "contrast")]
        )
    assert releases[0] == releases[1]


def test_a_run_that_stops_resumes_with_the_same_sums(budgeted, command, monkeypatch):
    budgeted.set({"federation.sites": {"desk": SITES["desk"]}})
    train, calls = private.HeadTrainer.train, []

    def failing_once(self, *given):
        calls.append(1)
        return 1 / 0 if len(calls) == 5 else train(self, *given)

    monkeypatch.setattr(private.HeadTrainer, "train", failing_once)
    assert "at no new charge" in command("run", "--spend", "--until", "contrast", status=1)
    command("run", "--until", "contrast")
    assert len(calls) == 1 + 8 + 1 and hushtune.show_budget(NAME).epsilon_spent == 8
    assert read_arrays(budgeted.root / "out/contrast/contrast.safetensors")["desk/head"].shape[0] == 3


@pytest.mark.parametrize("name", SITES)
def test_a_user_moves_a_sum_by_no_more_than_its_sensitivity(budgeted, folder, name, monkeypatch):
    monkeypatch.setattr(gaussian.Gaussian, "add_noise", lambda self, total, norm: norms.append(norm) or total)
    settings, norms = Workspace.load(".", {"privacy.unit": "user"}).settings, []
    rows = read_records(budgeted.root / "private" / SITES[name]["file"], SITES[name])
    added = [row | {"user": "new"} for row in rows[6:15]] + [
        rows[1] | {"user": "new", "text": "\u200b", "start": 0}
    ]
    clients = [
        private.HeadTrainer.from_job(
            SiteJob(settings, some, {"heads.encoder": folder}, name, budgeted.vault / "checkpoints")
        )
        for some in (rows[:6], added + rows[:6])
    ]
    centre = np.zeros(64)
    head = np.random.default_rng(0).normal(
        size=tasks.build_task(settings, name, folder).build_initial_head(centre).shape
    )
    for query in ({}, {"head": head, "centre": centre}):
        mechanism = gaussian.Gaussian(GaussianEvent("steps", 1.0, 2), Noise())
        without, present = (client.train(query, 1, mechanism)["sum"] for client in clients)
        assert 0 < np.linalg.norm(present - without) <= norms[-1] * 1.0001


@pytest.mark.parametrize("seed", range(5))
def test_sites_part_by_their_signal_and_not_by_their_noise(seed):
    rng = np.random.default_rng(seed)
    one, other = rng.normal(size=(2, 30_000))

    def groups(*signals):
        sums = {str(n): likeness.NoisySum(s + rng.normal(size=len(s)), 1.0) for n, s in enumerate(signals)}
        return sorted("".join(part) for part in likeness.cluster_noisy_sums(sums, 0.3))

    assert groups(one, other, one, other, -one) == ["02", "13", "4"]
    # Two such sums alone show their likeness by under three standard deviations.
    assert groups(*[one / 8] * 9, other / 3) == ["012345678", "9"]


def test_sites_join_if_they_use_their_labels_alike(budgeted):
    rows = read_records(budgeted.root / "data/sample_sites/clinic-topics.jsonl", SITES["desk"])
    names, sites = SITES["desk"]["labels"], {}
    for number, (name, turn) in enumerate({"one": 0, "two": 0, "odd": 1}.items()):
        own = [f"{r['text']}\t{names[names.index(r['targets'][2:-2]) - turn]}\n" for r in rows[number::3]]
        (budgeted.root / f"private/{name}.tsv").write_text("".join(["text\tlabel\n", *own]))
        sites[name] = {"file": f"{name}.tsv", "task": "classify", "labels": names[:: 1 - 2 * (name == "two")]}
    budgeted.set({"federation.sites": sites, "privacy.epsilon": 20, "heads.rounds": 4})
    hushtune.run(spend=True, until="contrast", allow=["duplicate-files"], reason="templates")
    arrays = read_arrays(budgeted.root / "out/contrast/contrast.safetensors")
    assert np.allclose(arrays["one/head"], arrays["two/head"])
    assert not np.allclose(arrays["one/head"], arrays["odd/head"], atol=0.1)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("One. Two? Three", 3),
        ("See e.g. this one. Then go.", 2),
        ("\u96e8\u3002\u6674\u308c\u3002", 2),
        ("A\n\nB", 2),
    ],
)
def test_sentences(text, count):
    assert len(tasks.find_sentences(text)) == count


def test_a_changed_model_name_gets_a_remark_only_under_heads(budgeted):
    for recipe, remarks in (("heads", 1), ("full", 0)):
        found = Workspace.load(".", {"recipe": recipe}).list_remarks()
        assert sum("model.name" in remark for remark in found) == remarks


def test_heads_need_a_budget(budgeted, command):
    assert "privacy.epsilon" in command(
        "run", "--set", "recipe=heads", "--set", "privacy.epsilon=none", status=2
    )


def test_an_encoder_of_another_make_answers_and_an_added_token_stops_nothing(folder, tmp_path):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    config = transformers.DistilBertConfig(
        dim=16, n_layers=2, n_heads=2, hidden_dim=8, max_position_embeddings=40
    )
    tokenizer.add_tokens(["zzqx"])
    tokenizer.save_pretrained(tmp_path)
    transformers.DistilBertModel(config).save_pretrained(tmp_path)
    task = tasks.Answer(tmp_path, 32)
    (options,) = task.list_options([{"text": "A zzqx came.", "question": "Who?"}])
    assert options.features.shape[1] == task.build_initial_head(np.zeros(task.check_encoder())).shape[1]
    with pytest.raises(hushtune.BadInput, match=r"heads\.max_tokens"):
        tasks.Classify(tmp_path, 64, ["a", "b"]).check_encoder()


def start_trainer(site, folder, name, records):
    settings = Workspace.load(".").settings
    job = SiteJob(settings, records, {"heads.encoder": folder}, name, site.vault / "checkpoints")
    head = tasks.build_task(settings, name, folder).build_initial_head(np.zeros(64))
    return private.HeadTrainer.from_job(job), {"head": head, "centre": np.zeros(64)}


def one_sum():
    return gaussian.Gaussian(GaussianEvent("steps", 1.0), Noise())


@pytest.mark.parametrize("name", SITES)
def test_an_unsound_head_is_refused_whether_or_not_a_row_can_be_trained_on(budgeted, folder, name):
    (row, *_) = read_records(budgeted.root / "private" / SITES[name]["file"], SITES[name])
    for record in (row, row | {"targets": '["unlisted"]', "start": -99}):
        trainer, sound = start_trainer(budgeted, folder, name, [record])
        assert trainer.train(sound, 1, one_sum())["sum"].shape == sound["head"].shape
        for query in (
            sound | {"head": sound["head"][:, 1:]},
            sound | {"head": np.tile(sound["head"], (2, 1))},
            sound | {"head": sound["head"] + np.nan},
            sound | {"centre": np.zeros(3)},
            sound | {"centre": np.zeros(64, bool)},
            {"head": sound["head"]},
        ):
            with pytest.raises(hushtune.Refused, match="a head or a centre"):
                trainer.train(query, 1, one_sum())


@pytest.mark.parametrize("name", SITES)
def test_no_single_row_makes_a_site_fail(budgeted, folder, name):
    (row, *_) = read_records(budgeted.root / "private" / SITES[name]["file"], SITES[name])
    changes = [{"targets": "[]"}, {"targets": '[""]'}, {"question": "\u200b"}, {"start": 10**6}]
    changes += [{"text": text} for text in ("", "\u200b", "\n", "...", "[SEP]", "\x00", "x" * 3000)]
    trainer, query = start_trainer(budgeted, folder, name, [row | change for change in changes])
    assert all(np.isfinite(trainer.train(each, 1, one_sum())["sum"]).all() for each in ({}, query))
