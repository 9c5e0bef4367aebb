// Finds a model's draft (MTP) head, however it is packaged. Only tensors count: a head that is
// declared and absent, or damaged, is a problem to report and never a reason not to serve.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace headrace::checkpoint {

struct DraftHeadOptions {
  enum class Norms : std::uint8_t { detect, raw, shifted };

  std::filesystem::path path;  // A file or a folder. Empty: look in the model, then beside it.
  Norms norms = Norms::detect;
};

// It has tensors, or a problem, or neither if the model makes no claim to a head.
struct DraftHead {
  std::optional<DraftHeadTensors> tensors;
  std::string description;  // For people: its file, its encodings and how its norms were read.
  std::string problem;      // One sentence that names the file and the tensor at fault.
  bool absent = false;      // The problem is that the model declares a head, and has none.
  std::vector<StoredTensor> stored = {};  // What the tensors were read from.
};

// `checkpoint` was opened from `model`. Throws an Error only if options.path does not exist.
DraftHead find_draft_head(const std::filesystem::path& model, const Checkpoint& checkpoint,
                          const DraftHeadOptions& options);

// Where a head that is fetched for this model is put, so that find_draft_head finds it.
std::filesystem::path fetched_head_path(const std::filesystem::path& model);

}  // namespace headrace::checkpoint
