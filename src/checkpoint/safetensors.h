// The safetensors container.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "checkpoint/stored_tensor.h"

namespace headrace::checkpoint {

// The types that can be decoded, for messages.
inline constexpr std::string_view kSafetensorsTypes =
    "F32, F16, BF16, or with their scales F8_E4M3, U8 (FP4) and U32 (MLX)";

std::vector<StoredTensor> read_safetensors(const std::filesystem::path& path);

struct Shards {
  std::vector<std::filesystem::path> model;
  std::vector<std::filesystem::path> head;  // Those that the index lists for a draft head only.
};

// Those that the index lists or, without one, model*.safetensors less any draft head's side file.
Shards find_shards(const std::filesystem::path& folder);

// The files that the folder's index, if it has one, lists for any tensor of a draft head.
std::vector<std::filesystem::path> find_indexed_head(const std::filesystem::path& folder);

}  // namespace headrace::checkpoint
