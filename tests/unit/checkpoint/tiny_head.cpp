#include "tiny_head.h"

#include <numeric>

namespace headrace::checkpoint {
namespace {

constexpr NormMeans kGains = {0.3F, 0.5F, 1.0F, 1.35F, 1.3F, 1.4F, 1.45F};

struct NormName {
  const char* hf;
  const char* gguf;
  std::uint64_t size;
};

constexpr std::array<NormName, 7> kNorms = {{
    {"pre_fc_norm_embedding", "nextn.enorm", 64},
    {"pre_fc_norm_hidden", "nextn.hnorm", 64},
    {"layers.0.input_layernorm", "attn_norm", 64},
    {"layers.0.self_attn.q_norm", "attn_q_norm", 16},
    {"layers.0.self_attn.k_norm", "attn_k_norm", 16},
    {"layers.0.post_attention_layernorm", "post_attention_norm", 64},
    {"norm", "nextn.shared_head_norm", 64},
}};

TinyTensor with_mean(std::uint64_t size, float mean) {
  return ramp({size}, mean - static_cast<float>(size - 1) / 2 / 4096);
}

TinyTensors copy_layer(const TinyTensors& model, const std::string& from, const std::string& to) {
  TinyTensors layer;
  for (const auto& [name, tensor] : model) {
    if (name.starts_with(from)) layer[to + name.substr(from.size())] = tensor;
  }
  return layer;
}

}  // namespace

void set_norm_means(TinyTensors& tensors, const NormMeans& means) {
  for (std::size_t i = 0; i < kNorms.size(); ++i) {
    tensors[std::string("mtp.") + kNorms[i].hf + ".weight"] = with_mean(kNorms[i].size, means[i]);
  }
}

NormMeans norm_means(const DraftHeadTensors& head) {
  const auto mean = [](const Vector& values) {
    return std::accumulate(values.begin(), values.end(), 0.0F) / static_cast<float>(values.size());
  };
  const auto& attention = std::get<AttentionTensors>(head.layer.mixer);
  return {mean(head.embedding_norm),  mean(head.hidden_norm),   mean(head.layer.mixer_norm),
          mean(attention.query_norm), mean(attention.key_norm), mean(head.layer.ffn_norm),
          mean(head.final_norm)};
}

TinyTensors tiny_head(const TinyHf& model, const std::string& prefix, float mark) {
  TinyTensors head = copy_layer(model.tensors, "model.layers.1.", "mtp.layers.0.");
  head["mtp.fc.weight"] = ramp({64, 128}, mark);
  NormMeans raw = kGains;
  for (float& mean : raw) mean -= 1;
  set_norm_means(head, raw);
  rename(head, "mtp.", prefix);
  return head;
}

TinyTensors tiny_head(const TinyGguf& model, float mark) {
  TinyTensors head = copy_layer(model.tensors, "blk.1.", "blk.2.");
  head["blk.2.nextn.eh_proj.weight"] = ramp({64, 128}, mark);
  for (std::size_t i = 0; i < kNorms.size(); ++i) {
    head[std::string("blk.2.") + kNorms[i].gguf + ".weight"] = with_mean(kNorms[i].size, kGains[i]);
  }
  return head;
}

std::string gguf_bytes(const TinyTensors& tensors) {
  TinyGguf file("qwen35");
  file.tensors = tensors;
  return file.bytes();
}

DraftHead find_head(const std::filesystem::path& model, const DraftHeadOptions& options) {
  const Checkpoint checkpoint = open_checkpoint(model);
  EXPECT_FALSE(checkpoint.tensors.draft_head);
  return find_draft_head(model, checkpoint, options);
}

void expect_head(const DraftHead& head, float mark) {
  EXPECT_EQ(head.problem, "");
  ASSERT_TRUE(head.tensors);
  EXPECT_EQ(quant::dequantise(head.tensors.value().join).front(), mark);
  EXPECT_THAT(norm_means(head.tensors.value()),
              ::testing::Pointwise(::testing::FloatNear(1e-4F), kGains));
}

void expect_problem(const DraftHead& head, const std::vector<std::string>& words) {
  EXPECT_FALSE(head.tensors) << words.back();
  for (const std::string& word : words) EXPECT_THAT(head.problem, ::testing::HasSubstr(word));
}

void expect_nothing(const DraftHead& head) {
  EXPECT_FALSE(head.tensors);
  EXPECT_EQ(head.problem, "");
}

}  // namespace headrace::checkpoint
