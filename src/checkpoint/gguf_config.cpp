#include "checkpoint/gguf_config.h"

#include <algorithm>
#include <limits>
#include <string>

#include "base/error.h"

namespace headrace::checkpoint {
namespace {

const StoredTensor* first_under(const Gguf& gguf, std::string_view prefix) {
  const auto found = std::ranges::find_if(
      gguf.tensors, [&](const StoredTensor& tensor) { return tensor.name.starts_with(prefix); });
  return found == gguf.tensors.end() ? nullptr : &*found;
}

Family read_family(const Metadata& metadata) {
  constexpr std::string_view kKey = "general.architecture";
  const auto name = metadata.get<std::string>(kKey);
  if (name == "clip") {
    fail("{}: this is a vision tower (mmproj); expected the language model's file",
         metadata.source());
  }
  if (metadata.get<std::string>("general.type", "model") == "adapter") {
    metadata.reject("general.type", "a whole model");
  }
  return find_family(name, &Family::gguf_name, metadata, kKey);
}

// block_count includes the draft head's blocks, whether or not the file has them.
int count_trunk_layers(const Gguf& gguf, const Metadata& settings, const Family& family) {
  const int blocks = read_layer_count(settings, "block_count");
  const std::string last = fmt::format("blk.{}.", blocks - 1);
  const auto ends_regularly = [&](int count) {
    return regular_layers(family, count, settings).back() == Mixer::attention;
  };
  if (const int drafts = settings.get("nextn_predict_layers", 0); drafts != 0) {
    if (drafts < 0 || drafts >= blocks) {
      settings.reject("nextn_predict_layers", fmt::format("fewer than the {} blocks", blocks));
    }
    if (!first_under(gguf, "blk.0.") && first_under(gguf, "blk.")) {
      fail("{}: this is a draft head (MTP) alone; expected the model's own file",
           settings.source());
    }
    // A tool that strips the head may lower the count, and leave this key.
    const bool stripped = family.hybrid && first_under(gguf, last) &&
                          !first_under(gguf, last + "nextn.") && ends_regularly(blocks) &&
                          !ends_regularly(blocks - drafts);
    return stripped ? blocks : blocks - drafts;
  }
  if (!family.hybrid || blocks == 1) return blocks;

  // With no key to say so, a head shows as its own tensors, or as one absent block too many.
  const bool surplus = !first_under(gguf, last) && ends_regularly(blocks - 1);
  return surplus || first_under(gguf, last + "nextn.") ? blocks - 1 : blocks;
}

// The key may hold one number for all the layers, or one for each, with 0 where it does not apply.
int read_uniform(const Metadata& settings, std::string_view key, int layers) {
  auto values = settings.get<std::vector<int>>(key);
  if (values.size() != 1 && std::ssize(values) < layers) {
    settings.reject(key, fmt::format("one value, or one for each of the {} layers", layers));
  }
  values.resize(layers);
  std::erase(values, 0);
  if (values.empty()) return 0;
  if (std::ranges::count(values, values.front()) != std::ssize(values)) {
    settings.reject(key, "the same value for each layer");
  }
  return values.front();
}

// The tensors decide, since converters mark delta layers in three ways, or lose an irregular order.
std::vector<Mixer> read_layers(const Gguf& gguf, const Family& family, int count) {
  std::vector<Mixer> layers;
  for (int i = 0; i < count; ++i) {
    const bool delta = family.hybrid && first_under(gguf, fmt::format("blk.{}.ssm_", i));
    layers.push_back(delta ? Mixer::delta : Mixer::attention);
  }
  return layers;
}

AttentionShape read_attention(const Metadata& settings, const Family& family, int hidden,
                              int layers) {
  AttentionShape shape{.gated = family.hybrid};
  shape.query_heads = read_uniform(settings, "attention.head_count", layers);
  shape.kv_heads = settings.has("attention.head_count_kv")
                       ? read_uniform(settings, "attention.head_count_kv", layers)
                       : shape.query_heads;
  shape.head_size = settings.get("attention.key_length", hidden / std::max(shape.query_heads, 1));
  if (settings.get("attention.value_length", shape.head_size) != shape.head_size) {
    settings.reject("attention.value_length", fmt::format("{}, as for keys", shape.head_size));
  }
  return shape;
}

DeltaShape read_delta(const Metadata& settings) {
  const int value_heads = settings.get<int>("ssm.time_step_rank");
  const int values = settings.get<int>("ssm.inner_size");
  if (value_heads > 0 && values % value_heads != 0) {
    settings.reject("ssm.inner_size", fmt::format("a multiple of the {} heads", value_heads));
  }
  return {.key_heads = settings.get<int>("ssm.group_count"),
          .value_heads = value_heads,
          .key_size = settings.get<int>("ssm.state_size"),
          .value_size = values / std::max(value_heads, 1),
          .conv_width = settings.get<int>("ssm.conv_kernel"),
          // Only Ollama's converter writes this key.
          .tiled_heads = settings.get("ssm.v_head_reordered", true)};
}

void read_scaling(const Metadata& settings, int context, Rope& rope) {
  const Metadata scaling = settings.within("rope.scaling");
  for (const auto& [key, neutral] :
       {std::pair{"attn_factor", 1}, {"yarn_ext_factor", 1}, {"yarn_log_multiplier", 0}}) {
    if (scaling.get<double>(key, neutral) != neutral) scaling.reject(key, std::to_string(neutral));
  }
  // A factor with no type is linear, and a factor of 0 is none.
  const auto type = scaling.get<std::string>("type", "linear");
  if (type != "none" && type != "linear" && type != "yarn") {
    scaling.reject("type", "a supported RoPE type: none, linear, yarn");
  }
  const double factor = scaling.get("factor", settings.get("rope.scale_linear", 0.0));
  if (type == "none" || factor == 0) return;

  rope.scaling = type == "yarn" ? Rope::Scaling::yarn : Rope::Scaling::linear;
  rope.factor = factor;
  rope.original_context = scaling.get("original_context_length", context);
  rope.beta_fast = scaling.get("yarn_beta_fast", rope.beta_fast);
  rope.beta_slow = scaling.get("yarn_beta_slow", rope.beta_slow);
  rope.attention_factor = scaling.get("yarn_attn_factor", rope.attention_factor);
}

Rope read_rope(const Metadata& settings, const Family& family, int head_size, int context) {
  Rope rope;
  rope.dimensions = settings.get("rope.dimension_count", family.hybrid ? head_size / 4 : head_size);
  rope.theta = settings.get("rope.freq_base", rope.theta);
  rope.adjacent_pairs = family.name == "llama";
  if (family.hybrid) rope.sections = read_rope_sections(settings, "rope.dimension_sections");
  read_scaling(settings, context, rope);
  return rope;
}

// A row for each token, and any more that the embedding is padded with.
int read_vocabulary(const Gguf& gguf) {
  std::uint64_t rows = gguf.metadata.count_strings("tokenizer.ggml.tokens");
  if (rows == 0) gguf.metadata.reject("tokenizer.ggml.tokens", "a list of strings");
  const StoredTensor* embedding = first_under(gguf, "token_embd.weight");
  if (embedding != nullptr && embedding->shape.size() == 2) {
    rows = std::max(rows, embedding->shape[0]);
  }
  return static_cast<int>(std::min<std::uint64_t>(rows, std::numeric_limits<int>::max()));
}

}  // namespace

Config read_gguf_config(const Gguf& gguf) {
  Config config;
  const Family& family = config.family = read_family(gguf.metadata);
  const Metadata settings = gguf.metadata.within(family.gguf_name);
  const int layers = count_trunk_layers(gguf, settings, family);
  if (family.qkv_bias) config.qkv_bias = Presence::required;

  Architecture& model = config.architecture;
  model.family = family.name;
  model.vocabulary = read_vocabulary(gguf);
  model.hidden = settings.get<int>("embedding_length");
  model.context = settings.get<int>("context_length");
  model.norm_epsilon = static_cast<float>(settings.get<double>("attention.layer_norm_rms_epsilon"));
  model.layers = read_layers(gguf, family, layers);
  model.attention = read_attention(settings, family, model.hidden, layers);
  model.rope = read_rope(settings, family, model.attention.head_size, model.context);
  if (family.hybrid) model.delta = read_delta(settings);
  model.ffn = read_uniform(
      settings, family.mixture ? "expert_feed_forward_length" : "feed_forward_length", layers);
  if (family.mixture) {
    model.shared_ffn = settings.get("expert_shared_feed_forward_length", model.ffn);
    model.experts = settings.get<int>("expert_count");
    model.experts_used = settings.get<int>("expert_used_count");
  } else if (settings.get("expert_count", 0) != 0) {
    settings.reject("expert_count", "0, as this family is supported only without experts");
  }
  finish_architecture(model, settings.source());

  const int window = settings.get("attention.sliding_window", 0);
  if (window > 0 && window < model.context) {
    settings.reject("attention.sliding_window", "none, as sliding windows are not supported");
  }
  return config;
}

std::string find_head_declaration(const Gguf& gguf, const Config& config) {
  std::string drafts = fmt::format("{}.nextn_predict_layers", config.family.gguf_name);
  const std::string blocks = fmt::format("{}.block_count", config.family.gguf_name);
  if (gguf.metadata.get(drafts, 0) > 0) return drafts;
  return gguf.metadata.get<int>(blocks) > std::ssize(config.architecture.layers) ? blocks : "";
}

}  // namespace headrace::checkpoint
