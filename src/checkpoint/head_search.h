// Lists the places where a draft head may be, best first. It reads no tensor file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace headrace::checkpoint {

struct HeadPlace {
  // How surely it holds a head that is meant for this model, which says whose faults matter.
  enum class Claim : std::uint8_t {
    none,      // It may be another model's.
    if_found,  // A head in it is this model's, but it may hold something else.
    certain,
  };

  std::vector<std::filesystem::path> files;  // Together they hold one head.
  Claim claim = Claim::certain;
  bool head_alone = false;  // The head of a whole model in it is not for the taking.
};

struct HeadSearch {
  std::vector<HeadPlace> places;
  std::string declaration;  // The file and the key that promise a head, if any do.
  std::string fault;        // In the settings that lead to a head.
};

// Beside the model, whose own files are left out.
HeadSearch search_beside(const std::filesystem::path& model, const Checkpoint& checkpoint);

// In the file or the folder that the user gave.
HeadSearch search_given(const std::filesystem::path& path, const Checkpoint& checkpoint);

}  // namespace headrace::checkpoint
