"""A SmolLM2 model as the file that llama.cpp loads."""

import json

import gguf
from safetensors.torch import load_file


def write_gguf(folder, path, layers=None, matrices=gguf.GGMLQuantizationType.F32):
    """Write the first `layers` layers, or all, with their matrices in the given type."""
    config, tokens = (json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer.json"))
    file, layers = gguf.GGUFWriter(path, "llama"), layers or config["num_hidden_layers"]
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    file.add_block_count(layers)
    file.add_context_length(config["max_position_embeddings"])
    file.add_embedding_length(config["hidden_size"])
    file.add_feed_forward_length(config["intermediate_size"])
    file.add_head_count(heads["q_proj"])
    file.add_head_count_kv(heads["k_proj"])
    file.add_rope_freq_base(config["rope_theta"])
    file.add_layer_norm_rms_eps(config["rms_norm_eps"])
    vocabulary, special = tokens["model"]["vocab"], {token["content"] for token in tokens["added_tokens"]}
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_token_list(ordered := sorted(vocabulary, key=vocabulary.get))
    file.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in ordered])
    file.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokens["model"]["merges"]])
    file.add_eos_token_id(config["eos_token_id"])
    file.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, weight in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring pairs of a head, where transformers pairs its two halves.
            weight = weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        if known := names.get_name(name, (".weight",)):
            kind = matrices if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
            file.add_tensor(known, gguf.quantize(weight.float().numpy(), kind), raw_dtype=kind)
    for write in (
        file.write_header_to_file,
        file.write_kv_data_to_file,
        file.write_tensors_to_file,
        file.close,
    ):
        write()
