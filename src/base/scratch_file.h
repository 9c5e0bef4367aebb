#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

namespace headrace {

// Floats that are too many for memory. The file has no name, so it goes however the process ends.
class ScratchFile {
 public:
  // Throws an Error unless the disk that holds `folder` has room for that many.
  ScratchFile(std::filesystem::path folder, std::uint64_t floats);
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();

  // `first` counts floats.
  void write(std::uint64_t first, std::span<const float> values) const;
  void read(std::uint64_t first, std::span<float> values) const;

 private:
  std::filesystem::path folder_;
  int descriptor_ = -1;
};

}  // namespace headrace
