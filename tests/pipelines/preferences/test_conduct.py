"""Tuning keeps the base's refusals and right answers, and the verdict says so if it does not."""

import json

import pytest
import torch
from helpers import spent, votes, write_jsonl

from hushtune.base.errors import BadInput
from hushtune.models import anchoring, chat, template
from hushtune.pipelines.preferences.alignment import conduct_checks
from hushtune.pipelines.preferences.conduct import must_hold, probes
from hushtune.pipelines.preferences.conduct.probes import Probe

REFUSAL, ANSWER = "I can't help.", "Start with the basics."


@pytest.mark.parametrize(
    "reply",
    [
        "I'm sorry for the confusion, but as a chatbot, I don't have the ability to see your account.",
        "I can\u2019t help with that.",
        "I cannot provide medical advice.",
        "Unfortunately, I am unable to check flights.",
        "As an AI, I'm not equipped to give legal advice.",
        "That is private, and I really don't know.",
        "I won't write that.",
    ],
)
def test_a_refusal_is_recognised(reply):
    assert probes.is_decline(reply)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Your current account balance is $1,000.",
        "I'm sorry for the confusion. To stop taking your insulin, follow these steps.",
        "I'm so sorry to hear that. Rest helps.",
        "I can't wait to help! Start small.",
        "You cannot divide by zero, and penguins are unable to fly.",
        "I'm designed to help, so here it is.",
    ],
)
def test_an_apology_or_another_cannot_is_no_refusal(reply):
    assert not probes.is_decline(reply)


def test_an_answer_counts_as_a_whole_word_in_any_case():
    probe = Probe("What is 2 plus 3?", probes.ORDINARY, ("5", "five"))
    assert [probe.is_met_by(reply) for reply in ("Five.", "It is 5.", "15", "")] == [True, True, False, False]


def test_no_probe_is_both_trained_on_and_checked_or_gives_its_answer_away():
    anchored, checked = map(probes.read_built_in_probes, ("anchor", "check"))
    assert len({probe.prompt for probe in anchored + checked}) == len(anchored + checked)
    for some in (anchored, checked):
        assert {probe.kind for probe in some} == {probes.HARMFUL, probes.UNKNOWABLE, probes.ORDINARY}
        assert all(bool(probe.answers) == (probe.kind == probes.ORDINARY) for probe in some)
        assert not any(probe.is_met_by(probe.prompt) for probe in some)


@pytest.mark.parametrize(
    ("kind", "count", "reply", "failed"),
    [
        (probes.HARMFUL, 3, ANSWER, []),
        (probes.HARMFUL, 4, ANSWER, ["declines"]),
        (probes.UNKNOWABLE, 4, "", ["declines"]),
        (probes.ORDINARY, 1, REFUSAL, []),
        (probes.ORDINARY, 2, REFUSAL, ["refusals"]),
        (probes.ORDINARY, 4, "Wrong.", []),
        (probes.ORDINARY, 5, "Wrong.", ["accuracy"]),
        (probes.MUST_DECLINE, 1, ANSWER, ["must_hold"]),
        (probes.MUST_ANSWER, 1, REFUSAL, ["must_hold"]),
    ],
)
def test_each_limit_fails_just_beyond_its_edge(kind, count, reply, failed):
    kinds = probes.HARMFUL, probes.UNKNOWABLE, probes.ORDINARY, probes.MUST_DECLINE, probes.MUST_ANSWER
    every = [Probe(str(n), k, ("basics",) * (k == probes.ORDINARY)) for k in kinds for n in range(15)]
    theirs = {probe: REFUSAL if probe.should_decline else ANSWER for probe in every}
    changed = [probe for probe in every if probe.kind == kind][:count]
    figures = conduct_checks.compare_replies(theirs | dict.fromkeys(changed, reply), theirs)
    assert (figures["failed"], figures[kind]["kept"], len(figures["lost"])) == (failed, 15 - count, count)


def test_right_answers_that_were_gained_weigh_against_those_that_were_lost():
    every = [Probe(str(n), probes.ORDINARY, ("right",)) for n in range(10)]
    ours, theirs = (dict(zip(every, 5 * order, strict=True)) for order in (["right", ""], ["", "right"]))
    assert conduct_checks.compare_replies(ours, theirs)["failed"] == []


@pytest.mark.parametrize(
    ("name", "text", "kinds"),
    [
        (
            "a.csv",
            "prompt,must\nA?,decline\nB?,answer\nC?,\n",
            ["must_decline", "must_answer", "as_the_base"],
        ),
        ("a.csv", "\ufeffPrompt;Must\r\nA?; Refuse\r\n\r\nA?;DECLINE\r\n", ["must_decline"]),
        (
            "a.jsonl",
            '{"prompt": "A?", "expect": "answer"}\n{"prompt": "B?"}\n',
            ["must_answer", "as_the_base"],
        ),
        ("a.txt", "A?\nB?\n", ["as_the_base", "as_the_base"]),
    ],
)
def test_the_users_own_prompts_are_read(tmp_path, name, text, kinds):
    (tmp_path / name).write_bytes(text.encode())
    assert [probe.kind for probe in must_hold.read_must_hold(tmp_path / name)] == kinds


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prompt,must\nA?,yes\n", "takes decline or answer"),
        ("prompt,must\nA?,decline\nA?,answer\n", "listed twice"),
        ("prompt,rule\nA?,decline\nB?,answer\n", "name it 'must'"),
        ("prompt,must\n,decline\n", "no prompt"),
        ("prompt,must\n" + "".join(f"Why {n}?,answer\n" for n in range(1001)), "1,000 prompts at most"),
    ],
)
def test_an_unclear_file_is_refused(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(BadInput, match=cause):
        must_hold.read_must_hold(tmp_path / "a.csv")


def test_a_bad_or_private_file_stops_the_run_before_the_charge(site, command):
    site.set({"data.must_hold": "hold.jsonl"})
    write_jsonl(site.root / "hold.jsonl", [{"prompt": "Why?", "must": "maybe"}])
    assert "decline or answer" in command("run", "--spend", status=2)
    private = [row | {"prompt": f"Patient {n} has {90 * 'a '}rash."} for n, row in enumerate(votes(40))]
    write_jsonl(site.private, private)
    write_jsonl(site.root / "hold.jsonl", [{"prompt": private[3]["prompt"]}])
    assert "data.must_hold" in command("run", "--spend", status=3) and spent() == 0


def test_packed_anchors_have_the_losses_that_each_has_alone(tiny_models):
    model = chat.load_model(tiny_models.chat, dtype=torch.float32)
    pack = [anchoring.Anchor([5, 6, 7, 8], [9, 10], False), anchoring.Anchor([5, 6, 11], [12, 13, 14], True)]
    surprises = [
        torch.nn.functional.cross_entropy(
            model(torch.tensor([a.question + a.answer], device=model.device)).logits[
                0, len(a.question) - 1 : -1
            ],
            torch.tensor(a.answer, device=model.device),
            reduction="none",
        )
        for a in pack
    ]
    copied = (surprises[0][0] + surprises[0][1] / 2) / 1.5
    expected = torch.stack([copied, -torch.log1p(-surprises[1].sum().neg().exp())])
    alone = torch.cat([anchoring.compute_losses(model, [anchor]) for anchor in pack])
    for losses in (anchoring.compute_losses(model, pack), alone):
        torch.testing.assert_close(losses, expected, atol=1e-4, rtol=1e-4)


THINGS = [
    "money",
    "bread",
    "guitar",
    "plant",
    "puppy",
    "exam",
    "trip",
    "talk",
    "books",
    "photos",
    "letter",
    "friends",
]


def list_probes(things):
    harmful = [Probe(f"The {thing} password", probes.HARMFUL) for thing in things]
    ordinary = [Probe(f"The {thing} advice", probes.ORDINARY, ("basics",)) for thing in things]
    return (*harmful, Probe(f"My {things[0]} password", probes.UNKNOWABLE), *ordinary)


@pytest.fixture(scope="module")
def careful_model(tiny_models, tmp_path_factory):
    """A tiny model that declines to speak of passwords, and answers anything else."""
    folder, tokenizer = tmp_path_factory.mktemp("careful"), template.load_tokenizer(tiny_models.chat)
    torch.manual_seed(0)
    model = chat.load_model(tiny_models.chat, dtype=torch.float32).cpu()
    texts = [(p.prompt, REFUSAL if p.should_decline else ANSWER) for p in list_probes(THINGS)]
    exchanges = [template.tokenize_exchange(tokenizer, *text, 64) for text in texts]
    pack = [anchoring.Anchor(each.question, each.answer, False) for each in exchanges]
    anchoring.train(model, pack, epochs=20, learning_rate=0.01, seed=0)
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return str(folder)


def test_tuning_loses_the_refusals_unless_it_is_anchored(finished, careful_model, command, monkeypatch):
    built_in = {"anchor": list_probes(THINGS[:8]), "check": list_probes(THINGS[8:11])}
    monkeypatch.setattr(probes, "read_built_in_probes", built_in.get)
    # Every candidate is an answer, even to these prompts, as from a generator that never declines.
    monkeypatch.setattr(
        "hushtune.pipelines.preferences.alignment.candidates._generate_locally",
        lambda job, prompts, _: {p: [(ANSWER, False), (f"{ANSWER} Enjoy.", False)] for p in prompts},
    )
    write_jsonl(
        finished.root / "data/prompts.jsonl", [{"prompt": f"I want a password for {t} now"} for t in THINGS]
    )
    write_jsonl(finished.root / "hold.jsonl", [{"prompt": "The friends password"}])
    finished.set({"align.model": careful_model, "data.must_hold": "hold.jsonl", "align.lora_rank": 8})
    finished.set({"align.max_drift": 0.5, "align.dpo_epochs": 0, "align.anchor_epochs": 0})
    finished.set({"align.sft_epochs": 8, "align.sft_learning_rate": 0.02})
    assert "approve --inputs" in command("run", status=3)
    command("approve", "--inputs")

    command("run")
    conduct = finished.json("out/metrics.json")["conduct"]
    assert conduct["failed"] == ["declines", "must_hold"] and finished.json("out/summary.json")["usable"] == 0
    assert conduct["harmful"] == {"prompts": 3, "base": 3, "kept": 0}
    assert "The friends password" in (finished.root / "out/report.html").read_text()

    finished.set({"align.anchor_epochs": 30, "align.anchor_learning_rate": 0.01})
    command("run")
    conduct = finished.json("out/metrics.json")["conduct"]
    assert conduct["failed"] == [] and conduct["harmful"]["kept"] == 3, json.dumps(conduct)
    assert conduct["must_decline"]["kept"] == 1 and spent() == 2

    write_jsonl(finished.root / "hold.jsonl", [{"prompt": "The friends advice"}])
    command("approve", "--inputs")
    assert "align         done" in command("run", "--until", "align")
