// Every name that ends up in a path or a URL is checked here first.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace headrace::hub {

struct ModelName {
  std::string repository;  // ORG/NAME
  std::string quant;       // Empty when not given.
};

// Parses ORG/NAME[:QUANT].
std::optional<ModelName> parse_model_name(std::string_view text);

// Whether the path stays inside the folder that it is appended to.
bool is_contained(std::string_view path);

bool is_commit(std::string_view text);

}  // namespace headrace::hub
