// Measures how much each matrix matters, with one layer in memory at a time.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "convert/sensitivity.h"
#include "engine/options.h"

namespace headrace::convert {

// A window has at most kWindow tokens. Activations wait in a scratch file in `folder`.
ModelSensitivity calibrate(const checkpoint::Checkpoint& checkpoint,
                           std::span<const std::vector<Token>> windows, const Quantiser& quantiser,
                           const engine::Options& hardware, const std::filesystem::path& folder);

}  // namespace headrace::convert
