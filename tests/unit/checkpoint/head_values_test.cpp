// What is made of a draft head's tensors once they are found.
#include <cstring>
#include <limits>
#include <random>

#include "tiny_head.h"

namespace headrace::checkpoint {
namespace {

using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;
using Norms = DraftHeadOptions::Norms;

class HeadValues : public ::testing::Test {
 protected:
  DraftHead find(const TinyTensors& head, Norms norms = Norms::detect) {
    tiny_.files["mtp.safetensors"] = safetensors_bytes(head);
    return find_head(tiny_.save(tiny_.home), {.path = {}, .norms = norms});
  }

  // The mean gains of the model's own query and key, feed-forward and final norms.
  void set_model_gains(float attention, float ffn, float last) {
    for (auto& [name, tensor] : tiny_.tensors) {
      if (name.ends_with("_norm.weight")) tensor = ramp({16}, attention - 1);
      if (name.ends_with("post_attention_layernorm.weight")) tensor = ramp({64}, ffn - 1);
    }
    tiny_.tensors["model.norm.weight"] = ramp({64}, last - 1);
  }

  // Stores norm i as w where bit i of `raw` is set, and expects `gains` back.
  void expect_gains(const NormMeans& gains, unsigned raw) {
    NormMeans stored = gains;
    for (std::size_t i = 0; i < stored.size(); ++i) stored[i] -= static_cast<float>(raw >> i & 1);
    set_norm_means(head_, stored);
    EXPECT_THAT(norm_means(find(head_).tensors.value()), Pointwise(FloatNear(1e-4F), gains)) << raw;
  }

  TinyHf tiny_{"qwen3_5_moe"};
  TinyTensors head_ = tiny_head(tiny_);
};

TEST_F(HeadValues, EveryMixOfNormsIsReadOnMeasuredSizes) {
  struct Size {
    std::array<float, 3> model;
    NormMeans head;
  };
  // The 35B and the 27B, at both ends of their reported distances from the model's; then pocket.
  for (const Size& size :
       {Size{{1.56F, 1.31F, 2.63F}, {0.27F, 0.49F, 0.9F, 1.75F, 1.75F, 1.87F, 2.9F}},
        Size{{1.19F, 1.02F, 1.96F}, {0.56F, 0.83F, 1.04F, 1.75F, 1.75F, 1.21F, 2.3F}},
        Size{{1.4F, 1.45F, 2.3F}, {0.3F, 0.5F, 1.0F, 1.75F, 1.75F, 1.85F, 2.7F}}}) {
    set_model_gains(size.model[0], size.model[1], size.model[2]);
    for (unsigned raw = 0; raw < 128; ++raw) expect_gains(size.head, raw);
  }
}

TEST_F(HeadValues, TheEmbeddingsNormDecidesOnAnUnfamiliarSize) {
  set_model_gains(1.4F, 1.2F, 4.3F);
  for (const unsigned raw : {0U, 127U}) {
    expect_gains({0.5F, 1.1F, 1.6F, 2.5F, 1.1F, 1.4F, 3.4F}, raw);
  }
  // A mean that is too low for a gain still tells.
  expect_gains({0.5F, 0.7F, 1.1F, 2.5F, 1.1F, 1.4F, 3.4F}, 0b110);
}

TEST_F(HeadValues, TheModelsOwnShardsAreRawUnlessTheySayOtherwise) {
  for (const NormMeans& stored : {NormMeans{-0.5F, -0.3F, 0, 0.3F, 0.3F, 0.3F, 1.2F},
                                  NormMeans{0.5F, 0.7F, 1, 0.3F, 0.3F, 1.3F, 1.2F}}) {
    set_norm_means(tiny_.tensors, stored);
    tiny_.tensors.insert(head_.begin(), head_.end());
    EXPECT_THAT(find_head(tiny_.save(tiny_.home)).description,
                HasSubstr(stored[0] < 0 ? "norms raw" : "norms mixed (raw: q_norm, k_norm; shif"));
  }
}

TEST_F(HeadValues, TheOverrideAppliesToAllSeven) {
  const NormMeans stored = {0.3F, -0.5F, 1, 0.3F, 0.3F, 1.3F, 1.3F};
  set_norm_means(head_, stored);
  const DraftHead shifted = find(head_, Norms::shifted);
  EXPECT_THAT(shifted.description, HasSubstr("norms shifted, as asked"));
  EXPECT_THAT(norm_means(shifted.tensors.value()), Pointwise(FloatNear(1e-4F), stored));
  EXPECT_THAT(norm_means(find(head_, Norms::raw).tensors.value()),
              Pointwise(FloatNear(1e-4F), NormMeans{1.3F, 0.5F, 2, 1.3F, 1.3F, 2.3F, 2.3F}));
}

TEST_F(HeadValues, AnUntrainedModelsHeadMayHaveNormsOfZeros) {
  for (TinyTensors* tensors : {&tiny_.tensors, &head_}) {
    for (auto& [name, tensor] : *tensors) {
      if (tensor.shape.size() == 1) tensor = zeros(tensor.shape, "F32", 4);
    }
  }
  EXPECT_THAT(norm_means(find(head_).tensors.value()), ::testing::Each(1.0F));
}

TEST_F(HeadValues, ExpertsHaveAnyLayout) {
  const auto last_up = [&] {
    const DraftHead head = find(head_);
    const auto& mixture = std::get<MixtureTensors>(head.tensors.value().layer.ffn);
    return quant::dequantise(mixture.experts.at(2).up.weight).front();
  };
  EXPECT_EQ(last_up(), 2.5F);
  const std::string mlp = "mtp.layers.0.mlp.";
  std::erase_if(head_, [&](const auto& entry) { return entry.first.starts_with(mlp + "experts"); });
  for (const char* expert : {"0", "1", "2"}) {
    head_[mlp + "experts." + expert + ".gate_proj.weight"] = ramp({32, 64});
    head_[mlp + "experts." + expert + ".up_proj.weight"] = ramp({32, 64}, 20);
    head_[mlp + "experts." + expert + ".down_proj.weight"] = ramp({64, 32});
  }
  head_[mlp + "experts.0.up_proj.weight"] = zeros({32, 64}, "F32", 4);  // One dead expert is fine.
  EXPECT_EQ(last_up(), 20);
  head_[mlp + "switch_mlp.gate_proj.weight"] = ramp({3, 32, 64});
  head_[mlp + "switch_mlp.up_proj.weight"] = ramp({3, 32, 64}, 30);
  head_[mlp + "switch_mlp.down_proj.weight"] = ramp({3, 64, 32});
  EXPECT_EQ(last_up(), 31);
}

TEST_F(HeadValues, FcMayBeQuantised) {
  head_["mtp.fc.weight"] = zeros({64, 16}, "U32", 4);
  head_["mtp.fc.scales"] = ramp({64, 2});
  head_["mtp.fc.biases"] = ramp({64, 2}, 7);
  expect_head(find(head_));
  head_["mtp.fc.biases"] = zeros({64, 2}, "F32", 4);
  expect_problem(find(head_), {"mtp.fc.weight holds only zeros"});
}

TEST_F(HeadValues, AFaultInAnyTensorIsNamed) {
  for (const auto& [name, tensor] : head_) {
    TinyTensors bad = head_;
    bad[name] = zeros(tensor.shape, "F32", 4);
    expect_problem(find(bad), {"mtp.safetensors: tensor " + name, "only zeros"});

    bad[name] = tensor;
    const float infinity = std::numeric_limits<float>::infinity();
    std::memcpy(&bad[name].bytes[tensor.bytes.size() - 4], &infinity, 4);
    expect_problem(find(bad), {name, "expected finite"});

    Shape wider = tensor.shape;
    wider.back() *= 2;
    bad[name] = ramp(wider, 1);
    expect_problem(find(bad), {name, "has shape"});

    bad[name] = zeros(tensor.shape, "F8_E4M3", 1);
    expect_problem(find(bad), {name, "F8_E4M3"});

    bad.erase(name);
    expect_problem(find(bad), {name, "is missing"});
  }
}

TEST_F(HeadValues, AMisshapenPackedMatrixIsNamed) {
  rename(head_, "q_proj.weight", "q_proj.qweight");
  expect_problem(find(head_), {"q_proj.qweight", "expected"});
}

TEST_F(HeadValues, DamageToASideFileNeverThrowsOrLogs) {
  const std::filesystem::path model = tiny_.save(tiny_.home);
  const Checkpoint checkpoint = open_checkpoint(model);
  std::mt19937 random(1);
  int problems = 0;
  ::testing::internal::CaptureStderr();
  for (const std::string& sound :
       {safetensors_bytes(head_), gguf_bytes(tiny_head(TinyGguf("qwen35moe")))}) {
    for (int round = 0; round < 300; ++round) {
      std::string bytes = sound;
      bytes[random() % 2400] = static_cast<char>(random());
      const DraftHead head =
          find_draft_head(model, checkpoint, {.path = tiny_.home.write("damaged", bytes)});
      EXPECT_EQ(head.tensors.has_value(), head.problem.empty());
      problems += head.tensors ? 0 : 1;
    }
  }
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  EXPECT_GT(problems, 300);
}

TEST(PocketHead, IsTheSameInEachPackaging) {
  const DraftHead embedded = find_head(testing::kPocketGguf);
  // As the gguf package reads them.
  const NormMeans gains = {0.3F, 0.5F, 1.0F, 1.75F, 1.75F, 1.85F, 2.7F};
  EXPECT_THAT(norm_means(embedded.tensors.value()), Pointwise(FloatNear(1e-3F), gains));

  SKIP_WITHOUT_SHARED();
  const std::filesystem::path hf = testing::kShared / "pocket/hf";
  const std::filesystem::path mlx = testing::kShared / "pocket/mlx-4bit";
  expect_problem(find_head(mlx), {"mtp_num_hidden_layers"});
  for (const DraftHead& head :
       {find_head(hf), find_head(mlx, {.path = hf}), find_head(mlx, {.path = testing::kPocketGguf}),
        find_head(testing::kPocketGguf, {.path = hf / "model-00002-of-00002.safetensors"})}) {
    EXPECT_THAT(norm_means(head.tensors.value()), Pointwise(FloatNear(1e-3F), gains));
    EXPECT_EQ(head.tensors.value().hidden_norm, embedded.tensors.value().hidden_norm);
  }
}

}  // namespace
}  // namespace headrace::checkpoint
