#include <cmath>
#include <limits>

#include "base/error.h"
#include "tiny.h"

namespace headrace::checkpoint {
namespace {

using ::testing::ElementsAre;

float first(const Matrix& matrix) { return quant::dequantise(matrix).front(); }

const MixtureTensors& mixture(const Checkpoint& checkpoint, int layer) {
  return std::get<MixtureTensors>(checkpoint.tensors.layers[layer].ffn);
}

TEST(Hf, EachTensorGetsItsRole) {
  const Checkpoint model = TinyHf("qwen3_5").open();
  const auto& delta = std::get<DeltaTensors>(model.tensors.layers[0].mixer);
  const auto& attention = std::get<AttentionTensors>(model.tensors.layers[1].mixer);
  const auto& ffn = std::get<SwigluTensors>(model.tensors.layers[1].ffn);
  EXPECT_THAT((std::array{first(delta.a), first(delta.b), delta.dt_bias[0]}), ElementsAre(1, 2, 3));
  EXPECT_THAT((std::array{first(attention.key.weight), first(attention.value.weight)}),
              ElementsAre(1, 2));
  EXPECT_THAT((std::array{first(ffn.gate.weight), first(ffn.up.weight), first(ffn.down.weight)}),
              ElementsAre(1, 2, 3));
  EXPECT_FLOAT_EQ(delta.decay[0], -std::exp(-1.0F));
  EXPECT_EQ(delta.norm[0], 0.25);
  EXPECT_THAT((std::array{model.tensors.final_norm[0], attention.query_norm[0],
                          attention.key_norm[0], model.tensors.layers[0].ffn_norm[0]}),
              ElementsAre(1, 1, 1, 1));
}

TEST(Hf, AnyPrefixAndAnyCompanionLoads) {
  for (const char* prefix : {"", "model.language_model.", "language_model.model.",
                             "model.language_model.language_model.language_model."}) {
    TinyHf tiny("qwen3_5");
    rename(tiny.tensors, "model.", prefix);
    for (const char* name : {"mtp.fc.weight", "language_model.mtp.fc.scales", "model.visual.x",
                             "vision_tower.x", "model.merger.mlp.0.x"}) {
      tiny.tensors[name] = zeros({3}, "F8_E4M3", 1);
    }
    EXPECT_EQ(first(*tiny.open().tensors.head), 5) << prefix;
  }
}

TEST(Hf, ExpertLayoutsAreFoundLayerByLayer) {
  TinyHf tiny("qwen3_5_moe");
  const auto expect_last_expert = [&](int layer, float gate, float up, float down) {
    const Checkpoint model = tiny.open();
    const SwigluTensors& expert = mixture(model, layer).experts.at(2);
    EXPECT_THAT(
        (std::array{first(expert.gate.weight), first(expert.up.weight), first(expert.down.weight)}),
        ElementsAre(gate, up, down));
    EXPECT_EQ(expert.up.weight.rows, 32);
  };
  const TinyTensors fused = tiny.tensors;
  const std::string mlp = "model.layers.1.mlp.";
  const auto unfuse = [&] {
    tiny.tensors = fused;
    std::erase_if(tiny.tensors,
                  [&](const auto& entry) { return entry.first.starts_with(mlp + "experts"); });
  };

  unfuse();
  tiny.tensors[mlp + "switch_mlp.gate_proj.weight"] = ramp({3, 32, 64}, 10);
  tiny.tensors[mlp + "switch_mlp.up_proj.weight"] = ramp({3, 32, 64}, 20);
  tiny.tensors[mlp + "switch_mlp.down_proj.weight"] = ramp({3, 64, 32}, 30);
  expect_last_expert(1, 11, 21, 31);

  unfuse();
  for (const int expert : {0, 1, 2}) {
    const std::string name = fmt::format("{}experts.{}.", mlp, expert);
    tiny.tensors[name + "gate_proj.weight"] = ramp({32, 64}, 40.0F + expert);
    tiny.tensors[name + "up_proj.weight"] = ramp({32, 64}, 50.0F + expert);
    tiny.tensors[name + "down_proj.weight"] = ramp({64, 32}, 60.0F + expert);
  }
  expect_last_expert(1, 42, 52, 62);
  expect_last_expert(0, 2, 2.5, 1);
}

TEST(Hf, TheNormsValuesDecideTheShift) {
  const std::string norm = "model.layers.0.input_layernorm.weight";
  for (const Shape& conv : {Shape{96, 1, 4}, Shape{96, 4, 1}}) {
    TinyHf tiny("qwen3_5");
    tiny.tensors["model.layers.0.linear_attn.conv1d.weight"].shape = conv;
    tiny.tensors["model.norm.weight"] = ramp({64}, 2);
    EXPECT_EQ(tiny.open().tensors.final_norm[0], 3);
    tiny.tensors[norm] = ramp({64}, 0.625);
    EXPECT_EQ(tiny.open().tensors.final_norm[0], conv.back() == 1 ? 2 : 3);
    tiny.tensors[norm] = ramp({64}, 1);
    EXPECT_EQ(tiny.open().tensors.final_norm[0], 2);
    tiny.tensors[norm] = ramp({64}, 2);
    expect_refused(tiny, {norm, "twice"});
  }
  TinyHf plain("qwen3");
  plain.tensors[norm] = ramp({64}, 0.125);
  EXPECT_EQ(plain.open().tensors.layers[0].mixer_norm[0], 0.125);
}

TEST(Hf, TiedHeads) {
  TinyHf tiny("llama");
  tiny.config["tie_word_embeddings"] = "true";
  EXPECT_EQ(first(tiny.open().tensors.head.value()), 5);
  tiny.tensors.erase("model.embed_tokens.weight");
  EXPECT_EQ(first(tiny.open().tensors.embedding), 5);
  rename(tiny.tensors, "lm_head", "model.embed_tokens");
  EXPECT_FALSE(tiny.open().tensors.head);
  tiny.config["tie_word_embeddings"] = "false";
  expect_refused(tiny, {"lm_head.weight is missing"});
}

TEST(Hf, BiasesFollowTheConfig) {
  const Checkpoint qwen2 = TinyHf("qwen2").open();
  EXPECT_EQ(std::get<AttentionTensors>(qwen2.tensors.layers[1].mixer).value.bias.at(0), 2);

  TinyHf llama("llama");
  for (const int layer : {0, 1}) {
    for (const std::string name : {"gate", "up", "down"}) {
      llama.tensors[fmt::format("model.layers.{}.mlp.{}_proj.bias", layer, name)] =
          ramp({name == "down" ? 64U : 32U}, 7);
    }
  }
  expect_refused(llama, {"model.layers.0.mlp.down_proj.bias", "left over"});
  llama.config["mlp_bias"] = "true";
  EXPECT_EQ(std::get<SwigluTensors>(llama.open().tensors.layers[1].ffn).up.bias.at(0), 7);
  llama.config["attention_bias"] = "true";
  expect_refused(llama, {"model.layers.0.self_attn.q_proj.bias is missing"});
}

TEST(Hf, MlxWidthsComeFromTheShapes) {
  TinyHf tiny("qwen3_5");
  tiny.config["quantization"] = R"({"bits": 4, "group_size": 64})";
  const std::string module = "model.embed_tokens";
  tiny.tensors[module + ".weight"] = zeros({300, 10}, "U32", 4);
  expect_refused(tiny, {module + ".scales is missing"});
  tiny.tensors[module + ".scales"] = zeros({300, 2}, "F16", 2);
  expect_refused(tiny, {module + ".biases is missing"});
  tiny.tensors[module + ".biases"] = zeros({300, 2}, "F16", 2);
  EXPECT_EQ(tiny.open().tensors.embedding.codec.encoding,
            (quant::Encoding{.bits = 5, .scalar = quant::Scalar::f16, .affine = true, .span = 32}));

  tiny.tensors[module + ".biases"].dtype = "BF16";
  expect_refused(tiny, {module + ".biases", "BF16", "expected F16"});
  tiny.tensors[module + ".weight"] = zeros({300, 14}, "U32", 4);
  expect_refused(tiny, {module + ".weight", "[300, 14]", "[300, 64]"});
  tiny.tensors[module + ".weight"] = zeros({300, 8}, "U32", 4);
  tiny.tensors[module + ".scales"] = zeros({300, 2}, "U8", 1);
  expect_refused(tiny, {module + ".biases", "left over"});
  tiny.tensors.erase(module + ".biases");
  EXPECT_EQ(tiny.open().tensors.embedding.codec.name, "MLX mxfp4");
  tiny.tensors[module + ".scales"] = zeros({300, 4}, "U8", 1);
  EXPECT_EQ(tiny.open().tensors.embedding.codec.name, "MLX nvfp4");
  tiny.tensors[module + ".scales"] = zeros({300, 1}, "U8", 1);
  expect_refused(tiny, {module + ".weight", "mxfp4, mxfp8 or nvfp4"});
}

TEST(Hf, BadTensorsAreNamed) {
  const std::string layer = "model.layers.0.linear_attn.";
  const auto expect = [&](const std::string& name, const TinyTensor& tensor,
                          const std::string& problem) {
    TinyHf tiny("qwen3_5");
    tiny.tensors[layer + name] = tensor;
    expect_refused(tiny, {"model.safetensors", layer + name, problem});
  };
  expect("in_proj_qkv.weight", ramp({64, 96}), "has shape [64, 96]; expected [96, 64]");
  expect("in_proj_qkv.weight", zeros({96, 64}, "F8_E4M3", 1), "F8_E4M3");
  expect("in_proj_qkv.weight", zeros({96, 64}, "F32", 2), "has 12288 bytes; expected 24576");
  expect("in_proj_qkv.weight", {{1ULL << 63, 4}, ""}, "no file can hold");
  expect("in_proj_qkv.weight_scale", ramp({1}), "left over");
  expect("conv1d.weight", zeros({96, 1}, "U32", 4), "expected F32, F16 or BF16");
  expect("dt_bias", ramp({4}, std::numeric_limits<float>::quiet_NaN()), "expected finite");
  expect("A_log", ramp({4}, 100), "expected at most 88");

  TinyHf twice("qwen3");
  twice.tensors["norm.weight"] = ramp({64});
  expect_refused(twice, {"repeats model.norm.weight"});
}

TEST(Hf, Shards) {
  TinyHf tiny("qwen3");
  tiny.files["model-2.safetensors"] = safetensors_bytes({{"lm_head.weight", ramp({300, 64}, 9)}});
  tiny.files["adapter.safetensors"] = "not read";
  tiny.tensors.erase("lm_head.weight");
  const auto index = [&](std::string_view one, std::string_view other) {
    tiny.files["model.safetensors.index.json"] =
        fmt::format(R"({{"weight_map": {{"a": "{}", "b": "{}"}}}})", one, other);
  };
  EXPECT_EQ(first(tiny.open().tensors.head.value()), 9);
  index("model.safetensors", "model-2.safetensors");
  EXPECT_EQ(first(tiny.open().tensors.head.value()), 9);
  index("stale-1.safetensors", "stale-2.safetensors");
  EXPECT_EQ(first(tiny.open().tensors.head.value()), 9);
  index("model.safetensors", "model-3.safetensors");
  expect_refused(tiny, {"model-3.safetensors", "cannot open"});
  index("model.safetensors", "sub/../../model-2.safetensors");
  expect_refused(tiny, {"index.json", "inside its folder"});
}

TEST(Hf, TemplateSources) {
  TinyHf tiny("llama");
  EXPECT_FALSE(tiny.open().chat_template);
  tiny.files["tokenizer_config.json"] = R"({"chat_template": "one"})";
  EXPECT_EQ(tiny.open().chat_template, "one");
  tiny.files["tokenizer_config.json"] = R"({"chat_template": [
      {"name": "tool_use", "template": "no"}, {"name": "default", "template": "two"}]})";
  EXPECT_EQ(tiny.open().chat_template, "two");
  tiny.files["chat_template.json"] = R"({"chat_template": "three"})";
  EXPECT_EQ(tiny.open().chat_template, "three");
  tiny.files["chat_template.jinja"] =
      "\xEF\xBB\xBF"
      "four";
  EXPECT_EQ(tiny.open().chat_template, "four");
}

TEST(Hf, StopTokensAndSampling) {
  TinyHf tiny("llama");
  tiny.config["eos_token_id"] = "9";
  tiny.files["tokenizer_config.json"] =
      R"({"eos_token": {"content": "<|im_end|>"}, "bos_token": null})";
  tiny.files["generation_config.json"] = R"({"eos_token_id": [9, 7, 300], "temperature": 0.5,
      "top_k": -1, "top_p": 7, "repetition_penalty": 1.25})";
  const Checkpoint model = tiny.open();
  EXPECT_THAT(model.stop_tokens, ElementsAre(3, 7, 9));
  EXPECT_EQ(model.eos_token + model.bos_token, "<|im_end|>");
  EXPECT_EQ(model.sampling.temperature, 0.5F);
  EXPECT_EQ(model.sampling.top_k, 0);
  EXPECT_EQ(model.sampling.repetition_penalty, 1.25F);
  EXPECT_FALSE(model.sampling.top_p);
  tiny.files["generation_config.json"] = R"({"do_sample": false, "temperature": 0.5})";
  EXPECT_EQ(tiny.open().sampling.temperature, 0.0F);
}

TEST(Hf, TheUsualStopsServeUntilAGenerationConfigNamesOthers) {
  TinyHf tiny("qwen3_5");
  tiny.config["eos_token_id"] = "9";
  EXPECT_THAT(tiny.open().stop_tokens, ElementsAre(3, 9));
  tiny.files["generation_config.json"] = R"({"eos_token_id": 7})";
  EXPECT_THAT(tiny.open().stop_tokens, ElementsAre(7, 9));
}

TEST(Hf, AMissingTensorNamesTheFilesSearched) {
  TinyHf tiny("qwen3");
  tiny.tensors.erase("model.norm.weight");
  expect_refused(tiny, {"/model.safetensors: tensor", "norm.weight is missing"});
  tiny.files["model-2.safetensors"] = safetensors_bytes({{"mtp.norm.weight", ramp({64})}});
  expect_refused(tiny, {"/model-2.safetensors to model.safetensors: tensor"});
}

TEST(Hf, NoTokenLiesPastTheEmbedding) {
  TinyHf tiny("llama");
  const auto with_rows = [&](std::uint64_t rows) {
    tiny.config["vocab_size"] = std::to_string(rows);
    tiny.tensors["lm_head.weight"] = tiny.tensors["model.embed_tokens.weight"] = ramp({rows, 64});
  };
  with_rows(3);
  EXPECT_TRUE(tiny.open().tokenizer.added_tokens.empty());
  with_rows(2);
  expect_refused(tiny, {"tokenizer.json", "2 rows"});
}

TEST(HfConfig, RopeScaling) {
  TinyHf tiny("llama");
  const auto scaled = [&](const std::string& json) {
    tiny.config["rope_scaling"] = json;
    return tiny.open().architecture;
  };
  tiny.config["rope_parameters"] = R"({"rope_type": "default", "rope_theta": 500000})";
  const Architecture yarn =
      scaled(R"({"type": "yarn", "factor": 4, "beta_fast": 16, "truncate": false,
      "original_max_position_embeddings": 4096, "mscale": 2, "mscale_all_dim": 1})");
  EXPECT_EQ(yarn.rope.scaling, Rope::Scaling::yarn);
  EXPECT_THAT((std::array{yarn.rope.theta, yarn.rope.beta_fast, yarn.rope.beta_slow}),
              ElementsAre(500000, 16, 1));
  EXPECT_FALSE(yarn.rope.truncate);
  EXPECT_NEAR(yarn.rope.attention_factor, (1 + 0.2 * std::log(4)) / (1 + 0.1 * std::log(4)), 1e-12);
  EXPECT_EQ(yarn.context, 16384);
  EXPECT_EQ(scaled(R"({"type": "yarn", "factor": null, "original_max_position_embeddings": 1024})")
                .rope.factor,
            8);
  EXPECT_EQ(scaled(R"({"rope_type": "linear", "factor": 3})").context, 24576);

  const Architecture llama3 = scaled(R"({"rope_type": "llama3", "factor": 32, "low_freq_factor": 2,
      "high_freq_factor": 8, "original_max_position_embeddings": 512})");
  EXPECT_EQ(llama3.rope.scaling, Rope::Scaling::llama3);
  EXPECT_THAT((std::array{llama3.rope.low_frequency_factor, llama3.rope.high_frequency_factor}),
              ElementsAre(2, 8));
  EXPECT_EQ(llama3.context, 8192);
}

TEST(HfConfig, WhatWouldRunWronglyIsRefusedByName) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"model_type", R"("qwen4_exp")", "qwen4_exp"},
      {"model_type", R"("qwen3_5_mtp")", "draft head"},
      {"hidden_act", R"("gelu")", "gelu"},
      {"output_gate_type", R"("sigmoid")", "sigmoid"},
      {"quantization_config", R"({"quant_method": "bitsandbytes"})", "bitsandbytes"},
      {"rope_scaling", R"({"rope_type": "longrope"})", "longrope"},
      {"rope_scaling", R"({"type": "yarn", "factor": -1})", "RoPE scaling factor is -1"},
      {"rope_scaling", "4", "expected an object"},
      {"layer_types", R"(["linear_attention", "sliding_attention"])", "sliding_attention"},
      {"layer_types", R"(["full_attention"])", "each of the 2 layers"},
      {"hidden_size", R"("64")", "hidden_size is \"64\"; expected a whole number"},
      {"hidden_size", "1e12", "31 bits"},
      {"hidden_size", "null", "hidden_size is missing"},
      {"num_hidden_layers", "2000000000", "1 to 512"},
      {"num_attention_heads", "0", "attention heads is 0"},
      {"num_key_value_heads", "3", "multiple of 3"},
      {"num_experts_per_tok", "4", "expected 1 to 3"},
      {"full_attention_interval", "0", "full_attention_interval"},
      {"partial_rotary_factor", "0.2", "multiple of 2"},
      {"rms_norm_eps", "0", "epsilon"}};
  for (const auto& [key, value, words] : cases) {
    TinyHf tiny("qwen3_5_moe");
    tiny.config[key] = value;
    expect_refused(tiny, {"config.json", words});
  }
}

TEST(HfConfig, OnlyAnActiveWindowIsRefused) {
  TinyHf tiny("qwen2");
  tiny.config["sliding_window"] = "1024";
  tiny.config["max_window_layers"] = "1";
  EXPECT_NO_THROW(tiny.open());
  tiny.config["use_sliding_window"] = "true";
  expect_refused(tiny, {"sliding windows"});
  tiny.config["max_window_layers"] = "2";
  EXPECT_NO_THROW(tiny.open());
}

}  // namespace
}  // namespace headrace::checkpoint
