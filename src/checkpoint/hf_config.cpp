#include "checkpoint/hf_config.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/portable_math.h"

namespace headrace::checkpoint {
namespace {

// The outer type is a fine-tuner's to choose, so it counts only if the text model has none.
Family read_family(const Metadata& root, const Metadata& text) {
  constexpr std::string_view kKey = "model_type";
  if (root.get<std::string>(kKey, "").ends_with("_mtp")) {
    root.reject(kKey, "a whole model, not a draft head (MTP) alone");
  }
  const Metadata& owner = text.has(kKey) ? text : root;
  auto type = owner.get<std::string>(kKey);
  if (type.ends_with("_text")) type.resize(type.rfind('_'));
  return find_family(type, &Family::name, owner, kKey);
}

void refuse_unsupported(const Metadata& text) {
  for (const std::string_view key : {"hidden_act", "output_gate_type"}) {
    const auto activation = text.get<std::string>(key, "silu");
    if (activation != "silu" && activation != "swish") text.reject(key, "silu");
  }
  if (!text.get("norm_topk_prob", true)) text.reject("norm_topk_prob", "true");
}

// A window is harmless if no layer has it, or if it spans the whole context.
void refuse_sliding_window(const Metadata& text, const Architecture& architecture) {
  const bool active = text.get("use_sliding_window", false) && !text.is_null("sliding_window") &&
                      !text.has("layer_types") &&
                      text.get("max_window_layers", 28) < std::ssize(architecture.layers) &&
                      text.get("sliding_window", 4096) < architecture.context;
  if (active) text.reject("use_sliding_window", "false, as sliding windows are not supported");
}

std::vector<Mixer> read_layers(const Metadata& text, const Family& family) {
  const int count = read_layer_count(text, "num_hidden_layers");
  const auto types = text.find<std::vector<std::string>>("layer_types");
  if (!types) return regular_layers(family, count, text);
  if (std::ssize(*types) != count) {
    text.reject("layer_types", fmt::format("one for each of the {} layers", count));
  }
  std::vector<Mixer> layers;
  for (const std::string& type : *types) {
    const bool delta = family.hybrid && type == "linear_attention";
    if (!delta && type != "full_attention") {
      fail("{}: layer_types has \"{:.80}\", which is not supported; expected full_attention{}",
           text.source(), type, family.hybrid ? " or linear_attention" : "");
    }
    layers.push_back(delta ? Mixer::delta : Mixer::attention);
  }
  return layers;
}

AttentionShape read_attention(const Metadata& text, const Family& family, int hidden) {
  const int heads = text.get<int>("num_attention_heads");
  int usual_size = hidden / std::max(heads, 1);
  if (family.head_norms) usual_size = family.hybrid ? 256 : 128;
  return {.query_heads = heads,
          .kv_heads = text.get("num_key_value_heads", heads),
          .head_size = text.get("head_dim", usual_size),
          .gated = family.hybrid && text.get("attn_output_gate", true)};
}

DeltaShape read_delta(const Metadata& text) {
  return {.key_heads = text.get<int>("linear_num_key_heads"),
          .value_heads = text.get<int>("linear_num_value_heads"),
          .key_size = text.get<int>("linear_key_head_dim"),
          .value_size = text.get<int>("linear_value_head_dim"),
          .conv_width = text.get("linear_conv_kernel_dim", 4)};
}

void read_yarn(const Metadata& settings, int context, Rope& rope) {
  rope.scaling = Rope::Scaling::yarn;
  rope.factor = settings.get("factor", static_cast<double>(context) / rope.original_context);
  // For transformers, zero means absent in these four.
  const auto nonzero = [&](std::string_view key, double fallback) {
    const double value = settings.get(key, 0.0);
    return value == 0 ? fallback : value;
  };
  rope.beta_fast = nonzero("beta_fast", rope.beta_fast);
  rope.beta_slow = nonzero("beta_slow", rope.beta_slow);
  const double above = nonzero("mscale", 0);
  const double below = nonzero("mscale_all_dim", 0);
  rope.truncate = settings.get("truncate", true);

  if (const auto factor = settings.find<double>("attention_factor")) {
    if (*factor <= 0) settings.reject("attention_factor", "a positive number");
    rope.attention_factor = *factor;
  } else if (above != 0 && below != 0 && rope.factor > 1 && rope.original_context > 0) {
    const double growth = 0.1 * portable::log(rope.factor);
    rope.attention_factor = (above * growth + 1) / (below * growth + 1);
  }
}

void read_scaling(const Metadata& text, const Metadata& settings, int context, Rope& rope) {
  const std::string_view key = settings.has("rope_type") ? "rope_type" : "type";
  const auto type = settings.get<std::string>(key, "default");
  if (type == "default") return;

  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  rope.original_context = text.get(kOriginal, settings.get(kOriginal, context));
  if (type == "yarn") {
    read_yarn(settings, context, rope);
  } else if (type == "linear") {
    rope.scaling = Rope::Scaling::linear;
    rope.factor = settings.get<double>("factor");
  } else if (type == "llama3") {
    rope.scaling = Rope::Scaling::llama3;
    rope.factor = settings.get<double>("factor");
    rope.low_frequency_factor = settings.get<double>("low_freq_factor");
    rope.high_frequency_factor = settings.get<double>("high_freq_factor");
  } else {
    settings.reject(key, "a supported RoPE type: default, linear, yarn, llama3");
  }
}

Rope read_rope(const Metadata& text, const Family& family, int head_size, int context) {
  const Metadata parameters = text.within("rope_parameters");
  const Metadata scaling = text.within("rope_scaling");
  const bool scaled = scaling.has("rope_type") || scaling.has("type");
  const Metadata& settings = scaled ? scaling : parameters;
  // The first of these that has the key. Users add rope_scaling beside the model's own parameters.
  const auto owner = [&](std::string_view key) -> const Metadata& {
    if (settings.has(key)) return settings;
    return parameters.has(key) ? parameters : text;
  };
  if (parameters.has("full_attention")) {
    text.reject("rope_parameters", "one set of parameters for all the layers");
  }

  Rope rope;
  constexpr std::string_view kShare = "partial_rotary_factor";
  const double share = owner(kShare).get(kShare, family.hybrid ? 0.25 : 1.0);
  if (share <= 0 || share > 1 || (!family.hybrid && share != 1)) {
    owner(kShare).reject(kShare, family.hybrid ? "a share above 0, up to 1" : "1");
  }
  rope.dimensions = static_cast<int>(head_size * share);
  rope.theta = owner("rope_theta").get("rope_theta", rope.theta);
  if (family.hybrid) rope.sections = read_rope_sections(owner("mrope_section"), "mrope_section");
  read_scaling(text, settings, context, rope);
  return rope;
}

Architecture read_architecture(const Metadata& text, const Family& family) {
  Architecture model;
  model.family = family.name;
  model.vocabulary = text.get<int>("vocab_size");
  model.hidden = text.get<int>("hidden_size");
  model.context = text.get("max_position_embeddings", family.name == "llama" ? 2048 : 32768);
  model.norm_epsilon = static_cast<float>(text.get("rms_norm_eps", 1e-6));
  model.layers = read_layers(text, family);
  model.attention = read_attention(text, family, model.hidden);
  model.rope = read_rope(text, family, model.attention.head_size, model.context);
  if (family.hybrid) model.delta = read_delta(text);
  model.ffn = text.get<int>(family.mixture ? "moe_intermediate_size" : "intermediate_size");
  if (family.mixture) {
    model.shared_ffn = text.get<int>("shared_expert_intermediate_size");
    model.experts = text.get<int>("num_experts");
    model.experts_used = text.get<int>("num_experts_per_tok");
  }
  finish_architecture(model, text.source());
  return model;
}

Presence required_if(bool condition) { return condition ? Presence::required : Presence::never; }

// A stored head is always used. One that is absent means a tied model, unless the config denies it.
Presence head_presence(const Metadata& root, const Metadata& text) {
  const auto outer = root.find<bool>("tie_word_embeddings");
  const auto inner = text.find<bool>("tie_word_embeddings");
  const bool untied = (outer || inner) && outer != true && inner != true;
  return untied ? Presence::required : Presence::optional;
}

}  // namespace

Metadata text_settings(const Metadata& config_json) {
  return config_json.has("text_config") ? config_json.within("text_config") : config_json;
}

Config read_hf_config(const Metadata& config_json) {
  const Metadata text = text_settings(config_json);
  Config config;
  config.family = read_family(config_json, text);
  refuse_unsupported(text);
  config.architecture = read_architecture(text, config.family);
  refuse_sliding_window(text, config.architecture);

  // Qwen2 has its three biases whatever the config says.
  const bool attention_bias = !config.family.qkv_bias && text.get("attention_bias", false);
  config.head = head_presence(config_json, text);
  config.qkv_bias = required_if(attention_bias || config.family.qkv_bias);
  config.output_bias = required_if(attention_bias);
  config.ffn_bias = required_if(config.family.name == "llama" && text.get("mlp_bias", false));
  return config;
}

}  // namespace headrace::checkpoint
