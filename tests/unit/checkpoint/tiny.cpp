#include "tiny.h"

#include <functional>
#include <numeric>

#include "base/error.h"

namespace headrace::checkpoint {
namespace {

using Strings = std::vector<std::string>;
using Numbers = std::vector<std::int64_t>;

std::size_t elements(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
}

template <class T>
std::string pack(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string pack(const std::string& text) { return pack(std::uint64_t{text.size()}) + text; }

// A GGUF value: its type's number, then its bytes.
struct PackValue {
  std::string operator()(bool value) const { return pack(7) + pack(value); }
  std::string operator()(std::int64_t value) const { return pack(11) + pack(value); }
  std::string operator()(double value) const { return pack(12) + pack(value); }
  std::string operator()(const std::string& value) const { return pack(8) + pack(value); }
  template <class T>
  std::string operator()(const std::vector<T>& list) const {
    std::string bytes = pack(9) + (*this)(T{}).substr(0, 4) + pack(std::uint64_t{list.size()});
    for (const T& item : list) bytes += pack(item);
    return bytes;
  }
  std::string operator()(Metadata::Null /*null*/) const { return pack(99); }
  std::string operator()(Metadata::Nested /*nested*/) const {
    return pack(9) + pack(9) + pack(std::uint64_t{1});
  }
};

void pad(std::string& bytes) { bytes.resize((bytes.size() + 31) / 32 * 32); }

// One row for each tensor: its Hugging Face name, its GGUF name, its shape and its first value.
struct Row {
  std::string hf, gguf;
  Shape shape;
  float first = 0;
};

std::vector<Row> layer_rows(std::string_view family, bool delta, float norm) {
  const bool hybrid = family.starts_with("qwen3_5");
  std::vector<Row> rows = {{"input_layernorm.weight", "attn_norm.weight", {64}, norm},
                           {"post_attention_layernorm.weight",
                            hybrid ? "post_attention_norm.weight" : "ffn_norm.weight",
                            {64},
                            norm}};
  const auto add = [&](const std::string& hf, const std::string& gguf, Shape shape,
                       float first = 0) {
    rows.push_back({hf + ".weight", gguf + ".weight", std::move(shape), first});
  };
  if (delta) {
    add("linear_attn.in_proj_qkv", "attn_qkv", {96, 64});
    add("linear_attn.in_proj_z", "attn_gate", {64, 64});
    add("linear_attn.in_proj_a", "ssm_alpha", {4, 64}, 1);
    add("linear_attn.in_proj_b", "ssm_beta", {4, 64}, 2);
    add("linear_attn.out_proj", "ssm_out", {64, 64});
    add("linear_attn.conv1d", "ssm_conv1d", {96, 1, 4});
    add("linear_attn.norm", "ssm_norm", {16}, 0.25);
    rows.push_back({"linear_attn.A_log", "ssm_a", {4}, -1});
    rows.push_back({"linear_attn.dt_bias", "ssm_dt.bias", {4}, 3});
  } else {
    add("self_attn.q_proj", "attn_q", {hybrid ? 128U : 64U, 64});
    add("self_attn.k_proj", "attn_k", {32, 64}, 1);
    add("self_attn.v_proj", "attn_v", {32, 64}, 2);
    add("self_attn.o_proj", "attn_output", {64, 64});
    if (family.starts_with("qwen3")) {
      add("self_attn.q_norm", "attn_q_norm", {16}, norm);
      add("self_attn.k_norm", "attn_k_norm", {16}, norm);
    }
  }
  if (family == "qwen2") {
    rows.push_back({"self_attn.q_proj.bias", "attn_q.bias", {64}});
    rows.push_back({"self_attn.k_proj.bias", "attn_k.bias", {32}, 1});
    rows.push_back({"self_attn.v_proj.bias", "attn_v.bias", {32}, 2});
  }
  const bool mixture = family == "qwen3_5_moe";
  const std::string block = mixture ? "mlp.shared_expert." : "mlp.";
  const std::string suffix = mixture ? "_shexp" : "";
  add(block + "gate_proj", "ffn_gate" + suffix, {32, 64}, 1);
  add(block + "up_proj", "ffn_up" + suffix, {32, 64}, 2);
  add(block + "down_proj", "ffn_down" + suffix, {64, 32}, 3);
  if (mixture) {
    add("mlp.gate", "ffn_gate_inp", {3, 64});
    add("mlp.shared_expert_gate", "ffn_gate_inp_shexp", {1, 64});
    rows.push_back({"mlp.experts.gate_up_proj", "ffn_gate_up_exps.weight", {3, 64, 64}});
    rows.push_back({"mlp.experts.down_proj", "ffn_down_exps.weight", {3, 64, 32}});
  }
  return rows;
}

TinyTensors make_tensors(std::string_view family, bool gguf) {
  const bool hybrid = family.starts_with("qwen3_5");
  const float norm = hybrid && !gguf ? 0 : 1;
  std::vector<Row> rows = {{"model.embed_tokens.weight", "token_embd.weight", {300, 64}},
                           {"lm_head.weight", "output.weight", {300, 64}, 5},
                           {"model.norm.weight", "output_norm.weight", {64}, norm}};
  for (const int layer : {0, 1}) {
    for (const Row& row : layer_rows(family, hybrid && layer == 0, norm)) {
      rows.push_back({fmt::format("model.layers.{}.{}", layer, row.hf),
                      fmt::format("blk.{}.{}", layer, row.gguf), row.shape, row.first});
    }
  }
  TinyTensors tensors;
  for (const Row& row : rows) tensors[gguf ? row.gguf : row.hf] = ramp(row.shape, row.first);
  return tensors;
}

}  // namespace

TinyTensor ramp(const Shape& shape, float first) {
  std::vector<float> values(elements(shape));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = first + static_cast<float>(i) / 4096;
  return {shape, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}};
}

TinyTensor zeros(const Shape& shape, const std::string& dtype, std::size_t element_bytes) {
  return {shape, std::string(elements(shape) * element_bytes, '\0'), dtype};
}

void rename(TinyTensors& tensors, std::string_view from, std::string_view to) {
  TinyTensors renamed;
  for (const auto& [name, tensor] : tensors) {
    const std::size_t at = name.find(from);
    renamed[at == std::string::npos ? name : std::string(name).replace(at, from.size(), to)] =
        tensor;
  }
  tensors = renamed;
}

std::string safetensors_bytes(const TinyTensors& tensors) {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    header += fmt::format(R"(,"{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", name,
                          tensor.dtype, to_string(tensor.shape), data.size(),
                          data.size() + tensor.bytes.size());
    data += tensor.bytes;
  }
  return pack(header + "}") + data;
}

TinyHf::TinyHf(std::string_view family) : tensors(make_tensors(family, false)) {
  config = {{"model_type", fmt::format("\"{}\"", family)},
            {"vocab_size", "300"},
            {"hidden_size", "64"},
            {"num_hidden_layers", "2"},
            {"num_attention_heads", "4"},
            {"num_key_value_heads", "2"},
            {"head_dim", "16"},
            {"max_position_embeddings", "8192"},
            {"intermediate_size", "32"},
            {"full_attention_interval", "2"},
            {"linear_num_key_heads", "2"},
            {"linear_num_value_heads", "4"},
            {"linear_key_head_dim", "8"},
            {"linear_value_head_dim", "16"},
            {"moe_intermediate_size", "32"},
            {"shared_expert_intermediate_size", "32"},
            {"num_experts", "3"},
            {"num_experts_per_tok", "2"}};
  files["tokenizer.json"] = R"({
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
    "added_tokens": [{"id": 3, "content": "<|im_end|>", "special": true}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
    "decoder": {"type": "ByteLevel"}})";
}

std::filesystem::path TinyHf::save(const testing::TempFolder& folder) const {
  std::string json;
  for (const auto& [key, value] : config) {
    json += fmt::format("{}\"{}\":{}", json.empty() ? "{" : ",", key, value);
  }
  folder.write("config.json", json + "}");
  if (!tensors.empty()) folder.write("model.safetensors", safetensors_bytes(tensors));
  for (const auto& [name, content] : files) folder.write(name, content);
  return folder.path();
}

Checkpoint TinyHf::open() const { return open_checkpoint(save(home)); }

TinyGguf::TinyGguf(std::string_view architecture) {
  std::string family(architecture);
  if (architecture.starts_with("qwen35"))
    family = architecture == "qwen35" ? "qwen3_5" : "qwen3_5_moe";
  tensors = make_tensors(family, true);

  const std::map<std::string, std::int64_t> sizes = {
      {"block_count", 2},
      {"embedding_length", 64},
      {"context_length", 8192},
      {"attention.head_count", 4},
      {"attention.head_count_kv", 2},
      {"feed_forward_length", 32},
      {"full_attention_interval", 2},
      {"ssm.conv_kernel", 4},
      {"ssm.state_size", 8},
      {"ssm.group_count", 2},
      {"ssm.time_step_rank", 4},
      {"ssm.inner_size", 64},
      {"expert_feed_forward_length", 32},
      {"expert_used_count", 2},
      {"expert_count", architecture == "qwen35moe" ? 3 : 0}};
  const std::string prefix = std::string(architecture) + ".";
  for (const auto& [key, size] : sizes) keys[prefix + key] = size;
  keys[prefix + "attention.layer_norm_rms_epsilon"] = 1e-6;
  keys["general.architecture"] = std::string(architecture);
  keys["tokenizer.ggml.model"] = "gpt2";
  keys["tokenizer.ggml.pre"] = "qwen2";
  keys["tokenizer.ggml.tokens"] = Strings{"a", "b", "ab", "<|im_end|>", "<|eot_id|>"};
  keys["tokenizer.ggml.token_type"] = Numbers{1, 1, 1, 3, 4};
  keys["tokenizer.ggml.merges"] = Strings{"a b"};
}

std::string TinyGguf::bytes() const {
  std::string header =
      "GGUF" + pack(3) + pack(std::uint64_t{tensors.size()}) + pack(std::uint64_t{keys.size()});
  for (const auto& [key, value] : keys) header += pack(key) + std::visit(PackValue{}, value);
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    header += pack(name) + pack(static_cast<std::uint32_t>(tensor.shape.size()));
    for (std::size_t i = tensor.shape.size(); i-- > 0;) header += pack(tensor.shape[i]);
    header += pack(tensor.gguf_type) + pack(std::uint64_t{data.size()});
    data += tensor.bytes;
    pad(data);
  }
  pad(header);
  return header + data;
}

Checkpoint TinyGguf::open() const { return open_checkpoint(home.write("tiny.gguf", bytes())); }

void expect_refusal(const std::function<void()>& action, const std::vector<std::string>& words) {
  try {
    action();
    ADD_FAILURE() << "expected a refusal that mentions " << words.back();
  } catch (const Error& error) {
    for (const std::string& word : words) EXPECT_THAT(error.what(), ::testing::HasSubstr(word));
  }
}

}  // namespace headrace::checkpoint
