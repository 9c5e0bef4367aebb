// Every name that ends up in a path or a URL is checked here first.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace headrace::hub {

inline constexpr std::string_view kMainBranch = "main";

struct ModelName {
  std::string repository;  // ORG/NAME
  std::string quant;       // Empty when not given.
};

// Parses ORG/NAME[:QUANT].
std::optional<ModelName> parse_model_name(std::string_view text);

// Empty for a path that exists. If the text is no name either, throws an Error that says which
// `paths` were expected.
std::optional<ModelName> parse_unless_path(std::string_view text, std::string_view paths);

// "models/qwen" is a well-formed hub name too, but a slip in a path should not start a download.
bool looks_like_path(const ModelName& name);

// Whether the path stays inside the folder that it is appended to.
bool is_contained(std::string_view path);

bool is_commit(std::string_view text);
bool is_etag(std::string_view text);

}  // namespace headrace::hub
