// What a config must say about quantised weights, because their shapes cannot.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>

#include "checkpoint/metadata.h"

namespace headrace::checkpoint {

struct Packing {
  int gptq_offset = 1;       // What a stored GPTQ zero point is short of the real one.
  bool gptq_wraps = false;   // GPTQModel took that from whole words.
  bool zero_points = false;  // No matrix is symmetric, so one that has no zero points lost them.
  bool rotated = false;      // Likewise for ParoQuant's rotations.

  // For rows that they do not divide; 0 if unknown.
  std::uint64_t group = 0;
  std::array<std::uint64_t, 2> block{};  // FP8's rows and columns.
};

// From config.json or, as older GPTQ and AWQ saves have it, from a file beside that in `folder`.
// Refuses by name a method or a variant that we would misread.
Packing read_packing(const Metadata& config_json, const std::filesystem::path& folder);

}  // namespace headrace::checkpoint
