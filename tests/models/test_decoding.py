"""The quick way to sample has the distribution of `generate`, and any other model takes `generate` itself."""

import pytest
import torch
import transformers
from scipy.stats import chisquare

from hushtune.models import decoding
from hushtune.models.generation import Writer

PROMPTS = [[5], [7, 8, 9, 10, 11], [12, 13], [14, 15, 16], [17, 3], [20, 21, 22, 23]]
SIZES = {
    "vocab_size": 64,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.5,
}


def tiny(kind, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, bos_token_id=1, eos_token_id=2, **options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize(
    ("kind", "options"), [("llama", {"num_key_value_heads": 2}), ("gpt_neox", {}), ("gpt2", {})]
)
def test_the_likeliest_replies_are_those_of_generate(kind, options):
    model, ends = tiny(kind, **options), list(range(0, 64, 8))
    alone = [
        model.generate(torch.tensor([p]), max_new_tokens=12, eos_token_id=ends, pad_token_id=0)
        for p in PROMPTS
    ]
    expected = [output[0, len(prompt) :].tolist() for prompt, output in zip(PROMPTS, alone, strict=True)]
    assert decoding.supports(model) and len(set(map(len, expected))) > 1
    assert decoding.decode(model, PROMPTS, torch.rand(6, 2, 12), 0, ends) == [
        r for r in expected for _ in range(2)
    ]


def test_a_prompts_replies_do_not_depend_on_its_batch():
    model, draws = tiny("llama"), torch.rand(6, 3, 12)
    together = decoding.decode(model, PROMPTS, draws, 0.9, [0, 8, 16])
    assert together[6:9] == decoding.decode(model, PROMPTS[2:3], draws[2:3], 0.9, [0, 8, 16])
    assert together[6] != together[7]


def test_a_draw_follows_the_top_k_distribution_with_its_ties():
    torch.manual_seed(0)
    logits = (torch.randn(1, 300) * 4).round() / 8

    def distribution(temperature):
        return transformers.TopKLogitsWarper(50)(None, logits.double() / temperature).softmax(dim=1)[0]

    counts = decoding.sample_token(logits.expand(40_000, -1), torch.rand(40_000), 0.9).bincount(minlength=300)
    possible = distribution(0.9) > 0
    assert possible.sum() > 50 and not counts[~possible].any()
    assert chisquare(counts[possible], 40_000 * distribution(0.9)[possible]).pvalue > 0.001
    assert chisquare(counts[possible], 40_000 * distribution(1.2)[possible]).pvalue < 0.001


@pytest.mark.parametrize("oddity", ["window", "penalty"])
def test_any_other_model_takes_the_general_path(tiny_models, tmp_path, oddity):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_models.chat)
    model = tiny(
        "mistral",
        num_key_value_heads=2,
        intermediate_size=32,
        sliding_window=4 if oddity == "window" else None,
    )
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.generation_config.repetition_penalty = 1.2 if oddity == "penalty" else None
    assert not decoding.supports(model)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    first, again = (Writer(tmp_path).replies(["Hi", "Name a fruit."], 4, 2, 0.9) for _ in range(2))
    assert first == again and all(len(set(replies)) == 2 for replies in first)


@pytest.mark.parametrize("kind", ["llama", "gpt_neox", "gpt2"])
def test_a_system_prompt_is_read_once_and_changes_no_reply(kind):
    model, tokens = tiny(kind), []
    prompts = [[30, 31, 32, 33, *prompt] for prompt in PROMPTS]
    draws = torch.rand(6, 2, 1), torch.rand(6, 2, 12)
    alone = [decoding.decode(model, [p], draws[1][n : n + 1], 0.9, [0]) for n, p in enumerate(prompts)]
    assert decoding.decode(model, prompts, draws[1], 0.9, [0]) == [reply for some in alone for reply in some]
    model.get_input_embeddings().register_forward_hook(lambda _, ids, states: tokens.append(ids[0].numel()))
    decoding.decode(model, prompts, draws[0], 0.9, [0])
    assert tokens == [4, 6 * 5]


@pytest.mark.parametrize("kind", ["llama", "gpt_neox", "gpt2"])
@pytest.mark.parametrize(
    "texts", [[[3, 4, 5, 6, 7], [3, 4, 5, 9]], [[3, 4, 5], [3, 4, 5]], [[3, 4, 5]], [[3, 4], [5, 6, 7]]]
)
def test_the_last_logits_are_those_of_each_text_alone(kind, texts):
    model = tiny(kind)
    for text, logits in zip(texts, decoding.compute_last_logits(model, texts, [2] * len(texts)), strict=True):
        torch.testing.assert_close(logits, model(torch.tensor([text])).logits[0, -2:], atol=1e-4, rtol=1e-4)
