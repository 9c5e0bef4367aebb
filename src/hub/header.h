// The header of a safetensors file whose data is out of reach: reading one, and writing one.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/stored_tensor.h"
#include "hub/remote.h"

namespace headrace::hub {

// Four times the header of a whole FP8 mixture with its 64,000 tensors.
inline constexpr std::uint64_t kMaxHeaderBytes = std::uint64_t{32} << 20;

struct Entry {
  std::string name;
  std::string type;
  checkpoint::Shape shape;
  std::string file;
  ByteRange range;  // From the start of the file.
};

struct Header {
  using Notes = std::map<std::string, std::string>;

  std::vector<Entry> entries;  // In the order of their data.
  Notes notes;                 // __metadata__
};

// `read` gives bytes of the file, which errors call `label`. The entries lie within the file and
// apart, and each has the size that its type and shape call for. Their `file` is left empty.
Header read_header(const std::string& label, std::uint64_t file_size,
                   const std::function<std::string(ByteRange)>& read);

// All that comes before the data, in a file that holds the entries' data in this order.
std::string write_header(const Header& header);

// Zero for a type that the format did not have when this was written.
int element_bytes(std::string_view type);

}  // namespace headrace::hub
