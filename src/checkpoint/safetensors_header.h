// The header of a safetensors file, wherever its data is: reading one, and writing one.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/stored_tensor.h"

namespace headrace::checkpoint {

struct SafetensorsEntry {
  std::string name;
  std::string type;
  Shape shape;
  std::uint64_t offset = 0;  // From the start of the file.
  std::uint64_t bytes = 0;
};

struct SafetensorsHeader {
  using Notes = std::map<std::string, std::string>;

  std::vector<SafetensorsEntry> entries;
  Notes notes;  // __metadata__
};

// Gives the first `size` bytes of a file.
using ReadStart = std::function<std::string(std::uint64_t size)>;

// Errors call the file `label`. The entries lie within the file and apart, and each has the size
// that its type and shape call for.
SafetensorsHeader read_safetensors_header(const std::string& label, std::uint64_t file_size,
                                          std::uint64_t most_header_bytes, const ReadStart& read);

// All that comes before the data, in a file that holds the entries' data in this order. Their
// offsets are ignored.
std::string write_safetensors_header(const SafetensorsHeader& header);

// Zero for a type that the format did not have when this was written.
int element_bytes(std::string_view type);

}  // namespace headrace::checkpoint
