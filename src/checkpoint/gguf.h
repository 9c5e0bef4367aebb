// The GGUF container.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/metadata.h"
#include "checkpoint/stored_tensor.h"

namespace headrace::checkpoint {

struct Gguf {
  Metadata metadata;
  std::vector<StoredTensor> tensors;
};

// Reads the header, or those of all the parts if `path` is one part of a split file.
Gguf read_gguf(const std::filesystem::path& path);

// The header of that file alone.
Gguf read_gguf_part(const std::filesystem::path& path);

// All the parts that the name promises, in order, or else the file itself. They may not exist.
std::vector<std::filesystem::path> gguf_parts(const std::filesystem::path& path);

// A file name of the form STEM-00001-of-00003.gguf.
struct PartName {
  std::string stem;
  int number = 0;  // From 1.
  int count = 0;
};

std::optional<PartName> parse_part_name(const std::filesystem::path& path);

}  // namespace headrace::checkpoint
