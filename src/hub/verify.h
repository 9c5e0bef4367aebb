// Checks files that are already here against the hub's hashes.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "checkpoint/finding.h"

namespace headrace::hub {

struct Verification {
  int matching = 0;  // Files.
  checkpoint::Findings findings;
};

// `files` are those of `model`. A hash that was recorded at download serves without a network. The
// hub is asked for the others, and for whether it has newer files, if the model's place says which
// repository it is from. A `repository` that is given overrules both.
Verification verify(const std::filesystem::path& model,
                    const std::vector<std::filesystem::path>& files, std::string_view repository);

}  // namespace headrace::hub
