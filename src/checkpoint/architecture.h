// The shape of a decoder, whichever file described it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace headrace::checkpoint {

struct Rope {
  enum class Scaling : std::uint8_t { none, linear, yarn, llama3 };

  int dimensions = 0;  // How many of a head's values rotate.
  double theta = 10000;
  bool adjacent_pairs = false;    // Pairs (2i, 2i+1), as in Llama GGUFs, not (i, i + dimensions/2).
  std::array<int, 3> sections{};  // Pairs that follow each axis (T, H, W); all zero for T alone.

  Scaling scaling = Scaling::none;
  double factor = 1;
  int original_context = 0;
  double beta_fast = 32;             // YaRN.
  double beta_slow = 1;              // YaRN.
  bool truncate = true;              // YaRN: round the ends of the ramp outwards.
  double attention_factor = 0;       // YaRN; 0 for the usual 1 + 0.1 ln(factor).
  double low_frequency_factor = 1;   // Llama 3.
  double high_frequency_factor = 4;  // Llama 3.
  std::vector<float> divisors;       // Of each frequency, where a file stores its scaling so.
};

struct AttentionShape {
  int query_heads = 0;
  int kv_heads = 0;  // Divides query_heads.
  int head_size = 0;
  bool gated = false;  // The query projection gives [query | gate] for each head.
};

struct DeltaShape {
  int key_heads = 0;
  int value_heads = 0;  // A multiple of key_heads.
  int key_size = 0;
  int value_size = 0;
  int conv_width = 0;
  // Value head j uses key head j % key_heads, as in GGUFs, not j / (value_heads / key_heads).
  bool tiled_heads = false;

  int keys() const { return key_heads * key_size; }
  int values() const { return value_heads * value_size; }
  int channels() const { return 2 * keys() + values(); }
};

enum class Mixer : std::uint8_t { attention, delta };

struct Architecture {
  std::string
      family;  // The text model's type: "qwen3_5_moe", "qwen3_5", "qwen3", "qwen2", "llama".
  int vocabulary = 0;  // Rows of the embedding; the tokenizer may have fewer tokens.
  int hidden = 0;
  int context = 0;  // The most positions, with any RoPE scaling counted in.
  float norm_epsilon = 0;
  std::vector<Mixer> layers;
  AttentionShape attention;
  Rope rope;
  DeltaShape delta;
  int ffn = 0;         // Width of the dense feed-forward block, or of one routed expert.
  int shared_ffn = 0;  // Width of the shared expert.
  int experts = 0;     // 0 for a dense model.
  int experts_used = 0;
};

}  // namespace headrace::checkpoint
