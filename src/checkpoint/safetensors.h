// The safetensors container.
#pragma once

#include <filesystem>
#include <vector>

#include "checkpoint/stored_tensor.h"

namespace headrace::checkpoint {

std::vector<StoredTensor> read_safetensors(const std::filesystem::path& path);

// The tensors of every shard: those that the index lists or, without one, model*.safetensors.
std::vector<StoredTensor> read_safetensors_shards(const std::filesystem::path& folder);

}  // namespace headrace::checkpoint
