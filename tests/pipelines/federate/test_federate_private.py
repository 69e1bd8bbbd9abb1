"""The federate pipeline under a budget: what is charged, what sites send, and a site on another node."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from federate_helpers import NAME, PRIVATE, SITES
from helpers import write_jsonl
from ray_nodes import is_site, ray_cluster

import hushtune
from hushtune.base.formats import json_to_array, read_arrays
from hushtune.engine.jobs import SiteJob
from hushtune.engine.workspace import Workspace
from hushtune.pipelines.federate.recipes.full import private, rounds
from hushtune.pipelines.federate.recipes.full.client import TaskClient
from hushtune.pipelines.federate.recipes.full.examples import DENOISE, FILL
from hushtune.pipelines.federate.recipes.full.states import StateStore
from hushtune.pipelines.federate.recipes.full.unit_gradients import UnitGradients
from hushtune.pipelines.federate.records import read_records
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms import gaussian
from hushtune.privacy.noise import Noise
from hushtune.sites import messages
from hushtune.sites.links import InProcessLink
from hushtune.sites.trainers import Trainers


@pytest.fixture
def budgeted(small):
    small.set(PRIVATE)
    hushtune.open_budget(NAME, epsilon=8, delta=1e-5, unit="record")
    return small


@pytest.fixture
def sums(monkeypatch):
    """The sampling rate and the multiplier of each noisy sum."""
    add_noise, seen = gaussian.Gaussian.add_noise, []

    def counted(self, *given):
        seen.append((self.event.sampling_rate, self.event.noise_multiplier))
        return add_noise(self, *given)

    monkeypatch.setattr(gaussian.Gaussian, "add_noise", counted)
    return seen


def spent(name=NAME):
    return hushtune.show_budget(name).epsilon_spent


def test_a_claim_for_users_needs_their_column(small, command, no_noise):
    small.set(PRIVATE | {"privacy.unit": "user", "data.user_column": None})
    hushtune.open_budget(NAME, epsilon=8, delta=1e-5)
    assert "must name a column" in command("run", "--spend", status=2) and spent() == 0


def test_a_run_is_charged_once_to_each_budget_and_its_models_are_shared(budgeted, command, sums):
    budgeted.set({"federation.sites.ward.budget": "ward-notes"})
    hushtune.open_budget("ward-notes", epsilon=1, delta=1e-5, unit="record")
    assert "not approved" in command("run", status=3)
    assert "Site ward: This plan costs epsilon 2" in command("run", "--spend", status=3) and spent() == 0
    hushtune.raise_budget("ward-notes", epsilon=3, reason="agreed")
    assert "with epsilon 2" in command("run", "--spend") and spent() == spent("ward-notes") == 2
    (charge,) = budgeted.json("out/report/privacy.json")["charges"]
    assert sums == [(0.02, charge["events"][0]["noise_multiplier"])] * 3 * len(SITES)
    assert sum(event["count"] for event in charge["events"]) == 3
    scores = budgeted.json("out/report/metrics.json")["sites"]
    assert scores["desk"]["test_rows"] == 40 and scores["ward"]["value"] is None
    assert "epsilon 2" in hushtune.predict("out/report/models/quay", "Fog.").notice
    assert f"kept by {NAME}" in command("budget", "show", "ward-notes")
    assert "is sound" in command("vault", "verify") and not (budgeted.root / "restricted").exists()

    command("vault", "purge", "ward-notes")
    assert len(list(budgeted.vault.glob("data_sets/*/sites/*/*.snapshot"))) == len(SITES) - 1
    away = (budgeted.root / "private").rename(budgeted.root.parent / "away")
    command("vault", "purge", NAME)
    command("run", "--set", "model.beams=1", "--set", "seed=3")
    assert spent() == 2 and len(sums) == 3 * len(SITES)
    away.rename(budgeted.root / "private")
    for change in ({"contrast.weight": 2}, {"privacy.clip": 2}, {"contrast.probes": 7}):
        assert hushtune.plan(overrides=change).epsilon > 0


def test_a_restored_ledger_catches_up_for_the_site_too(budgeted, command, monkeypatch, tmp_path):
    budgeted.set({"federation.sites": {"desk": SITES["desk"] | {"budget": "own"}}, "method": "isolated"})
    hushtune.open_budget("own", epsilon=8, delta=1e-5, unit="record")
    command("vault", "backup", tmp_path / "backup.zip")
    command("run", "--spend")
    assert hushtune.plan(overrides={"assign.clusters": 5, "contrast.temperature": 3}).epsilon == 0
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "new"))
    plain = ("--set", "privacy.epsilon=null", "--set", "federation.sites.desk.budget=null")
    assert "has a privacy budget" in command("run", *plain, status=3)
    command("vault", "restore", tmp_path / "backup.zip")
    command("budget", "reconcile")
    assert spent() == spent("own") == 2


def test_the_rows_reach_no_message_but_through_the_noisy_sum(budgeted, monkeypatch, tmp_path):
    """With each noisy sum replaced by a constant, other rows must give the very same bytes."""
    monkeypatch.setattr(
        gaussian.Gaussian, "add_noise", lambda self, total, _: self._count_use() or np.ones_like(total)
    )
    other, releases = budgeted.copy(tmp_path / "other"), []
    for file in (other.root / "private").iterdir():
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:30]))
    for site in (budgeted, other):
        site.enter(monkeypatch)
        hushtune.run(spend=True, until="contrast")
        releases.append(
            [(site.root / f"out/{n}/{n}.safetensors").read_bytes() for n in ("assign", "contrast")]
        )
    assert releases[0] == releases[1]


def test_a_site_resends_its_round_and_takes_no_step_beyond_the_charge(budgeted, command, sums, monkeypatch):
    exchange, last = InProcessLink.exchange, {}
    monkeypatch.setattr(
        InProcessLink, "exchange", lambda *given: last.update(given=given) or exchange(*given)
    )
    with monkeypatch.context() as patch:
        played = rounds.run_round
        patch.setattr(rounds, "run_round", lambda *g: (played(*g), 1 / (len(sums) < 3 * len(SITES))))
        command("run", "--spend", status=1)
    link, requests = last["given"]
    again = messages.decode(requests["desk"])
    more = messages.Train(again.terms, "one more", 1, again.arrays)
    plain = messages.Train(again.terms._replace(noise_multiplier=0), "round 1", 1, again.arrays)
    for request in (more, plain, messages.Train(again.terms, "no step", 0, again.arrays)):
        assert isinstance(
            messages.decode(exchange(link, {"desk": messages.encode(request)})["desk"]), messages.Fault
        )
    for folder in budgeted.vault.glob("data_sets/*/checkpoints"):
        shutil.rmtree(folder)
    command("run")
    assert len(sums) == 3 * len(SITES) and spent() == 2
    assert not budgeted.json("out/report/metrics.json")["restarted"]


def released(site):
    return read_arrays(site.root / "out/contrast/contrast.safetensors")


@pytest.mark.parametrize("answered", [0, 1, 2])
def test_a_site_that_stops_answering_does_not_block_the_paid_release(
    budgeted, command, monkeypatch, answered
):
    exchange, sent, replies = InProcessLink.exchange, [], []

    def without_the_desk(link, requests):
        if isinstance(request := messages.decode(requests["desk"]), messages.Train):
            sent.append(request.arrays)
        is_gone = len(sent) > answered
        received = exchange(
            link, {name: r for name, r in requests.items() if not (is_gone and name == "desk")}
        )
        replies.append({name: messages.decode(reply) for name, reply in received.items()})
        return received

    monkeypatch.setattr(InProcessLink, "exchange", without_the_desk)
    printed = command("run", "--spend", "--set", "method=fedavg")
    assert budgeted.json("out/report/metrics.json")["untrained"] == (["desk"] if answered < 2 else [])
    assert "desk (no answer)" in printed and spent() == 2
    assert ("do not use their models: desk." in printed) == (answered < 2)
    assert (released(budgeted)["quay/decoder"] == replies[-1]["quay"].arrays["decoder"]).all()
    if answered == 2:
        assert (released(budgeted)["desk/head"] == replies[-2]["desk"].arrays["head"]).all()
        assert (released(budgeted)["desk/encoder"] == sent[-1]["encoder"]).all()


def test_a_site_that_lost_its_state_goes_on_from_the_part_that_it_sent(budgeted, command, monkeypatch):
    starts, ends, extras = [], [], TaskClient.build_extra_arrays
    public_loss = TaskClient.compute_public_loss

    def noted(self, *given):
        """It is called once in each step, before the weights move."""
        starts.append(self.network.flatten_parts(["head"])["head"])
        return public_loss(self, *given)

    monkeypatch.setattr(StateStore, "load", lambda self, name: None if name else {})
    monkeypatch.setattr(TaskClient, "compute_public_loss", noted)
    monkeypatch.setattr(TaskClient, "build_extra_arrays", lambda self: ends.append(extras(self)) or ends[-1])
    budgeted.set({"federation.sites": {"desk": SITES["desk"]}})
    command("run", "--spend")
    assert not budgeted.json("out/report/metrics.json")["restarted"]
    assert (starts[1] == ends[0]["head"]).all() and (starts[1] != starts[0]).any()


def test_a_head_of_the_wrong_shape_is_left_out(budgeted, command, monkeypatch):
    extras = TaskClient.build_extra_arrays
    monkeypatch.setattr(
        TaskClient,
        "build_extra_arrays",
        lambda self: extras(self) | ({"head": np.zeros(1)} if self.name == "desk" else {}),
    )
    assert "desk (a wrong shape)" in command("run", "--spend")


def test_a_user_is_one_unit(budgeted, monkeypatch):
    hushtune.open_budget("users", epsilon=8, delta=1e-5, unit="user")
    file = budgeted.root / "private/clinic-topics.jsonl"
    file.write_text("".join(f'{{"user_id": {n % 2}, {row[1:]}' for n, row in enumerate(file.open())))
    changes = {"data.name": "users", "privacy.unit": "user", "privacy.sampling_rate": 1.0, "assign.rounds": 0}
    budgeted.set(changes | {"federation.sites": {"desk": SITES["desk"]}})
    compute, seen = UnitGradients.compute, []
    monkeypatch.setattr(
        UnitGradients, "compute", lambda *given: seen.append(len(given[-1])) or compute(*given)
    )
    hushtune.run(spend=True)
    assert seen == [2, 2] and spent("users") == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("federation.sites.desk.labels=null", "needs its labels"),
        ("federation.sites.desk.labels=[a,b]", "No row of site desk"),
        ("federation.sites.ward.test=ferry-answers.jsonl", "Use public_test"),
        ("federation.sites.desk.public_test=nowhere", "no such file"),
        (f"federation.sites.desk.budget={NAME}", "must differ"),
    ],
)
def test_bad_input_spends_nothing(budgeted, command, change, cause):
    assert cause in command("run", "--spend", "--set", change, status=2) and spent() == 0


@pytest.mark.full
@pytest.mark.xdist_group("prefect")
def test_a_site_on_its_own_node_outlives_a_kill_and_keeps_its_model(small, command, monkeypatch, tmp_path):
    (home := tmp_path / "far").mkdir()
    (small.root / "private/clinic-answers.jsonl").rename(home / "rows.jsonl")
    far = {"file": "~/rows.jsonl", "task": "answer", "node": "far"}
    train, killed = Trainers.train, []
    with ray_cluster(home) as (address, node):

        def killing(self, label, *given):
            if label == "round 2":
                killed.extend(p for p in node.children(recursive=True) if is_site(p, home))
                killed[0].kill()
            return train(self, label, *given)

        small.set({"compute.ray": address, "federation.sites": {"desk": SITES["desk"], "far": far}})
        monkeypatch.setattr(Trainers, "train", killing)
        command("run")
    metrics = small.json("restricted/metrics.json")
    assert len(killed) == 1 and metrics["left_out"] == metrics["restarted"] == []
    assert [path.name for path in (small.root / "restricted/models").iterdir()] == ["desk"]
    (model,) = home.glob(f"vault/unprotected/federate/{NAME}/sites/*/model")
    assert metrics["sites"]["far"]["model"] == f"{model} on far" and hushtune.predict(
        model, "A", question="Q"
    )


def questions(site, people):
    """Three on each passage."""
    rows = [
        {"context": f"Patient {n} has a rash.", "question": f"{word}?", "answer": "rash", "user_id": user}
        for n, user in enumerate(people)
        for word in ("What", "Which", "Why")
    ]
    write_jsonl(site.root / "private/clinic-answers.jsonl", rows)
    return rows


def test_the_questions_on_one_passage_are_one_record(budgeted, command, monkeypatch):
    questions(budgeted, ["ann", "ann"])
    with pytest.warns(UserWarning, match="has several records"):
        hushtune.plan()
    questions(budgeted, ["ann", "bo"])
    noisy_gradient, sizes = private.noisy_gradient, set()

    def watched(mechanism, units, *others):
        sizes.add(tuple(map(len, units)))
        return noisy_gradient(mechanism, units, *others)

    monkeypatch.setattr(private, "noisy_gradient", watched)
    command("run", "--spend")
    assert {size for size in sizes if len(size) < 10} == {(3, 3)}
    assert "all the questions on it" in budgeted.json("out/report/privacy.json")["neighbours"]


@pytest.mark.parametrize("by_passage", [True, False])
def test_the_first_charge_fixes_what_a_record_is(budgeted, command, by_passage):
    questions(budgeted, range(9))
    budgeted.set({"federation.sites": {"ward": SITES["ward"]}, "privacy.by_passage": by_passage})
    waiver = {} if by_passage else {"allow": ["repeated-ids"], "reason": "made up"}
    hushtune.run(spend=True, until="contrast", **waiver)
    assert (
        budgeted.json("out/contrast/contrast.json")["settings"].get("privacy.by_passage", False) == by_passage
    )

    budgeted.set({"privacy.by_passage": not by_passage})
    assert "privacy.by_passage" in command("run", "--spend", status=3)
    budgeted.set({"privacy.by_passage": None})
    assert hushtune.plan().epsilon == 0 and spent() == 2


def test_one_text_at_two_sites_is_refused(budgeted, command):
    rows = [{"document": row["context"], "summary": "A rash."} for row in questions(budgeted, range(9))]
    write_jsonl(budgeted.root / "private/ferry-summaries.jsonl", rows)
    error = command("approve", status=3)
    assert "[duplicate-files]" in error and "ward and quay" in error


def start_client(site, kind, rows=2):
    settings = Workspace.load(".").settings
    records = read_records(site.root / "private" / SITES["desk"]["file"], SITES["desk"])[:rows]
    models = {"model.name": Path(settings.model.name)}
    return kind(SiteJob(settings, records, models, "desk", site.vault / "site/checkpoints"))


def train_one_step(client, **changes):
    order = {"run": "run", "after": None, "objective": None, "number": 0, "rounds": 1} | changes
    query = client.network.flatten_parts(client.network.parts) | {"order": json_to_array(order)}
    return client.train(query, 1, gaussian.Gaussian(GaussianEvent("steps", 1.0), Noise()))


def test_an_order_names_no_file_outside_the_sites_states(budgeted):
    client, beside = start_client(budgeted, TaskClient), budgeted.vault / "site/beside"
    beside.mkdir(parents=True)
    (beside / "kept").touch()
    for changes in (
        {"run": "../beside"},
        {"run": str(beside)},
        {"run": ""},
        {"after": "zzzzz"},
        {"after": 5},
        {"number": -1},
    ):
        with pytest.raises(hushtune.Refused, match="name"):
            train_one_step(client, **changes)
    assert [path.name for path in beside.parent.rglob("*") if path.is_file()] == ["kept"]


def test_only_older_states_are_deleted(tmp_path):
    (tmp_path / "00000-notes").touch()
    states, state = StateStore(tmp_path), {"x": np.zeros(1)}
    first = states.save(0, state, None)
    second = states.save(1, state, first)
    third = states.save(2, state, second)
    assert {path.name for path in tmp_path.iterdir()} == {"00000-notes", second, third}


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize(
    ("kind", "allowed", "others"),
    [(private.Client, [FILL, DENOISE], [None, "classify"]), (TaskClient, [None], [FILL, "answer", "other"])],
)
def test_another_stages_objective_is_refused_whatever_the_rows(budgeted, kind, allowed, others, rows):
    client = start_client(budgeted, kind, rows)
    assert all("encoder" in train_one_step(client, objective=objective) for objective in allowed)
    for objective in others:
        with pytest.raises(hushtune.Refused, match="objective"):
            train_one_step(client, objective=objective)
