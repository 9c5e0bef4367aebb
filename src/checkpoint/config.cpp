#include "checkpoint/config.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "text/tokenizer_spec.h"

namespace headrace::checkpoint {
namespace {

class Checker {
 public:
  explicit Checker(std::string_view source) : source_(source) {}

  void range(std::string_view what, double value, double least, double most) const {
    if (value >= least && value <= most) return;
    fail("{}: the {} is {}; expected {} to {}", source_, what, value, least, most);
  }

  void count(std::string_view what, int value, int most) const { range(what, value, 1, most); }

  void multiple(std::string_view what, int value, int of) const {
    if (value % of == 0) return;
    fail("{}: the {} is {}; expected a multiple of {}", source_, what, value, of);
  }

 private:
  std::string_view source_;
};

void check_attention(const AttentionShape& attention, const Checker& check) {
  check.count("number of attention heads", attention.query_heads, kMaxHeads);
  check.count("number of key-value heads", attention.kv_heads, attention.query_heads);
  check.multiple("number of attention heads", attention.query_heads, attention.kv_heads);
  check.count("attention head size", attention.head_size, kMaxHeadSize);
}

void check_delta(const DeltaShape& delta, const Checker& check) {
  check.count("number of linear key heads", delta.key_heads, kMaxHeads);
  check.count("number of linear value heads", delta.value_heads, kMaxHeads);
  check.multiple("number of linear value heads", delta.value_heads, delta.key_heads);
  check.count("linear key head size", delta.key_size, kMaxHeadSize);
  check.count("linear value head size", delta.value_size, kMaxHeadSize);
  check.count("convolution width", delta.conv_width, kMaxConvWidth);
}

void check_rope(const Rope& rope, int head_size, const Checker& check) {
  check.range("number of rotary dimensions", rope.dimensions, 2, head_size);
  check.multiple("number of rotary dimensions", rope.dimensions, 2);
  check.range("RoPE base (theta)", rope.theta, 2, 1e15);
  for (const int pairs : rope.sections) check.range("RoPE section", pairs, 0, kMaxHeadSize);
  if (rope.scaling == Rope::Scaling::none) return;

  check.range("RoPE scaling factor", rope.factor, 1, 1e6);
  check.range("original context length", rope.original_context, 1, 0x1p31);
  check.range("YaRN beta_slow", rope.beta_slow, 1e-6, 1e6);
  check.range("YaRN beta_fast", rope.beta_fast, rope.beta_slow, 1e6);
  check.range("YaRN attention factor", rope.attention_factor, 0, 100);
  check.range("RoPE low_freq_factor", rope.low_frequency_factor, 1e-6, 1e6);
  check.range("RoPE high_freq_factor", rope.high_frequency_factor, rope.low_frequency_factor + 1e-6,
              1e6);
}

}  // namespace

Family find_family(std::string_view name, std::string_view Family::* spelling,
                   const Metadata& settings, std::string_view key) {
  const auto* found = std::ranges::find(kFamilies, name, spelling);
  if (found != kFamilies.end()) return *found;
  std::string names;
  for (const Family& family : kFamilies) {
    names.append(names.empty() ? "" : ", ").append(family.*spelling);
  }
  settings.reject(key, "a supported architecture: " + names);
}

int read_layer_count(const Metadata& settings, std::string_view key) {
  const int count = settings.get<int>(key);
  if (count < 1 || count > kMaxLayers) settings.reject(key, fmt::format("1 to {}", kMaxLayers));
  return count;
}

std::vector<Mixer> regular_layers(const Family& family, int count, const Metadata& settings) {
  const int interval = family.hybrid ? settings.get("full_attention_interval", 4) : 1;
  if (interval < 1) settings.reject("full_attention_interval", "1 or more");
  std::vector<Mixer> layers;
  for (int i = 1; i <= count; ++i) {
    layers.push_back(i % interval == 0 ? Mixer::attention : Mixer::delta);
  }
  return layers;
}

std::array<int, 3> read_rope_sections(const Metadata& settings, std::string_view key) {
  const auto sections = settings.get(key, std::vector{11, 11, 10});
  if (sections.size() != 3 && (sections.size() != 4 || sections[3] != 0)) {
    settings.reject(key, "three sections");
  }
  return {sections[0], sections[1], sections[2]};
}

void finish_architecture(Architecture& architecture, std::string_view source) {
  const Checker check(source);
  check.count("vocabulary size", architecture.vocabulary, text::kMaxTokens);
  check.count("hidden size", architecture.hidden, kMaxWidth);
  check.count("feed-forward width", architecture.ffn, kMaxWidth);
  check.range("context length", architecture.context, 1, 0x1p31);
  check.range("norm epsilon", architecture.norm_epsilon, 1e-30, 1);
  check_attention(architecture.attention, check);
  check_rope(architecture.rope, architecture.attention.head_size, check);

  const Family& family = *std::ranges::find(kFamilies, architecture.family, &Family::name);
  if (family.hybrid) check_delta(architecture.delta, check);
  if (family.mixture) {
    check.count("number of experts", architecture.experts, kMaxExperts);
    check.count("number of experts for each token", architecture.experts_used,
                architecture.experts);
    check.count("shared expert's width", architecture.shared_ffn, kMaxWidth);
  }

  // Llama 3's factor applies to some frequencies only, and says nothing about the length.
  const Rope& rope = architecture.rope;
  const bool stretched =
      rope.scaling == Rope::Scaling::linear || rope.scaling == Rope::Scaling::yarn;
  const double reach = stretched ? rope.original_context * rope.factor : 0;
  architecture.context = static_cast<int>(
      std::min<double>(std::max<double>(architecture.context, reach), kMaxContext));
}

}  // namespace headrace::checkpoint
