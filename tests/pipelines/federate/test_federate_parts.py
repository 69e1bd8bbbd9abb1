"""The federate pipeline's examples, losses, gradients and groups, each against a plain reference."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from hushtune.base.files import read_document
from hushtune.pipelines.federate.recipes.full import groups
from hushtune.pipelines.federate.recipes.full.examples import (
    DENOISE,
    FILL,
    IGNORED,
    TRAINED_PARTS,
    ExampleBuilder,
)
from hushtune.pipelines.federate.recipes.full.learner import compute_contrastive_loss
from hushtune.pipelines.federate.recipes.full.models import FullModel
from hushtune.pipelines.federate.recipes.full.network import Network, collate_inputs
from hushtune.pipelines.federate.recipes.full.unit_gradients import UnitGradients
from hushtune.pipelines.federate.records import parse_targets, read_records
from hushtune.pipelines.federate.scores import score_model
from hushtune.pipelines.federate.settings import Model
from hushtune.pipelines.federate.tokens import Example

SIZES = Model(max_tokens=32, max_output=16)
ROWS = [
    {"text": text, "question": "What was lost?", "targets": '["anchor"]', "start": text.index("anchor")}
    for text in ("The anchor was lost.", "Fog came. " * 20 + "We lost an anchor. Night fell.", "anchor")
]


@pytest.fixture(scope="module")
def folder(tiny_models):
    return Path(tiny_models.backbone)


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def builder(tokenizer):
    return ExampleBuilder(tokenizer, SIZES)


def examples_for(objective, builder):
    rng = np.random.default_rng(0)
    if spoil := {FILL: builder.draw_masked_example, DENOISE: builder.draw_denoising_example}.get(objective):
        return [spoil(builder.tokenize(row["text"]), rng) for row in ROWS]
    return [builder.build_task_examples(objective, row, ["chain", "anchor"])[-1] for row in ROWS]


def test_the_contrastive_loss_is_the_papers_and_trains_the_shared_encoder(folder, builder):
    network, probes = (
        Network(folder, 0),
        [Example(builder.add_special_tokens(builder.tokenize(r["text"])), []) for r in ROWS],
    )
    views = network.compute_views(probes)
    assert compute_contrastive_loss(views, views, torch.stack([-views] * 2), 0.5).item() == pytest.approx(
        -math.log(math.exp(2) / (math.exp(2) + 2 * math.exp(-2))), abs=1e-5
    )
    positive, *negatives = torch.randn(3, *views.shape, generator=torch.Generator().manual_seed(0))
    (before := compute_contrastive_loss(views, positive, torch.stack(negatives), 1)).backward()
    assert all(w.grad.abs().sum() > 0 for w in network.parts["encoder"] if w.dim() == 2)
    torch.optim.SGD(network.parts["encoder"], lr=0.1).step()
    assert (
        compute_contrastive_loss(network.compute_views(probes), positive, torch.stack(negatives), 1) < before
    )


@pytest.mark.parametrize("objective", TRAINED_PARTS)
def test_a_units_gradient_is_autograds_whoever_else_is_sampled(folder, builder, objective):
    network, examples = Network(folder, 0, objective, 2), examples_for(objective, builder)
    weights, apart = network.get_weights(TRAINED_PARTS[objective]), UnitGradients(network)
    with pytest.raises((IndexError, RuntimeError)):
        list(apart.compute(objective, [[examples[0]._replace(targets=[10**6] * len(examples[0].targets))]]))
    (alone,) = apart.compute(objective, [examples[:2]])
    assert not any(getattr(module, "activations", None) for module in network.modules())
    assert all(weight.grad is None for weight in network.parameters())
    among = list(apart.compute(objective, [examples[1:], examples[2:], examples[:2]]))
    assert min(np.linalg.norm(alone - other) for other in among) < 1e-5 * np.linalg.norm(alone)
    plain = torch.autograd.grad(network.compute_losses(objective, examples[:2]).mean(), weights)
    assert np.linalg.norm(alone - torch.cat([g.flatten() for g in plain]).numpy()) < 1e-4 * np.linalg.norm(
        alone
    )


def test_the_saved_writer_has_the_loss_that_was_trained(folder, builder, tokenizer, tmp_path):
    network, (example, *_) = Network(folder, 0), examples_for(DENOISE, builder)
    FullModel.from_network(network, tokenizer, "summarise", [], SIZES, "").save(tmp_path)
    targets = torch.tensor([example.targets])
    saved = FullModel.load(tmp_path, read_document(tmp_path / "hushtune.json"))
    output = saved.model(torch.tensor([example.tokens]), decoder_input_ids=targets[:, :-1])
    loss = torch.nn.functional.cross_entropy(output.logits[0], targets[0, 1:])
    assert loss.item() == pytest.approx(network.compute_losses(DENOISE, [example]).item(), rel=0.01)
    assert collate_inputs([example], network.device, 20)["attention_mask"].sum() == len(example.tokens)


def test_an_answer_far_into_a_text_is_pointed_at_in_its_windows_alone(builder, tokenizer):
    lessons = builder.build_task_examples("answer", ROWS[1], [])
    spans = [tokenizer.decode(e.tokens[e.targets[0] : e.targets[1] + 1]) for e in lessons]
    assert spans[0] == "[CLS]" and spans[-1] == "anchor" and max(len(e.tokens) for e in lessons) == 32


@given(text=st.text(max_size=200), seed=st.integers(0, 99))
def test_no_text_breaks_an_objective(builder, tokenizer, text, seed):
    tokens, rng = builder.tokenize(f"{text} [SEP]"[: len(text) + 6 * (seed % 2)]), np.random.default_rng(seed)
    filling, denoising = builder.draw_masked_example(tokens, rng), builder.draw_denoising_example(tokens, rng)
    assert len(filling.tokens) == len(filling.targets) <= 32 and tokenizer.sep_token_id not in tokens
    assert sum(t != IGNORED for t in filling.targets) == math.ceil(0.15 * (len(filling.tokens) - 2))
    assert len(denoising.tokens) <= len(denoising.targets) <= 16
    assert (tokenizer.mask_token_id in denoising.tokens) == (len(tokens) > 1)


def test_groups_follow_directions_and_not_lengths():
    updates = {"a": [1, 0, 0], "b": [90, 9, 0], "c": [0, 1, 0], "d": [0, 2, 1], "e": [0, 0, 0]}
    found = groups.cluster_updates(updates, 3)
    assert [found[name] for name in "ace"] == [["a", "b"], ["c", "d"], ["e"]]
    assert groups.find_nearest_sites(updates | {"e": [1, 0, 0]}, 1)["e"] == ["e"]
    assert [groups.find_nearest_sites(updates, 2)[name] for name in "ade"] == [
        ["a", "b"],
        ["c", "d"],
        ["a", "e"],
    ]


@pytest.mark.parametrize(
    "answers", [[{"text": "fog", "answer_start": 14}], {"text": ["fog"], "answer_start": [14]}]
)
def test_both_shapes_of_squad_are_read(tmp_path, answers):
    rows = [{"context": " fog and more fog", "question": "What?", "answers": a} for a in (answers, [])]
    found, lacking = read_records(write_jsonl(tmp_path / "a.jsonl", rows), {"task": "answer"})
    assert (found["start"], parse_targets(found), parse_targets(lacking)) == (13, ["fog"], [])


@pytest.mark.parametrize(("task", "value"), [("classify", 0), ("answer", 0.8), ("summarise", 2 / 3)])
def test_a_row_scores_by_its_best_target(task, value):
    model = type(
        "Model", (), {"task": task, "predict": lambda self, rows: ["the red boat sank"] * len(rows)}
    )()
    found = score_model(model, [{"targets": '["blue", "red boat"]'}, {"targets": "[]"}])
    assert found["value"] == pytest.approx(value) and found["test_rows"] == 1
