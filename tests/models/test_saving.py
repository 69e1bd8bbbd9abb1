"""A merged model's files, as programs other than Transformers 5 read them."""

import json
import re
import shutil
from pathlib import Path

import pytest
from peft import get_peft_model
from transformers import AutoConfig, AutoTokenizer

from hushtune.models import adapters, chat, ollama, template

YARN = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 1024}


def merge(base, tmp_path, **published):
    base = shutil.copytree(base, tmp_path / "base")
    config = json.loads((base / "config.json").read_text()) | published
    (base / "config.json").write_text(json.dumps({key: value for key, value in config.items() if value}))
    get_peft_model(chat.load_model(base), adapters.lora_config(1)).save_pretrained(tmp_path / "adapter")
    adapters.save_merged(base, tmp_path / "adapter", tmp_path / "merged")
    return tmp_path / "merged"


@pytest.mark.parametrize(
    ("published", "scaling"),
    [
        ({"rope_parameters": {"rope_type": "default", "rope_theta": 123456}}, None),
        ({"rope_parameters": YARN | {"rope_theta": 123456}}, YARN),
        ({"rope_parameters": None, "rope_theta": 123456, "torch_dtype": "bfloat16"}, None),
    ],
)
def test_the_config_has_the_positions_and_the_precision_in_both_spellings(
    tiny_models, tmp_path, published, scaling
):
    folder = merge(tiny_models.chat, tmp_path, **published)
    config = json.loads((folder / "config.json").read_text())
    assert (config["rope_theta"], config["rope_scaling"]) == (123456, scaling)
    assert config["torch_dtype"] == "float32"
    assert AutoConfig.from_pretrained(folder).rope_parameters == config["rope_parameters"]


def test_the_tokenizer_keeps_its_vocabulary_file_and_has_keys_that_older_readers_know(tiny_models, tmp_path):
    folder, base = merge(tiny_models.chat, tmp_path), template.load_tokenizer(Path(tiny_models.chat))
    config = json.loads((folder / "tokenizer_config.json").read_text())
    assert config["chat_template"] == base.chat_template
    assert config["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert not isinstance(config.get("extra_special_tokens"), list)
    assert (folder / "tokenizer.json").read_bytes() == Path(tiny_models.chat, "tokenizer.json").read_bytes()
    text = template.render_question(base, template.make_user_turn("Hi"))
    assert AutoTokenizer.from_pretrained(folder)(text).input_ids == base(text).input_ids
    assert (folder / "Modelfile").read_text() == ollama.format_modelfile(base)


WITH_DEFAULT_SYSTEM = (
    '{% if messages[0].role != \'system\' %}system: Say """hi""".\n{% endif %}'
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


@pytest.mark.parametrize("chat_template", [WITH_DEFAULT_SYSTEM, template.PLAIN_TEMPLATE])
def test_the_modelfile_spells_a_chat_as_tuning_did(tiny_models, chat_template):
    tokenizer = template.load_tokenizer(Path(tiny_models.chat))
    tokenizer.chat_template = chat_template
    _, go_template, _ = ollama.format_modelfile(tokenizer).split('"""')
    constants = map(json.loads, re.findall(r'{{ ("(?:[^"\\]|\\.)*") }}', go_template))
    before_system, after_system, opening, to_assistant, to_user, closing = constants
    talk = [{"role": role, "content": role[0]} for role in ("system", "user", "assistant", "user")]
    turns = f"u{to_assistant}a{to_user}u{closing}"
    assert template.render_question(tokenizer, talk) == f"{before_system}s{after_system}{turns}"
    assert template.render_question(tokenizer, talk[1:]) == opening + turns
