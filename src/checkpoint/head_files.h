// Telling the files that hold a draft head from a model's own.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/stored_tensor.h"

namespace headrace::checkpoint {

// The tensors of a GGUF or a safetensors file, whatever its name.
std::vector<StoredTensor> read_tensors(const std::filesystem::path& path);

// The file's name less its extension and any "-00001-of-00003".
std::string whole_stem(const std::filesystem::path& path);

// The words of the file's name that say which model it is for: none for mtp-4bit.safetensors.
std::set<std::string> model_words(const std::filesystem::path& path);

// Whether a word of the name is one such as Q8_0 or BF16.
bool names_an_encoding(const std::filesystem::path& path);

// A hint only: whole models are called NAME-MTP-Q4_K_M.gguf too.
bool is_named_as_head(const std::filesystem::path& path);

// Whether the file holds a head and no model. If it cannot be read, its name decides.
bool is_head_file(const std::filesystem::path& path);

// Whether the name is one that converters give to a vision tower or to calibration data.
bool is_named_as_accessory(const std::filesystem::path& path);

}  // namespace headrace::checkpoint
