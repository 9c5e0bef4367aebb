// One function for each way to package a model. Stop tokens come unsorted and unchecked.
#pragma once

#include <filesystem>

#include "checkpoint/checkpoint.h"

namespace headrace::checkpoint {

// The GGUF file that a file or a folder means, or nothing for a folder of safetensors.
std::filesystem::path find_gguf(const std::filesystem::path& path);

// A folder as transformers or MLX saves it.
Checkpoint open_hf(const std::filesystem::path& folder);

Checkpoint open_gguf(const std::filesystem::path& path);

// For files that do not list all their stop tokens: adds the tokenizer's well-known ones.
void add_usual_stops(Checkpoint& checkpoint);

}  // namespace headrace::checkpoint
