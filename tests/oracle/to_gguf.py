"""Writes a tiny model as a GGUF file, laid out as llama.cpp expects it."""

import gguf
import numpy as np
import torch
from tiny_models import ADDED_TOKENS, END, MERGES, TOKENS

ARCHITECTURES = {
    "qwen3_5_text": gguf.MODEL_ARCH.QWEN35,
    "qwen3_5_moe_text": gguf.MODEL_ARCH.QWEN35MOE,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "llama": gguf.MODEL_ARCH.LLAMA,
}


def is_hybrid(config):
    return config.model_type.startswith("qwen3_5")


def head_size(config):
    return getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)


def add_shape(writer, config):
    rope = config.rope_parameters
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size(config))
    writer.add_value_length(head_size(config))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(head_size(config) * rope.get("partial_rotary_factor", 1)))
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if hasattr(config, "num_experts"):
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
        writer.add_expert_shared_feed_forward_length(config.shared_expert_intermediate_size)
    else:
        writer.add_feed_forward_length(config.intermediate_size)
    if is_hybrid(config):
        writer.add_rope_dimension_sections([*rope["mrope_section"], 0])
        writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
        writer.add_ssm_state_size(config.linear_key_head_dim)
        writer.add_ssm_group_count(config.linear_num_key_heads)
        writer.add_ssm_time_step_rank(config.linear_num_value_heads)
        writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)


def add_tokenizer(writer):
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(TOKENS)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if t in ADDED_TOKENS else kinds.NORMAL for t in TOKENS])
    writer.add_token_merges([" ".join(pair) for pair in MERGES])
    writer.add_eos_token_id(END)


def tile_value_heads(rows, config):
    """From each key head's value heads side by side, to the key heads taking turns."""
    repeats = config.linear_num_value_heads // config.linear_num_key_heads
    grouped = rows.reshape(config.linear_num_key_heads, repeats, -1)
    return grouped.transpose(0, 1).reshape(rows.shape)


def delta_tensor(name, value, config):
    if name.endswith(("in_proj_qkv.weight", "conv1d.weight")):
        keys = 2 * config.linear_num_key_heads * config.linear_key_head_dim
        return torch.cat([value[:keys], tile_value_heads(value[keys:], config)]).squeeze(1)
    if name.endswith("out_proj.weight"):
        return tile_value_heads(value.T, config).T
    if name.endswith("norm.weight"):
        return value
    return tile_value_heads(-value.exp() if name.endswith("A_log") else value, config)


def converted(name, value, config):
    """The tensors that a parameter becomes, still under transformers' names."""
    if name.endswith("experts.gate_up_proj"):
        gate, up = value.chunk(2, dim=1)
        stem = name.removesuffix("gate_up_proj")
        return {f"{stem}gate_proj.weight": gate, f"{stem}up_proj.weight": up}
    if name.endswith("experts.down_proj"):
        return {f"{name}.weight": value}
    if "shared_expert_gate" in name:
        return {name: value[0]}
    if "linear_attn" in name:
        return {name.replace("dt_bias", "dt_proj.bias"): delta_tensor(name, value, config)}
    if is_hybrid(config) and name.endswith("norm.weight"):
        return {name: value + 1}
    if config.model_type == "llama" and (".q_proj." in name or ".k_proj." in name):
        halves = value.reshape(-1, 2, head_size(config) // 2, *value.shape[1:])
        return {name: halves.transpose(1, 2).reshape(value.shape)}
    return {name: value}


def write(model, path, weight_type):
    """Writes `model` with matrices of `weight_type`, and gives it the weights that were stored."""
    config = model.config
    architecture = ARCHITECTURES[config.model_type]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    add_shape(writer, config)
    add_tokenizer(writer)

    for name, parameter in model.named_parameters():
        stays_float = parameter.ndim == 1 or name.endswith(("conv1d.weight", "gate.weight"))
        stored_type = gguf.GGMLQuantizationType.F32 if stays_float else weight_type
        for new_name, value in converted(name, parameter, config).items():
            data = gguf.quantize(np.array(value.numpy(), order="C"), stored_type)
            gguf_name = names.get_name(new_name, try_suffixes=(".weight", ".bias"))
            writer.add_tensor(gguf_name, data, raw_dtype=stored_type)
        # Conversion moves only whole blocks, so rounding gives the same values in either layout.
        rounded = gguf.dequantize(gguf.quantize(parameter.numpy(), stored_type), stored_type)
        parameter.copy_(torch.from_numpy(rounded))

    if config.rope_parameters["rope_type"] == "llama3":
        size = head_size(config)
        unscaled = config.rope_parameters["rope_theta"] ** -(torch.arange(0, size, 2) / size)
        writer.add_tensor("rope_freqs.weight", (unscaled / model.model.rotary_emb.inv_freq).numpy())

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
