// Models that LM Studio or Ollama has downloaded. They are used where they lie.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace headrace::hub {

// Each holds ORG/NAME/FILE, as on the hub.
std::vector<std::filesystem::path> lm_studio_folders();

// The folder or GGUF file for ORG/NAME[:QUANT], or for a name that `ollama list` shows. Throws an
// Error if Ollama has the model in a form that cannot be served.
std::optional<std::filesystem::path> find_in_stores(std::string_view model);

}  // namespace headrace::hub
