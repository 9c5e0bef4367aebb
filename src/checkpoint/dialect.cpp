#include "checkpoint/dialect.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <string>

namespace headrace::checkpoint {
namespace {

bool starts_with_any(std::string_view name, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

// N in "blk.N.", or -1.
int block_of(std::string_view name) {
  int block = -1;
  if (name.starts_with("blk.")) std::from_chars(name.data() + 4, name.data() + name.size(), block);
  return block;
}

}  // namespace

Dialect hf_dialect() {
  return {
      .embedding = "embed_tokens",
      .head = "lm_head",
      .final_norm = "norm",
      .layers = "layers",
      .mixer_norm = "input_layernorm",
      .ffn_norm = "post_attention_layernorm",
      .attention = {.query = "self_attn.q_proj",
                    .key = "self_attn.k_proj",
                    .value = "self_attn.v_proj",
                    .output = "self_attn.o_proj",
                    .query_norm = "self_attn.q_norm",
                    .key_norm = "self_attn.k_norm"},
      .delta = {.qkv = "linear_attn.in_proj_qkv",
                .z = "linear_attn.in_proj_z",
                .a = "linear_attn.in_proj_a",
                .b = "linear_attn.in_proj_b",
                .output = "linear_attn.out_proj",
                .conv = "linear_attn.conv1d",
                .norm = "linear_attn.norm",
                .decay = "linear_attn.A_log",
                .dt_bias = "linear_attn.dt_bias"},
      .dense = {"mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"},
      .router = "mlp.gate",
      .shared_gate = "mlp.shared_expert_gate",
      .shared = {"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj",
                 "mlp.shared_expert.down_proj"},
      .stacked = {"mlp.switch_mlp.gate_proj", "mlp.switch_mlp.up_proj", "mlp.switch_mlp.down_proj"},
      .fused_gate_up = "mlp.experts.gate_up_proj",
      .fused_down = "mlp.experts.down_proj",
      .experts = "mlp.experts",
      .expert = {"gate_proj", "up_proj", "down_proj"},
      .converted = false,
  };
}

TensorTable::KeyOf hf_keys() {
  return [](std::string_view name) -> std::optional<std::string> {
    while (starts_with_any(name, {"model.", "language_model."})) {
      name.remove_prefix(name.find('.') + 1);
    }
    if (starts_with_any(name, {"mtp.", "visual.", "vision_tower.", "vision_model.", "merger.",
                               "vit_merger.", "multi_modal_projector."})) {
      return std::nullopt;
    }
    // Old saves hold this copy of what the config says, which transformers ignores too.
    if (name.ends_with("rotary_emb.inv_freq")) return std::nullopt;
    const bool bare =
        name.ends_with(".experts.gate_up_proj") || name.ends_with(".experts.down_proj");
    return std::string(name) + (bare ? ".weight" : "");
  };
}

Dialect gguf_dialect(const Family& family) {
  return {
      .embedding = "token_embd",
      .head = "output",
      .final_norm = "output_norm",
      .layers = "blk",
      .mixer_norm = "attn_norm",
      .ffn_norm = family.hybrid ? "post_attention_norm" : "ffn_norm",
      .attention = {.query = "attn_q",
                    .key = "attn_k",
                    .value = "attn_v",
                    .output = "attn_output",
                    .query_norm = "attn_q_norm",
                    .key_norm = "attn_k_norm"},
      .delta = {.qkv = "attn_qkv",
                .z = "attn_gate",
                .a = "ssm_alpha",
                .b = "ssm_beta",
                .output = "ssm_out",
                .conv = "ssm_conv1d",
                .norm = "ssm_norm",
                .decay = "ssm_a",
                .dt_bias = "ssm_dt.bias"},
      .dense = {"ffn_gate", "ffn_up", "ffn_down"},
      .router = "ffn_gate_inp",
      .shared_gate = "ffn_gate_inp_shexp",
      .shared = {"ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"},
      .stacked = {"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"},
      .fused_gate_up = "ffn_gate_up_exps",
      .fused_down = "ffn_down_exps",
      .experts = {},
      .expert = {},
      .converted = true,
  };
}

TensorTable::KeyOf gguf_keys(std::span<const StoredTensor> tensors, int layers) {
  // A later block with no such tensor is a layer that the count leaves out, and must not be
  // dropped.
  std::set<int> drafts;
  for (const StoredTensor& tensor : tensors) {
    const int block = block_of(tensor.name);
    if (block >= layers && tensor.name.find(".nextn.") != std::string::npos) drafts.insert(block);
  }
  return [drafts](std::string_view name) -> std::optional<std::string> {
    if (starts_with_any(name, {"v.", "mm.", "mtp.", "output_extra."})) return std::nullopt;
    if (drafts.contains(block_of(name))) return std::nullopt;
    // Ollama leaves the suffix off.
    return std::string(name) + (name.ends_with(".ssm_dt") ? ".bias" : "");
  };
}

}  // namespace headrace::checkpoint
