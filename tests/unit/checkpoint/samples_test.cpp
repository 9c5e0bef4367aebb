// Files that other programs wrote.
#include <cmath>
#include <numeric>

#include "checkpoint/hf_config.h"
#include "tiny.h"

namespace headrace::checkpoint {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

// Hidden size, delta and attention layers, query, key-value and value heads, width, experts.
using Dimensions = std::array<long, 8>;

Dimensions dimensions(const Architecture& model) {
  return {model.hidden,
          std::ranges::count(model.layers, Mixer::delta),
          std::ranges::count(model.layers, Mixer::attention),
          model.attention.query_heads,
          model.attention.kv_heads,
          model.delta.value_heads,
          model.ffn,
          model.experts};
}

void expect_hybrid_constants(const Architecture& model) {
  EXPECT_THAT((std::array{model.attention.head_size, model.rope.dimensions, model.delta.key_size,
                          model.delta.value_size, model.delta.conv_width, model.context}),
              ElementsAre(256, 64, 128, 128, 4, 262144));
  EXPECT_THAT(model.rope.sections, ElementsAre(11, 11, 10));
  EXPECT_EQ(model.rope.theta, 1e7);
  EXPECT_EQ(model.norm_epsilon, 1e-6F);
  EXPECT_TRUE(model.attention.gated);
}

Checkpoint open_pocket(const std::filesystem::path& path) {
  Checkpoint pocket = open_checkpoint(path);
  EXPECT_EQ(dimensions(pocket.architecture), (Dimensions{256, 3, 1, 4, 2, 4, 128, 8}));
  expect_hybrid_constants(pocket.architecture);
  EXPECT_THAT(pocket.stop_tokens, ElementsAre(976, 978));
  EXPECT_EQ(pocket.eos_token, "<|im_end|>");
  EXPECT_THAT(pocket.chat_template.value(), HasSubstr("<think>"));
  return pocket;
}

double relative_error(const Matrix& matrix, const Matrix& reference) {
  const std::vector<float> found = quant::dequantise(matrix);
  const std::vector<float> exact = quant::dequantise(reference);
  double error = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) error += std::pow(found.at(i) - exact[i], 2);
  return std::sqrt(error / std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0));
}

TEST(Pocket, TheBundledGgufOpens) {
  const Checkpoint pocket = open_pocket(testing::kPocketGguf);
  EXPECT_TRUE(pocket.architecture.delta.tiled_heads);
  EXPECT_EQ(pocket.name, "pocket-Q4_K_M");
  EXPECT_THAT(pocket.formats,
              ::testing::AllOf(HasSubstr("GGUF"), HasSubstr("Q4_K"), HasSubstr("Q5_0")));
}

// Four bits leave an error of about 0.1, and the wrong tensor one of about 1.4.
TEST(Pocket, TheThreeFormatsHoldOneModel) {
  SKIP_WITHOUT_SHARED();
  const DecoderTensors exact = open_pocket(testing::kShared / "pocket/hf").tensors;
  for (const auto& path : {testing::kPocketGguf, testing::kShared / "pocket/mlx-4bit"}) {
    SCOPED_TRACE(path);
    const DecoderTensors other = open_pocket(path).tensors;
    EXPECT_LT(relative_error(other.embedding, exact.embedding), 0.15);
    // MLX rounds 1 + w to BF16.
    EXPECT_THAT(other.final_norm, Pointwise(FloatNear(0x1p-7F), exact.final_norm));
    const auto& delta = std::get<DeltaTensors>(other.layers[1].mixer);
    const auto& exact_delta = std::get<DeltaTensors>(exact.layers[1].mixer);
    EXPECT_EQ(delta.norm, exact_delta.norm);
    EXPECT_FLOAT_EQ(delta.decay[0], exact_delta.decay[0]);
    for (std::size_t layer = 0; layer < exact.layers.size(); ++layer) {
      const auto& experts = std::get<MixtureTensors>(other.layers[layer].ffn).experts;
      const auto& exact_experts = std::get<MixtureTensors>(exact.layers[layer].ffn).experts;
      for (const auto role : {&SwigluTensors::gate, &SwigluTensors::up, &SwigluTensors::down}) {
        EXPECT_LT(relative_error((experts[5].*role).weight, (exact_experts[5].*role).weight), 0.15);
      }
    }
  }
}

TEST(SampleConfigs, GiveThePublishedDimensions) {
  SKIP_WITHOUT_SHARED();
  const auto read = [](const std::string& name) {
    return read_hf_config(
               read_json_metadata(testing::kShared / "spec/samples/configs" / (name + ".json")))
        .architecture;
  };
  const Dimensions small = {1024, 18, 6, 8, 2, 16, 3584, 0};
  const Dimensions dense = {5120, 48, 16, 24, 4, 48, 17408, 0};
  const Dimensions flagship = {2048, 30, 10, 16, 2, 32, 512, 256};
  const std::map<std::string, Dimensions> hybrids = {
      {"Qwen3.5-0.8B", small},
      {"MiniCPM-V-4.7-1B-mlx-4bit", small},
      {"Qwen3.5-27B", dense},
      {"Qwen3.6-27B", dense},
      {"Qwen3.6-35B-A3B", flagship},
      {"MiniCPM-V-4.7-35B-A3B", flagship},
      {"Qwen3.6-35B-A3B-mlx-4bit.reconstructed", flagship},
      {"Qwen3.6-35B-A3B-PARO.reconstructed", flagship},
      {"Qwen3.5-122B-A10B", {3072, 36, 12, 32, 2, 64, 1024, 256}}};
  for (const auto& [name, expected] : hybrids) {
    SCOPED_TRACE(name);
    const Architecture model = read(name);
    EXPECT_EQ(dimensions(model), expected);
    expect_hybrid_constants(model);
  }

  const Architecture plain = read("Qwen3-0.6B");
  EXPECT_EQ(dimensions(plain), (Dimensions{1024, 0, 28, 16, 8, 0, 3072, 0}));
  EXPECT_THAT((std::array{plain.rope.dimensions, plain.vocabulary, plain.context}),
              ElementsAre(128, 151936, 40960));
  EXPECT_EQ(plain.rope.theta, 1e6);
}

}  // namespace
}  // namespace headrace::checkpoint
