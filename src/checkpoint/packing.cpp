#include "checkpoint/packing.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <vector>

#include "checkpoint/files.h"
#include "checkpoint/finding.h"
#include "checkpoint/hf_config.h"

namespace headrace::checkpoint {
namespace {

using Words = std::initializer_list<std::string_view>;

[[noreturn]] void refuse(const Metadata& settings, std::string_view key,
                         std::string_view expected) {
  try {
    settings.reject(key, expected);
  } catch (const Error& error) {
    throw Refusal(Fault::unsupported_encoding, error.what());
  }
}

// The setting in lower case, or "" if it is absent.
std::string one_of(const Metadata& settings, std::string_view key, Words known) {
  std::string value = settings.get<std::string>(key, "");
  for (char& letter : value) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  if (value.empty() || std::ranges::count(known, value) > 0) return value;
  std::string list;
  for (const std::string_view word : known)
    list += fmt::format("{}{}", list.empty() ? "" : ", ", word);
  refuse(settings, key, "one of those supported: " + list);
}

Metadata find_settings(const Metadata& config_json, const std::filesystem::path& folder) {
  constexpr std::string_view kKey = "quantization_config";
  for (const Metadata& owner : {config_json, text_settings(config_json)}) {
    if (owner.has(kKey)) return owner.within(kKey);
  }
  for (const char* name : {"quantize_config.json", "quant_config.json"}) {
    if (is_present(folder / name)) return read_json_metadata(folder / name);
  }
  return config_json.within(kKey);
}

// Those saves name no method.
bool is_old_gptq_or_awq(const Metadata& settings) {
  return settings.has("desc_act") || settings.has("checkpoint_format") || settings.has("w_bit");
}

void read_gptq_or_awq(const Metadata& settings, std::string_view method, Packing& packing) {
  if (method != "gptq") one_of(settings, "version", {"gemm"});
  for (const std::string_view key : {"format", "checkpoint_format"}) {
    if (one_of(settings, key, {"gptq", "gptq_v2", "gemm", "paroquant"}) == "gptq_v2") {
      packing.gptq_offset = 0;
    }
  }
  if (settings.get("is_marlin_format", false)) refuse(settings, "is_marlin_format", "false");
  if (settings.has("rotation")) refuse(settings, "rotation", "no Hadamard rotation");
  constexpr std::string_view kWriters = "meta.quantizer";
  if (settings.count_strings(kWriters) > 0) {
    packing.gptq_wraps =
        std::ranges::any_of(settings.get<std::vector<std::string>>(kWriters),
                            [](const std::string& name) { return name.starts_with("gptqmodel"); });
  }
  packing.group = std::max(settings.get("group_size", 0), 0);
}

void read_block(const Metadata& settings, std::string_view key, Packing& packing) {
  const auto sizes = settings.find<std::vector<int>>(key);
  if (!sizes) return;
  if (sizes->size() != 2 || std::ranges::min(*sizes) < 1)
    settings.reject(key, "two positive sizes");
  std::ranges::copy(*sizes, packing.block.begin());
}

void read_compressed_tensors(const Metadata& settings, Packing& packing) {
  if (settings.has("transform_config.config_groups")) {
    refuse(settings, "transform_config.config_groups", "none, as transforms are not supported");
  }
  if (settings.has("sparsity_config.format")) one_of(settings, "sparsity_config.format", {"dense"});
  one_of(settings, "format",
         {"pack-quantized", "float-quantized", "naive-quantized", "nvfp4-pack-quantized",
          "mxfp4-pack-quantized", "mxfp8-quantized", "mixed-precision", "dense"});
  const Metadata weights = settings.within("config_groups.group_0.weights");
  read_block(weights, "block_structure", packing);
  // What a lone group says holds for every quantised matrix.
  if (settings.has("config_groups.group_1")) return;
  packing.zero_points = !weights.get("symmetric", true);
  packing.group = std::max(weights.get("group_size", 0), 0);
}

}  // namespace

Packing read_packing(const Metadata& config_json, const std::filesystem::path& folder) {
  if (config_json.is_nested("quantization")) {
    one_of(config_json, "quantization.mode", {"affine", "mxfp4", "mxfp8", "nvfp4"});
    // MLX's quantisers note what they like there.
    const auto names_method = [](const Metadata& owner) {
      return owner.has("quantization_config.quant_method");
    };
    if (!names_method(config_json) && !names_method(text_settings(config_json))) return {};
  }
  const Metadata settings = find_settings(config_json, folder);
  const std::string method =
      one_of(settings, settings.has("quant_method") ? "quant_method" : "method",
             {"gptq", "awq", "paroquant", "fp8", "modelopt", "compressed-tensors"});
  Packing packing;
  if (method == "fp8") {
    one_of(settings, "fmt", {"e4m3"});
    read_block(settings, "weight_block_size", packing);
  } else if (method == "compressed-tensors") {
    read_compressed_tensors(settings, packing);
  } else if (method.empty() ? is_old_gptq_or_awq(settings) : method != "modelopt") {
    read_gptq_or_awq(settings, method, packing);
    packing.rotated = method == "paroquant";
  }
  return packing;
}

}  // namespace headrace::checkpoint
