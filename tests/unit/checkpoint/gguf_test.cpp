#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "tiny.h"

namespace headrace::checkpoint {
namespace {

using ::testing::ElementsAre;
using Numbers = std::vector<std::int64_t>;

TEST(Gguf, EveryFamilyMatchesItsSafetensorsTwin) {
  for (const auto& [gguf, hf] : {std::pair{"qwen35moe", "qwen3_5_moe"},
                                 {"qwen35", "qwen3_5"},
                                 {"qwen3", "qwen3"},
                                 {"qwen2", "qwen2"},
                                 {"llama", "llama"}}) {
    SCOPED_TRACE(gguf);
    const Checkpoint ours = TinyGguf(gguf).open();
    const Checkpoint twin = TinyHf(hf).open();
    EXPECT_EQ(ours.architecture.family, hf);
    EXPECT_EQ(ours.architecture.layers, twin.architecture.layers);
    EXPECT_EQ(ours.architecture.rope.dimensions, twin.architecture.rope.dimensions);
    EXPECT_EQ(ours.architecture.rope.adjacent_pairs, std::string_view(gguf) == "llama");
    EXPECT_EQ(ours.tensors.final_norm, twin.tensors.final_norm);
    const auto& mine = std::get<AttentionTensors>(ours.tensors.layers[1].mixer);
    const auto& other = std::get<AttentionTensors>(twin.tensors.layers[1].mixer);
    EXPECT_EQ(quant::dequantise(mine.value.weight), quant::dequantise(other.value.weight));
    EXPECT_EQ(mine.key.bias, other.key.bias);
    EXPECT_EQ(mine.key_norm, other.key_norm);
  }
}

TEST(Gguf, TheDecayIsAlreadyExponentiated) {
  TinyGguf tiny("qwen35");
  EXPECT_EQ(std::get<DeltaTensors>(tiny.open().tensors.layers[0].mixer).decay[0], -1);
  tiny.tensors["blk.0.ssm_a"] = ramp({4}, 1);
  expect_refused(tiny, {"blk.0.ssm_a", "at most 0"});
}

TEST(Gguf, ADraftHeadIsSkippedWhetherDeclaredOrPresent) {
  for (const bool declared : {false, true}) {
    for (const bool present : {false, true}) {
      TinyGguf tiny("qwen35");
      tiny.keys["qwen35.block_count"] = std::int64_t{3};
      if (declared) tiny.keys["qwen35.nextn_predict_layers"] = std::int64_t{1};
      if (present) {
        tiny.tensors["blk.2.nextn.eh_proj.weight"] = tiny.tensors["blk.2.attn_q.weight"] = {
            .shape = {2, 256}, .bytes = "unknown", .gguf_type = 141};
      }
      EXPECT_EQ(tiny.open().tensors.layers.size(), 2U);
    }
  }
}

TEST(Gguf, ARealLayerIsNeverTakenForADraftHead) {
  TinyGguf tiny("qwen35");
  tiny.keys["qwen35.nextn_predict_layers"] = std::int64_t{1};
  tiny.keys["qwen35.full_attention_interval"] = std::int64_t{4};
  expect_refused(tiny, {"blk.1.", "left over"});
  std::erase_if(tiny.tensors, [](const auto& entry) { return entry.first.starts_with("blk.0."); });
  expect_refused(tiny, {"draft head (MTP) alone"});
}

TEST(Gguf, TheTensorsSayWhichLayersAreAttention) {
  for (const std::int64_t interval : {1, 4}) {
    TinyGguf tiny("qwen35");
    tiny.keys["qwen35.full_attention_interval"] = interval;
    EXPECT_THAT(tiny.open().architecture.layers, ElementsAre(Mixer::delta, Mixer::attention));
    tiny.tensors.erase("blk.0.ssm_a");
    expect_refused(tiny, {"blk.0.ssm_a is missing"});
  }
}

TEST(Gguf, AnUnfilledDownloadGetsOneWarning) {
  TinyGguf tiny("qwen35");
  const auto warnings = [&] {
    log::set_level(log::Level::warn);
    ::testing::internal::CaptureStderr();
    tiny.open();
    return ::testing::internal::GetCapturedStderr();
  };
  EXPECT_EQ(warnings(), "");
  tiny.tensors["blk.1.attn_norm.weight"] = zeros({64}, "F32", 4);
  tiny.tensors["blk.1.post_attention_norm.weight"] = zeros({64}, "F32", 4);
  const std::string text = warnings();
  EXPECT_THAT(text, ::testing::HasSubstr("blk.1.attn_norm.weight holds only zeros"));
  EXPECT_EQ(std::ranges::count(text, '\n'), 1);
}

TEST(Gguf, OllamasDialect) {
  TinyGguf tiny("qwen35moe");
  tiny.keys.erase("qwen35moe.full_attention_interval");
  tiny.keys["qwen35moe.attention.head_count_kv"] = Numbers{0, 2};
  tiny.keys["qwen35moe.rope.dimension_sections"] = Numbers{1, 1, 0};
  rename(tiny.tensors, "ssm_dt.bias", "ssm_dt");
  tiny.tensors["v.blk.0.attn_q.weight"] = tiny.tensors["mtp.fc.weight"] = ramp({8});
  const Architecture model = tiny.open().architecture;
  EXPECT_THAT(model.layers, ElementsAre(Mixer::delta, Mixer::attention));
  EXPECT_THAT(model.rope.sections, ElementsAre(1, 1, 0));
  EXPECT_EQ(model.attention.kv_heads, 2);
  EXPECT_TRUE(model.delta.tiled_heads);
  tiny.keys["qwen35moe.ssm.v_head_reordered"] = false;
  EXPECT_FALSE(tiny.open().architecture.delta.tiled_heads);
}

TEST(Gguf, RopeScaling) {
  TinyGguf tiny("llama");
  tiny.tensors["rope_freqs.weight"] = ramp({8}, 2);
  tiny.keys["llama.rope.scaling.factor"] = 4.0;
  EXPECT_EQ(tiny.open().architecture.rope.scaling, Rope::Scaling::linear);
  tiny.keys["llama.rope.scaling.type"] = "yarn";
  tiny.keys["llama.rope.scaling.original_context_length"] = std::int64_t{4096};
  tiny.keys["llama.rope.scaling.yarn_attn_factor"] = 1.5;
  const Architecture model = tiny.open().architecture;
  EXPECT_EQ(model.rope.scaling, Rope::Scaling::yarn);
  EXPECT_EQ(model.rope.attention_factor, 1.5);
  EXPECT_EQ(model.rope.divisors.at(0), 2);
  EXPECT_EQ(model.context, 16384);
  tiny.tensors["rope_freqs.weight"] = ramp({8}, 0);
  expect_refused(tiny, {"rope_freqs.weight", "divisors"});
}

TEST(Gguf, TextSettings) {
  TinyGguf tiny("qwen3");
  tiny.keys["tokenizer.ggml.eos_token_id"] = std::int64_t{2};
  tiny.keys["tokenizer.ggml.eom_token_id"] = std::int64_t{1};
  tiny.keys["general.sampling.temp"] = 0.25;
  tiny.keys["general.sampling.penalty_repeat"] = 1.5;
  const Checkpoint model = tiny.open();
  // Token 4 is spelled like a stop, but is no control token.
  EXPECT_THAT(model.stop_tokens, ElementsAre(1, 2, 3));
  EXPECT_EQ(model.eos_token, "ab");
  EXPECT_EQ(model.sampling.temperature, 0.25F);
  EXPECT_EQ(model.sampling.repetition_penalty, 1.5F);
  EXPECT_FALSE(model.chat_template);
}

TEST(Gguf, BadSettingsAreNamed) {
  const auto expect = [](const std::string& key, const Metadata::Value& value,
                         const std::string& words) {
    TinyGguf tiny("llama");
    tiny.keys[key] = value;
    expect_refused(tiny, {"tiny.gguf", words});
  };
  expect("general.architecture", "gemma3", "\"gemma3\"; expected a supported architecture");
  expect("general.architecture", "clip", "mmproj");
  expect("general.type", "adapter", "adapter");
  expect("general.alignment", std::int64_t{0}, "power of 2");
  expect("llama.expert_count", std::int64_t{8}, "without experts");
  expect("llama.attention.sliding_window", std::int64_t{512}, "sliding windows");
  expect("llama.attention.head_count_kv", Numbers{2, 4}, "the same value");
  expect("llama.attention.head_count", Numbers{}, "one for each");
  expect("llama.rope.scaling.type", "longrope", "longrope");
  expect("llama.block_count", std::int64_t{3}, "blk.2.attn_norm.weight is missing");
  expect("odd", Metadata::Null{}, "value type 99");
  expect("odd", Metadata::Nested{}, "value type 9");
}

TEST(Gguf, BadTensorsAreNamed) {
  const auto expect = [](const Shape& shape, std::uint32_t type, const std::string& words) {
    TinyGguf tiny("llama");
    TinyTensor& tensor = tiny.tensors["blk.1.attn_k.weight"];
    tensor.shape = shape;
    tensor.gguf_type = type;
    expect_refused(tiny, {"tiny.gguf", "blk.1.attn_k.weight", words});
  };
  expect({32, 64}, 34, "TQ1_0 (type 34)");
  expect({64, 32}, 40, "multiple of 64");
  expect({32, 64}, 141, "type 141");
  expect({32, 64}, 12, "multiple of 256");
  expect({64, 32}, 0, "has shape [64, 32]; expected [32, 64]");
  expect({33, 64}, 0, "runs into");
  expect({1ULL << 40, 1ULL << 40}, 0, "no file can hold");
}

TEST(Gguf, SplitFiles) {
  TinyGguf tiny("qwen3");
  const auto total = static_cast<std::int64_t>(tiny.tensors.size());
  const std::array<TinyTensors, 3> parts = {
      TinyTensors{}, TinyTensors(tiny.tensors.begin(), tiny.tensors.find("output.weight")),
      TinyTensors(tiny.tensors.find("output.weight"), tiny.tensors.end())};
  std::vector<std::filesystem::path> paths;
  for (const TinyTensors& part : parts) {
    tiny.tensors = part;
    tiny.keys["split.no"] = std::int64_t{std::ssize(paths)};
    tiny.keys["split.count"] = std::int64_t{3};
    tiny.keys["split.tensors.count"] = total;
    paths.push_back(
        tiny.home.write(fmt::format("m-0000{}-of-00003.gguf", paths.size() + 1), tiny.bytes()));
    tiny.keys.clear();
  }
  for (const auto& path : {paths[0], paths[2], tiny.home.path()}) {
    const Checkpoint model = open_checkpoint(path);
    EXPECT_EQ(model.name, "m");
    EXPECT_EQ(quant::dequantise(model.tensors.head.value()).front(), 5);
  }
  std::filesystem::copy_file(paths[2], paths[1], std::filesystem::copy_options::overwrite_existing);
  expect_refusal([&] { open_checkpoint(paths[0]); }, {"m-00002-of-00003.gguf", "split.no is 2"});
  std::filesystem::rename(paths[1], tiny.home.path() / "other.gguf");
  expect_refusal([&] { open_checkpoint(paths[0]); }, {"m-00002-of-00003.gguf", "cannot open"});
  expect_refusal([&] { open_checkpoint(tiny.home.path() / "other.gguf"); }, {"one of 3 parts"});
}

}  // namespace
}  // namespace headrace::checkpoint
