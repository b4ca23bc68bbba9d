"""Convert a SmolLM2 checkpoint from the Hugging Face hub to an 8-bit GGUF file, which llama.cpp serves.

    python benchmarks/convert_to_gguf.py HuggingFaceTB/SmolLM2-360M-Instruct smollm2-360m.gguf

conda-forge's llama.cpp package contains no converter.
"""

import json
import sys
from pathlib import Path

import numpy as np
from safetensors.torch import load_file

from dynaprobe.models.environments import activate_environment


def interleave_rotary_pairs(weight: np.ndarray, head_count: int) -> np.ndarray:
    """Reorder each head's rows: transformers rotates row i with row i + width / 2, and llama.cpp adjacent rows."""
    return weight.reshape(head_count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def convert_to_gguf(repository: str, output_file: Path) -> None:
    activate_environment("gguf")
    import gguf
    from huggingface_hub import snapshot_download

    directory = Path(snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"]))
    config, tokenizer, tokenizer_config = (
        json.loads((directory / f"{name}.json").read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(output_file, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    token_ids = tokenizer["model"]["vocab"]
    tokens = sorted(token_ids, key=token_ids.get)
    special_tokens = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special_tokens else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer_config["chat_template"])

    tensor_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in load_file(directory / "model.safetensors").items():
        weight = tensor.float().numpy()
        if head_count := head_counts.get(name.split(".")[-2]):
            weight = interleave_rotary_pairs(weight, head_count)
        dtype = gguf.GGMLQuantizationType.Q8_0 if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(
            tensor_names.get_name(name, [".weight"]), gguf.quantize(weight, dtype), raw_dtype=dtype
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert_to_gguf(sys.argv[1], Path(sys.argv[2]))
