// What a checkpoint's settings say about its model, and the checks that every format shares.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "checkpoint/architecture.h"
#include "checkpoint/metadata.h"

namespace headrace::checkpoint {

struct Family {
  std::string_view name;  // As config.json spells it.
  std::string_view gguf_name;
  bool hybrid = false;  // Delta layers, gated attention and zero-centred norms.
  bool mixture = false;
  bool head_norms = false;  // Of each query and key head.
  bool qkv_bias = false;
};

inline constexpr auto kFamilies = std::to_array<Family>({
    {.name = "qwen3_5_moe",
     .gguf_name = "qwen35moe",
     .hybrid = true,
     .mixture = true,
     .head_norms = true},
    {.name = "qwen3_5", .gguf_name = "qwen35", .hybrid = true, .head_norms = true},
    {.name = "qwen3", .gguf_name = "qwen3", .head_norms = true},
    {.name = "qwen2", .gguf_name = "qwen2", .qkv_bias = true},
    {.name = "llama", .gguf_name = "llama"},
});

enum class Presence : std::uint8_t { never, optional, required };

struct Config {
  Family family;
  Architecture architecture;
  Presence head = Presence::optional;
  Presence qkv_bias = Presence::optional;
  Presence output_bias = Presence::optional;
  Presence ffn_bias = Presence::optional;
};

// Each limit is far above any released model, and together they keep a tensor's rows within an int.
inline constexpr int kMaxLayers = 512;
inline constexpr int kMaxWidth = 1 << 17;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxHeadSize = 1024;
inline constexpr int kMaxExperts = 2048;
inline constexpr int kMaxConvWidth = 16;
inline constexpr int kMaxContext = 1 << 24;  // A longer one is cut to this.

// The family whose `spelling` is `name`. Otherwise rejects `key`, listing those that there are.
Family find_family(std::string_view name, std::string_view Family::* spelling,
                   const Metadata& settings, std::string_view key);

// The number under `key`, checked so that it is safe to allocate by.
int read_layer_count(const Metadata& settings, std::string_view key);

// In a hybrid, every full_attention_interval-th layer is attention.
std::vector<Mixer> regular_layers(const Family& family, int count, const Metadata& settings);

// The pairs for each of the three axes, from a list that may have a fourth, unused entry.
std::array<int, 3> read_rope_sections(const Metadata& settings, std::string_view key);

// Checks the limits and the relations between sizes, then extends the context by the RoPE scaling.
void finish_architecture(Architecture& architecture, std::string_view source);

}  // namespace headrace::checkpoint
