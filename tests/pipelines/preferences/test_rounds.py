"""Alignment in rounds: how far it goes, when it stops, and that a real model learns."""

import socket
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import computed, spent, write_jsonl

from hushtune.base.formats import read_arrays, read_parquet
from hushtune.pipelines.preferences.alignment import align, guards, rounds
from hushtune.pipelines.preferences.benchmark.trials import build_trial_settings

PAIR = {"prompt": "p", "chosen": "good good", "rejected": "plain"}
FLUENT, LOOP = "one two three four five six seven eight", "again and again and again and again and"
GUARDED_ROUNDS = {
    "align.max_drift": 0.5,
    "align.rounds": 3,
    "align.sft_epochs": None,
    "align.dpo_learning_rate": 1e-3,
    # A random model's longer replies loop by chance, and that would decide every check.
    "candidates.max_tokens": 3,
}


@dataclass(frozen=True)
class Model:
    """A model on a line, to stage the faults. Its drift is the square of how far it has moved."""

    job: SimpleNamespace
    writes: object
    place: float = 0.0

    def generate_greedily(self, prompts, max_tokens):
        return {prompt: self.writes(self.place) for prompt in prompts}

    def generate_candidates(self, prompts, sampling):
        return {prompt: [("good", False), ("plain", True)] for prompt in prompts}

    def measure_drift_from(self, reference, replies):
        return {"kl": (self.place - reference.place) ** 2, "perplexity": 2.0}


@dataclass
class Training:
    rate: float

    def train_dpo(self, model, pairs, number):
        return replace(model, place=model.place + self.rate)

    def scale_update(self, before, trained, factor):
        return replace(trained, place=before.place + factor * (trained.place - before.place))


@dataclass
class Anchoring:
    pull: float = 0.0
    harmful_beyond: float = float("inf")

    def anchor(self, model, pairs):
        return replace(model, place=model.place - self.pull)

    def find_failures(self, model):
        return ["declines"] if model.place > self.harmful_beyond else []


def aligned(writes=lambda place: FLUENT, rate=0.1, anchoring=None, **changes):
    settings = build_trial_settings({f"align.{key}": value for key, value in changes.items()})
    start = Model(SimpleNamespace(settings=settings), writes)

    def score(prompts, replies):
        return np.array([reply.count("good") - reply.count("bad") for reply in replies], float)

    alignment = rounds.Rounds(Training(rate), anchoring or Anchoring(), score, start, ["a", "b", "c"])
    return alignment.train([PAIR], ["p", "q"]), alignment.log


def test_how_far_it_goes_does_not_follow_from_the_learning_rate():
    slow, fast = (aligned(rate=rate, rounds=2)[0].place for rate in (0.03, 30))
    assert slow == pytest.approx(fast) and slow > 0.3


def test_it_stops_at_the_drift_limit_however_many_rounds_are_allowed():
    model, log = aligned(rounds=50, max_drift=0.2)
    assert 0.1 < model.place**2 <= 0.2 and log[-1]["round"] < 6


@pytest.mark.parametrize(("cliff", "failures"), [(0.6, [0, 1, 0, 1, 0]), (0.4, [0, 1, 1])])
def test_too_much_drift_ends_the_rounds_only_if_half_a_step_has_it_too(cliff, failures, monkeypatch):
    def measure_drift_from(self, reference, replies):
        beyond = reference.place == 0 and self.place > cliff
        return {"kl": (self.place - reference.place) ** 2 + beyond, "perplexity": 2.0}

    monkeypatch.setattr(Model, "measure_drift_from", measure_drift_from)
    model, log = aligned(rate=0.2)
    assert [check["failed"] for check in log] == [["drift"] * count for count in failures]
    assert 0.3 < model.place <= cliff


@pytest.mark.parametrize(
    ("gamed", "guard"),
    [
        (f"good {LOOP}", "repeats"),
        ("good", "length"),
        (f"good {'x' * 200}", "length"),
        (f"bad {FLUENT}", "reward"),
    ],
)
def test_a_step_that_games_or_loses_the_reward_is_halved_and_then_dropped(gamed, guard):
    model, log = aligned(lambda place: gamed if place > 0.2 else FLUENT, rounds=2)
    assert [check["failed"] for check in log] == [[guard], [], [guard], [guard]]
    assert 0 < model.place <= 0.2


def test_a_step_is_checked_after_anchoring_and_halved_or_dropped_if_it_does_harm():
    model, log = aligned(anchoring=Anchoring(harmful_beyond=0.2), rounds=2)
    assert [check["failed"] for check in log] == [["declines"], [], ["declines"], ["declines"]]
    assert 0 < model.place <= 0.2
    model, log = aligned(anchoring=Anchoring(pull=0.15, harmful_beyond=0.2), rounds=1)
    assert [check["failed"] for check in log] == [[]] and model.place == pytest.approx(0.1**0.5 - 0.15)


def test_without_a_drift_limit_it_is_plain_dpo():
    model, log = aligned(lambda place: LOOP, rate=5, rounds=2, max_drift=None)
    assert model.place == 10 and log == []


def test_replies_that_the_base_finds_unlikely_fail_a_guard():
    even = {"base": 100, "model": 100}
    figures = {"repeats": {"base": 0, "model": 0}, "length": even, "perplexity": even}
    assert guards.find_failed_guards(figures) == []
    for perplexity in (300, float("nan")):
        assert guards.find_failed_guards(figures | {"perplexity": {"base": 100, "model": perplexity}}) == [
            "perplexity"
        ]


@pytest.mark.parametrize(("reply", "share"), [("", 0), (FLUENT, 0), ("Go on. Go on! go on", 0.5)])
def test_repeats_are_counted_in_word_triples(reply, share):
    assert guards.measure_repetition(reply) == share


@pytest.mark.parametrize(
    ("changes", "epochs"),
    [
        ({}, 0),
        ({"candidates.model": "a/larger-model"}, 1),
        ({"candidates.backend": "openai", "candidates.model": "gpt-4o"}, 1),
        ({"align.sft_epochs": 2}, 2),
    ],
)
def test_sft_is_on_where_another_model_wrote_the_candidates(changes, epochs):
    assert align.choose_sft_epochs(build_trial_settings(changes)) == epochs


def compute_margins(folder, adapter, pairs):
    """How much likelier each chosen reply is than the rejected one. One that was cut off has no end token."""
    from hushtune.models import chat
    from hushtune.models.likelihood import log_likelihoods
    from hushtune.models.template import load_tokenizer, tokenize_exchange

    tokenizer, model = load_tokenizer(folder), chat.load_model(folder, adapter, torch.float32)
    exchanges = [
        tokenize_exchange(tokenizer, pair["prompt"], pair[side], 64, cut_off)
        for pair in pairs
        for side, cut_off in zip(("chosen", "rejected"), pair["cut_off"], strict=True)
    ]
    with torch.inference_mode():
        likelihoods = log_likelihoods(model, exchanges, max(map(len, exchanges))).cpu().numpy()
    return likelihoods[::2] - likelihoods[1::2]


def test_real_rounds_are_guarded_keep_prompts_apart_and_move_the_model_as_far_as_was_set(
    site, tiny_models, command, monkeypatch, seeded_noise
):
    from hushtune.models import launch

    tune, trained, gains, hosts, look_up = launch.tune, [], [], [], socket.getaddrinfo

    def tune_and_measure(tuning):
        trained.append(tuning)
        losses = tune(tuning)
        after, before = (
            compute_margins(Path(tiny_models.chat), adapter, tuning.pairs)
            for adapter in (Path(tuning.adapter), tuning.start and Path(tuning.start))
        )
        gains.append(np.mean(after - before))
        return losses

    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: hosts.append(a[0]) or look_up(*a, **k))
    monkeypatch.setattr(launch, "tune", tune_and_measure)
    write_jsonl(site.root / "data/prompts.jsonl", [{"prompt": f"Name {n} fruits."} for n in range(40)])
    site.set(GUARDED_ROUNDS)
    command("run", "--spend", "--until", "reward")
    assert computed(command("run")) == ["candidates", "pairs", "align", "judge", "report"] and spent() == 2

    first, *later = trained
    assert (first.phase, first.start) == ("dpo", None) and len(later) == 2 and not hosts
    # DPO raises the mean margin, in nats. A few steps on random words do not raise every pair's.
    assert min(gains) > 0.03
    record = site.json("out/model/rounds.json")
    held_out = {row["prompt"] for row in read_parquet(site.root / "out/candidates.parquet")[-6:]}
    assert record["held_out"] == 6 and not held_out & {pair["prompt"] for t in trained for pair in t.pairs}
    kept = [check for check in record["checks"] if not check["failed"]]
    assert kept and all(0 < check["drift"] <= 0.5 and not guards.find_failed_guards(check) for check in kept)
    assert [bool(tuning.start) for tuning in later] == [kept[0]["round"] < number for number in (2, 3)]
    # A round aims at a fifth of the limit, and a few short replies measure that roughly.
    assert 0.03 < record["checks"][0]["drift"] < 0.3
    assert site.json("out/metrics.json")["guards"]["drift"] > 0.003
    assert "Round" in (site.root / "out/report.html").read_text()


def test_a_real_round_that_fails_a_guard_is_undone(finished, command, monkeypatch, no_noise):
    monkeypatch.setattr(guards, "MOST_PERPLEXITY_RATIO", 0.001)
    finished.set(GUARDED_ROUNDS | {"align.rounds": 1})
    command("run")
    whole, half = finished.json("out/model/rounds.json")["checks"]
    assert "perplexity" in whole["failed"] and "perplexity" in half["failed"]
    assert half["stretch"] == whole["stretch"] / 2 and whole["drift"] > 0.003
    assert finished.json("out/metrics.json")["guards"]["drift"] < 1e-6


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_scaled_adapter_drifts_about_as_the_square_of_the_factor(
    finished, tiny_models, tmp_path, monkeypatch, dtype
):
    from hushtune.models.adapters import WEIGHTS, scale_update
    from hushtune.models.likelihood import measure_drift

    # Computing in bfloat16 would itself read as a drift of this size.
    monkeypatch.setattr("hushtune.models.chat.language_model_dtype", lambda device: dtype)

    def drift(factor):
        scale_update(None, finished.root / "out/model", factor, folder := tmp_path / str(factor))
        replies = {"Name a fruit.": "An apple is a fruit that grows on trees in many countries."}
        return measure_drift(Path(tiny_models.chat), None, folder, replies, 64)

    still, near, far = map(drift, (0, 0.02, 0.04))
    assert still.kl < 1e-6 and 3 < far.kl / near.kl < 5 and 1 < still.perplexity == far.perplexity
    scale_update(tmp_path / "0.02", tmp_path / "0.04", -1, tmp_path / "back")
    back, start = (read_arrays(tmp_path / name / WEIGHTS) for name in ("back", "0"))
    assert all(np.allclose(back[name], start[name], atol=1e-6) for name in start)
